"""Cox's proportional hazards model, with Efron's rule for ties."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from phenoloom.evaluate.intervals import UNKNOWN, Estimate, Z
from phenoloom.evaluate.survival import Test, chi_squared
from phenoloom.features.demographics import age_sex_terms
from phenoloom.runtime.arrays import Array

# A standard error this large, on the log scale, is a coefficient on its way to infinity.
_SEPARATED = 10.0


@dataclass(frozen=True)
class CoxFit:
    """A column that is constant, or that earlier columns determine, has NaN for both figures."""

    coefficients: Array
    errors: Array
    log_likelihood: float


class _Likelihood:
    def __init__(self, years: Array, died: Array, x: Array) -> None:
        order = np.argsort(years, kind="stable")
        years, self.x = years[order], x[order]
        self.dead = np.flatnonzero(died[order])
        # For each death: the first row of its risk set, its set of tied deaths, and Efron's fraction.
        self.first = np.searchsorted(years, years[self.dead])
        _, self.starts, self.tie, sizes = np.unique(self.first, True, True, True)
        self.fraction = (np.arange(len(self.dead)) - self.starts[self.tie]) / sizes[self.tie]

    def at(self, beta: Array) -> tuple[float, Array, Array]:
        """The log partial likelihood, its gradient, and the information matrix."""
        score = self.x @ beta
        score -= score.max()
        risk = np.exp(np.maximum(score, -300))
        moments = risk[:, None] * np.column_stack([np.ones(len(risk)), self.x])
        tied = np.add.reduceat(moments[self.dead], self.starts)[self.tie]
        sums = moments[::-1].cumsum(axis=0)[::-1][self.first] - self.fraction[:, None] * tied
        total, means = sums[:, 0], sums[:, 1:] / sums[:, :1]
        # Each row's cumulative hazard turns the sum of second moments into one matrix product.
        hazard = np.bincount(self.first, 1 / total, len(risk)).cumsum()
        hazard[self.dead] -= np.bincount(self.tie, self.fraction / total)[self.tie]
        information = self.x.T @ (self.x * (risk * hazard)[:, None]) - means.T @ means
        value = score[self.dead].sum() - np.log(total).sum()
        return float(value), (self.x[self.dead] - means).sum(axis=0), information


def _independent_columns(centred: Array) -> list[int]:
    gram, kept = centred.T @ centred, list[int]()
    for column in range(len(gram)):
        explained = gram[column, kept] @ np.linalg.solve(gram[np.ix_(kept, kept)], gram[kept, column])
        if gram[column, column] - explained > 1e-9 * max(gram[column, column], 1):
            kept.append(column)
    return kept


def fit_cox(years: Array, died: Array, x: Array) -> CoxFit:
    """Newton's method on standardised columns, halving any step that does not raise the likelihood.

    It needs at least one death. Under separation the likelihood still converges, so tests of it hold.
    """
    centred = x - x.mean(axis=0)
    kept = _independent_columns(centred)
    scale = centred[:, kept].std(axis=0)
    likelihood = _Likelihood(years, died, centred[:, kept] / scale)
    beta, ridge = np.zeros(len(kept)), 1e-9 * np.eye(len(kept))
    value, gradient, information = likelihood.at(beta)
    for _ in range(100):
        step = np.linalg.solve(information + ridge, gradient)
        rounding = 1e-12 * (100 + abs(value))  # A smaller gain could not be told from rounding error.
        if gradient @ step < rounding:
            break
        step /= max(1, np.abs(step).max() / 2)
        while (trial := likelihood.at(beta + step))[0] < value - rounding and np.abs(step).max() > 1e-12:
            step /= 2
        beta += step
        value, gradient, information = trial
    coefficients, errors = np.full((2, x.shape[1]), np.nan)
    coefficients[kept] = beta / scale
    errors[kept] = np.sqrt(np.abs(np.diag(np.linalg.inv(information + ridge)))) / scale
    return CoxFit(coefficients, errors, value)


class GroupHazards(NamedTuple):
    test: Test  # the likelihood ratio of the groups, over the covariates alone
    reference: int
    ratios: dict[int, Estimate]  # against the reference; unknown where there is no finite one


def compare_hazards(years: Array, died: Array, groups: Array, covariates: Array) -> GroupHazards:
    """Do groups differ in their hazard, beyond the covariates? The reference is the largest with a death."""
    sizes, deaths = np.bincount(groups), np.bincount(groups, died.astype(float))
    reference = int(np.argmax(sizes * (deaths > 0)))
    others = [group for group in np.flatnonzero(sizes).tolist() if group != reference]
    without = fit_cox(years, died, covariates)
    full = fit_cox(years, died, np.column_stack([covariates, groups[:, None] == np.array(others)]))
    beta, errors = full.coefficients[covariates.shape[1] :], full.errors[covariates.shape[1] :]
    ratios = {
        group: Estimate(*np.exp([b, b - Z * error, b + Z * error])) if error < _SEPARATED else UNKNOWN
        for group, b, error in zip(others, beta, errors, strict=True)
    }
    test = chi_squared(2 * (full.log_likelihood - without.log_likelihood), int(np.isfinite(beta).sum()))
    return GroupHazards(test, reference, ratios)


def adjusted_hazards(people: pl.DataFrame) -> GroupHazards:
    """`compare_hazards` of each `subgroup`, from `years` and `died`, beyond `sex` and a spline of `age`."""
    died = people["died"].to_numpy()
    # A degree of freedom for every ten deaths: with more, the likelihood-ratio test rejects too often.
    covariates = age_sex_terms(people, df=int(np.clip(died.sum() // 10, 1, 4)))
    groups = people["subgroup"].to_numpy().astype(np.int64)
    return compare_hazards(people["years"].to_numpy(), died, groups, covariates)
