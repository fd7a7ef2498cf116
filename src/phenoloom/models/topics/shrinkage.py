"""Rate ratios and dispersions from their sums, each pooled with its neighbours where it has little to go on."""

import numpy as np
from scipy.optimize import nnls
from scipy.special import exprel

from phenoloom.runtime.arrays import Array

# The least dispersion is Poisson for all practical purposes, and keeps 1 / dispersion within float32's reach.
DISPERSION_RANGE = (1e-3, 100.0)
_CAUCHY_SCALE = 0.17
_REWEIGHTINGS = 3


def rate_ratios(observed: Array, expected: Array) -> tuple[Array, float]:
    """The mode of each topic's rate ratios, and their log prior density.

    A variable has a background ratio with a Gamma(1, 1) prior, and each topic's log ratio is Cauchy about it.
    Most topics leave most variables alone: this prior flattens chance departures and lets real ones stand.
    Each pass replaces it by the Gamma prior that has the same slope at the current ratio.
    """
    ratios = (1 + observed) / (1 + expected)
    background = np.median(ratios, axis=0)
    for _ in range(_REWEIGHTINGS):
        departure = np.log(ratios / background)
        strength = 2 / (_CAUCHY_SCALE**2 + departure**2) / exprel(departure)
        pooling = strength / (strength + expected * background)
        background = (1 + (pooling * observed).sum(axis=0)) / (1 + (pooling * expected).sum(axis=0))
        ratios = (strength + observed) / (strength / background + expected)
    log_prior = (np.log(background) - background).sum()
    return ratios, float(log_prior - np.log1p((np.log(ratios / background) / _CAUCHY_SCALE) ** 2).sum())


def dispersions(excess: Array, squared: Array, counts: Array, margin: float = 0) -> Array:
    """Moment estimates, whose variance is about 2 / `squared`, shrunk toward a trend over all variables.

    `excess` sums (y - mean)^2 - y and `squared` sums mean^2, both over (1 + dispersion * mean)^2. `counts` sums
    y over the root of that. Codes that come in bursts add variance in proportion to the mean, which makes rare
    variables the most dispersed. A topic can take one's bursts for its own, and so hide them from its moments:
    so none is let below `margin` times what bursts explain.
    """
    scale = np.sqrt(squared + 1e-3)
    common, bursting = nnls(np.column_stack([squared, counts]) / scale[:, None], excess / scale)[0]
    bursts = bursting * counts / (squared + 1e-6)
    strength = 2 / (common + bursts + 0.3) ** 2
    shrunk = (excess + strength * (common + bursts)) / (squared + strength)
    return np.asarray(np.clip(np.maximum(shrunk, margin * bursts), *DISPERSION_RANGE))
