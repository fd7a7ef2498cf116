"""Results that are no results, and tests that hold two units."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from phenoloom.audit.concerns import Concern
from phenoloom.audit.ranges import MIN_PATIENTS, Tally, plausible_range, possible

_MEASURED_VALUES = 12  # distinct numbers; fewer may be the names of levels


class Test(NamedTuple):
    table: str
    name: str
    unit: str | None
    tally: Tally

    @property
    def patients(self) -> int:
        return int(self.tally.highest.sum())


def value_concerns(test: Test) -> Iterator[Concern]:
    tally, name = test.tally, test.name

    def concern(check: str, said: str, rows: int | None, detail: str = "") -> Concern:
        return Concern(check, test.table, f'"{name}" {said}', rows, True, (name,), test.patients, detail)

    limits = plausible_range(tally, name, test.unit, MIN_PATIENTS)
    marked = np.isin(tally.values, limits.sentinels)
    if marked.any():
        marks = ", ".join(f"{mark:.10g}" for mark in limits.sentinels)
        message = f"holds {marks}, which seems to stand for no result."
        yield concern("sentinel values", message, int(tally.rows[marked].sum()))
    tally = tally.where(~marked)
    if ratio := _second_unit(tally):
        apart = f"{float(f'{ratio:.2g}'):,g}"
        message = f"falls into two groups about {apart} times apart, as if in two units."
        yield concern("mixed units", message, None)
    wild = tally.where((tally.values < limits.floor) | (tally.values > limits.ceiling))
    if wild.rows.size:
        detail = " to ".join(f"{value:.10g}" for value in dict.fromkeys(wild.values[[0, -1]]))
        if possible(tally, name, test.unit):
            check = "impossible values"
            why = f"outside {limits.floor:.4g} to {limits.ceiling:.4g}, which no one can have"
        else:
            check, why = "wild values", "far beyond all others"
        yield concern(check, f"has values {why}.", int(wild.rows.sum()), detail)


def stray_words(name: str, cells: pl.Series) -> Concern | None:
    """A patients' column of measurements that a few cells, such as "unknown", have turned into text."""
    numeric = cells.str.contains(r"^[+-]?\d*[.,]?\d+$")
    words, numbers = cells.filter(~numeric), cells.filter(numeric)
    if not 0 < len(words) <= len(numbers) / 2 or numbers.n_unique() < _MEASURED_VALUES:
        return None
    message = f'"{name}" is read as text, as some of its cells are no numbers. Name those with --missing.'
    detail = ", ".join(words.unique().sort().head(3).str.head(20))
    return Concern(
        "words among numbers", "patients", message, len(words), True, (name,), cells.count(), detail
    )


def split_tests(tests: Sequence[Test]) -> Iterator[Concern]:
    """The tests that reading set apart, as their unit cannot be converted to that of the rest."""
    names = {test.name for test in tests}
    for test in tests:
        whole = test.name.removesuffix(f" [{test.unit or 'no unit'}]")
        if whole != test.name and whole in names:
            message = f'"{test.name}" is kept apart from "{whole}", as their units cannot be converted.'
            rows = int(test.tally.rows.sum())
            yield Concern("mixed units", test.table, message, rows, False, (test.name,), test.patients)


def _second_unit(tally: Tally) -> float | None:
    """The ratio between two groups of values, where they are clean copies of one shape on a log scale."""
    tally = tally.where(tally.values > 0)
    total, below = tally.rows.sum(), tally.rows.cumsum()[:-1]
    cuts = np.flatnonzero(np.minimum(below, total - below) >= max(MIN_PATIENTS, 0.02 * total))
    if not cuts.size:
        return None
    # Otsu's cut: the one with the most variance between its two sides.
    logs = np.log(tally.values)
    departure = (tally.rows * (logs - np.average(logs, weights=tally.rows))).cumsum()
    cut = cuts[(departure[cuts] ** 2 / (below[cuts] * (total - below[cuts]))).argmax()]
    sides = tally.where(logs <= logs[cut]), tally.where(logs > logs[cut])
    # A few patients with many results each, such as those on dialysis, are no second unit.
    patients = min(sides[0].lowest.sum(), sides[1].highest.sum())
    if patients < MIN_PATIENTS or min(len(side.values) for side in sides) < 5:
        return None
    (low1, middle1, high1), (low2, middle2, high2) = (
        np.log(side.quantiles(0.16, 0.5, 0.84)) for side in sides
    )
    narrower, wider = sorted([(high1 - low1) / 2, (high2 - low2) / 2])  # standard deviations
    apart = middle2 - middle1
    return float(np.exp(apart)) if apart > max(np.log(2), 6 * wider) and wider < 2.5 * narrower else None
