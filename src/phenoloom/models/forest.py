"""A random forest (Breiman, 2001) for a weighted 0/1 label, grown on binned columns.

Splits fall on rounded quantiles, so that no threshold is one row's value.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from phenoloom.models.trees import LEAF, Trees, average, single_tree
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.kernels import kernel

BINS = 64
_NEARLY_ZERO = 1e-30


@dataclass(frozen=True)
class Binned:
    codes: Array  # columns x rows: how many of the column's edges lie below the value
    edges: Array  # columns x (BINS - 1), padded with infinity

    @classmethod
    def of(cls, X: Any) -> Binned:
        """Of a dense or sparse matrix. Zero has a bin of its own, so that a rare column keeps its detail."""
        columns = sparse.csc_array(X, dtype=np.float32)
        codes = np.empty(columns.shape[::-1], np.uint8)
        edges = np.full((columns.shape[1], BINS - 1), np.inf)
        for column, (first, stop) in enumerate(pairwise(columns.indptr)):
            values = columns.data[first:stop]
            cuts = np.unique(np.r_[-_NEARLY_ZERO, _NEARLY_ZERO, _quantiles(values)])
            edges[column, : len(cuts)] = cuts
            codes[column] = np.searchsorted(cuts, 0)
            codes[column, columns.indices[first:stop]] = np.searchsorted(cuts, values)
        return cls(codes, edges)


def _quantiles(values: Array) -> Array:
    """Rounded to between a hundredth and a thousandth of their range."""
    parts = int(np.clip(len(values), 1, BINS - 2))
    cuts = np.sort(values)[np.arange(1, parts) * len(values) // parts]
    if len(cuts) == 0 or cuts[0] == cuts[-1]:
        return np.empty(0)
    return np.asarray(cuts.astype(np.float64).round(2 - int(np.floor(np.log10(cuts[-1] - cuts[0])))))


def grow_forest(
    binned: Binned,
    label: Array,
    weight: Array,
    random: np.random.Generator,
    *,
    trees: int,
    min_leaf: int,
    tried: int,
) -> Trees:
    """Trees that predict the label's mean. A row of weight 0 is left out.

    Each has a bootstrap sample of the rows, at least `min_leaf` different ones in every leaf, and the best
    split among `tried` random columns at every node.
    """
    used, target = np.flatnonzero(weight), label.astype(np.float64)
    grown = []
    for _ in range(trees):
        drawn = np.bincount(used[random.integers(len(used), size=len(used))], minlength=len(label)) * weight
        rows = np.flatnonzero(drawn)
        most = 2 * (len(rows) // min_leaf) + 1
        links, sums = np.zeros((5, most), np.int64), np.zeros((2, most))
        order, draws = np.arange(len(binned.codes)), random.integers(2**31, size=most)
        size = _grow(
            binned.codes, target, drawn, rows, order, draws, min_leaf, tried, links, sums, _tallies()
        )
        (left, feature, cut, _, _), (cover, cases) = links[:, :size], sums[:, :size]
        inner = left != LEAF
        grown.append(
            single_tree(
                left=left,
                right=np.where(inner, left + 1, LEAF),
                feature=feature,
                threshold=np.where(inner, binned.edges[feature, cut], 0),
                missing_left=np.zeros(size),
                cover=cover,
                value=cases / cover,
            )
        )
    return average(grown)


def _tallies() -> Array:
    """Each bin's rows, weight and weight of cases. Allocating in a kernel would double its time to compile."""
    return np.zeros((BINS, 3))


@kernel
def _grow(
    codes: Array,
    label: Array,
    weight: Array,
    rows: Array,
    order: Array,
    draws: Array,
    min_leaf: int,
    tried: int,
    links: Array,
    sums: Array,
    tallies: Array,
) -> int:
    """Split nodes in the order of their numbers, by Gini's criterion, and return how many there are.

    `links` gets each node's left child (the right one follows it), column, last bin on the left, and the
    bounds of its part of `rows`. `sums` gets its weight, and that of its cases.
    """
    links[4, 0], size, node = len(rows), 1, 0
    while node < size:
        first, stop, total, cases = links[3, node], links[4, node], 0.0, 0.0
        for at in range(first, stop):
            total += weight[rows[at]]
            cases += weight[rows[at]] * label[rows[at]]
        links[0, node], sums[0, node], sums[1, node] = LEAF, total, cases
        best, attempt, state = 1e-12, 0, draws[node]
        splittable = stop - first >= 2 * min_leaf and 1e-9 < cases < total - 1e-9
        # Where none of the columns tried can split the node, more are tried.
        while splittable and attempt < len(order) and (attempt < tried or links[0, node] == LEAF):
            state = (state * 48271 + 1) % 2147483647
            pick = attempt + state % (len(order) - attempt)
            column, order[pick] = order[pick], order[attempt]
            order[attempt] = column
            attempt += 1
            for at in range(first, stop):
                row = rows[at]
                code = codes[column, row]
                tallies[code, 0] += 1
                tallies[code, 1] += weight[row]
                tallies[code, 2] += weight[row] * label[row]
            count, below, excess = 0.0, 0.0, 0.0
            for code in range(BINS):
                count += tallies[code, 0]
                below += tallies[code, 1]
                excess += tallies[code, 2] - tallies[code, 1] * cases / total
                tallies[code, 0], tallies[code, 1], tallies[code, 2] = 0.0, 0.0, 0.0
                if min_leaf <= count <= stop - first - min_leaf:
                    spread = below * (total - below)
                    if excess * excess > best * spread:
                        best = excess * excess / spread * (1 + 1e-12)
                        links[0, node], links[1, node], links[2, node] = size, column, code
        if links[0, node] != LEAF:
            middle = first
            for at in range(first, stop):
                row = rows[at]
                rows[at], rows[middle] = rows[middle], row
                if codes[links[1, node], row] <= links[2, node]:
                    middle += 1
            links[3, size], links[4, size], links[3, size + 1], links[4, size + 1] = (
                first,
                middle,
                middle,
                stop,
            )
            size += 2
        node += 1
    return size
