"""The Poisson Dirichlet model's inner loops, one row at a time.

A cell with topic k is negative binomial, with mean `mu = phi[k,v] * e[v] * level` and variance
`mu + dispersion[v] * mu^2`. Every loop runs over variables, padded with empty cells to whole vectors.
"""

import math

import numpy as np

from phenoloom.models.topics.vector_math import f32, fast_exp, fast_log
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.kernels import kernel

_SHARE_STEPS = 3
_SETTLED = 2e-3


@kernel
def cell_likelihoods(
    y: Array, base: Array, phi: Array, log_phi: Array, dispersion: Array, likelihood: Array, peak: Array
) -> None:
    """Fill `likelihood[k,v]`, scaled so that each cell's largest is 1, and `peak[v]`, the log of that scale."""
    topics, width = phi.shape
    for v in range(width):
        peak[v] = -np.inf
    for k in range(topics):
        for v in range(width):
            spread = fast_log(f32(1) + dispersion[v] * base[v] * phi[k, v])
            value = y[v] * log_phi[k, v] - (y[v] + f32(1) / dispersion[v]) * spread
            likelihood[k, v] = value
            peak[v] = value if value > peak[v] else peak[v]
    for k in range(topics):
        for v in range(width):
            likelihood[k, v] = fast_exp(likelihood[k, v] - peak[v])


@kernel
def _inverse_mixture(likelihood: Array, shares: Array, inverse: Array) -> None:
    topics, width = likelihood.shape
    for v in range(width):
        inverse[v] = 0
    for k in range(topics):
        share = shares[k]
        for v in range(width):
            inverse[v] += share * likelihood[k, v]
    for v in range(width):
        inverse[v] = f32(1) / inverse[v]


@kernel
def _step_shares(likelihood: Array, inverse: Array, alpha: float, shares: Array, telling: Array) -> float:
    """Move the shares toward their mode, and return the largest move.

    EM divides the gradient by the number of cells, and crawls, as most cells say next to nothing. This
    divides by a separable bound on the curvature, which counts a cell by how far it tells topics apart.
    """
    topics, width = likelihood.shape
    for v in range(width):
        telling[v] = 0
    for k in range(topics):
        share = shares[k]
        for v in range(width):
            telling[v] += share * abs(likelihood[k, v] * inverse[v] - f32(1))
    total = moved = 0.0
    for k in range(topics):
        slope = curvature = f32(0)
        for v in range(width):
            excess = likelihood[k, v] * inverse[v] - f32(1)
            slope += excess
            curvature += abs(excess) * telling[v]
        share = shares[k]
        step = (alpha + share * (slope - topics * alpha)) / (alpha + share * (curvature + topics * alpha))
        shares[k] = share * (1 + min(step, 2.0)) if step > 0 else share / (1 - step)
        total += shares[k]
        moved = max(moved, abs(shares[k] - share))
    for k in range(topics):
        shares[k] /= total
    return moved


@kernel
def _weigh_cells(
    y: Array, base: Array, phi: Array, dispersion: Array, likelihood: Array, inverse: Array, shares: Array
) -> tuple[float, float]:
    """Turn `likelihood` into weights, and return the row's weighted observed and fitted totals.

    A cell weighs its topic's probability over `1 + dispersion * mu`, as in a negative-binomial regression.
    """
    topics, width = phi.shape
    observed = fitted = 0.0
    for k in range(topics):
        share = shares[k]
        seen = mean = f32(0)
        for v in range(width):
            mu = base[v] * phi[k, v]
            weight = share * likelihood[k, v] * inverse[v] / (f32(1) + dispersion[v] * mu)
            seen += weight * y[v]
            mean += weight * mu
            likelihood[k, v] = weight
        observed += float(seen)
        fitted += float(mean)
    return observed, fitted


@kernel
def _add_statistics(
    y: Array, base: Array, phi: Array, dispersion: Array, weights: Array, change: np.float32, sums: Array
) -> None:
    """`sums` holds, for each topic and variable: observed, expected, excess variance, and squared mean.

    The expected count follows the `change` in the row's level. Otherwise levels and rate ratios would each
    correct the same error in full, and the fit would swing.
    """
    topics, width = phi.shape
    for k in range(topics):
        for v in range(width):
            sums[0, k, v] += weights[k, v] * y[v]
        for v in range(width):
            sums[1, k, v] += weights[k, v] * base[v] * change
        for v in range(width):
            mu = base[v] * phi[k, v]
            weight = weights[k, v] / (f32(1) + dispersion[v] * mu)
            sums[2, k, v] += weight * ((y[v] - mu) * (y[v] - mu) - y[v])
            sums[3, k, v] += weight * mu * mu


@kernel
def _log_likelihood(y: Array, base: Array, dispersion: Array, peak: Array, inverse: Array) -> float:
    """A row's log-likelihood, but for the `log y!` terms, which no parameter changes."""
    common = f32(0)
    for v in range(len(y)):
        common += peak[v] - fast_log(inverse[v]) + y[v] * fast_log(base[v] + f32(1e-30))
    total = float(common)
    for v in range(len(y)):
        if y[v] > 16:
            size = 1.0 / dispersion[v]
            total += math.lgamma(y[v] + size) - math.lgamma(size) - y[v] * math.log(size)
        elif y[v] > 1:
            rising = 1.0
            for j in range(1, int(y[v])):
                rising *= 1.0 + j * dispersion[v]
            total += math.log(rising)
    return total


@kernel
def update_rows(
    starts: Array,
    columns: Array,
    values: Array,
    expected: Array,
    phi: Array,
    log_phi: Array,
    dispersion: Array,
    alpha: float,
    rounds: int,
    amounts: Array,
    sums: Array,
    scores: Array,
) -> None:
    """Improve each row's `amounts` (level x shares) for up to `rounds` rounds, or with 0 only score them.

    Each row's log-likelihood goes to `scores`. `sums` is empty, or collects statistics in a single round.
    """
    topics, width = phi.shape
    y, base = np.empty(width, f32), np.empty(width, f32)
    peak, inverse, telling = np.empty(width, f32), np.empty(width, f32), np.empty(width, f32)
    likelihood, shares = np.empty((topics, width), f32), np.empty(topics, f32)
    for m in range(len(amounts)):
        for v in range(width):
            y[v] = base[v] = 0
        for cell in range(starts[m], starts[m + 1]):
            y[columns[cell]] = values[cell]
        level = f32(0)
        for k in range(topics):
            level += amounts[m, k]
        for k in range(topics):
            shares[k] = amounts[m, k] / level
        for _ in range(max(rounds, 1)):
            for v in range(expected.shape[1]):
                base[v] = expected[m, v] * level
            cell_likelihoods(y, base, phi, log_phi, dispersion, likelihood, peak)
            _inverse_mixture(likelihood, shares, inverse)
            if rounds == 0:
                break
            moved = 0.0
            for _ in range(_SHARE_STEPS):
                moved += _step_shares(likelihood, inverse, alpha, shares, telling)
                _inverse_mixture(likelihood, shares, inverse)
            observed, fitted = _weigh_cells(y, base, phi, dispersion, likelihood, inverse, shares)
            change = (1 + observed) / (level + fitted)  # the 1 and `level` are the Gamma(1, 1) prior
            if len(sums):
                _add_statistics(y, base, phi, dispersion, likelihood, f32(change), sums)
            level = f32(level * change)
            if moved + abs(change - 1) < _SETTLED:
                break
        scores[m] = _log_likelihood(y, base, dispersion, peak, inverse)
        for k in range(topics):
            amounts[m, k] = level * shares[k]


@kernel
def draw_topics(
    y: Array, base: Array, phi: Array, log_phi: Array, dispersion: Array, shares: Array, uniform: Array
) -> Array:
    """Draw each cell's topic from its full conditional, by inverting its distribution at `uniform`."""
    topics, width = phi.shape
    drawn = np.empty(y.shape, np.int32)
    likelihood, peak, left = np.empty((topics, width), f32), np.empty(width, f32), np.empty(width, f32)
    for m in range(len(y)):
        cell_likelihoods(y[m], base[m], phi, log_phi, dispersion, likelihood, peak)
        _inverse_mixture(likelihood, shares[m], left)
        for v in range(width):
            left[v] = uniform[m, v] / left[v]
            drawn[m, v] = 0
        for k in range(topics - 1):
            share = shares[m, k]
            for v in range(width):
                left[v] -= share * likelihood[k, v]
                drawn[m, v] += left[v] > 0
    return drawn
