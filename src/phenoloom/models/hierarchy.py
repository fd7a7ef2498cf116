"""Ward's clustering of many rows, without a matrix of all their distances.

Merging two clusters brings them no nearer to a third. So all pairs that are each other's nearest can merge at
once, and only the clusters that had one of them as their nearest need look again, by matrix products.
"""

from functools import partial

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from phenoloom.runtime.arrays import Array
from phenoloom.runtime.shards import blocks, map_shards

_BLOCK_ROWS = 128


def ward_clusters(X: Array, clusters: int) -> Array:
    """Each row's cluster, from 0, numbered in the order of their first rows."""
    rows, merges = len(X), len(X) - clusters
    centres, sizes = (X - X.mean(axis=0)).astype(np.float32), np.ones(rows, np.float32)
    nearest, cost = np.zeros(rows, np.int64), np.zeros(rows)
    # A cluster goes by its first row. A row that has been merged into another keeps that merge's cost.
    joined, height = np.arange(rows), np.full(rows, np.inf)
    left = stale = np.arange(rows)
    while len(left) > 1:
        nearest[stale], cost[stale] = _nearest(centres, sizes, stale, left)
        if np.count_nonzero(height <= cost[left].min()) >= merges:
            break
        first = left[(nearest[nearest[left]] == left) & (left < nearest[left])]
        if not len(first):  # Ties, or rounding, can leave no such pair.
            first = left[[cost[left].argmin()]]
        second = nearest[first]
        share = sizes[second] / (sizes[first] + sizes[second])
        centres[first] += share[:, None] * (centres[second] - centres[first])
        sizes[first] += sizes[second]
        joined[second], height[second] = first, cost[first]
        left = left[np.isinf(height[left])]
        stale = left[np.isin(nearest[left], np.r_[first, second])]
    lowest = np.argsort(height, kind="stable")[:merges]
    links = coo_array((np.ones(merges), (lowest, joined[lowest])), shape=(rows, rows))
    return np.asarray(connected_components(links, directed=False)[1])


def _nearest(centres: Array, sizes: Array, asking: Array, among: Array) -> tuple[Array, Array]:
    """For each asking cluster, the other that it costs least to merge with, and that cost."""
    squares = np.square(centres[among]).sum(axis=1)
    # With these columns added, one product gives the squared distances.
    others = np.column_stack([centres[among], squares, np.ones_like(squares)])
    places = np.searchsorted(among, asking)
    search = partial(_cheapest, others=others, inverse=1 / sizes[among])
    found = map_shards(search, (places[block] for block in blocks(len(places), _BLOCK_ROWS)), local=True)
    place, cost = map(np.concatenate, zip(*found, strict=True))
    return among[place], cost


def _cheapest(places: Array, others: Array, inverse: Array) -> tuple[Array, Array]:
    own, row = others[places], np.arange(len(places))
    costs = np.column_stack([-2 * own[:, :-2], own[:, -1], own[:, -2]]) @ others.T
    for each, line in zip(inverse[places], costs, strict=True):
        line /= inverse + each
    costs[row, places] = np.inf
    best = costs.argmin(axis=1)
    return best, costs[row, best]
