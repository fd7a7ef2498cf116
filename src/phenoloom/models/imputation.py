"""Multiple imputation by chained linear equations (van Buuren 2007), in a form that can be saved.

A row's imputations depend on its own values alone: the random draws are part of the model.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from phenoloom.models.lloyd_kernels import as_rows
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.kernels import kernel
from phenoloom.runtime.seeds import generator
from phenoloom.runtime.shards import map_shards

_SWEEPS = 10
_SAMPLE = 20_000


@dataclass(frozen=True)
class Imputer:
    """For each chain, every column's regression on the others. The columns are z-scores."""

    slopes: Array  # chains x columns x columns, with zeros on the diagonal
    intercepts: Array  # chains x columns
    residuals: Array  # chains x sweeps x columns: the draws that are added to the predictions

    @classmethod
    def fit(cls, z: Array, chains: int, seed: int) -> Imputer:
        """Each chain learns from its own bootstrap sample, so that the equations' uncertainty counts too."""
        fits = map_shards(
            lambda chain: _chain(z, generator(seed, "imputation", chain)), range(chains), local=True
        )
        return cls(*map(np.array, zip(*fits, strict=True)))

    def completions(self, z: Array) -> Iterator[Array]:
        """Two filled copies of `z` for each chain. Their draws are opposite, so they cancel in the mean."""
        z = as_rows(z)
        for slopes, intercepts, residuals in zip(self.slopes, self.intercepts, self.residuals, strict=True):
            for sign in (1, -1):
                yield _filled(z, as_rows(slopes), intercepts + sign * residuals)


@kernel
def _filled(z: Array, slopes: Array, offsets: Array) -> Array:
    """Sweep each row's gaps in turn. `offsets` is sweeps x columns: an intercept plus a draw."""
    rows, columns = z.shape
    filled, gaps = np.empty((rows, columns)), np.empty(columns, np.int64)
    for row in range(rows):
        count = 0
        for column in range(columns):
            missing = np.isnan(z[row, column])
            filled[row, column] = 0.0 if missing else z[row, column]
            gaps[count] = column
            count += missing
        for sweep in range(offsets.shape[0]):
            for gap in range(count):
                total = offsets[sweep, gaps[gap]]
                for column in range(columns):
                    total += filled[row, column] * slopes[gaps[gap], column]
                filled[row, gaps[gap]] = total
    return filled


def _gaps(z: Array) -> list[tuple[int, Array]]:
    missing = np.isnan(z)
    return [
        (int(column), np.flatnonzero(missing[:, column])) for column in np.flatnonzero(missing.any(axis=0))
    ]


def _chain(z: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    sample = z[rng.integers(len(z), size=min(len(z), _SAMPLE))]
    gaps = _gaps(sample)
    filled = np.where(np.isnan(sample), rng.standard_normal(sample.shape), sample)
    for _ in range(_SWEEPS):
        slopes, intercepts, spreads = _regressions(filled)
        for column, rows in gaps:
            noise = spreads[column] * rng.standard_normal(len(rows))
            filled[rows, column] = filled[rows] @ slopes[column] + intercepts[column] + noise
    slopes, intercepts, spreads = _regressions(filled)
    return slopes, intercepts, spreads * rng.standard_normal((_SWEEPS, z.shape[1]))


def _regressions(filled: Array) -> tuple[Array, Array, Array]:
    """All the regressions at once, from the inverse covariance. The ridge allows for copies of a column."""
    rows, columns = filled.shape
    mean = filled.mean(axis=0)
    covariance = filled.T @ filled / rows - np.outer(mean, mean)
    precision = np.linalg.inv(covariance + (0.01 + columns / rows) * np.eye(columns))
    slopes = np.eye(columns) - precision / np.diag(precision)[:, None]
    return slopes, mean - slopes @ mean, np.diag(precision) ** -0.5
