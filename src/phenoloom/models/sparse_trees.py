"""Scoring many small trees on sparse rows, in which what is not stored is missing.

`Trees.predict` walks one row down one tree, and waits on each step. Here each split moves a whole block of
rows at once, in vector instructions. The work grows with a tree's nodes and not its depth, so this suits
boosted trees, and not a forest's.
"""

import numpy as np
from scipy import sparse

from phenoloom.models.trees import LEAF, Trees, goes_left
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.kernels import kernel

_BLOCK_ROWS = 256


def predict_sparse(trees: Trees, X: sparse.csr_array, columns: Array) -> Array:
    """The trees' sum for each row. Their i-th feature is the column `columns[i]` of `X`."""
    feature_of = np.full(X.shape[1], len(columns))  # The unused all land in a spare row of the block.
    feature_of[columns] = np.arange(len(columns))
    # The largest float32 that is at or below a threshold splits float32 values as it does.
    with np.errstate(over="ignore"):
        limit = trees.threshold.astype(np.float32)
    limit = np.where(limit > trees.threshold, np.nextafter(limit, np.float32(-np.inf)), limit)
    totals = np.zeros(X.shape[0])
    _add_leaves(
        *(X.indptr.astype(np.int64), feature_of[X.indices], X.data.astype(np.float32, copy=False)),
        *(trees.size, trees.left, trees.right, trees.feature, limit, trees.missing_left, trees.value),
        *(np.empty((len(columns) + 1, _BLOCK_ROWS), np.float32), np.empty(_BLOCK_ROWS, np.int32), totals),
    )
    return totals


@kernel
def _add_leaves(
    starts: Array, features: Array, values: Array,
    size: Array, left: Array, right: Array, feature: Array, limit: Array, missing_left: Array, value: Array,
    block: Array, at: Array, totals: Array,
) -> None:  # fmt: skip
    """`block` (features x rows) and `at` (each row's node) are working space."""
    for first in range(0, len(totals), len(at)):
        rows = min(len(at), len(totals) - first)
        block.fill(np.nan)
        for row in range(rows):
            for entry in range(starts[first + row], starts[first + row + 1]):
                block[features[entry], row] = values[entry]
        root = 0
        for nodes in size:
            at.fill(0)
            for node in range(root, root + nodes):  # A child comes after its parent.
                if left[node] == LEAF:
                    continue
                column, own, cut = block[feature[node]], np.int32(node - root), limit[node]
                low, high, absent_low = left[node], right[node], missing_left[node]
                for row in range(rows):
                    to_low = goes_left(column[row], cut, absent_low)
                    at[row] = (low if to_low else high) if at[row] == own else at[row]
            for row in range(rows):
                totals[first + row] += value[root + at[row]]
            root += nodes
