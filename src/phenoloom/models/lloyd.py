"""K-means on plain arrays: restarts and swaps on small weighted samples, then one polish on all rows."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from phenoloom.models.lloyd_kernels import Points, as_rows, iterate, nearest, points_of, seed_rows
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator
from phenoloom.runtime.shards import blocks, map_shards, threads

# Rows in the first sample: this many, or more where there are many clusters.
_FIRST_SAMPLE = 2_000
_ROWS_PER_CLUSTER = 200
# Each later sample has this many times the rows.
_GROWTH = 4
# For each sample: the rounds of swaps, and how many of the best fits go on.
_STAGES = ((2, 8), (2, 4), (0, 1))
_MOST_SWAPS = 8
# A sample's own noise is far above this gain, so iterating further on it would be wasted.
_SAMPLE_TOLERANCE = 1e-4


class Clustering(NamedTuple):
    centres: Array
    labels: Array
    inertia: float
    iterations: int
    converged: bool


def fit_kmeans(
    X: Array, k: int, seed: int, *, restarts: int = 32, max_iter: int = 300, tol: float = 3e-6
) -> Clustering:
    """Cluster the rows of `X`. It stops when a step gains less than `tol` of the inertia.

    The clusters are numbered from the largest to the smallest.
    """
    X = as_rows(X)
    rng = generator(seed, "kmeans", k)
    size = max(_FIRST_SAMPLE, _ROWS_PER_CLUSTER * k)
    everyone = points_of(X, np.ones(len(X)))
    share = (1 / len(X) + everyone.remoteness / (everyone.remoteness.sum() or 1.0)) / 2
    sample = _coreset(everyone, share, size, rng)
    starts = seed_centres(sample, k, rng, restarts)
    for rounds, kept in _STAGES:
        if restarts == 1 or len(sample.X) == len(X):
            break
        fits = _ranked(sample, starts, max_iter, _SAMPLE_TOLERANCE)
        for _ in range(rounds):
            fits += _ranked(sample, _swaps(sample, fits[0].centres, rng), max_iter, _SAMPLE_TOLERANCE)
            fits.sort(key=lambda fit: fit.inertia)
        starts, size = _distinct(fits)[:kept], size * _GROWTH
        if len(starts) == 1:
            break
        sample = _coreset(everyone, share, size, rng)
    best = _ranked(everyone, starts, max_iter, tol)[0]
    centres = best.centres[np.argsort(-np.bincount(best.labels, minlength=k), kind="stable")]
    labels, distances = nearest(X, centres)  # as new rows will get them
    return best._replace(centres=centres, labels=labels, inertia=float(distances.sum()))


def quick_kmeans(X: Array, weights: Array, k: int, rng: np.random.Generator, restarts: int) -> Clustering:
    """The best of a few rough runs on a small weighted sample, for resampling."""
    sample = points_of(X, weights)
    return _ranked(sample, seed_centres(sample, k, rng, restarts), 100, _SAMPLE_TOLERANCE)[0]


def squared_distances(X: Array, centres: Array) -> Array:
    """Rows x centres. Each row's values do not depend on the other rows, to the last bit."""
    return np.column_stack([nearest(X, centre[None])[1] for centre in centres])


def seed_centres(points: Points, k: int, rng: np.random.Generator, restarts: int) -> list[Array]:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007), with scikit-learn's number of trials."""
    return [points.X[seed_rows(points, draws)] for draws in rng.random((restarts, k, 2 + int(np.log(k))))]


def lloyd(points: Points, start: Array, max_iter: int, tol: float) -> Clustering:
    """Lloyd's iterations from the given centres."""
    centres = np.array(start, np.float64, order="C")
    return Clustering(centres, *iterate(points, centres, int(max_iter), float(tol)))


def _ranked(points: Points, starts: list[Array], max_iter: int, tol: float) -> list[Clustering]:
    def run(some: slice) -> list[Clustering]:
        return [lloyd(points, start, max_iter, tol) for start in starts[some]]

    # A fit of a sample takes little longer than handing it to a thread.
    runs = map_shards(run, blocks(len(starts), max(1, len(starts) // threads())), local=True)
    return sorted(chain(*runs), key=lambda fit: fit.inertia)


def _swaps(points: Points, centres: Array, rng: np.random.Generator) -> list[Array]:
    """Starts in which one centre has moved to a far row. They escape optima that restarts keep finding."""
    X = points.X
    cost = points.weights * nearest(X, centres)[1]
    moved = rng.permutation(len(centres))[: _MOST_SWAPS if cost.any() else 0]
    starts = np.repeat(centres[None], len(moved), axis=0)
    if len(moved):
        starts[np.arange(len(moved)), moved] = X[rng.choice(len(X), len(moved), p=cost / cost.sum())]
    return list(starts)


def _distinct(ranked: list[Clustering]) -> list[Array]:
    """The centres of the fits, leaving out those that reached the same optimum as the one before."""
    inertias = [-1.0, *(fit.inertia for fit in ranked)]
    return [fit.centres for i, fit in enumerate(ranked) if fit.inertia > inertias[i] * (1 + 1e-5) or i == 0]


def _coreset(everyone: Points, share: Array, size: int, rng: np.random.Generator) -> Points:
    """A weighted sample with unbiased inertia, in which far rows are likelier (Bachem et al. 2018).

    A uniform sample would miss the few outlying rows that the best clustering gives a centre of their own.
    """
    X = everyone.X
    if len(X) <= 1.5 * size:
        return everyone
    kept = np.flatnonzero(rng.random(len(X)) < size * share)
    return points_of(X.take(kept, axis=0), 1 / np.minimum(1.0, size * share[kept]))
