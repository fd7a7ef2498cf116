"""Whether the vectors of tokens that belong together lie together."""

import numpy as np
from scipy.special import entr, gammaln

from phenoloom.models.lloyd import quick_kmeans
from phenoloom.models.lloyd_kernels import as_rows
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator


def conformity(vectors: Array, families: Array, seed: int) -> float:
    """Cluster the vectors into as many groups as there are families, and score those against the families.

    It is NaN unless there are two families, and some have several members.
    """
    count = min(len(np.unique(families)), len(np.unique(vectors, axis=0)))
    if not 2 <= count < len(families):
        return np.nan
    found = quick_kmeans(as_rows(vectors), np.ones(len(vectors)), count, generator(seed, "conformity"), 5)
    return adjusted_mutual_information(families, found.labels)


def adjusted_mutual_information(first: Array, second: Array) -> float:
    """1 for the same partition, and 0 on average for unrelated ones (Vinh et al., 2010)."""
    total = len(first)
    (_, rows, a), (_, columns, b) = (
        np.unique(labels, return_inverse=True, return_counts=True) for labels in (first, second)
    )
    entropies = entr(a / total).sum() + entr(b / total).sum()
    mutual = entropies - entr(np.bincount(rows * len(b) + columns) / total).sum()
    expected = sum(
        times * _expected_information(size, b, total)
        for size, times in zip(*np.unique(a, return_counts=True), strict=True)
    )
    return float((mutual - expected) / max(entropies / 2 - expected, 1e-12))


def _expected_information(size: int, others: Array, total: int) -> float:
    """One group's part of the mutual information by chance: its overlap with each other is hypergeometric."""

    def log_choose(n: Array | int, k: Array | int) -> Array:
        return np.asarray(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1))

    shared = np.arange(1, size + 1)[:, None]
    ways = log_choose(others, shared) + log_choose(total - others, size - shared)
    chances = np.exp(ways - log_choose(total, size))
    return float(np.sum(chances * shared / total * np.log(total * shared / (size * others))))
