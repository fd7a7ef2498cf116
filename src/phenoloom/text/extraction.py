"""Notes to terms: what is mentioned, whether it is there, whose it is, and when it happened."""

from collections.abc import Iterable
from functools import lru_cache
from os import PathLike

import numpy as np
import polars as pl

from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.shards import map_shards
from phenoloom.text.cues import NUMBER, RELATIVE, TERM, parse_cues, read_cues
from phenoloom.text.lexicon import Lexicon, LexiconSource, built_in_lexicon, load_lexicon, plurals
from phenoloom.text.phrases import Matches, PhraseFinder
from phenoloom.text.scopes import Boundaries, find_boundaries, governing_cues
from phenoloom.text.sections import covering, find_sections
from phenoloom.text.tokens import Tokens, tokenise_notes

_BATCH_BYTES = 2 << 20
_MAX_DAYS_AGO = 120 * 365


def _named(names: Iterable[str | None], numbers: Array) -> pl.Series:
    """-1 stands for null."""
    return pl.Series([*names, None], dtype=pl.String).gather(numbers)


def _first_within(positions: Array, spans: Matches) -> tuple[Array, Array]:
    """The number of the first position inside each span, and whether there is one."""
    first = np.searchsorted(positions, spans.start)
    return first, np.append(positions, np.iinfo(np.intp).max)[first] < spans.end


class Extractor:
    """A lexicon and a cue file, ready to read notes. `extractor` keeps recent ones."""

    def __init__(self, lexicon: Lexicon | None, cue_text: str | None) -> None:
        self.cues = parse_cues(cue_text)
        phrases, terms = zip(*(lexicon or built_in_lexicon()), strict=True)
        everyday = set(self.cues.words.everyday)
        self._terms = pl.Series("term", terms, dtype=pl.String)
        self._needs_capitals = np.array(
            [phrase.isupper() and phrase.lower() in everyday for phrase in phrases]
        )
        # One search finds both. Groups below zero are relatives: -1 is the cue file's first class.
        relatives = [(word, ~kin) for kin, words in enumerate(self.cues.relatives.values()) for word in words]
        self._finder = PhraseFinder(
            [*phrases, *plurals(phrases, self.cues.words.plurals), *(word for word, _ in relatives)],
            [*range(len(phrases)), *range(len(phrases)), *(kin for _, kin in relatives)],
        )

    def mentions(self, notes: pl.Series) -> pl.DataFrame:
        """A row for each mention, in reading order: note, term, sentiment, family_member, days_ago."""
        batch = np.cumsum(notes.str.len_bytes().fill_null(0).to_numpy() + 1, dtype=np.int64) // _BATCH_BYTES
        starts = [0, *(np.flatnonzero(np.diff(batch)) + 1).tolist()]

        def read(span: tuple[int, int]) -> pl.DataFrame:
            part = notes[span[0] : span[1]] if len(notes) else pl.Series([""])
            return self._read(part).with_columns(pl.col("note") + span[0])

        return pl.concat(map_shards(read, zip(starts, [*starts[1:], len(notes)], strict=True), local=True))

    def _read(self, notes: pl.Series) -> pl.DataFrame:
        words = tokenise_notes(notes, self.cues.words.joining)
        found = self._finder.find(words)
        miscased = self._needs_capitals[np.maximum(found.group, 0)] & ~words.capitals[found.start]
        found = found.keep((found.group < 0) | ~miscased)
        sections = find_sections(words, found.start, self.cues)
        # The heading "Allergies" mentions no allergy.
        found = found.keep((covering(sections.headings, found.start) < 0) | (found.group < 0))
        tokens, at = _with_placeholders(words, found)
        is_term = found.group >= 0
        terms, in_words = at[is_term], found.start[is_term]
        bounds = find_boundaries(tokens, self.cues)

        rules = self.cues.sentiment
        cued = _named((rule.value for rule in rules), governing_cues(tokens, terms, rules, bounds).group)
        by_section = _named(self.cues.headings, covering(sections.sentiment, in_words))
        in_family_section = covering(sections.family, in_words) >= 0
        kin = _named(self.cues.relatives, ~found.group[~is_term])
        return pl.DataFrame(
            {
                "note": tokens.text[terms].astype(np.int64),
                "term": self._terms.gather(found.group[is_term]),
                "sentiment": cued.fill_null(by_section).fill_null("present"),
                "family_member": self._owners(tokens, terms, bounds, at[~is_term], kin, in_family_section),
                "days_ago": pl.Series(self._days_ago(tokens, terms, bounds), nan_to_null=True),
            }
        ).filter(pl.col("term") != "")

    def _owners(
        self,
        tokens: Tokens,
        terms: Array,
        bounds: Boundaries,
        relatives: Array,
        kin: pl.Series,
        family: Array,
    ) -> pl.Series:
        """A relative's class where a cue names one; else `family` in a family section; else null."""
        cue = governing_cues(tokens, terms, self.cues.owner, bounds)
        owner = np.array([*(rule.value for rule in self.cues.owner), None])[cue.group]
        relative, is_named = _first_within(relatives, cue)
        theirs = owner == "relative"
        unnamed = np.where(theirs | (family & (owner != "patient")), len(kin), -1)
        return _named([*kin, "family"], np.where(theirs & is_named, relative, unnamed))

    def _days_ago(self, tokens: Tokens, terms: Array, bounds: Boundaries) -> Array:
        words = pl.Series(tokens.words)
        digits = words.str.extract(r"^([0-9.]+)$").cast(pl.Float64, strict=False)
        spelled = words.replace_strict(self.cues.words.numbers, default=digits, return_dtype=pl.Float64)
        values = spelled.to_numpy()[tokens.word]
        # "twenty five"
        tens = (digits.is_null() & (spelled >= 20)).fill_null(False).to_numpy()[tokens.word[:-1]]
        values[1:] += np.where(tens & (values[1:] < 10), values[:-1], 0)
        numbers = np.flatnonzero(~np.isnan(values))
        cue = governing_cues(tokens.standing_for(numbers, NUMBER), terms, self.cues.time, bounds)
        unit = np.array([*(rule.value for rule in self.cues.time), None], dtype=float)[cue.group]
        number, is_counted = _first_within(numbers, cue)
        days = np.round(unit * np.where(is_counted, np.append(values[numbers], 1)[number], 1))
        # In "a stroke two years ago, tremor", the time is the stroke's alone.
        taken = (cue.start < terms) & np.isin(cue.start, cue.start[cue.start > terms])
        return np.where((days > 0) & (days <= _MAX_DAYS_AGO) & ~taken, days, np.nan)


def _with_placeholders(words: Tokens, found: Matches) -> tuple[Tokens, Array]:
    """Each term and relative as one token, so that no word inside it acts as a cue; and where each now is."""
    edges = np.zeros(len(words) + 1, dtype=np.int8)
    edges[found.start + 1] += 1
    edges[found.end] -= 1
    kept = np.cumsum(edges[:-1]) == 0
    at = np.cumsum(kept)[found.start] - 1
    tokens = words.keep(kept).standing_for(at[found.group >= 0], TERM)
    return tokens.standing_for(at[found.group < 0], RELATIVE), at


@lru_cache(maxsize=4)
def extractor(lexicon: Lexicon | None, cue_text: str | None) -> Extractor:
    """None stands for the built-in lexicon, or for the English cues."""
    return Extractor(lexicon, cue_text)


def _texts(notes: Iterable[str | None] | str) -> pl.Series:
    if isinstance(notes, pl.Series) and notes.dtype == pl.String:
        return notes
    wanted = "`notes` must be a list or a column of texts"
    if hasattr(notes, "columns") or not isinstance(notes, Iterable):
        raise InputError(f"{wanted}, not a {type(notes).__name__}.")
    # pandas marks a missing text with a float or with its own NA, and neither is a string.
    given = [notes] if isinstance(notes, str) else notes.fillna("") if hasattr(notes, "fillna") else notes
    try:
        return pl.Series(list(given), dtype=pl.String)
    except TypeError, ValueError:
        raise InputError(f"{wanted}, and some of these are not valid text.") from None


def extract_terms(
    notes: Iterable[str | None] | str,
    lexicon: LexiconSource | None = None,
    cues: str | PathLike[str] | None = None,
) -> pl.DataFrame:
    """Find the terms of a lexicon in clinical notes.

    `lexicon` is a list of terms, a dict from each term to its other phrases, or a file; by default, the
    built-in signs, symptoms and diseases. `cues` is a file that replaces the English rules.

    There is a row for each mention: `note` (its position, from 0), `term`, `sentiment` (present, negative,
    possible or hypothetical) and `family_member` (immediate, family or other; null for the patient).
    """
    reader = extractor(load_lexicon(lexicon), read_cues(cues))
    return reader.mentions(_texts(notes)).drop("days_ago")
