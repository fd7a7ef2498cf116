"""Ward's clustering of more rows than its quadratic memory allows."""

import numpy as np
from scipy.cluster.hierarchy import ward
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from phenoloom.models.lloyd import fit_kmeans
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.shards import map_shards


def _regions(X: Array, rows: Array, most: int, seed: int) -> list[Array]:
    if len(rows) <= most:
        return [rows]
    side = fit_kmeans(X[rows], 2, seed, restarts=2).labels == 0
    if side.all():  # identical rows
        side[len(rows) // 2 :] = False
    return _regions(X, rows[side], most, seed) + _regions(X, rows[~side], most, seed)


def ward_clusters(X: Array, clusters: int, seed: int, region_rows: int = 3000) -> Array:
    """Each row's cluster, from 0. Up to `region_rows` rows, this is Ward's method exactly.

    More are first halved by K-means into regions. Each region gets its own tree, and all are cut at one height,
    so only merges across a region's edge are lost. Those come last when the clusters are many and small.
    """

    def merges(rows: Array) -> Array:
        """The height of each merge, and one row from each of its sides."""
        tree = ward(X[rows]) if len(rows) > 1 else np.empty((0, 4))
        member = rows.tolist()
        for left in tree[:, 0].astype(int):
            member.append(member[left])
        return np.column_stack([tree[:, 2], np.array(member)[tree[:, :2].astype(int)]])

    found = np.concatenate(map_shards(merges, _regions(X, np.arange(len(X)), region_rows, seed), local=True))
    left, right = found[np.argsort(found[:, 0], kind="stable")[: len(X) - clusters], 1:].astype(int).T
    joined = coo_array((np.ones(len(left)), (left, right)), shape=(len(X), len(X)))
    return np.asarray(connected_components(joined, directed=False)[1])
