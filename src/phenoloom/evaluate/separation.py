"""Whether two clusters are two groups, or two slices of one continuum.

A cloud that is flat, skewed or curved beats a Gaussian null without holding any groups. So each pair of
clusters must also show one of two things along the line between their centres:

- separate: a valley, which no ridge of patients crosses, however it bends;
- overlapping: the shape of two bell curves, which no single hump explains, and no continuum explains better.

A flat continuum that is blurred by enough noise has the shape of two overlapping groups. Nothing can tell
those apart, so reports say which of the two was found.
"""

from functools import cache
from itertools import combinations, product
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtr, stdtrit

from phenoloom.runtime.arrays import Array

type Separation = Literal["separate", "overlapping", "continuum"]

# Lengths are in units of the distance between the two centres, which lie at 0 and 1.
_BANDWIDTH = 1 / 6
_STATIONS = np.linspace(-0.5, 1.5, 21)
# Of the lower peak, at most. A continuum that levels off at its ends thins out a little in between, so where
# the rows bend, or have a continuum's sharp ends, only a deep valley counts.
_VALLEY, _DEEP_VALLEY = 0.75, 0.45
_VALLEY_Z = 3.0
_MOST_BEND = 0.1  # share of the sideways variance that follows a curve

# Bins of the standardised position, and the margins of log likelihood.
_EDGES = np.linspace(-3.6, 3.6, 37)
_WIN_OVER_HUMP = 4.0
_CONTINUUM_WINS = 0.06  # for each row
# By the number of rows. A few rows can hide a continuum's edges, so there the two bells must win outright.
_WIN_OVER_CONTINUUM = {200: 2.0, 1_000: -1.5, 3_000: -3.5}
# Between two bells, in their standard deviations. Nearer ones misplace a fifth of their patients, and fit the
# slightly flat top that real labs have without any groups.
_LEAST_DISTANCE = 1.8


class _Shapes(NamedTuple):
    """Log chances of each bin, with a row for each shape."""

    bells: Array
    distances: Array  # between each pair of bells
    humps: Array
    continua: Array


class _Fit(NamedTuple):
    """Where neither is set, the shape does not decide."""

    is_two_bells: bool
    is_continuum: bool


def separation(X: Array, labels: Array, centres: Array) -> Separation:
    """The weakest separation between any two clusters."""
    found: Separation = "separate"
    pairs = combinations(range(len(centres)), 2)
    for a, b in sorted(pairs, key=lambda pair: np.linalg.norm(centres[pair[0]] - centres[pair[1]])):
        if not (labels == a).any() or not (labels == b).any():
            return "continuum"
        along, sideways = _coordinates(X[(labels == a) | (labels == b)], centres[a], centres[b])
        bent = _bend(along, sideways) > _MOST_BEND
        fit = _fit(along)
        if _has_valley(along, sideways, _DEEP_VALLEY if bent or fit.is_continuum else _VALLEY):
            continue
        if bent or not fit.is_two_bells:
            return "continuum"
        found = "overlapping"
    return found


def _coordinates(rows: Array, start: Array, end: Array) -> tuple[Array, Array]:
    """Position along the line between the centres, and in the two widest directions across it."""
    length = np.linalg.norm(end - start)
    axis, rows = (end - start) / length, (rows - start) / length
    along = rows @ axis
    across = rows - np.outer(along, axis)
    across -= across.mean(axis=0)
    return along, across @ np.linalg.eigh(across.T @ across)[1][:, -2:]


def _has_valley(along: Array, sideways: Array, depth: float) -> bool:
    """Follow the highest density at each station on the line, and look for a dip between the centres."""
    offsets = along - _STATIONS[:, None]
    probes = sideways[np.argsort(np.abs(offsets), axis=1)[:, :4].ravel()]
    apart = (sideways**2).sum(axis=1)[:, None] - 2 * sideways @ probes.T + (probes**2).sum(axis=1)
    first, second = (np.exp(-squared / (2 * _BANDWIDTH**2)) for squared in (offsets**2, apart))
    density = first @ second
    top = np.arange(len(_STATIONS)), density.argmax(axis=1)
    ridge, variance = density[top], (first**2 @ second**2)[top]
    for station in np.flatnonzero((_STATIONS > 0.15) & (_STATIONS < 0.85)):
        peak = min(ridge[:station].argmax(), station + ridge[station:].argmax(), key=ridge.__getitem__)
        error = np.sqrt(variance[peak] + variance[station])
        if ridge[station] < min(depth * ridge[peak], ridge[peak] - _VALLEY_Z * error):
            return True
    return False


def _bend(along: Array, sideways: Array) -> float:
    """The largest share of a sideways variance that a cubic explains and a line does not, less chance."""
    basis = np.linalg.qr(np.vander(along, 4, increasing=True))[0]
    explained = ((basis[:, 2:].T @ sideways) ** 2).sum(axis=0) / ((sideways**2).sum(axis=0) + 1e-9)
    return float(explained.max() - 6 / len(along))


def _fit(along: Array) -> _Fit:
    bins = np.searchsorted(_EDGES, (along - along.mean()) / along.std())
    counts = np.bincount(bins, minlength=len(_EDGES) + 1)
    shapes = _shapes()
    apart = shapes.distances[(shapes.bells @ counts).argmax()] >= _LEAST_DISTANCE
    bells, humps, continua = ((each @ counts).max() for each in (shapes.bells, shapes.humps, shapes.continua))
    margin = np.interp(len(along), list(_WIN_OVER_CONTINUUM), list(_WIN_OVER_CONTINUUM.values()))
    return _Fit(
        bool(apart and bells > humps + _WIN_OVER_HUMP and bells > continua + margin),
        bool(continua > bells + _CONTINUUM_WINS * len(along)),
    )


@cache
def _shapes() -> _Shapes:
    """Each shape is a hidden variable plus Gaussian noise, with mean 0 and variance 1 in all."""
    sizes, signals, ratios = (
        np.arange(0.1, 0.91, 0.02),
        np.arange(0.3, 0.995, 0.015),
        (0.7, 0.85, 1, 1.2, 1.4),
    )
    size, signal, ratio = np.array(list(product(sizes, signals, ratios))).T[:, :, None]
    distance = np.sqrt(signal / (size * (1 - size)))
    noise = np.sqrt((1 - signal) / (1 - size + size * ratio**2))
    bells = (1 - size) * ndtr((_EDGES + size * distance) / noise)
    bells += size * ndtr((_EDGES - (1 - size) * distance) / (ratio * noise))

    hidden, weights = _hidden_continua()
    skew, kurtosis = hidden**3 @ weights, hidden**4 @ weights
    continua, peaked = [], []
    for share in (*np.arange(0.2, 0.6, 0.1), *np.arange(0.6, 0.99, 0.03), 0.995):
        continua.append(
            ndtr((_EDGES[:, None] - np.sqrt(share) * hidden[:, None]) / np.sqrt(1 - share)) @ weights
        )
        # Kurtosis less squared skewness is 3 for a Gaussian, more with a long tail, and 1 for two points.
        peaked.append(share**2 * (kurtosis - 3) - share**3 * skew**2 > -0.1)
    everything = _log_bins(np.concatenate(continua))
    apart = (distance / np.sqrt(1 - signal)).ravel()
    return _Shapes(_log_bins(bells), apart, everything[np.concatenate(peaked)], everything)


def _hidden_continua() -> tuple[Array, Array]:
    """Standardised quantiles of flat, arched, skewed and long-tailed variables, with their weights."""
    z = np.linspace(-4, 4, 65)
    weights = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
    betas = [(0.5, 0.5), (1, 1), (1.4, 1.4), (2, 2), (3, 3), (1, 1.2), (1, 1.5), (1, 2), (1, 4), (1.5, 2.5)]
    betas += [(2, 3), (2, 5), (3, 6), (0.5, 1), (0.5, 3), (1, 50), (2, 50), (4, 50)]
    quantiles = [betaincinv(a, b, ndtr(z)) for a, b in betas]
    quantiles += [np.exp(spread * z) for spread in (0.1, 0.2, 0.35, 0.5, 0.75, 1.0, 1.5)]
    hidden = np.array([z, stdtrit(5, ndtr(z)), *quantiles, *(-np.array(quantiles))])
    hidden -= (hidden @ weights)[:, None]
    return hidden / np.sqrt(hidden**2 @ weights)[:, None], weights


def _log_bins(below_edges: Array) -> Array:
    # The floor keeps a few stray rows from deciding between shapes.
    return np.log(np.diff(below_edges, prepend=0.0, append=1.0) + 1e-4)
