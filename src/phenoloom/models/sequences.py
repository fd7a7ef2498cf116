"""Token sequences as integer arrays."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, count, repeat
from typing import Any

import numpy as np
from scipy import sparse

from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError

type TokenLists = Iterable[Iterable[Hashable]]


@dataclass(frozen=True)
class Sequences:
    """Sequences laid end to end: the i-th is `codes[offsets[i] : offsets[i + 1]]`, of codes from 0."""

    codes: Array
    offsets: Array

    @classmethod
    def of_lengths(cls, codes: Array, lengths: Array) -> Sequences:
        return cls(codes, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def recoded(self, new_codes: Array) -> Sequences:
        """Each code replaced by its entry in `new_codes`, and dropped where that is -1."""
        codes = new_codes.astype(np.int32)[self.codes]
        dropped = np.flatnonzero(codes < 0)
        return Sequences(np.delete(codes, dropped), self.offsets - np.searchsorted(dropped, self.offsets))

    def counts(self, tokens: int) -> sparse.csr_array:
        """How often each sequence holds each token."""
        ones = np.ones(len(self.codes), np.float32)
        # Transposing is a counting sort, which is several times as fast as sorting each row.
        counts = sparse.csr_array((ones, self.codes, self.offsets), shape=(len(self), tokens)).tocsc()
        counts.sum_duplicates()
        return counts.tocsr()


def _as_lists(token_lists: TokenLists) -> list[Any]:
    lists: list[Any] = list(token_lists)
    if any(isinstance(tokens, str | bytes) or not isinstance(tokens, Iterable) for tokens in lists):
        raise InputError("Each sequence must be a list of tokens, such as ['a', 'b']. Split any text first.")
    return [tokens if isinstance(tokens, list) else _listed(tokens) for tokens in lists]


def _listed(tokens: Any) -> list[Any]:
    return list(tokens.tolist() if isinstance(tokens, np.ndarray) else tokens)


def _coded(lists: list[Any], codes: Iterable[int]) -> Sequences:
    lengths = np.array([len(tokens) for tokens in lists], np.int64)
    return Sequences.of_lengths(np.fromiter(codes, np.int32, lengths.sum()), lengths)


def learn_vocabulary(token_lists: TokenLists | Sequences, min_count: int) -> tuple[dict[Any, int], Sequences]:
    """Number the tokens that occur `min_count` times or more, in sorted order, and code the sequences."""
    if isinstance(token_lists, Sequences):
        sequences = token_lists
        tokens: list[Any] = list(range(sequences.codes.max(initial=-1) + 1))
        order: list[int] = tokens
    else:
        lists = _as_lists(token_lists)
        seen: dict[Any, int] = defaultdict(count().__next__)
        sequences = _coded(lists, map(seen.__getitem__, chain.from_iterable(lists)))
        tokens = list(seen)
        if any(token is None or token != token for token in tokens):
            raise InputError("The sequences hold a missing token (None or NaN). Remove or name those first.")
        order = sorted(range(len(tokens)), key=lambda code: (type(tokens[code]).__name__, tokens[code]))
    occurrences = np.bincount(sequences.codes, minlength=len(tokens))
    kept = [code for code in order if occurrences[code] >= min_count]
    if len(kept) < 2:
        raise InputError(
            f"Vectors need two or more different tokens that occur at least min_count={min_count} times."
        )
    new_codes = np.full(len(tokens), -1)
    new_codes[kept] = np.arange(len(kept))
    return {tokens[code]: row for row, code in enumerate(kept)}, sequences.recoded(new_codes)


def encode(token_lists: TokenLists, vocabulary: Mapping[Any, int]) -> Sequences:
    """Code sequences by a known vocabulary, leaving out the tokens that it lacks."""
    lists = _as_lists(token_lists)
    sequences = _coded(lists, map(vocabulary.get, chain.from_iterable(lists), repeat(len(vocabulary))))
    return sequences.recoded(np.append(np.arange(len(vocabulary)), -1))
