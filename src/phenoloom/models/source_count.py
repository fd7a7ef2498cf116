"""How many sources a matrix holds."""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from phenoloom.models.whitening import column_means, covariance
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator

_KEPT = 0.9  # of a pattern's variance
_NEARLY_ALL = 0.95
_MARGIN = 1.02  # over one shuffle, which noise alone would beat half of the time


class SourceCount(NamedTuple):
    patterns: int  # that columns share beyond chance
    components: int  # the fewest principal components that keep them all
    complete: int  # the fewest that keep nearly all of the variance, shared or not


def count_sources(X: Any, seed: int) -> SourceCount:
    """Horn's parallel analysis, on rows that are independent of each other.

    A pattern is a component of the correlation matrix that is stronger than any with the columns shuffled.
    ICA whitens by the covariance, where one column's own variation may outrank a faint pattern, so it may
    need more components than there are patterns: up to twice as many are allowed.
    """
    mean = column_means(X)
    matrix = covariance(X, mean, np.float64 if X.shape[1] < 2000 else np.float32)
    deviation = np.sqrt(matrix.diagonal())
    inverse = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 1e-12 * np.abs(mean))
    chance = _MARGIN * _strongest(
        covariance(_shuffled(X, seed), mean, matrix.dtype) * inverse * inverse[:, None]
    )
    strengths, patterns = linalg.eigh(matrix * inverse * inverse[:, None], subset_by_value=(chance, np.inf))
    variances, axes = linalg.eigh(matrix, overwrite_a=True, driver="evd")
    shares = variances[:, None] * np.square(axes.T @ (patterns * inverse[:, None])) / strengths
    needed = 1 + (shares[::-1].cumsum(axis=0) >= _KEPT).argmax(axis=0)
    components = int(np.clip(needed.max(initial=0), len(strengths), 2 * len(strengths)))
    complete = 1 + int(np.argmax(variances[::-1].cumsum() >= _NEARLY_ALL * variances.sum()))
    return SourceCount(len(strengths), components, complete)


def _strongest(matrix: Array) -> float:
    last = len(matrix) - 1
    return float(linalg.eigvalsh(matrix, subset_by_index=(last, last), overwrite_a=True)[0])


def _shuffled(X: Any, seed: int) -> Any:
    random = generator(seed, "shuffled columns")
    if not sparse.issparse(X):
        return random.permuted(X, axis=0)
    columns = X.tocsc()
    rows = [random.choice(X.shape[0], count, replace=False) for count in np.diff(columns.indptr)]
    return sparse.csc_array((columns.data, np.concatenate(rows), columns.indptr), X.shape).tocsr()
