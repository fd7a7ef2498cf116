"""Path-dependent SHAP values of tree ensembles (Lundberg et al., 2020), by quadrature.

For feature j on the path to a leaf, let z be the share of training rows that the splits on j let through,
let o be 1 where the row passes them all and else 0, and write F_j(t) = (1 - t) z + t o. The leaf gives j

    value * integral from 0 to 1 of (o - z) / F_j(t) * product of F_i(t) over the path's features.

The integrand is a polynomial of degree below the number of features on the path, so Gauss-Legendre
quadrature on half as many points is exact, and on somewhat fewer its error has a tiny bound. Products go down
the tree and their sums come back up, so a node costs one pass each way over points x rows, and the loops over
rows vectorise.
"""

from typing import Any

import numpy as np
from scipy.special import beta
from sklearn.utils import check_array

from phenoloom.models.trees import LEAF, Trees, from_forest, goes_left
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.kernels import inlined, kernel
from phenoloom.runtime.shards import blocks, map_shards

# Enough rows to pay for a node's scalar work, and few enough for a node's sums to stay in the cache.
_BLOCK_ROWS = 256
_TOLERANCE = 1e-9  # the bound on any value's error, as a share of the largest leaf of each tree, added up


def tree_shap(forest: Any, X: Any) -> Array:
    """SHAP values, rows x features, of a scikit-learn forest or tree, or of `Trees`.

    For a classifier they explain the probability of the positive class. Each row's values add up to its
    prediction less the mean prediction in training.
    """
    trees = forest if isinstance(forest, Trees) else from_forest(forest)
    X = check_array(
        X, dtype=np.float32, ensure_all_finite="allow-nan", ensure_min_samples=0, accept_sparse="csr"
    )
    features = X.shape[1]
    if getattr(forest, "n_features_in_", features) != features or not trees.is_sound(features):
        raise InputError(f"X has {features} columns, which is not what the forest was fitted on.")
    depth, distinct = _paths(trees)
    points, weights = _quadrature(trees, distinct)
    nodes = (
        *(trees.size, trees.left, trees.right, trees.feature),
        *(trees.threshold, trees.missing_left, trees.cover, trees.value),
    )
    values = np.empty(X.shape)

    def explain(rows: slice) -> None:
        block = X[rows] if isinstance(X, np.ndarray) else X[rows].toarray()
        shares = np.zeros(block.shape[::-1])
        _add_shares(block.T.copy(), *nodes, depth, points, weights, shares)
        values[rows] = shares.T

    map_shards(explain, blocks(X.shape[0], _BLOCK_ROWS), "Attribution", local=True)
    return values


def _paths(trees: Trees) -> tuple[int, Array]:
    """The most splits on any path, and the number of distinct features above each node."""
    depth, distinct = 0, np.zeros(len(trees.left), np.int32)
    used = np.zeros(
        (np.count_nonzero(trees.left[np.cumsum(trees.size) - trees.size] != LEAF), 0), np.int32
    )  # the features above each parent
    for parents, children in trees.levels():
        split = trees.feature[parents, None]
        depth, distinct[children] = depth + 1, distinct[parents] + (used != split).all(axis=1)
        used = np.tile(np.hstack([used, split]), (2, 1))[trees.left[children.ravel()] != LEAF]
    return depth, distinct


def _quadrature(trees: Trees, distinct: Array) -> tuple[Array, Array]:
    """The fewest Gauss-Legendre points on 0 to 1 that keep within the tolerance, and their weights.

    With d features on a leaf's path, its integrand is a sum of terms t^a (1 - t)^b with a + b < d, whose
    coefficients add up to 1 at most. So its error is at most that of the worst term. Few leaves are deep.
    """
    sizes = np.abs(trees.value) * (trees.left == LEAF)
    allowed = _TOLERANCE * np.maximum.reduceat(sizes, np.cumsum(trees.size) - trees.size).sum()
    by_degree = np.bincount(distinct, sizes, minlength=2)[1:]
    powers = np.arange(len(by_degree))
    exact, degree = beta(powers[:, None] + 1, powers + 1), powers[:, None] + powers
    for count in range(1, len(powers) // 2 + 2):
        points, weights = np.polynomial.legendre.leggauss(count)
        points, weights = (points + 1) / 2, weights / 2
        errors = np.abs((weights * points ** powers[:, None]) @ (1 - points[:, None]) ** powers - exact)
        worst = np.zeros(2 * len(powers))
        np.maximum.at(worst, degree, errors)
        if by_degree @ np.maximum.accumulate(worst)[powers] <= allowed:
            break
    return points, weights


@kernel
def _add_shares(
    columns: Array,
    size: Array,
    left: Array,
    right: Array,
    feature: Array,
    threshold: Array,
    missing_left: Array,
    cover: Array,
    value: Array,
    depth: int,
    points: Array,
    weights: Array,
    shares: Array,
) -> None:
    """Walk each tree depth first. Level d of the stacks is the path's node d, and the edge into it."""
    features, rows = columns.shape
    product = np.empty((depth + 1, len(points), rows))
    below = np.empty((depth + 1, len(points), rows))  # sum of value * product over the leaves below
    passes = np.empty((depth + 1, rows))  # o of the edge's feature
    through = np.empty(depth + 1)  # its z
    path = np.empty(depth + 1, np.int64)
    visits = np.empty(depth + 1, np.int64)  # children entered so far
    earlier = np.empty(depth + 1, np.int64)  # the level of the previous edge on that feature
    latest = np.empty(features, np.int64)  # level 0 stands for no edge: o = z = 1
    latest.fill(0)
    product[0].fill(1.0)
    below[0].fill(0.0)
    passes.fill(1.0)
    through[0] = 1.0
    root = 0
    for nodes in size:
        level, path[0], visits[0] = 0, root, 0
        while level > 0 or (left[root] != LEAF and visits[0] < 2):
            node = path[level]
            if left[node] != LEAF and visits[level] < 2:
                to_left, split = visits[level] == 0, feature[node]
                child, before = root + (left[node] if to_left else right[node]), latest[split]
                visits[level] += 1
                level += 1
                path[level], visits[level], earlier[level], latest[split] = child, 0, before, level
                through[level] = through[before] * cover[child] / cover[node]
                cut, missing = threshold[node], missing_left[node]
                for row in range(rows):
                    follows = goes_left(columns[split, row], cut, missing) == to_left
                    passes[level, row] = passes[before, row] * follows
                if left[child] != LEAF:
                    _descend(product, below, passes, through, level, before, points)
            else:
                split, before, leaf = feature[path[level - 1]], earlier[level], left[node] == LEAF
                sums = product[level - 1] if leaf else below[level]
                edge = (passes[level], passes[before], through[level], through[before])
                _ascend(sums, leaf, value[node], edge, points, weights, below[level - 1], shares[split])
                latest[split] = before
                level -= 1
        root += nodes


@inlined
def _ratios(t: float, z: float, z_before: float) -> tuple[float, float, float]:
    """An edge's F over its feature's earlier F, for a row that passes both, only the earlier, or neither."""
    inverse = 1 / ((1 - t) * z_before + t)
    return ((1 - t) * z + t) * inverse, (1 - t) * z * inverse, z / z_before


@kernel
def _descend(
    product: Array, below: Array, passes: Array, through: Array, level: int, before: int, points: Array
) -> None:
    now, then, parent, child = passes[level], passes[before], product[level - 1], product[level]
    sums = below[level]
    for point in range(len(points)):
        both, one, neither = _ratios(points[point], through[level], through[before])
        for row in range(len(now)):
            ratio = neither + then[row] * (one - neither) + now[row] * (both - one)
            child[point, row] = parent[point, row] * ratio
            sums[point, row] = 0.0


@kernel
def _ascend(
    sums: Array,
    leaf: bool,
    value: float,
    edge: tuple[Array, Array, float, float],
    points: Array,
    weights: Array,
    parent: Array,
    shares: Array,
) -> None:
    """Hand a node's sums up, and credit them to its edge's feature, less what the earlier edge will credit.

    A leaf's sums are made here, from its parent's product, which saves storing them.
    """
    now, then, z, z_before = edge
    for point in range(len(points)):
        t, weight = points[point], weights[point]
        both, one, neither = _ratios(t, z, z_before)
        both, one, neither = (both * value, one * value, neither * value) if leaf else (1.0, 1.0, 1.0)
        credited = (1 - z_before) / ((1 - t) * z_before + t)
        if_both, if_one = (
            weight * ((1 - z) / ((1 - t) * z + t) - credited),
            weight * (-1 / (1 - t) - credited),
        )
        for row in range(len(shares)):
            total = sums[point, row] * (neither + then[row] * (one - neither) + now[row] * (both - one))
            shares[row] += total * (then[row] * if_one + now[row] * (if_both - if_one))
            parent[point, row] += total
