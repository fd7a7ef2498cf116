"""Whether clusters recur under resampling, and whether they are tighter than in data with no groups."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from phenoloom.models.lloyd import quick_kmeans
from phenoloom.models.lloyd_kernels import as_rows
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator
from phenoloom.runtime.shards import map_shards

NULL_SAMPLES = 12
RESTARTS = 3


class Gap(NamedTuple):
    """How far log inertia lies below its mean in null samples (Tibshirani et al. 2001)."""

    gap: float
    p: float  # one-sided, from the t distribution of one more null sample


def jaccard(labels: Array, other: Array, k: int) -> Array:
    """For each of the k clusters of `labels`, its Jaccard index with the most similar one of `other`."""
    shared = np.bincount(labels * k + other, minlength=k * k).reshape(k, k)
    union = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
    return np.asarray(np.max(shared / np.maximum(union, 1), axis=1))


def gaps(X: Array, ks: list[int], seed: int) -> list[Gap]:
    """Compare K-means on `X` with K-means on single clouds of the same size and covariance."""

    def log_inertias(draw: int) -> list[float]:
        rng = generator(seed, "null", draw)
        rows = as_rows(one_cloud(X, rng) if draw else X)
        inertias = [quick_kmeans(rows, np.ones(len(rows)), k, rng, RESTARTS).inertia for k in ks]
        return [np.log(inertia + floor) for inertia in inertias]

    floor = 1e-12 * X.var(axis=0).sum() * len(X)  # Groups of identical rows have no inertia.
    observed, *nulls = np.array(map_shards(log_inertias, range(NULL_SAMPLES + 1), local=True))
    gap = np.mean(nulls, axis=0) - observed
    error = np.std(nulls, axis=0, ddof=1) * np.sqrt(1 + 1 / NULL_SAMPLES)
    p = stdtr(NULL_SAMPLES - 1, -gap / np.maximum(error, 1e-9))
    return [Gap(float(one), float(chance)) for one, chance in zip(gap, p, strict=True)]


def one_cloud(X: Array, rng: np.random.Generator) -> Array:
    """Gaussian rows with exactly the mean and covariance of `X`."""
    mean, cloud = X.mean(axis=0), rng.standard_normal(X.shape)
    root = _power(X - mean, 0.5)
    centred = cloud - cloud.mean(axis=0)
    if len(cloud) <= cloud.shape[1]:  # Too few rows to whiten: a rotation of the data's own axes serves.
        left, _, _ = np.linalg.svd(centred, full_matrices=False)
        spreads, axes = np.linalg.eigh(root)
        rank = len(cloud) - 1
        return np.asarray(mean + np.sqrt(len(cloud)) * left[:, :rank] @ (axes * spreads).T[-rank:])
    return np.asarray(mean + centred @ (_power(centred, -0.5) @ root))


def _power(centred: Array, exponent: float) -> Array:
    """A power of the covariance matrix, over the directions in which the rows vary."""
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    varies = variances > 1e-12 * variances[-1]
    return np.asarray((axes[:, varies] * variances[varies] ** exponent) @ axes[:, varies].T)
