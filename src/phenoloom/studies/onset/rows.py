"""A row for each patient, date and lead is too much for memory. Fits and tests take what they need of them."""

from dataclasses import dataclass

import polars as pl

from phenoloom.results.draft import Draft
from phenoloom.runtime.frames import Frames

# Models are trained and calibrated on the patients up to this case. Calibration takes all their cases' rows,
# and the other rows of so many.
MOST_CASES, MOST_CALIBRATING = 30_000, 50_000
# The test ends once it has both.
TESTED_PATIENTS, TESTED_CASES = 100_000, 2_000

_key = pl.col("key")


@dataclass(frozen=True)
class Rows:
    """Some of the rows on disk. At each lead they are in the order of `key`, and so the first are a sample."""

    frames: Frames
    which: pl.Expr

    def where(self, *conditions: pl.Expr, **values: object) -> Rows:
        equal = (pl.col(name) == value for name, value in values.items())
        return Rows(self.frames, pl.all_horizontal(self.which, *conditions, *equal))

    def select(self, *columns: str | pl.Expr) -> pl.DataFrame:
        return self.frames.gather(lambda rows: rows.filter(self.which).select(columns))

    def count(self) -> int:
        return int(self.select(pl.len().cast(pl.Int64)).sum().item())


def first(patients: pl.DataFrame, count: int) -> pl.Expr:
    """Holds up to the last of the first so many of these patients, or throughout where there are no more."""
    return pl.lit(True) if len(patients) <= count else _key <= pl.lit(patients["key"][count - 1], pl.UInt64)


def for_fitting(draft: Draft, patients: pl.DataFrame) -> pl.Expr:
    cases = patients.select("key", "onset").drop_nulls()
    if len(cases) > MOST_CASES:
        draft.warn(
            f"The models were fitted to a random part of the cohort, with {MOST_CASES:,} cases. All are scored."
        )
    return first(cases, MOST_CASES)


def for_calibration(rows: Rows, patients: pl.DataFrame, *columns: str) -> pl.DataFrame:
    """With `label` and `weight`. The rows without an onset weigh for those that are left out."""
    case, scale = pl.col("label") == 1, max(1, len(patients) / MOST_CALIBRATING)
    weight = pl.col("weight") * pl.when(case).then(1.0).otherwise(scale)
    return rows.where(case | first(patients, MOST_CALIBRATING)).select("label", weight, *columns)


def for_testing(draft: Draft, rows: Rows) -> Rows:
    by_patient = rows.frames.gather(lambda part: part.filter(rows.which).group_by("key").agg(pl.max("label")))
    patients = by_patient.sort("key")
    enough = first(patients, TESTED_PATIENTS) | first(patients.filter(label=1), TESTED_CASES)
    if not patients.select(enough.all()).item():
        draft.warn("The test is of a random part of the patients who could be tested, as they are very many.")
    return rows.where(enough)
