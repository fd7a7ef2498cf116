"""Kaplan-Meier curves and log-rank tests. Groups are numbered from 0."""

from bisect import bisect
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import chdtrc

from phenoloom.evaluate.intervals import Z
from phenoloom.records.schema import years_between
from phenoloom.runtime.arrays import Array

_PARTS = 10  # times tried within each round step


def survival_from(patients: pl.DataFrame, origin: pl.Expr) -> pl.DataFrame:
    """`years` from an origin to death or censoring, and `died`, from patients whose records are not cut.

    Everyone is censored at `vital_end`, and a death after that day does not count: to count it would give
    the time after `vital_end` to the dying alone. `years` is not positive for those no longer followed.
    """
    died = (pl.col("death").dt.date() <= pl.col("vital_end").dt.date()).fill_null(False)
    last = pl.when(died).then("death").otherwise("vital_end")
    return patients.select(years_between(origin, last).alias("years"), died.alias("died"))


def _risk_sets(years: Array, died: Array, groups: Array) -> tuple[Array, Array, Array]:
    """The distinct times, and at each the number at risk and the deaths in each group."""
    times, at = np.unique(years, return_inverse=True)
    shape = (len(times), int(groups.max()) + 1)
    cell = at * shape[1] + groups
    leaving = np.bincount(cell, minlength=shape[0] * shape[1]).reshape(shape)
    deaths = np.bincount(cell, died.astype(float), shape[0] * shape[1]).reshape(shape)
    return times, leaving[::-1].cumsum(axis=0)[::-1], deaths


def kaplan_meier(years: Array, died: Array) -> pl.DataFrame:
    """years, at_risk (just before), deaths, survival, and Greenwood's interval on the log-log scale."""
    times, at_risk, deaths = (part.ravel() for part in _risk_sets(years, died, np.zeros(len(years), int)))
    survival = np.cumprod(1 - deaths / at_risk)
    with np.errstate(divide="ignore", invalid="ignore"):
        error = np.sqrt(np.cumsum(deaths / (at_risk * (at_risk - deaths)))) / -np.log(survival)
    power = np.exp(Z * np.nan_to_num(error))
    return pl.DataFrame(
        {
            "years": times,
            "at_risk": at_risk,
            "deaths": deaths.astype(np.int64),
            "survival": survival,
            "low": survival**power,
            "high": survival ** (1 / power),
        }
    )


def round_step(span: float) -> float:
    """The least of 1, 2 or 5 times a power of ten that cuts a span into six parts or fewer."""
    power = 10.0 ** np.floor(np.log10(max(span, 1e-3) / 6))
    return float(next(power * times for times in (1, 2, 5, 10) if 6 * power * times >= span))


def binned_kaplan_meier(years: Array, died: Array, min_cell: int, step: float | None = None) -> pl.DataFrame:
    """The exact curve, read only at round times so far apart that no small count lies between two.

    Each step holds no deaths or at least `min_cell`, and likewise of the censored, provided that their totals
    do. Multiples of `step` are tried first, so that curves with one `step` share their times where they can.
    `at_risk` counts those still followed after each time.
    """
    curve = kaplan_meier(years, died)
    unit = (step or round_step(years.max())) / _PARTS
    grid = (np.arange(np.floor(years.max() / unit) + 2) * unit).round(9)
    gone = np.column_stack([np.searchsorted(np.sort(years[kind]), grid, "right") for kind in (died, ~died)])
    chosen = [0, len(grid) - 1]
    for index in sorted(range(1, len(grid) - 1), key=lambda index: index % _PARTS > 0):
        at = bisect(chosen, index)
        counts = np.diff(gone[[chosen[at - 1], index, chosen[at]]], axis=0)
        # An empty step between close times would date the one event that ends it.
        if np.all((counts == 0) | (counts >= min_cell)) and (index % _PARTS == 0 or counts.any(axis=1).all()):
            chosen.insert(at, index)
    if (curve.filter(pl.col("deaths") > 0)["at_risk"] < min_cell).any():
        chosen.pop()  # The end rests on a few patients: if the last of them died, it is 0.
    start = {"survival": 1.0, "low": 1.0, "high": 1.0}
    return (
        pl.DataFrame({"years": grid[chosen], "at_risk": len(years) - gone[chosen].sum(axis=1)})
        .join_asof(curve.select("years", *start), on="years")
        .with_columns(pl.col(name).fill_null(value) for name, value in start.items())
    )


class Test(NamedTuple):
    statistic: float
    df: int
    p: float  # NaN where there is nothing to compare


def chi_squared(statistic: float, df: int) -> Test:
    return Test(float(statistic), df, float(chdtrc(df, max(statistic, 0))) if df else np.nan)


def log_rank(years: Array, died: Array, groups: Array) -> Test:
    _, at_risk, deaths = _risk_sets(years, died, groups)
    total, dead = at_risk.sum(axis=1), deaths.sum(axis=1)
    share = at_risk / total[:, None]
    excess = deaths.sum(axis=0) - dead @ share
    weight = dead * (total - dead) / np.maximum(total - 1, 1)
    variance = np.diag(weight @ share) - share.T @ (weight[:, None] * share)
    values, vectors = np.linalg.eigh(variance)
    kept = values > 1e-9 * max(values.max(), 1)
    return chi_squared(((excess @ vectors[:, kept]) ** 2 / values[kept]).sum(), int(kept.sum()))


def pairwise_log_rank(years: Array, died: Array, groups: Array) -> list[tuple[int, int, Test]]:
    pairs = []
    for first, second in combinations(np.unique(groups).tolist(), 2):
        rows = (groups == first) | (groups == second)
        pairs.append((first, second, log_rank(years[rows], died[rows], (groups[rows] == second).astype(int))))
    return pairs
