"""Whether each pattern found at one site is found at another. A pattern is a row of weights over variables."""

from typing import Literal, NamedTuple

import numpy as np

from phenoloom.evaluate.matching import unit_length
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator

# Correlations: of a pattern with its match; of a whole with its parts together; of a part with its whole.
REPLICATED, TOGETHER, PART = 0.7, 0.8, 0.35
_SHUFFLES = 200
_MULTIPLICATIONS = 1e11  # that the shuffles may cost


class Verdict(NamedTuple):
    verdict: str  # replicated, split, merged or not found
    matches: tuple[int, ...]  # rows of the other set, the nearest first
    similarity: float  # with the nearest
    chance: float  # what the nearest reaches in 1 of 20 shuffles of the variables
    p: float


# Where weights have a sign, 0 is no difference and a shift of every variable is a pattern too. A `source`
# is also the same one with all its signs turned.
Kind = Literal["topic", "profile", "source"]


def _unit_rows(weights: Array, kind: Kind) -> Array:
    """Rows whose products are correlations: Pearson's for topics, and otherwise about 0."""
    return unit_length(weights - weights.mean(axis=1, keepdims=True) if kind == "topic" else weights)


def _similarity(first: Array, second: Array, kind: Kind) -> Array:
    products = np.asarray((first @ second.T).clip(-1, 1))
    return np.abs(products) if kind == "source" else products


def _nearest_by_chance(first: Array, second: Array, kind: Kind, seed: int) -> tuple[Array, Array]:
    """For each set: shuffles x patterns, the similarity of the nearest pattern in the other set."""
    shuffles = int(np.clip(_MULTIPLICATIONS / (first.size * len(second)), 1, _SHUFFLES))
    random, nearest, width = generator(seed, "replication"), [], second.shape[1]
    for _ in range(shuffles):
        signs = 1 if kind == "topic" else random.choice([-1, 1], width)
        similarity = _similarity(first, signs * second[:, random.permutation(width)], kind)
        nearest.append((similarity.max(axis=1), similarity.max(axis=0)))
    rows, columns = (np.array(side) for side in zip(*nearest, strict=True))
    if shuffles < _SHUFFLES:  # Thousands of patterns stand in for each other's shuffles.
        return rows.reshape(-1, 1), columns.reshape(-1, 1)
    return rows, columns


def _parts(wholes: Array, others: Array, similarity: Array, chance: Array) -> dict[int, list[int]]:
    """The wholes that two or three of the others make up together, and no one of them alone."""
    found, owner = {}, similarity.argmax(axis=0)
    for whole, alike in enumerate(similarity):
        candidates = np.flatnonzero((owner == whole) & (alike >= PART) & (alike > chance))
        parts = candidates[np.argsort(-alike[candidates])][:3]
        if len(parts) > 1:
            target, among = others[parts] @ wholes[whole], others[parts] @ others[parts].T
            together = np.sqrt(target @ np.linalg.pinv(among, rcond=1e-6) @ target)
            if together >= max(TOGETHER, alike.max() + 0.1):
                found[whole] = parts.tolist()
    return found


def _verdicts(
    similarity: Array, null: Array, splits: dict[int, list[int]], merges: dict[int, list[int]]
) -> list[Verdict]:
    verdicts = []
    for row, alike in enumerate(similarity):
        nearest, shuffled = int(alike.argmax()), null[:, row % null.shape[1]]
        p = (1 + (shuffled >= alike[nearest] - 1e-12).sum()) / (1 + len(shuffled))
        if row in splits:
            verdict = "split"
        elif row in merges.get(nearest, ()):
            verdict = "merged"
        else:
            verdict = "replicated" if alike[nearest] >= REPLICATED and p <= 0.05 else "not found"
        matches = tuple(splits.get(row, [nearest]))
        verdicts.append(Verdict(verdict, matches, alike[nearest], np.quantile(shuffled, 0.95), p))
    return verdicts


def replication(first: Array, second: Array, kind: Kind, seed: int) -> tuple[list[Verdict], list[Verdict]]:
    """A verdict on each row of each set."""
    first, second = _unit_rows(first, kind), _unit_rows(second, kind)
    similarity = _similarity(first, second, kind)
    null_first, null_second = _nearest_by_chance(first, second, kind, seed)
    split_first = _parts(first, second, similarity, np.quantile(null_second, 0.95, axis=0))
    split_second = _parts(second, first, similarity.T, np.quantile(null_first, 0.95, axis=0))
    return (
        _verdicts(similarity, null_first, split_first, split_second),
        _verdicts(similarity.T, null_second, split_second, split_first),
    )
