"""Which cue governs which term: the ConText algorithm (Harkema et al. 2009), on whole arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from phenoloom.runtime.arrays import Array
from phenoloom.text.cues import Cues, Extent, Rule, finder
from phenoloom.text.phrases import Matches
from phenoloom.text.tokens import Gap, Tokens

_EXTENTS: tuple[Extent, ...] = ("sentence", "clause", "phrase")  # the end of each also ends those after it
_FAR = 1 << 20  # beyond any rule's reach


@dataclass(frozen=True)
class Boundaries:
    """For each position, how many ends of each extent, and how many brackets, lie before it."""

    ends: dict[Extent, Array]
    brackets: Array
    bracketed: Array  # the token is inside brackets


def _count_before(marks: Array) -> Array:
    return np.concatenate([[0], np.cumsum(marks, dtype=np.int32)])


def find_boundaries(tokens: Tokens, cues: Cues) -> Boundaries:
    lists = [cues.breaks.get(extent, ()) for extent in _EXTENTS]
    breaks = finder(*lists, cues.breaks.get("none", ())).find(tokens)
    marks = tokens.gap > Gap.NONE
    ends = {}
    for number, extent in enumerate(_EXTENTS):
        marks[breaks.start[breaks.group == number]] = True
        ends[extent] = _count_before(marks)
    opening = tokens.among({"(", "["})
    is_bracket = opening | tokens.among({")", "]"}) | (tokens.gap > Gap.NONE)  # no bracket outlasts its line
    brackets = _count_before(is_bracket)
    return Boundaries(ends, brackets, np.concatenate([[False], opening[is_bracket]])[brackets[1:]])


def _ahead(rule: Rule[Any], cues: Matches, terms: Array, bounds: Boundaries) -> tuple[Array, Array]:
    """The last cue before each term, and the words between them where it reaches that far."""
    cue = np.maximum(np.searchsorted(cues.end, terms, side="right") - 1, 0)
    end, ends = cues.end[cue], bounds.ends[rule.within]
    reaches = (end <= terms) & (terms - end < rule.ahead) & (ends[end] == ends[terms + 1])
    reaches &= ~bounds.bracketed[end - 1] | (bounds.brackets[end] == bounds.brackets[terms])
    return cue, np.where(reaches, terms - end, _FAR)


def _behind(rule: Rule[Any], cues: Matches, terms: Array, bounds: Boundaries) -> tuple[Array, Array]:
    cue = np.minimum(np.searchsorted(cues.start, terms, side="right"), len(cues) - 1)
    start, ends = cues.start[cue], bounds.ends[rule.within]
    reaches = (start > terms) & (start - terms <= rule.behind) & (ends[terms + 1] == ends[start])
    return cue, np.where(reaches, start - terms - 1, _FAR)


def governing_cues(tokens: Tokens, terms: Array, rules: Sequence[Rule[Any]], bounds: Boundaries) -> Matches:
    """For each term's position, the nearest cue that reaches it. `group` is its rule, or -1 for none.

    A cue after the term wins a tie, and a weak cue loses to any other.
    """
    found = finder(*(rule.phrases for rule in rules)).find(tokens)
    best = np.full(len(terms), np.inf)
    group, start, end = np.full((3, len(terms)), -1)
    # Cues in brackets go apart, so that one whose bracket has closed does not hide the one before it.
    for (number, rule), bracketed in product(enumerate(rules), (False, True)):
        cues = found.keep((found.group == number) & (bounds.bracketed[found.end - 1] == bracketed))
        for side, reach, handicap in ((_ahead, rule.ahead, 0.5), (_behind, rule.behind, 0.0)):
            if not reach or not len(cues):
                continue
            cue, words = side(rule, cues, terms, bounds)
            distance = words + handicap + rule.weak * _FAR
            wins = (words < _FAR) & (distance < best)
            best[wins], group[wins] = distance[wins], number
            start[wins], end[wins] = cues.start[cue[wins]], cues.end[cue[wins]]
    return Matches(group, start, end)
