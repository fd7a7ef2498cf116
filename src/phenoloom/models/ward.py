"""Ward's and Birch's clusterings, as centres. Ward's needs quadratic memory, so give them a sample."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward

from phenoloom.models.lloyd_kernels import as_rows
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.kernels import kernel


def ward_centres(X: Array, ks: Sequence[int]) -> list[Array]:
    """The means of Ward's clusters, for each number of clusters. Tied rows can leave fewer than asked."""
    tree = ward(X)
    return [group_means(X, fcluster(tree, k, "maxclust")) for k in ks]


def birch_centres(X: Array, ks: Sequence[int]) -> list[Array]:
    """The means of Birch's clusters (Zhang et al. 1996): one pass gathers subclusters, and Ward's joins them.

    A subcluster's radius is at most half the data's, or less where that leaves too few to join.
    """
    radius = np.sqrt(X.var(axis=0).sum())
    for share in (0.5, 0.25, 0.125, 0.0):
        members = subclusters(as_rows(X), float(share * radius))
        if members.max() + 1 >= 3 * max(ks):
            break
    means = group_means(X, members)
    if len(means) == 1:
        return [means for _ in ks]
    tree = ward(means)
    return [group_means(X, fcluster(tree, k, "maxclust")[members]) for k in ks]


def group_means(X: Array, labels: Array) -> Array:
    """The mean row of each label that occurs, in the labels' order."""
    _, groups, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return np.column_stack([np.bincount(groups, column) / sizes for column in X.T])


@kernel
def subclusters(X: Array, radius: float) -> Array:
    """Each row joins the nearest subcluster, unless its radius would pass the limit; else it starts one."""
    n, width = X.shape
    members = np.empty(n, np.int64)
    means, sizes, scatter = np.zeros((n, width)), np.zeros(n), np.zeros(n)
    count = 0
    for row in range(n):
        home, least = 0, np.inf
        for candidate in range(count):
            distance = 0.0
            for j in range(width):
                distance += (X[row, j] - means[candidate, j]) ** 2
            if distance < least:
                home, least = candidate, distance
        grown = scatter[home] + least * sizes[home] / (sizes[home] + 1)
        if count == 0 or grown > radius**2 * (sizes[home] + 1):
            home, grown = count, 0.0
            count += 1
        members[row], scatter[home] = home, grown
        sizes[home] += 1
        for j in range(width):
            means[home, j] += (X[row, j] - means[home, j]) / sizes[home]
    return members
