"""A natural cubic spline basis: smooth between its knots, and straight beyond the outer ones."""

import numpy as np

from phenoloom.runtime.arrays import Array


def age_knots(ages: Array, df: int = 4) -> Array:
    """Up to `df` + 1 knots at quantiles from 5% to 95%, in whole years so that none is one patient's age."""
    known = ages[np.isfinite(ages)]
    return np.unique(np.quantile(known, np.linspace(0.05, 0.95, df + 1)).round()) if known.size else known


def natural_spline(x: Array, knots: Array) -> Array:
    """One column fewer than there are knots, without an intercept (Harrell's restricted cubic basis)."""
    if len(knots) < 2:
        return np.empty((len(x), 0))
    span = knots[-1] - knots[0]
    t, k = (x - knots[0]) / span, (knots - knots[0]) / span
    cubes = np.maximum(t[:, None] - k, 0) ** 3
    ramps = (cubes[:, :-1] - cubes[:, -1:]) / (k[-1] - k[:-1])
    return np.column_stack([t, ramps[:, :-1] - ramps[:, -1:]])
