"""Exact t-SNE (van der Maaten and Hinton 2008) for a few hundred points. It has no random part."""

import numpy as np
from scipy.spatial.distance import pdist, squareform

from phenoloom.runtime.arrays import Array

_EARLY_STEPS, _STEPS = 100, 400
_EXAGGERATION = 6.0


def affinities(points: Array, perplexity: float) -> Array:
    """Each point's Gaussian neighbourhood, as wide as the perplexity asks, made symmetric."""
    distances = squareform(pdist(points, "sqeuclidean"))
    others = ~np.eye(len(points), dtype=bool)
    distances -= np.where(others, distances, np.inf).min(axis=1, keepdims=True)
    distances *= others / max(distances.max(), 1e-300)
    low, high = np.full((len(points), 1), -10.0), np.full((len(points), 1), 30.0)
    for _ in range(20):  # bisection on the log of the precision
        middle = (low + high) / 2
        scaled = np.minimum(np.exp(middle) * distances, 60)
        weights = np.exp(-scaled) * others
        total = weights.sum(axis=1, keepdims=True)
        too_wide = np.log(total) + (weights * scaled).sum(axis=1, keepdims=True) / total > np.log(perplexity)
        low, high = np.where(too_wide, middle, low), np.where(too_wide, high, middle)
    conditional = weights / total
    return np.asarray((conditional + conditional.T) / (2 * len(points)))


def tsne(points: Array, perplexity: float = 20) -> Array:
    """Two coordinates for each of at least four points, started from their principal components."""
    target = affinities(points, min(perplexity, max((len(points) - 1) / 3, 1.5))).astype(np.float32)
    left, scales, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    at = np.ascontiguousarray((left * scales / max(scales[0], 1e-300))[:, :2].T * 1e-2, np.float32)
    velocity, rate = np.zeros_like(at), len(points) / _EXAGGERATION
    for step in range(_STEPS):
        across, up = at[0, :, None] - at[0], at[1, :, None] - at[1]
        kernel = 1 / (1 + across * across + up * up)
        early = step < _EARLY_STEPS
        force = (target * (_EXAGGERATION if early else 1) - kernel / (kernel.sum() - len(points))) * kernel
        gradient = np.array([np.einsum("ij,ij->i", force, offsets) for offsets in (across, up)])
        velocity = (0.5 if early else 0.85) * velocity - rate * (1 if early else 3) * gradient
        at += velocity
    return np.asarray(at.T, np.float64)
