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
    results: pl.DataFrame  # patient_id, column (a row of `tests`), value

    def of(self, patients: pl.DataFrame) -> "Panel":
        """The results of these patients, each with their `row`."""
        rows = patients.select("patient_id").with_row_index("row")
        return replace(self, results=self.results.drop("row", strict=False).join(rows, on="patient_id"))

    def counts(self, among: Array) -> Array:
        """How many of the marked rows have each test."""
        kept = among[self.results["row"].to_numpy()]
        return np.bincount(self.results["column"].to_numpy()[kept], minlength=self.tests.height)

    def matrix(self, rows: int, columns: Sequence[int | None]) -> Array:
        """Rows x the given tests, with NaN where there is no result, and all down a column given as None."""
        place = np.full(self.tests.height, -1)
        for at, test in enumerate(columns):
            if test is not None:
                place[test] = at
        row, column, value = (self.results[name].to_numpy() for name in ("row", "column", "value"))
        kept = place[column] >= 0
        matrix = np.full((rows, len(columns)), np.nan)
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
    results = records.gather(_first_values, "Admission labs")
    names = records.labels.filter(table="labs").group_by(test="code").agg(pl.col("label").min())
    tests = (
        results.group_by("test")
        .agg(pl.col("unit").min())
        .join(names, on="test", how="left")
        .select("test", label=pl.coalesce("label", "test"), unit="unit")
        .sort("test")
    )
    column = pl.col("test").replace_strict(tests["test"], range(tests.height), return_dtype=pl.UInt32)
    return Panel(tests, results.select("patient_id", "value", column=column))


def column_panel(patients: pl.DataFrame, columns: Mapping[str, str]) -> Panel:
    """`columns` gives each test's column of numbers in `patients`."""
    names = sorted(columns)
    empty = pl.DataFrame(schema={"patient_id": pl.String, "column": pl.UInt32, "value": pl.Float64})
    parts = [
        patients.select(
            "patient_id", column=pl.lit(at, pl.UInt32), value=patients[columns[name]]
        ).drop_nulls()
        for at, name in enumerate(names)
    ]
    tests = pl.DataFrame([(name, name, None) for name in names], _TESTS, orient="row")
    return Panel(tests, pl.concat([empty, *parts]))


def _first_values(shard: Shard) -> pl.DataFrame:
    time, admitted = pl.col("time"), pl.col("admitted")
    return (
        shard.numbered("labs", "admitted")
        .filter(time.is_between(admitted - DAY, admitted + DAY), pl.col("value").is_not_null())
        .filter(time == time.min().over("row", "code"))
        .group_by("patient_id", test="code")
        .agg(pl.col("value").mean(), pl.col("unit").min())
        .collect()
    )
