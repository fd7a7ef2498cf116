"""One value of each test for each patient: from the day of admission, or from the patients' own columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from phenoloom.cohorts.admissions import DAY
from phenoloom.records.store import Records, Shard
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError
from phenoloom.sources.extract import squashed

_TESTS = pl.Schema(dict.fromkeys(("test", "label", "unit"), pl.String()))


@dataclass(frozen=True)
class Panel:
    """Results as a list, since most of a hospital's tests are rare."""

    tests: pl.DataFrame  # test, label, unit; sorted by test
    results: pl.DataFrame  # row (of the patients), column (a row of `tests`), value
    rows: int

    def has_results(self) -> Array:
        return np.bincount(self.results["row"].to_numpy(), minlength=self.rows) > 0

    def keep(self, kept: Array) -> Panel:
        """The results of the marked rows, numbered afresh."""
        row = self.results["row"].to_numpy()
        results = self.results.with_columns(row=(kept.cumsum() - 1)[row]).filter(kept[row])
        return replace(self, results=results, rows=int(kept.sum()))

    def counts(self, among: Array) -> Array:
        """How many of the marked rows have each test."""
        kept = among[self.results["row"].to_numpy()]
        return np.bincount(self.results["column"].to_numpy()[kept], minlength=self.tests.height)

    def matrix(self, columns: Sequence[int | None]) -> Array:
        """Rows x the given tests, with NaN where there is no result, and all down a column given as None."""
        place = np.full(self.tests.height, -1)
        for at, test in enumerate(columns):
            if test is not None:
                place[test] = at
        row, column, value = (self.results[name].to_numpy() for name in ("row", "column", "value"))
        kept = place[column] >= 0
        matrix = np.full((self.rows, len(columns)), np.nan)
        matrix[row[kept], place[column[kept]]] = value[kept]
        return matrix

    def find(self, names: Sequence[str]) -> list[int | None]:
        """Each name's test: by its code or label as typed, or else but for case and punctuation."""
        codes, labels = self.tests["test"].to_list(), self.tests["label"].to_list()
        found: dict[str, int] = {}
        for spell in (str, squashed):
            for spellings in (codes, labels):
                places: dict[str, list[int]] = {}
                for at, spelling in enumerate(spellings):
                    places.setdefault(spell(spelling), []).append(at)
                for name in names:
                    free = [at for at in places.get(spell(name), []) if at not in found.values()]
                    if name not in found and len(free) > 1:
                        raise InputError(
                            f"{name!r} could be {codes[free[0]]!r} or {codes[free[1]]!r}. Name one exactly."
                        )
                    if free:
                        found.setdefault(name, free[0])
        return [found.get(name) for name in names]


def admission_panel(records: Records) -> Panel:
    """The first value of each test within a day of `admitted`, before or after. Ties give their mean."""
    parts, rows = [], 0
    for part, size in records.map(_first_values, "Admission labs"):
        parts.append(part.with_columns(pl.col("row") + rows))
        rows += size
    results = pl.concat(parts)
    names = records.labels.filter(table="labs").group_by(test="code").agg(pl.col("label").min())
    tests = (
        results.group_by("test")
        .agg(pl.col("unit").min())
        .join(names, on="test", how="left")
        .select("test", label=pl.coalesce("label", "test"), unit="unit")
        .sort("test")
    )
    # Blood and urine glucose may share a name, and a report must tell them apart.
    label = pl.col("label")
    tests = tests.with_columns(
        label=pl.when(label.is_duplicated()).then(pl.format("{} ({})", label, "test")).otherwise(label)
    )
    column = pl.col("test").replace_strict(tests["test"], range(tests.height), return_dtype=pl.UInt32)
    return Panel(tests, results.select("row", "value", column=column), rows)


def column_panel(columns: Mapping[str, pl.Series], rows: int) -> Panel:
    """From a column of numbers for each test."""
    names = sorted(columns)
    empty = pl.DataFrame(schema={"row": pl.UInt32, "value": pl.Float64, "column": pl.UInt32})
    parts = [
        columns[name].to_frame("value").with_row_index("row").with_columns(column=pl.lit(at, pl.UInt32))
        for at, name in enumerate(names)
    ]
    tests = pl.DataFrame([(name, name, None) for name in names], _TESTS, orient="row")
    return Panel(tests, pl.concat([empty, *parts]).filter(pl.col("value").is_finite()), rows)


def _first_values(shard: Shard) -> tuple[pl.DataFrame, int]:
    time, admitted = pl.col("time"), pl.col("admitted")
    first = (
        shard.numbered("labs", "admitted")
        .filter(time.is_between(admitted - DAY, admitted + DAY), pl.col("value").is_not_null())
        .filter(time == time.min().over("row", "code"))
        .group_by("row", test="code")
        .agg(pl.col("value").mean(), pl.col("unit").min())
    )
    return first.collect(), shard.patients.height
