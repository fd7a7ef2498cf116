"""Rates of each disease group by sex and age. A patient's expected count is `exposure @ rates`."""

import numpy as np

from phenoloom.features.counts import AGES, SEXES, STRATA, DiagnosisCounts
from phenoloom.features.splines import age_knots, natural_spline
from phenoloom.runtime.arrays import Array

RIDGE = 0.1  # on standardised spline terms: worth a tenth of one event
_MOST_STEPS = 100


def fit_rates(population: DiagnosisCounts, least_patients: int) -> Array:
    """Strata x variables, from a Poisson regression on a spline of age for each sex.

    A sex in which fewer than `least_patients` have a variable takes the curve of both sexes, at the nearest
    power of two of its own level: a curve of its own would trace those few patients' ages.
    """
    events = population.stratum_events.toarray().reshape(*STRATA, -1)
    exposure = population.stratum_exposure.reshape(STRATA)
    patients = population.sex_patients.toarray()
    ends = population.stratum_ends.reshape(2, *STRATA)[..., :AGES]
    pooled = _by_age(events.sum(axis=0), exposure.sum(axis=0), _ages(ends.sum(axis=1), least_patients))
    rates = np.array([pooled] * STRATA[0])
    for sex in range(len(SEXES)):
        if exposure[sex].any():
            level = events[sex].sum(axis=0) / np.maximum(exposure[sex] @ pooled, 1e-300)
            coarse = np.where(level > 0, 2 ** np.log2(np.maximum(level, 1e-300)).round(), 0)
            own = _by_age(events[sex], exposure[sex], _ages(ends[:, sex], least_patients))
            rates[sex] = np.where(patients[sex] >= least_patients, own, pooled * coarse)
    return np.asarray(rates.reshape(STRATA[0] * STRATA[1], -1), np.float32)


def _ages(ends: Array, least_patients: int) -> Array:
    """The age whose rate each age takes: its own, but for a flat stretch at either end.

    No rate then runs away at another site. Each stretch starts in a five-year band that `least_patients` have
    reached, so that it does not show the age of the youngest or the oldest.
    """
    youngest = np.searchsorted(ends[0].cumsum(), least_patients)
    oldest = AGES - 1 - np.searchsorted(ends[1, ::-1].cumsum(), least_patients)
    return np.asarray(np.clip(np.arange(AGES), youngest // 5 * 5, oldest // 5 * 5 + 4) + 0.5)


def _by_age(events: Array, exposure: Array, ages: Array) -> Array:
    """Ages x variables. An unknown age, which comes last, has the crude rate."""
    crude = events.sum(axis=0) / max(exposure.sum(), 1e-300)
    rates = np.tile(crude, (AGES + 1, 1))
    lived = np.flatnonzero(exposure[:AGES])
    if len(lived) > 1:
        design = _design(exposure[:AGES], ages)
        seen = events[lived].any(axis=0)
        coefficients = poisson_regressions(design[lived], events[lived][:, seen], exposure[lived])
        rates[:AGES, seen] = np.exp(np.clip(design @ coefficients, -30, 15))
    return rates


def _design(exposure: Array, ages: Array) -> Array:
    """An intercept and a 4-df spline for every age, orthonormal over the exposure."""
    weights = exposure / exposure.sum()
    typical = np.quantile(ages, np.linspace(0, 1, 201), weights=weights, method="inverted_cdf")
    spline = natural_spline(ages, age_knots(typical))
    spline = spline - weights @ spline
    variances, axes = np.linalg.eigh(spline.T @ (weights[:, None] * spline))
    kept = variances > 1e-10
    return np.column_stack([np.ones(AGES), spline @ axes[:, kept] / np.sqrt(variances[kept])])


def poisson_regressions(design: Array, events: Array, exposure: Array) -> Array:
    """Terms x variables: every column of `events` on one design, whose first term is the intercept."""
    terms = design.shape[1]
    ridge = np.diag([0.0] + [RIDGE] * (terms - 1))
    products = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    coefficients = np.zeros((terms, events.shape[1]))
    coefficients[0] = np.log(events.sum(axis=0) / exposure.sum())
    for _ in range(_MOST_STEPS):
        fitted = exposure[:, None] * np.exp(design @ coefficients)
        gradient = design.T @ (events - fitted) - ridge @ coefficients
        information = (fitted.T @ products).reshape(-1, terms, terms) + ridge
        step = np.linalg.solve(information, gradient.T[:, :, None])[:, :, 0].T
        # No rate may grow more than e^2-fold in one step, which keeps Newton's method from overshooting.
        coefficients += step / np.maximum((design @ step).max(axis=0) / 2, 1)
        if np.abs(step).max(initial=0) < 1e-7:
            break
    return coefficients
