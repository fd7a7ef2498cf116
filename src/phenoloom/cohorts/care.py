"""The days on which patients had care, and how much of it lies in the window of each prediction."""

import numpy as np
import polars as pl

from phenoloom.cohorts.windows import Windows, day_number
from phenoloom.records.schema import TABLES, TIME, years_between
from phenoloom.records.store import Shard

NOTE_DAYS_APART = 31


def care_days(shard: Shard) -> pl.DataFrame:
    """Each `key` and `day` with any event, and whether a note was written on it."""
    events = pl.concat(
        shard.scan(table).select("patient_id", day=day_number("time"), noted=table in ("notes", "terms"))
        for table in TABLES
    )
    keyed = events.drop_nulls().join(shard.patients.lazy().select("patient_id", "key"), on="patient_id")
    return keyed.group_by("key", "day").agg(pl.col("noted").any()).collect()


def _care_in_windows(care: pl.DataFrame, rows: pl.DataFrame, days: int) -> pl.DataFrame:
    windows = Windows.of(rows, days)
    key, day, noted = (column.to_numpy() for column in care)
    event, window = windows.holding(key, day, day)
    encounters = np.bincount(window, minlength=len(windows))
    note, window = event[noted[event]], window[noted[event]]
    first, last = np.full(len(windows), np.inf), np.full(len(windows), -np.inf)
    np.minimum.at(first, window, day[note].astype(float))
    np.maximum.at(last, window, day[note].astype(float))
    return pl.DataFrame({"encounters": encounters, "notes": last - first >= NOTE_DAYS_APART})[windows.of_row]


def described(patients: pl.DataFrame, care: pl.DataFrame, rows: pl.DataFrame, days: int) -> pl.DataFrame:
    """The rows in the order of `key`, with patient_id, sex, race and the `age` on the index date.

    From `care_days`, each also gets its window's `encounters`, and whether it has enough `notes`.
    """
    rows = rows.sort("key", "date", "lead", maintain_order=True)
    rows = rows.hstack(_care_in_windows(care, rows, days).cast({"encounters": pl.Int32}))
    people = patients.select("key", "patient_id", "birth", "sex", "race", "^split$")
    age = years_between(pl.col("birth"), pl.col("index_date").cast(TIME))
    return rows.join(people, on="key", maintain_order="left").with_columns(age=age).drop("birth")
