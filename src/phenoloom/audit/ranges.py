"""The values that a test can plausibly take, judged from its name and from the bulk of its own results."""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import polars as pl

from phenoloom.runtime.arrays import Array
from phenoloom.vocab.analytes import analyte
from phenoloom.vocab.units import conversion

# What programs write for "no result".
_RUNS = [digit * length for digit in "78" for length in range(3, 7)] + ["9" * n for n in range(2, 10)]
_SENTINELS = (
    *(float(sign + run) for run in _RUNS for sign in "+-"),
    *(-1.0, -9.0, 0.0, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99),
)
# In multiples of the distance from the median to the edge of the results: where a value is pulled in, and
# where it is no result at all. For a normal test in 1,000 patients that is 9 and 23 standard deviations.
_EXTREME, _WILD = 4, 10
# Results that lie this many times as far out as all before them are apart from the rest.
_APART = 5
# However low --min-cell is, a few patients must not set the limits that judge them.
MIN_PATIENTS = 11
_HUGE = 1e100  # far past any result, and far short of overflow


class Range(NamedTuple):
    """Values from `low` to `high` are ordinary. Those outside `floor` to `ceiling` are no results."""

    floor: float = -math.inf
    low: float = -math.inf
    high: float = math.inf
    ceiling: float = math.inf
    sentinels: tuple[float, ...] = ()


class Tally(NamedTuple):
    """One test's distinct values in order, with the rows, and the patients' own lowest and highest, at each."""

    values: Array
    rows: Array
    lowest: Array
    highest: Array

    def where(self, kept: Array) -> Tally:
        return Tally(*(column[kept] for column in self))

    def quantiles(self, *shares: float) -> list[float]:
        cumulative = self.rows.cumsum()
        return list(map(float, self.values[np.searchsorted(cumulative, np.array(shares) * cumulative[-1])]))


def _finite(results: pl.DataFrame) -> pl.DataFrame:
    """Values to four digits, so that a population's tally stays small."""
    value = pl.col("value")
    exact = value.is_in(_SENTINELS) | value.abs().is_between(1e4, 1e5) & (value == value.round())
    rounded = pl.when(exact).then(value).otherwise(value.clip(-_HUGE, _HUGE).round_sig_figs(4))
    return results.filter(value.is_finite()).with_columns(rounded)


def tally_column(values: Array) -> Tally:
    """The tally of one value a patient."""
    distinct, rows = np.unique(
        _finite(pl.DataFrame({"value": values.astype(float)}))["value"], return_counts=True
    )
    return Tally(distinct, rows, rows, rows)


def tally_values(results: pl.DataFrame) -> pl.DataFrame:
    """The tallies of some labs, with a row for each `code` and `value`. Those of different patients add up."""
    value = pl.col("value")
    finite = _finite(results.select("code", "patient_id", "value")).lazy()
    ends = finite.group_by("code", "patient_id").agg(lowest=value.min(), highest=value.max())
    counts = [
        finite.group_by("code", "value").len("rows"),
        *(ends.group_by("code", value=end).len(end) for end in ("lowest", "highest")),
    ]
    return add_tallies(*pl.collect_all(counts))


def add_tallies(*tallies: pl.DataFrame) -> pl.DataFrame:
    counts = pl.col("rows", "lowest", "highest").cast(pl.Int64)
    return pl.concat(tallies, how="diagonal_relaxed").group_by("code", "value").agg(counts.sum())


def each_tally(tallies: pl.DataFrame) -> Iterator[tuple[str, Tally]]:
    for test in tallies.sort("code", "value").partition_by("code", maintain_order=True):
        yield (
            test["code"][0],
            Tally(*(test[name].to_numpy() for name in ("value", "rows", "lowest", "highest"))),
        )


def sentinels(tally: Tally) -> tuple[float, ...]:
    """The values that stand for a missing result: such as 9999 or -1, where no result comes near them."""
    suspect = np.isin(tally.values, _SENTINELS)
    rest = tally.where(~suspect)
    if len(rest.values) < 10:
        return ()
    least, most = rest.values[0], rest.values[-1]
    step = np.median(np.diff(rest.values))
    zero_is_apart = least > max(10 * step, 0.25 * rest.quantiles(0.5)[0])

    def is_apart(value: float, rows: int) -> bool:
        if value == 0:
            return bool(zero_is_apart and rows > 2)
        if value < 0 <= least:
            return True
        nearest = np.abs(rest.values - value).min()
        return bool(
            not least <= value <= most and nearest > abs(value) / 3 and nearest > 10 * step and rows > 1
        )

    return tuple(
        float(v)
        for v, rows in zip(tally.values[suspect], tally.rows[suspect], strict=True)
        if is_apart(v, rows)
    )


def possible(tally: Tally, test: str, unit: str | None) -> tuple[float, float] | None:
    """What a living person can have, where the test's name says, and its results bear that reading out."""
    known = analyte(test)
    if known is None or known.lowest is None or known.highest is None:
        return None
    factor, offset = conversion(test, known.unit, unit) or (1.0, 0.0)
    lowest, highest = known.lowest * factor + offset, known.highest * factor + offset
    inside = tally.rows[(tally.values >= lowest) & (tally.values <= highest)].sum()
    return (lowest, highest) if inside >= 0.9 * tally.rows.sum() else None


def plausible_range(tally: Tally, test: str, unit: str | None, min_patients: int) -> Range:
    """Each limit is a constant of physiology, or a rounded multiple of a value that `min_patients` reach."""
    min_patients = max(min_patients, MIN_PATIENTS)
    marks = sentinels(tally)
    tally = tally.where(~np.isin(tally.values, marks))
    limits = possible(tally, test, unit)
    if limits:
        tally = tally.where((tally.values >= limits[0]) & (tally.values <= limits[1]))
    mirrored = Tally(-tally.values[::-1], tally.rows[::-1], tally.highest[::-1], tally.lowest[::-1])
    (high, ceiling), (low, floor) = (_upper_limits(side, min_patients) for side in (tally, mirrored))
    floor, ceiling = limits or (0.0 if _has_stray_negatives(tally) else -floor, ceiling)
    return Range(floor, max(-low, floor), min(high, ceiling), ceiling, marks)


def _has_stray_negatives(tally: Tally) -> bool:
    """Whether a few negative values lie a whole spread of the results below the least of the others."""
    negatives = int(np.searchsorted(tally.values, 0))
    if not 0 < tally.rows[:negatives].sum() < 0.02 * tally.rows.sum():
        return False
    bottom, top = tally.quantiles(0.1, 0.9)
    return bool(tally.values[negatives] - tally.values[negatives - 1] > top - bottom > 0 and bottom > 0)


def _upper_limits(tally: Tally, min_patients: int) -> tuple[float, float]:
    patients = int(tally.highest.sum())
    if patients < min_patients:
        return math.inf, math.inf
    bottom, median, top = tally.quantiles(0.1, 0.5, 0.9)
    tail = _without_detached(tally.where(tally.values > median), median, top - bottom, tally.rows.sum())
    reached = tail.values[tail.highest[::-1].cumsum()[::-1] >= min_patients]
    edge = max(float(reached[-1]) if reached.size else median, median + top - bottom)
    if edge == median:  # Nearly constant, as a rare yes is: there is no scale to judge by.
        return math.inf, math.inf
    ceiling = median + _WILD * (edge - median)
    if median > 0:
        # Enzymes and hormones are log-normal: allow what one in a thousand such cohorts would hold.
        z_edge, z_far = (
            -NormalDist().inv_cdf(p / patients) for p in (min(min_patients, 0.2 * patients), 1e-3)
        )
        ceiling = max(ceiling, median * min(edge / median, 1e6) ** (z_far / z_edge))
    elif tally.values[0] >= 0:  # Mostly zero, as a count of rare cells is: the rest is as skewed.
        ceiling *= _WILD
    return _rounded_up(median + _EXTREME * (edge - median), median), _rounded_up(ceiling, median)


def _without_detached(tail: Tally, median: float, spread: float, rows: int) -> Tally:
    """Drop what lies beyond a wide gap, unless it is common and varied, as a second population is."""
    distance = tail.values - median
    before = np.maximum(np.append(0, distance[:-1]), spread)
    beyond = tail.rows[::-1].cumsum()[::-1]
    negligible = (beyond < 0.02 * rows) | (np.arange(len(distance))[::-1] < 3)
    gaps = np.flatnonzero((before > 0) & (distance > _APART * before) & negligible)
    return tail.where(np.arange(gaps[0])) if gaps.size else tail


def _rounded_up(limit: float, median: float) -> float:
    digits = 1 - math.floor(math.log10(limit - median))
    return round(limit + 10.0**-digits / 2, digits)
