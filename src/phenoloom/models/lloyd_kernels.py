"""The loops of K-means.

A row is too short a loop to vectorise well, so distances are taken from a tile of rows at once, in float32.
Centres are sums of the rows themselves, in float64.
"""

from typing import NamedTuple

import numpy as np

from phenoloom.models.lanes import LANES, load, spread, store, zero_rows
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.kernels import inlined, kernel
from phenoloom.runtime.shards import blocks, map_shards

_TILE = 4 * LANES
_BLOCK = 320 * _TILE  # rows that are worth a thread
_LARGEST = 2.0**48  # in a tile: squares neither overflow, nor vanish for values far smaller
_MEDIAN_ROWS = 64


class Points(NamedTuple):
    X: Array
    weights: Array
    tiles: Array  # (X - origin) * scale, with each run of _TILE rows transposed
    origin: Array
    scale: float
    remoteness: Array  # squared distances from the origin


def points_of(X: Array, weights: Array) -> Points:
    # From a median, so that neither an offset nor a few far rows use up the digits.
    origin = np.median(X[:: -(-len(X) // _MEDIAN_ROWS)], axis=0)
    remoteness = nearest(X, origin[None])[1]
    tiles = zero_rows(-(-len(X) // _TILE) * X.shape[1], _TILE)
    points = Points(
        X, weights, tiles, origin, _LARGEST / max(float(remoteness.max()) ** 0.5, 1e-100), remoteness
    )
    map_shards(lambda rows: _fill_tiles(points, rows.start, rows.stop), blocks(len(X), _BLOCK), local=True)
    return points


def as_rows(X: Array) -> Array:
    """The one layout that the kernels are compiled for."""
    return np.require(X, np.float64, ["C", "W"])


def nearest(X: Array, centres: Array) -> tuple[Array, Array]:
    """Each row's nearest centre, and its squared distance from it, in float64."""
    X, centres, labels, distances = as_rows(X), as_rows(centres), np.empty(len(X), np.int64), np.empty(len(X))
    parts = blocks(len(X), _BLOCK)
    map_shards(lambda rows: _nearest(X[rows], centres, labels[rows], distances[rows]), parts, local=True)
    return labels, distances


@kernel
def _fill_tiles(points: Points, first: int, stop: int) -> None:
    X, _, tiles, origin, scale, _ = points
    for start in range(first, stop, _TILE):
        rows = X[start : start + _TILE]
        for j in range(X.shape[1]):
            place, shift = start // _TILE * X.shape[1] + j, origin[j]
            for row in range(len(rows)):
                tiles[place, row] = (rows[row, j] - shift) * scale


@kernel
def _nearest(X: Array, centres: Array, labels: Array, distances: Array) -> None:
    for row in range(X.shape[0]):
        label, best = 0, np.inf
        for centre in range(centres.shape[0]):
            distance = 0.0
            for j in range(X.shape[1]):
                distance += (X[row, j] - centres[centre, j]) ** 2
            label = centre if distance < best else label
            best = min(best, distance)
        labels[row], distances[row] = label, best


@inlined
def _scale_row(points: Points, rows: Array, row: int, out: Array, place: int) -> None:
    for j in range(rows.shape[1]):
        out[place, j] = (rows[row, j] - points.origin[j]) * points.scale


@inlined
def _distances(tiles: Array, tile: int, centres: Array, centre: int, out: Array, place: int) -> None:
    """`out[place]` gets the squared distances of a tile's rows from a scaled centre."""
    a = b = c = d = spread(np.float32(0))
    for j in range(centres.shape[1]):
        at, row = spread(centres[centre, j]), tile * centres.shape[1] + j
        e, f = load(tiles, row, 0) - at, load(tiles, row, LANES) - at
        g, h = load(tiles, row, 2 * LANES) - at, load(tiles, row, 3 * LANES) - at
        a, b, c, d = a + e * e, b + f * f, c + g * g, d + h * h
    store(out, place, 0, a)
    store(out, place, LANES, b)
    store(out, place, 2 * LANES, c)
    store(out, place, 3 * LANES, d)


@kernel
def seed_rows(points: Points, draws: Array) -> Array:
    X, weights, n = points.X, points.weights, len(points.X)
    chosen, centre_row = np.empty(draws.shape[0], np.int64), np.empty((1, X.shape[1]), np.float32)
    by_tile = np.empty((-(-n // _TILE), _TILE), np.float32)
    distances, costs, tried, kept = by_tile.reshape(-1), weights.copy(), np.empty(n), np.empty(n)
    total = 0.0
    for row in range(n):
        total += weights[row]  # The first centre is drawn by weight alone.
    for centre in range(draws.shape[0]):
        least = np.inf
        for trial in range(draws.shape[1] if centre else 1):
            candidate, left = 0, draws[centre, trial] * total - costs[0]
            while left >= 0 and candidate < n - 1:
                candidate += 1
                left -= costs[candidate]
            _scale_row(points, X, candidate, centre_row, 0)
            for tile in range(len(by_tile)):
                _distances(points.tiles, tile, centre_row, 0, by_tile, tile)
            cost = 0.0
            for row in range(n):
                own, before = weights[row] * distances[row], costs[row]
                tried[row] = before if centre and before < own else own
                cost += tried[row]
            if cost < least or trial == 0:
                least, chosen[centre], kept, tried = cost, candidate, tried, kept
        costs, kept, total = kept, costs, least
    return chosen


@inlined
def _assign(tiles: Array, tile: int, centres: Array, work: Array, labels: Array, best: Array) -> None:
    """Each of a tile's rows gets its nearest centre, and the squared distance."""
    for row in range(len(best)):  # A length that is known would be unrolled, and not vectorised.
        labels[row], best[row] = 0, np.inf
    for centre in range(centres.shape[0]):
        _distances(tiles, tile, centres, centre, work, 0)
        for row in range(len(best)):
            distance, least, label = work[0, row], best[row], labels[row]
            labels[row] = max(label, np.int32(centre * (distance < least)))  # A masked store is slow.
            best[row] = distance if distance < least else least


@kernel
def iterate(points: Points, centres: Array, max_iter: int, tol: float) -> tuple[Array, float, int, bool]:
    """Moves `centres` in place."""
    X, weights, n, k = points.X, points.weights, len(points.X), centres.shape[0]
    labels, best = np.empty(n, np.int32), np.empty(n, np.float32)
    found, work = np.empty(_TILE, np.int32), np.empty((1, _TILE), np.float32)
    sums, mass, scaled = np.zeros(centres.shape), np.zeros(k), np.empty(centres.shape, np.float32)
    first, iterations, converged = 0.0, 0, False
    while True:
        for centre in range(k):
            _scale_row(points, centres, centre, scaled, centre)
        for start in range(0, n, _TILE):
            own = labels[start : start + _TILE]
            _assign(points.tiles, start // _TILE, scaled, work, found, best[start : start + _TILE])
            for row in range(len(own)):
                if iterations == 0 or found[row] != own[row]:
                    _add(X, start + row, weights[start + row], sums, mass, found[row])
                    if iterations:
                        _add(X, start + row, -weights[start + row], sums, mass, own[row])
                    own[row] = found[row]
        if converged or iterations == max_iter:
            return labels, _inertia(points, best), iterations, converged
        first = first if iterations else _inertia(points, best)
        converged = _move(points, best, sums, mass, centres) <= tol * first
        iterations += 1


@inlined
def _inertia(points: Points, best: Array) -> float:
    total = 0.0
    for row in range(len(points.weights)):
        total += points.weights[row] * best[row]
    return total / points.scale**2


@inlined
def _add(X: Array, row: int, weight: float, sums: Array, mass: Array, centre: int) -> None:
    mass[centre] += weight
    source, target = X[row], sums[centre]
    for j in range(len(source)):
        target[j] += weight * source[j]


@inlined
def _move(points: Points, best: Array, sums: Array, mass: Array, centres: Array) -> float:
    """Move each centre to its rows' mean. Returns the inertia gained."""
    gain = 0.0
    for centre in range(centres.shape[0]):
        # Weights are at least 1, so less than that is rounding. An empty cluster takes a far row.
        empty, far = mass[centre] < 0.5, 0
        if empty:
            for row in range(len(points.X)):
                far = row if best[row] > best[far] else far
        moved = 0.0
        for j in range(centres.shape[1]):
            target = points.X[far, j] if empty else sums[centre, j] / mass[centre]
            moved += (target - centres[centre, j]) ** 2
            centres[centre, j] = target
        gain += best[far] / points.scale**2 if empty else mass[centre] * moved
    return gain
