"""Sudden changes over calendar time: a feed that stops, a new way of coding, a new assay."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from phenoloom.audit.concerns import Concern

_CHECK = "jumps over time"
# A period with fewer patients says little.
_MIN_PATIENTS = 20


class _Step(NamedTuple):
    at: int  # the first period at the new level
    before: float
    after: float


def _sharpest_step(levels: Sequence[float], noise: float) -> _Step | None:
    """The largest move between two flat stretches, with one period allowed for the change.

    A move is four times the wobble on either side of it, which a steady trend never is.
    """
    if len(levels) < 5:
        return None
    series = np.array(levels, dtype=float)
    # Each period's stretch of three before it and after it, which the series' own ends fill out.
    low, middle, high = np.sort(sliding_window_view(np.pad(series, 1, "edge"), 3)).T
    at = np.arange(2, len(series) - 2)
    old, new, wobble = middle[at - 2], middle[at + 2], high - low
    moves = np.abs(new - old)
    moves[moves <= 4 * np.maximum(np.maximum(wobble[at - 2], wobble[at + 2]), 2 * noise)] = 0
    if not moves[best := moves.argmax()]:
        return None
    late = abs(series[at[best]] - old[best]) < abs(series[at[best]] - new[best])
    return _Step(int(at[best] + late), float(old[best]), float(new[best]))


def _count_step(counts: Sequence[float], clumping: float, least: float) -> tuple[int, str] | None:
    """When counts change `least`-fold, and how. The root of a count of clumps has a noise of a half."""
    step = _sharpest_step([math.sqrt(count) for count in counts], math.sqrt(clumping) / 2)
    if step is None:
        return None
    smaller, larger = sorted([step.before**2, step.after**2])
    if larger < least * smaller:
        return None
    rose = step.after > step.before
    if larger > 20 * smaller:
        return step.at, "all but start" if rose else "all but stop"
    return step.at, f"{'rise' if rose else 'fall'} about {larger / smaller:.0f}-fold"


def _when(quarter: int) -> str:
    return f"quarter {quarter % 4 + 1} of {quarter // 4}"


def _span(activity: pl.DataFrame) -> list[int]:
    """The quarters from the first to the last that have enough patients, less these two, which are partial."""
    busy = activity.filter(pl.col("patients") >= _MIN_PATIENTS)["quarter"].to_list()
    return list(range(min(busy) + 1, max(busy))) if busy else []


def _series(rows: pl.DataFrame, quarters: Sequence[int], column: str = "rows") -> list[float]:
    counts = dict(rows.select("quarter", column).iter_rows())
    return [counts.get(quarter, 0) for quarter in quarters]


def volume_jumps(activity: pl.DataFrame) -> Iterator[Concern]:
    """Tables whose rows double or halve at a stroke, or are missing for a while."""
    quarters = _span(activity)
    for rows in activity.sort("table").partition_by("table", maintain_order=True):
        table, patients = rows["table"][0], _series(rows, quarters, "patients")
        clumping = 2 * int(rows["rows"].sum()) / int(rows["patients"].sum())
        if gap := _gap(patients):
            first, last = (_when(quarters[at]) for at in gap)
            when = f"in {first}" if first == last else f"from {first} to {last}"
            yield Concern(_CHECK, table, f"Rows of {table} go missing {when}.")
        elif step := _count_step(_series(rows, quarters), clumping, least=2):
            yield Concern(_CHECK, table, f"Rows of {table} {step[1]} in {_when(quarters[step[0]])}.")


def _gap(patients: Sequence[float]) -> tuple[int, int] | None:
    """The first and last period of a stretch with under a tenth of the patients on either side of it."""
    busy = [at for at, count in enumerate(patients) if count >= 2 * _MIN_PATIENTS]
    for before, after in pairwise(busy):
        few = min(patients[before], patients[after]) / 10
        if empty := [at for at in range(before + 1, after) if patients[at] < few]:
            return empty[0], empty[-1]
    return None


def frequency_jumps(
    frequencies: pl.DataFrame, activity: pl.DataFrame, names: Mapping[str, str], patients: Mapping[str, int]
) -> Iterator[Concern]:
    """Diagnoses whose share of all diagnoses changes threefold at a stroke."""
    busy = activity.filter(pl.col("table") == "diagnoses", pl.col("patients") >= _MIN_PATIENTS).sort(
        "quarter"
    )
    quarters, totals = busy["quarter"].to_list(), busy["rows"].to_list()
    if not quarters:
        return
    usual = median(totals)
    # A thin quarter's share is too noisy to scale up.
    kept = [
        (quarter, usual / total) for quarter, total in zip(quarters, totals, strict=True) if total > usual / 3
    ]
    quarters = [quarter for quarter, _ in kept]
    common = frequencies.filter(pl.col("rows").max().over("variable") >= 30).sort("variable")
    for rows in common.partition_by("variable", maintain_order=True):
        counts = [count * scale for count, (_, scale) in zip(_series(rows, quarters), kept, strict=True)]
        if step := _count_step(counts, clumping=2, least=3):
            variable = rows["variable"][0]
            message = f'Diagnoses of "{names[variable]}" {step[1]} in {_when(quarters[step[0]])}.'
            yield Concern(_CHECK, "diagnoses", message, None, True, (names[variable],), patients[variable])


def level_jumps(
    levels: pl.DataFrame, names: Mapping[str, str], patients: Mapping[str, int]
) -> Iterator[Concern]:
    """Tests whose median moves by over half their interquartile range at a stroke."""
    tested = pl.col("patients")
    # Tests that are rare in a quarter are followed by year.
    by_year = tested.median().over("code") < 2 * _MIN_PATIENTS
    periods = levels.with_columns(
        by_year=by_year, quarter=pl.col("quarter") - by_year * (pl.col("quarter") % 4)
    )
    periods = periods.group_by("code", "by_year", "quarter").sum().filter(tested >= _MIN_PATIENTS)
    periods = periods.with_columns(pl.col("median", "spread") / tested).sort("code", "quarter")
    for rows in periods.filter(pl.len().over("code") >= 5).partition_by("code", maintain_order=True):
        spread = median(rows["spread"])
        # A median's standard error is 0.93 of the interquartile range over the root of the count.
        step = _sharpest_step(rows["median"].to_list(), spread / math.sqrt(median(rows["patients"])))
        if step and abs(step.after - step.before) > spread / 2 > 0:
            variable, quarter = f"lab:{rows['code'][0]}", rows["quarter"][step.at]
            when = f"about {quarter // 4}" if rows["by_year"][0] else _when(quarter)
            message = f'The median of "{names[variable]}" moves from {step.before:.3g} to {step.after:.3g} in {when}.'
            yield Concern(_CHECK, "labs", message, None, True, (names[variable],), patients[variable])
