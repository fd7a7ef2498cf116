"""Principal components of a dense or sparse matrix, and its whitened form, a block of rows at a time."""

import math
import operator
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import linalg, sparse

from phenoloom.runtime.arrays import Array
from phenoloom.runtime.kernels import kernel
from phenoloom.runtime.shards import blocks, map_shards, sum_shards

BLOCK_ROWS = 2048
# A whitened matrix larger than this goes to a temporary file, and work on such a matrix to any cluster.
MEMORY_BYTES = 2**30
# The weakest variance, as a share of the strongest, that each precision resolves.
_RESOLUTION = {np.float32: 1e-4, np.float64: 1e-13}
# A sparse matrix product costs about this many dense ones for each entry.
_SPARSE_COST = 25
# From so many columns, a sparse covariance pays for compiling its kernel. It is made so many at a time.
_WIDE, _CACHED_COLUMNS = 1000, 128
# The share of a component's squared length that sampling may cost: 0.0005 of its correlation.
_SUBSPACE_LOSS = 1e-3


@dataclass(frozen=True)
class Spectrum:
    """The covariance's eigenvalues, largest first, and its eigenvectors as columns, down to rounding error."""

    mean: Array
    variances: Array
    axes: Array  # in the precision that they need


def paired_blocks(rows: int, most: int = BLOCK_ROWS) -> list[slice]:
    """One block, or an even number of equal ones: where they are few, an odd one would leave threads idle."""
    return blocks(rows, most if rows <= most else math.ceil(rows / (2 * math.ceil(rows / most / 2))))


def _centred(X: Any, rows: slice | Array, mean: Array, precision: DTypeLike) -> Array:
    block = X[rows].toarray() if sparse.issparse(X) else X[rows]
    # Subtract before rounding to `precision`, or a large mean would swallow the variation.
    common = np.promote_types(block.dtype, precision)
    is_copy = block.dtype == precision and (sparse.issparse(X) or not isinstance(rows, slice))
    out = block if is_copy else np.empty(block.shape, precision)
    return np.asarray(np.subtract(block, mean.astype(common), out=out, casting="same_kind"))


def column_means(X: Any) -> Array:
    def total(rows: slice) -> Array:
        return np.asarray(X[rows].sum(axis=0, dtype=np.float64)).ravel()

    return np.asarray(sum_shards(total, blocks(X.shape[0], BLOCK_ROWS), local=True) / X.shape[0])


def covariance(X: Any, mean: Array, precision: DTypeLike = np.float32, chosen: Array | None = None) -> Array:
    """Of the chosen rows, or of all."""
    if chosen is None and _is_wide_and_sparse(X):
        return _sparse_covariance(X, mean, precision)
    count = X.shape[0] if chosen is None else len(chosen)

    def scatter(rows: slice) -> Array:
        block = _centred(X, rows if chosen is None else chosen[rows], mean, precision)
        with np.errstate(over="ignore", invalid="ignore"):  # `_decompose` looks for overflow
            return block.T @ block

    # The product is columns x columns, so longer blocks spend less on handling it.
    parts = paired_blocks(count, max(BLOCK_ROWS, X.shape[1] // 2))
    total: Array = sum_shards(
        scatter, parts, "Covariance", local=_is_small((count, X.shape[1])), add=operator.iadd
    )
    total /= count
    return total


def _is_small(shape: tuple[int, int]) -> bool:
    return 4 * shape[0] * shape[1] <= MEMORY_BYTES


def _is_sparse(X: Any) -> bool:
    return bool(sparse.issparse(X) and X.nnz * _SPARSE_COST < X.shape[0] * X.shape[1])


def _is_wide_and_sparse(X: Any) -> bool:
    return bool(X.shape[1] >= _WIDE and sparse.issparse(X) and 10 * X.nnz < X.shape[0] * X.shape[1])


def _sparse_covariance(X: Any, mean: Array, precision: DTypeLike) -> Array:
    """From the pairs of non-zero cells in each row, in double precision, as the mean goes only afterwards."""

    def block(columns: slice) -> Array:
        sums = np.zeros((columns.stop - columns.start, X.shape[1]))
        _add_products(X.indptr, X.indices, X.data, columns.start, sums)
        with np.errstate(over="ignore"):  # `_decompose` looks for overflow
            return np.asarray(sums / X.shape[0] - np.outer(mean[columns], mean), precision)

    parts = blocks(X.shape[1], _CACHED_COLUMNS)
    return np.vstack(map_shards(block, parts, "Covariance", local=_is_small(X.shape)))


@kernel
def _add_products(starts: Array, columns: Array, values: Array, first: int, sums: Array) -> None:
    """The rows of X.T @ X from `first` on, for a CSR matrix."""
    for row in range(len(starts) - 1):
        own_columns, own = columns[starts[row] : starts[row + 1]], values[starts[row] : starts[row + 1]]
        for at in range(len(own)):
            if 0 <= own_columns[at] - first < len(sums):
                target, value = sums[own_columns[at] - first], np.float64(own[at])
                for other in range(len(own)):
                    target[np.uint64(own_columns[other])] += value * own[other]


def _decompose(X: Any, chosen: Array | None, mean: Array, needed: int) -> Spectrum:
    """In single precision where that resolves the strongest `needed` components, else in double."""
    # A constant column keeps a variance the size of its mean's rounding error.
    rounding = float(np.square(1e-12 * mean).sum())
    for precision, resolution in _RESOLUTION.items():
        matrix = covariance(X, mean, precision, chosen)
        if precision is np.float32 and not 1e-25 < np.trace(matrix, dtype=np.float64) < 1e25:
            continue
        variances, axes = linalg.eigh(matrix.T, overwrite_a=True, driver="evd")
        rank = np.count_nonzero(variances > max(resolution * variances[-1], rounding))
        if rank >= needed:
            break
    return Spectrum(mean, variances[::-1][:rank].astype(np.float64), axes[:, ::-1][:, :rank])


def spectrum(X: Any, needed: int, order: Array) -> Spectrum:
    """The principal components, from the first rows in `order` where those already fix the leading ones."""
    # The covariance of so many rows costs as much as its decomposition, which too few rows would repeat.
    mean, rows = column_means(X), max(6 * X.shape[1], 2 * BLOCK_ROWS)
    while 2 * rows <= X.shape[0] and 2 * needed <= X.shape[1] and not _is_wide_and_sparse(X):
        sampled = _decompose(X, order[:rows], mean, needed)
        if len(sampled.variances) < needed:
            break
        enough = min(_leak(sampled.variances, needed) / _SUBSPACE_LOSS, X.shape[0])
        if enough <= rows:
            return sampled
        rows = round(1.25 * enough)
    return _decompose(X, None, mean, needed)


def _leak(variances: Array, kept: int) -> float:
    """Rows x the mean squared angle between a sample's leading axes and the true leading subspace.

    To first order, axis i leans towards axis j by v_i v_j / (v_i - v_j)^2 / rows (Anderson, 1963).
    """
    strong, weak = variances[:kept, None], variances[kept:]
    with np.errstate(divide="ignore"):
        return float((strong * weak / (strong - weak) ** 2).sum() / kept)


def project(X: Any, rows: slice | Array, mean: Array, directions: Array) -> Array:
    """(X[rows] - mean) @ directions, in the precision of `directions`."""
    if _is_sparse(X):
        block = X[rows].astype(directions.dtype) @ directions
        return np.asarray(block - mean.astype(directions.dtype) @ directions)
    return np.asarray(_centred(X, rows, mean, directions.dtype) @ directions)


@dataclass(frozen=True)
class RowFile:
    """A float32 matrix in a file, sliced by rows like an array.

    The file is read, not mapped: mapped pages would count as the process's memory.
    """

    path: Path
    shape: tuple[int, int]

    def __setitem__(self, rows: slice, block: Array) -> None:
        with self.path.open("r+b") as stream:
            stream.seek(4 * self.shape[1] * rows.start)
            stream.write(np.ascontiguousarray(block, np.float32).data)

    def __getitem__(self, rows: slice) -> Array:
        count, offset = (rows.stop - rows.start) * self.shape[1], 4 * self.shape[1] * rows.start
        return np.fromfile(self.path, np.float32, count, offset=offset).reshape(-1, self.shape[1])


type Rows = Array | RowFile


@contextmanager
def stored(shape: tuple[int, int], block: Callable[[slice], Array], label: str | None) -> Iterator[Rows]:
    """A float32 matrix made block by block: in memory, or in a temporary file where it is large."""
    store: Rows
    with ExitStack() as stack:
        if not _is_small(shape):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="phenoloom-"))
            store = RowFile(Path(folder, "whitened"), shape)
            store.path.touch()
        else:
            store = np.empty(shape, np.float32)

        def fill(rows: slice) -> None:
            store[rows] = block(rows)

        map_shards(fill, blocks(shape[0], BLOCK_ROWS), label, local=_is_small(shape))
        yield store
