"""Sections of a note, such as the family history, which set the default for the terms in them."""

from dataclasses import dataclass

import numpy as np

from phenoloom.runtime.arrays import Array
from phenoloom.text.cues import Cues, finder
from phenoloom.text.phrases import Matches
from phenoloom.text.tokens import LINE_END, Gap, Tokens

_LABEL_WORDS = 5  # the most in a heading that the cue file does not list


@dataclass(frozen=True)
class Sections:
    """Spans of tokens. A match's group is its kind's number in `Cues.headings`."""

    headings: Matches
    family: Matches
    sentiment: Matches


def covering(spans: Matches, positions: Array) -> Array:
    """The group of the span that holds each position, or -1."""
    span = np.searchsorted(spans.start, positions, side="right") - 1
    return np.where(positions < np.append(spans.end, 0)[span], np.append(spans.group, -1)[span], -1)


def _next(positions: Array, after: Array, otherwise: int) -> Array:
    found: Array = np.append(positions, otherwise)[np.searchsorted(positions, after, side="right")]
    return found


def _unlisted_headings(tokens: Tokens, colon: Array, content: Array) -> Array:
    """Where a few words that name no term or relative end in a colon, or stand alone like a title."""
    stops = np.flatnonzero(colon | tokens.among({LINE_END, "."}))
    start, end = stops[:-1] + 1, stops[1:]
    before = np.where(colon[stops[:-1]], -1, tokens.gap[stops[:-1]])
    alone = (tokens.gap[end] > Gap.NONE) & (before >= Gap.LINE)
    title = (before >= Gap.PARAGRAPH) | tokens.capitals[end - 1] | tokens.among({"#"})[start]
    short = (end > start) & (end - start <= _LABEL_WORDS) & (_next(content, start - 1, len(tokens)) >= end)
    found: Array = start[short & ((colon[end] & (before >= 0)) | (alone & title))]
    return found


def _bodies(headings: Matches, closers: Array, tokens: Tokens) -> Matches:
    """A section runs to the next heading, or to a wider gap than the one below its own heading."""
    gap = np.maximum(tokens.gap[headings.end], Gap.ITEM)
    # A label that opens the body, as in "Family history: Positive for: ...", belongs to it.
    end = _next(closers, headings.end + 1, len(tokens))
    for width in (Gap.ITEM, Gap.LINE, Gap.PARAGRAPH):
        wider = _next(np.flatnonzero(tokens.gap > width), headings.end - 1, len(tokens))
        end = np.where(np.minimum(gap, Gap.PARAGRAPH) == width, np.minimum(end, wider), end)
    return Matches(headings.group, headings.end, end)


def find_sections(tokens: Tokens, content: Array, cues: Cues) -> Sections:
    """`content` holds the positions of terms and relatives."""
    kinds = np.array([*cues.headings, "other"])
    found = finder(*cues.headings.values()).find(tokens)
    found = found.keep(found.end < len(tokens))
    colon = tokens.among({":"})
    opens_line = (tokens.gap[found.start - 1] > Gap.NONE) | tokens.among({"#"})[found.start - 1]
    labelled = colon[found.end]
    found = Matches(found.group, found.start, found.end + labelled)
    ends_line = tokens.gap[found.end] > Gap.NONE
    # "Denies: fever. Has a cough." is no section, and its cue does the work.
    sentiment = ~np.isin(kinds[found.group], ("family", "other"))
    is_heading = np.where(sentiment, ends_line & (labelled | opens_line), labelled | (opens_line & ends_line))
    headings, sentiment = found.keep(is_heading), sentiment[is_heading]

    unlisted = _unlisted_headings(tokens, colon, content)
    unlisted = unlisted[covering(headings, unlisted) < 0]
    family = _bodies(headings.keep(kinds[headings.group] == "family"), unlisted, tokens)
    listed = _next(headings.start[~sentiment], family.start - 1, len(tokens))
    family = Matches(family.group, family.start, np.minimum(family.end, listed))
    return Sections(
        headings, family, _bodies(headings.keep(sentiment), np.union1d(unlisted, headings.start), tokens)
    )
