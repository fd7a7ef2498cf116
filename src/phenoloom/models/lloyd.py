"""K-means on plain arrays: restarts and swaps on small weighted samples, then one polish on all rows."""

from typing import NamedTuple

import numpy as np

from phenoloom.runtime.arrays import Array
from phenoloom.runtime.kernels import inlined, kernel
from phenoloom.runtime.seeds import generator
from phenoloom.runtime.shards import map_shards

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
    spread = nearest(X, (np.ones(len(X)) @ X)[None] / len(X))[1]
    rows, weights = _coreset(X, spread, size, rng)
    starts = [seed_centres(rows, weights, k, rng) for _ in range(restarts)]
    for rounds, kept in _STAGES:
        if restarts == 1 or len(rows) == len(X):
            break
        fits = _ranked(rows, weights, starts, max_iter, _SAMPLE_TOLERANCE)
        for _ in range(rounds):
            swaps = _swaps(rows, weights, fits[0].centres, rng)
            fits += _ranked(rows, weights, swaps, max_iter, _SAMPLE_TOLERANCE)
            fits.sort(key=lambda fit: fit.inertia)
        starts, size = _distinct(fits)[:kept], size * _GROWTH
        if len(starts) == 1:
            break
        rows, weights = _coreset(X, spread, size, rng)
    best = _ranked(X, np.ones(len(X)), starts, max_iter, tol)[0]
    order = np.argsort(-np.bincount(best.labels, minlength=k), kind="stable")
    return best._replace(centres=best.centres[order], labels=np.argsort(order)[best.labels])


def quick_kmeans(X: Array, weights: Array, k: int, rng: np.random.Generator, restarts: int) -> Clustering:
    """The best of a few rough runs on a small weighted sample, for resampling."""
    starts = [seed_centres(X, weights, k, rng) for _ in range(restarts)]
    return _ranked(X, weights, starts, 100, _SAMPLE_TOLERANCE)[0]


def nearest(X: Array, centres: Array) -> tuple[Array, Array]:
    """Each row's nearest centre, and its squared distance from it."""
    return _nearest(as_rows(X), as_rows(centres))


def squared_distances(X: Array, centres: Array) -> Array:
    """Rows x centres. Each row's values do not depend on the other rows, to the last bit."""
    return np.column_stack([nearest(X, centre[None])[1] for centre in centres])


def as_rows(X: Array) -> Array:
    """The one layout that the kernels are compiled for."""
    return np.require(X, np.float64, ["C", "W"])


def seed_centres(X: Array, weights: Array, k: int, rng: np.random.Generator) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007), with scikit-learn's number of trials."""
    chosen = _seed(X, weights, rng.random((k, 2 + int(np.log(k)))))
    return X[chosen]


def lloyd(X: Array, weights: Array, start: Array, max_iter: int, tol: float) -> Clustering:
    """Lloyd's iterations from the given centres."""
    centres = np.array(start, np.float64, order="C")
    return Clustering(centres, *_lloyd(X, weights, centres, int(max_iter), float(tol)))


def _ranked(X: Array, weights: Array, starts: list[Array], max_iter: int, tol: float) -> list[Clustering]:
    fits = map_shards(lambda start: lloyd(X, weights, start, max_iter, tol), starts, local=True)
    return sorted(fits, key=lambda fit: fit.inertia)


def _swaps(X: Array, weights: Array, centres: Array, rng: np.random.Generator) -> list[Array]:
    """Starts in which one centre has moved to a far row. They escape optima that restarts keep finding."""
    cost = weights * nearest(X, centres)[1]
    moved = rng.permutation(len(centres))[: _MOST_SWAPS if cost.any() else 0]
    starts = np.repeat(centres[None], len(moved), axis=0)
    if len(moved):
        starts[np.arange(len(moved)), moved] = X[rng.choice(len(X), len(moved), p=cost / cost.sum())]
    return list(starts)


def _distinct(ranked: list[Clustering]) -> list[Array]:
    """The centres of the fits, leaving out those that reached the same optimum as the one before."""
    inertias = [-1.0, *(fit.inertia for fit in ranked)]
    return [fit.centres for i, fit in enumerate(ranked) if fit.inertia > inertias[i] * (1 + 1e-5) or i == 0]


def _coreset(X: Array, spread: Array, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """A weighted sample with unbiased inertia, in which far rows are likelier (Bachem et al. 2018).

    A uniform sample would miss the few outlying rows that the best clustering gives a centre of their own.
    """
    if len(X) <= 1.5 * size:
        return X, np.ones(len(X))
    chance = np.minimum(1.0, size / 2 * (1 / len(X) + spread / (spread.sum() or 1.0)))
    kept = np.flatnonzero(rng.random(len(X)) < chance)
    return X[kept], 1 / chance[kept]


@inlined
def _squared(X: Array, row: int, centres: Array, centre: int) -> float:
    total = 0.0
    for j in range(X.shape[1]):
        total += (X[row, j] - centres[centre, j]) ** 2
    return total


@inlined
def _two_nearest(X: Array, row: int, centres: Array) -> tuple[int, float, float]:
    label, best, second = 0, np.inf, np.inf
    for centre in range(centres.shape[0]):
        distance = _squared(X, row, centres, centre)
        second = min(second, max(best, distance))
        label = centre if distance < best else label
        best = min(best, distance)
    return label, best, second


@kernel
def _nearest(X: Array, centres: Array) -> tuple[Array, Array]:
    labels, distances = np.empty(X.shape[0], np.int64), np.empty(X.shape[0])
    for row in range(X.shape[0]):
        labels[row], distances[row], _ = _two_nearest(X, row, centres)
    return labels, distances


@kernel
def _seed(X: Array, weights: Array, draws: Array) -> Array:
    n = X.shape[0]
    chosen = np.empty(draws.shape[0], np.int64)
    closest = np.empty(n)
    for row in range(n):
        closest[row] = 1.0  # The first centre is drawn by weight alone.
    total = 0.0
    for row in range(n):
        total += weights[row]
    for centre in range(draws.shape[0]):
        least = np.inf
        for trial in range(draws.shape[1] if centre else 1):
            candidate, left = 0, draws[centre, trial] * total - weights[0] * closest[0]
            while left >= 0 and candidate < n - 1:
                candidate += 1
                left -= weights[candidate] * closest[candidate]
            cost = 0.0
            for row in range(n):
                distance = _squared(X, row, X, candidate)
                cost += weights[row] * (min(distance, closest[row]) if centre else distance)
            if cost < least or trial == 0:
                least, chosen[centre] = cost, candidate
        for row in range(n):
            distance = _squared(X, row, X, chosen[centre])
            closest[row] = min(distance, closest[row]) if centre else distance
        total = least
    return chosen


@kernel
def _lloyd(
    X: Array, weights: Array, centres: Array, max_iter: int, tol: float
) -> tuple[Array, float, int, bool]:
    """Moves `centres` in place. Hamerly's (2010) bounds skip the rows that cannot change cluster."""
    n, k = X.shape[0], centres.shape[0]
    labels, upper, lower = np.empty(n, np.int64), np.empty(n), np.empty(n)
    sums, mass, drift = np.zeros((k, X.shape[1])), np.zeros(k), np.zeros(k)
    scale, largest, iterations, converged = 0.0, 0.0, 0, False
    while True:
        for row in range(n):
            old = labels[row] if iterations else -1
            if iterations:
                upper[row] += drift[old]
                lower[row] -= largest
                if upper[row] < lower[row]:
                    continue
            new, best, second = _two_nearest(X, row, centres)
            labels[row], upper[row], lower[row] = new, np.sqrt(best), np.sqrt(second)
            if new != old:
                _add(X, row, weights[row], sums, mass, new)
                if iterations:
                    _add(X, row, -weights[row], sums, mass, old)
                else:
                    scale += weights[row] * best
        if converged or iterations == max_iter:
            break
        gain, largest = _move(X, upper, sums, mass, centres, drift)
        iterations += 1
        converged = gain <= tol * scale
    inertia = 0.0
    for row in range(n):
        inertia += weights[row] * _squared(X, row, centres, labels[row])
    return labels, inertia, iterations, converged


@inlined
def _add(X: Array, row: int, weight: float, sums: Array, mass: Array, centre: int) -> None:
    mass[centre] += weight
    for j in range(X.shape[1]):
        sums[centre, j] += weight * X[row, j]


@inlined
def _move(
    X: Array, upper: Array, sums: Array, mass: Array, centres: Array, drift: Array
) -> tuple[float, float]:
    """Move each centre to its rows' mean. Returns the inertia gained, and the longest move."""
    gain, largest = 0.0, 0.0
    for centre in range(centres.shape[0]):
        # Weights are at least 1, so less than that is rounding. An empty cluster takes a far row.
        empty, far = mass[centre] < 0.5, 0
        if empty:
            for row in range(X.shape[0]):
                far = row if upper[row] > upper[far] else far
        moved = 0.0
        for j in range(X.shape[1]):
            target = X[far, j] if empty else sums[centre, j] / mass[centre]
            moved += (target - centres[centre, j]) ** 2
            centres[centre, j] = target
        gain += upper[far] ** 2 if empty else mass[centre] * moved
        drift[centre] = np.sqrt(moved)
        largest = max(largest, drift[centre])
    return gain, largest
