"""Observed counts beside their expected counts, which are made a block of rows at a time."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator
from phenoloom.runtime.shards import blocks

_BLOCK_ROWS = 1024
_BLOCK_CELLS = 2_000_000
_LEAST_SAMPLE = 1000


class ExpectedRows(Protocol):
    """A float32 matrix, or something that makes its rows on demand, so that it need never exist whole."""

    def __getitem__(self, rows: slice | Array, /) -> Array: ...


@dataclass(frozen=True)
class FactoredRows:
    """The rows of `exposure @ rates`. The exposure is sparse or narrow."""

    exposure: Any
    rates: Array

    @staticmethod
    def alike(rows: int, row: Array) -> FactoredRows:
        return FactoredRows(np.ones((rows, 1), np.float32), row[None].astype(np.float32))

    def __getitem__(self, rows: slice | Array) -> Array:
        return np.asarray(self.exposure[rows] @ self.rates, dtype=np.float32)


@dataclass(frozen=True)
class _ChosenRows:
    source: ExpectedRows
    chosen: Array

    def __getitem__(self, rows: slice | Array) -> Array:
        return self.source[self.chosen[rows]]


@dataclass(frozen=True)
class CountTable:
    """Rows x variables. A cell whose expected count is 0 carries no information, and holds no count."""

    observed: sparse.csr_array
    expected: ExpectedRows

    @staticmethod
    def of(counts: Any, expected: ExpectedRows | None = None) -> CountTable:
        """Without `expected`, every row expects the mean of each column."""
        observed = _compressed(counts)
        if expected is None:
            return CountTable(observed, _same_for_all(observed))
        table = CountTable(observed, expected)
        for rows in table.blocks():
            starts, columns, values = table.cells(rows)
            row = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
            values[starts[0] : starts[-1]] *= expected[rows][row, columns[starts[0] : starts[-1]]] > 0
        observed.eliminate_zeros()
        return table

    def __len__(self) -> int:
        return int(self.observed.shape[0])

    @property
    def width(self) -> int:
        return int(self.observed.shape[1])

    def blocks(self) -> list[slice]:
        """Equal blocks, and at least two where that pays, so that a small table uses two cores as well."""
        most = max(min(_BLOCK_ROWS, _BLOCK_CELLS // self.width), 1)
        count = 2 * -(-len(self) // (2 * most)) if len(self) * self.width > 50_000 else 1
        return blocks(len(self), max(-(-len(self) // count), 1)) or [slice(0, 0)]

    def cells(self, rows: slice) -> tuple[Array, Array, Array]:
        """Some rows as kernels take them: where each starts in the columns and values of all cells."""
        starts = self.observed.indptr[rows.start : rows.stop + 1].astype(np.int64)
        return starts, self.observed.indices.astype(np.int32, copy=False), self.observed.data

    def totals(self, rows: slice) -> Array:
        starts, _, values = self.cells(rows)
        running = np.concatenate([[0], np.cumsum(values[starts[0] : starts[-1]], dtype=np.float64)])
        return np.asarray(np.diff(running[starts - starts[0]]))

    def view(self, rows: Array) -> CountTable:
        return CountTable(self.observed[rows], _ChosenRows(self.expected, rows))

    def copied(self, rows: Array) -> CountTable:
        return CountTable(self.observed[rows], self.expected[rows])

    def sampled_rows(self, cells: int, seed: int) -> Array:
        """Random rows with about this many non-zero cells, and few enough to hold their expected counts.

        They are drawn from the rows as sorted by their content, so the table's own order does not matter.
        """
        wanted = max(cells * len(self) // max(self.observed.nnz, 1), _LEAST_SAMPLE)
        most = max(2 * _BLOCK_CELLS // self.width, _LEAST_SAMPLE)
        rng = generator(seed, "sample")
        fingerprints = self.observed @ rng.random(self.width)
        return np.lexsort([self._exposures(), fingerprints])[rng.permutation(len(self))[: min(wanted, most)]]

    def _exposures(self) -> Array:
        if isinstance(self.expected, FactoredRows):
            return np.asarray(self.expected.exposure @ self.expected.rates.sum(axis=1))
        return np.concatenate([self.expected[rows].sum(axis=1) for rows in self.blocks()])

    def flat(self) -> CountTable:
        """The same counts, with nothing known of what each row should expect."""
        return CountTable(self.observed, _same_for_all(self.observed))


def _compressed(counts: Any) -> sparse.csr_array:
    """A copy with only the non-zero cells, in order."""
    if sparse.issparse(counts):
        observed = sparse.csr_array(counts, dtype=np.float32, copy=True)
        observed.sum_duplicates()
        observed.eliminate_zeros()
        return observed
    # SciPy's own conversion goes through coordinates, and takes as long as a small fit.
    cells = np.flatnonzero(counts != 0)
    rows, width = counts.shape
    starts, columns = np.searchsorted(cells, np.arange(rows + 1) * width), (cells % width).astype(np.int32)
    values = counts.ravel()[cells].astype(np.float32)
    return sparse.csr_array((values, columns, starts.astype(np.int32)), shape=counts.shape)


def _same_for_all(observed: sparse.csr_array) -> FactoredRows:
    rows = observed.shape[0]
    return FactoredRows.alike(rows, observed.T @ np.ones(rows) / max(rows, 1))
