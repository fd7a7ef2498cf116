"""Finding whole phrases among tokens."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain, pairwise, repeat

import numpy as np
from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError
from phenoloom.text.tokens import Tokens, tokenise_phrases

MAX_WORDS = 1_000_000  # one for each character of Unicode
_SURROGATES = range(0xD800, 0xE000)


@dataclass(frozen=True)
class Matches:
    """Phrases found, in order and without overlap. `end` is the position after the last token."""

    group: Array
    start: Array
    end: Array

    def __len__(self) -> int:
        return len(self.group)

    def keep(self, mask: Array) -> Matches:
        return Matches(self.group[mask], self.start[mask], self.end[mask])


def _spell(letters: Array) -> str:
    return letters.astype("<u4").tobytes().decode("utf-32-le")


class PhraseFinder:
    """Spells each word as one letter, so that Aho-Corasick matches whole words and counts in tokens.

    The leftmost match wins, then the longest, then the phrase that is listed first. A match reports its
    phrase's entry in `groups`.
    """

    def __init__(self, phrases: list[str], groups: list[int], placeholders: Collection[str] = ()) -> None:
        tokens = tokenise_phrases(phrases, placeholders)
        words = sorted(set(tokens.words))
        if len(words) > MAX_WORDS:
            raise InputError(f"A lexicon or cue file may hold at most {MAX_WORDS:,} distinct words.")
        letters = chain(range(1, _SURROGATES.start), range(_SURROGATES.stop, 0x110000))
        self._letters = dict(zip(words, letters, strict=False))
        spelled = self._spelled(tokens)
        bounds = np.searchsorted(tokens.text, np.arange(len(phrases) + 1)).tolist()
        first: dict[str, int] = {}
        for group, (start, end) in zip(groups, pairwise(bounds), strict=True):
            first.setdefault(spelled[start:end], group)
        first.pop("", None)
        self._groups = np.array(list(first.values()), dtype=np.intp)
        self._automaton = AhoCorasick(
            first,
            MatchKind.LeftmostLongest,
            store_patterns=False,
            implementation=Implementation.ContiguousNFA,
        )

    def _spelled(self, tokens: Tokens) -> str:
        letters = np.fromiter(map(self._letters.get, tokens.words, repeat(0)), np.uint32)
        return _spell(letters[tokens.word])

    def find(self, tokens: Tokens) -> Matches:
        found = self._automaton.find_matches_as_indexes(self._spelled(tokens))
        pattern, start, end = (
            np.fromiter(chain.from_iterable(found), np.intp, 3 * len(found)).reshape(-1, 3).T
        )
        return Matches(self._groups[pattern], start, end)
