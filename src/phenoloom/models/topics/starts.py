"""Where EM starts. From random weights it merges some topics and splits others."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from phenoloom.models.lloyd import quick_kmeans
from phenoloom.models.lloyd_kernels import nearest
from phenoloom.models.topics.shrinkage import DISPERSION_RANGE
from phenoloom.models.topics.table import CountTable
from phenoloom.models.topics.vector_math import f32
from phenoloom.runtime.arrays import Array

_MOST_ROWS_CLUSTERED = 1500
_MOST_COLUMNS = 600
_SPARE_CLUSTERS = 2.0
_POLISHES = 3


@dataclass(frozen=True)
class Residuals:
    """A table against the model with a single topic. Heavy cells are damped by 1 + dispersion * mean."""

    damped: CountTable
    fitted: Array  # damped too
    ratio: Array  # the single topic
    dispersion: float
    components: Array  # each row's principal components, the strongest first
    excess: Array  # the variance beyond noise of each component that stands above it

    @staticmethod
    def of(table: CountTable, most_components: int) -> Residuals:
        y, expected = table.observed.toarray(), table.expected[:]
        ratio = (1 + y.sum(axis=0)) / (1 + expected.sum(axis=0))
        fitted = expected * ratio
        fitted *= ((1 + y.sum(axis=1)) / (1 + fitted.sum(axis=1)))[:, None]
        residual, damping = y - fitted, 1 / (1 + fitted)
        excess = ((residual**2 - y) * damping**2).sum() / max(((fitted * damping) ** 2).sum(), 1e-9)
        dispersion = float(np.clip(excess, *DISPERSION_RANGE))
        damping = 1 / (1 + dispersion * fitted)
        busiest = np.argsort(-np.count_nonzero(y, axis=0), kind="stable")[:_MOST_COLUMNS]
        components, above_noise = _principal((residual * damping)[:, busiest], most_components)
        damped = CountTable(CountTable.of(y * damping).observed, expected * damping)
        return Residuals(damped, fitted * damping, ratio, dispersion, components, above_noise)

    def clustered_ratios(self, count: int, rng: np.random.Generator) -> Array:
        """The rate ratios of clusters of rows. Rows of one topic point the same way, however far."""
        length = np.linalg.norm(self.components[:, :count], axis=1)
        weight = length * (np.diff(self.damped.observed.indptr) > 0)
        rows = np.argsort(-weight, kind="stable")[
            : max(min(_MOST_ROWS_CLUSTERED, np.count_nonzero(weight)), 1)
        ]
        points = (self.components[rows, :count] / np.maximum(length[rows, None], 1e-9)).astype(np.float64)
        labels = _clusters(points, length[rows].astype(np.float64) + 1e-9, count, rng)
        members = (labels == np.arange(count)[:, None]).astype(f32)
        ratios = (0.5 + members @ self.damped.observed[rows].toarray()) / (0.5 + members @ self.fitted[rows])
        # The jitter parts clusters that are empty or alike.
        return np.asarray(self.ratio * ratios * rng.uniform(0.98, 1.02, ratios.shape))

    def random_ratios(self, count: int, rng: np.random.Generator) -> Array:
        return np.asarray(self.ratio * rng.gamma(4, 1 / 4, (count, len(self.ratio))))


def _clusters(points: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """K-means with many clusters joins two true ones and splits a third, even as the best of several runs.

    So find too many, merge them by Ward's criterion, and let the points settle.
    """
    found = quick_kmeans(points, weights, int(_SPARE_CLUSTERS * count), rng, 1)
    centres, sizes = found.centres.copy(), np.bincount(found.labels, weights, len(found.centres)) + 1e-12
    while len(centres) > count:
        products = centres @ centres.T
        loss = (products.diagonal()[:, None] + products.diagonal() - 2 * products) / (
            1 / sizes[:, None] + 1 / sizes
        )
        np.fill_diagonal(loss, np.inf)
        a, b = divmod(int(loss.argmin()), len(loss))
        centres[a] = (sizes[a] * centres[a] + sizes[b] * centres[b]) / (sizes[a] + sizes[b])
        sizes[a] += sizes[b]
        centres, sizes = np.delete(centres, b, axis=0), np.delete(sizes, b)
    for _ in range(_POLISHES):
        labels = nearest(points, centres)[0]
        members = (labels == np.arange(count)[:, None]) * weights
        centres = (members @ points + 1e-12 * centres) / (members.sum(axis=1, keepdims=True) + 1e-12)
    return labels


def _principal(residual: Array, most: int) -> tuple[Array, Array]:
    """Rows and columns are brought to one scale, so that noise has the Marchenko-Pastur spectrum."""
    z = np.clip(_unit_variance(residual, 0), -4, 4)
    z = _unit_variance(_unit_variance(z, 1), 0)
    z -= z.mean(axis=0)
    rows, width = z.shape
    variances, vectors = eigh(z.T @ z / rows, subset_by_index=(max(width - most, 0), width - 1))
    noise = (1 + np.sqrt(width / rows)) ** 2
    return z @ vectors[:, ::-1], variances[variances > 1.03 * noise][::-1] - noise


def _unit_variance(matrix: Array, axis: int) -> Array:
    return np.asarray(matrix / np.maximum(np.sqrt((matrix**2).mean(axis=axis, keepdims=True)), 1e-9))
