"""The store's tables and columns. Readers fill them and everything downstream trusts them.

Times carry no zone. Every event table calls its time `time` and its code, test, drug, term or kind of
visit `code`, so that one piece of code can serve them all.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

import polars as pl

TIME = pl.Datetime("us")
DAYS_PER_YEAR = 365.25
# Day 0 of every patient where time is relative or absent.
DAY_ZERO = datetime(2000, 1, 1)
# The age given to someone whose age is masked as "over 89".
MASKED_AGE = 90.0

# calendar: real dates. shifted: moved by an unknown amount for each patient. relative: counted from each
# patient's own day 0. none: events have no times.
type TimeKind = Literal["calendar", "shifted", "relative", "none"]

# Columns that the user added to `patients` or `visits` keep their name behind this prefix. Each is
# Float64 where all its values are numbers, else String.
EXTRA = "extra:"

type _Types = dict[str, pl.DataType | type[pl.DataType]]

_PATIENT: _Types = {
    "patient_id": pl.String,
    "key": pl.UInt64,  # `text_keys` of the id: it orders patients, and keys their random draws
    "shard": pl.UInt32,  # never decreases with `key`
    "birth": TIME,
    "age_masked": pl.Boolean,  # `birth` makes the patient MASKED_AGE, but they may be older
    "sex": pl.String,  # F, M or null
    "race": pl.String,
    "death": TIME,  # as recorded, also where it lies past `vital_end`
    "start": TIME,  # follow-up: as stated, else the first event; null with neither
    "end": TIME,  # as stated, else the last event; never after death, never before `start`
    "follow_up_stated": pl.Boolean,  # the data gave `end`
    # Until when a death would be known, by one rule for the living and the dead: the stated end of
    # follow-up, else a year after the last event (but not past the end of calendar data).
    "vital_end": TIME,
}
PATIENTS = pl.Schema(_PATIENT)

_EVENT: _Types = {"patient_id": pl.String, "time": TIME, "code": pl.String, "visit_id": pl.String}

# `time` is null for an undated row. A row without a date of its own has its visit's: the end for
# diagnoses and procedures, which are coded at discharge.
_OWN_COLUMNS: dict[str, _Types] = {
    # `code` is the kind, in lower case: icu, inpatient, emergency, outpatient, the user's own, or null.
    "visits": {"end": TIME, "died": pl.Boolean},
    # `system` is ICD9CM, ICD10CM, ICD10, SNOMED, CPT, ... or a local name. ICD codes are upper case,
    # without dots.
    "diagnoses": {"system": pl.String},
    "procedures": {"system": pl.String},
    # One `code` has one `unit`. `text` holds a result that is no number. `flag` is low, normal, high,
    # abnormal or null. `comparator` is <, <=, >, >= or null.
    "labs": {
        "value": pl.Float64,
        "text": pl.String,
        "comparator": pl.String,
        "unit": pl.String,
        "low": pl.Float64,
        "high": pl.Float64,
        "flag": pl.String,
    },
    # `code` is the drug as written, dose and all.
    "medications": {"end": TIME},
    "notes": {"text": pl.String},
    # `time` is the note's date. `family_member` is null for the patient's own.
    "terms": {"sentiment": pl.String, "family_member": pl.String, "occurrence": TIME},
}
TABLES = {name: pl.Schema(_EVENT | columns) for name, columns in _OWN_COLUMNS.items()}

# Names that the source gives its codes. `system` is null for tables without one.
LABELS = pl.Schema({"table": pl.String, "system": pl.String, "code": pl.String, "label": pl.String})


@dataclass(frozen=True)
class RowCount:
    """Rows of one table that were rejected, or loaded with something worth knowing."""

    table: str
    reason: str  # quotes no value from the data, as it may reach a report
    rows: int
    sound: bool = False  # left out by design and through no fault, as a voided record is


@dataclass(frozen=True)
class Provenance:
    """What reading found. It describes the whole dataset, also on a view of a cohort."""

    format: str
    time_kind: TimeKind
    events: dict[str, int]  # rows loaded, by table
    fingerprint: str  # of the content: the same whatever the order of rows
    rejected: tuple[RowCount, ...] = ()
    noticed: tuple[RowCount, ...] = ()
    source: str | None = field(default=None, compare=False)  # a path, or a URL without its password


def years_between(start: pl.Expr, end: pl.Expr) -> pl.Expr:
    # Rounding brings a stated age of 80 back as 80, where the division alone gives 79.999...
    return ((end - start).dt.total_seconds() / (86_400 * DAYS_PER_YEAR)).round(10)
