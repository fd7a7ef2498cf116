"""Many texts as one array of words, so that every later step works on all of them at once."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import polars as pl

from phenoloom.runtime.arrays import Array

LINE_END = "\n"

_LETTERS = r"[[\p{L}\p{N}\p{M}]--\p{Han}]+"
_NEW_LINE = r"[\n\r\v\f\u2028\u2029]"
_TOKEN = "|".join(
    [
        rf"{_LETTERS}(?:['’]{_LETTERS}|\.[0-9]+)*",
        r"\p{Han}",  # written without spaces, so each character is a word
        rf"{_NEW_LINE}\s*(?:[-*•·–]\s*)?",  # a line's end, with the next one's indent or bullet
        r"[ \t][-–]+[ \t]|—",  # a dash between spaces reads as a colon; a hyphen reads as a space
        r"[.,;:!?()\[\]+/#=&•。，；：☐☑☒]",
    ]
)
# A line this long, in words, that is followed by lower case was wrapped by an editor.
_WRAPPED_WORDS = 8


class Gap(IntEnum):
    """How far a line's end sets the next line apart."""

    NONE = 0
    ITEM = 1  # the next line is indented or has a bullet
    LINE = 2
    PARAGRAPH = 3
    TEXT = 4


@dataclass(frozen=True)
class Tokens:
    """`words` are distinct, or nearly so; the arrays have one entry for each token."""

    words: list[str]
    word: Array
    text: Array
    capitals: Array  # written all in upper case
    gap: Array

    def __len__(self) -> int:
        return len(self.word)

    def among(self, words: Collection[str]) -> Array:
        found: Array = np.fromiter(map(frozenset(words).__contains__, self.words), bool)[self.word]
        return found

    def keep(self, mask: Array) -> Tokens:
        return Tokens(self.words, self.word[mask], self.text[mask], self.capitals[mask], self.gap[mask])

    def standing_for(self, positions: Array, placeholder: str) -> Tokens:
        """The same tokens, with a placeholder at these positions."""
        word = self.word.copy()
        word[positions] = len(self.words)
        return replace(self, words=[*self.words, placeholder], word=word)


def _gap(token: str) -> Gap:
    *ended, indent = f"{token}x".splitlines()
    return Gap.PARAGRAPH if len(ended) > 1 else Gap.LINE if indent == "x" else Gap.ITEM


def _describe(distinct: pl.Series, verbatim: Collection[str]) -> pl.DataFrame:
    """Each distinct token's folded form, and what its spelling says about the layout."""
    token = pl.col("token")
    gaps = {text: _gap(text) for text in distinct.filter(distinct.str.contains(f"^{_NEW_LINE}"))}
    gap = token.replace_strict(gaps, default=Gap.NONE, return_dtype=pl.Int8)
    lower, upper = token.str.to_lowercase(), token.str.to_uppercase()
    return distinct.to_frame("token").select(
        word=pl.when(token.is_in(list(verbatim)))
        .then(token)
        .when(gap > 0)
        .then(pl.lit(LINE_END))
        .when(token.str.contains("[-–—]"))
        .then(pl.lit(":"))
        .otherwise(lower.str.normalize("NFKC").str.replace_all("['’]s$|['’]", "")),
        capitals=(token == upper) & (token != lower),
        lower=(token == lower) & (token != upper),
        gap=gap,
        bullet=(gap > 0) & token.str.contains(r"\S"),
    )


def _split(texts: pl.Series, verbatim: Collection[str] = ()) -> tuple[Tokens, pl.DataFrame]:
    lists = texts.str.extract_all(_TOKEN)
    flat = lists.explode(empty_as_null=False)
    distinct = flat.unique()
    described = _describe(distinct, verbatim)
    word = flat.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.intp)
    tokens = Tokens(
        words=described["word"].to_list(),
        word=word,
        text=np.repeat(np.arange(len(texts)), lists.list.len().to_numpy()),
        capitals=described["capitals"].to_numpy()[word],
        gap=described["gap"].to_numpy()[word],
    )
    return tokens, described


def tokenise_phrases(phrases: list[str], placeholders: Collection[str] = ()) -> Tokens:
    """Phrases to look for. A placeholder keeps its capitals, so that no word of a note can equal it."""
    return _split(pl.Series(phrases, dtype=pl.String), placeholders)[0]


def tokenise_notes(notes: pl.Series, joining: Collection[str]) -> Tokens:
    """Each note ends with a line end, and has none where a sentence was only wrapped.

    `joining` holds the words that no sentence ends with.
    """
    tokens, described = _split(notes.fill_null("").str.strip_chars() + LINE_END)
    tokens.gap[np.flatnonzero(np.diff(tokens.text, append=len(notes)))] = Gap.TEXT
    ends = np.flatnonzero(tokens.gap)
    starts = np.concatenate([[0], ends[:-1] + 1])
    lower = described["lower"].to_numpy()[tokens.word]
    length = ends - starts
    # Where a line starts with a capital, the writer uses them, so lower case on the next one means more.
    runs_on = lower[np.minimum(ends + 1, len(tokens) - 1)] & (
        (length >= _WRAPPED_WORDS) | ((length >= 3) & ~lower[starts])
    )
    bulleted = described["bullet"].to_numpy()[tokens.word[ends]]
    answered = tokens.among({":", "?"})[np.maximum(ends - 2, starts)]  # as in "Fever: no"
    wrapped = (
        (tokens.gap[ends] <= Gap.LINE) & ~bulleted & ~answered & (runs_on | tokens.among(joining)[ends - 1])
    )
    kept = np.ones(len(tokens), dtype=bool)
    kept[ends[wrapped & ~tokens.among({":"})[ends - 1]]] = False
    return tokens.keep(kept)
