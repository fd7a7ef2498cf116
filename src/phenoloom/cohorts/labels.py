"""The file that --labels names: patient_id, date, label. Every study reads it here."""

from pathlib import Path

import polars as pl

from phenoloom.cohorts.cohort import Cohort
from phenoloom.records.schema import TIME
from phenoloom.records.store import Records
from phenoloom.runtime.errors import InputError
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.dates import parse_elapsed
from phenoloom.sources.side_table import read_side_table
from phenoloom.sources.spelling import Spelling

_ELAPSED = r"^(-?\d+([.,]\d+)?|\d+:\d\d(:\d\d)?)$"


def read_labels(path: Path, records: Records, settings: ReadSettings, *, dated: bool = True) -> pl.DataFrame:
    """patient_id, date, label (0 or 1) and, where the file has it, visit_id: for patients of the records.

    Rows are distinct and sorted, and a patient may have several. A row with a blank label is passed over.
    `date` may be null unless `dated`. Where time is relative, it may be days from day 0, or hours:minutes.
    """
    required = ["patient_id", *["date"] * dated, "label"]
    rows = read_side_table(path, *required, optional=["date", "visit_id"], flags=["label"], settings=settings)
    if "date" not in rows.columns:
        dates = pl.repeat(None, rows.height, dtype=TIME, eager=True)
    elif records.provenance.time_kind == "relative" and rows["date"].str.contains(_ELAPSED).all():
        dates = parse_elapsed(rows["date"], "days", Spelling(settings), f"{path}, column date")
    else:
        dates = read_side_table(path, "date", dates=["date"], settings=settings)["date"]
    rows = rows.select("patient_id", dates.alias("date"), pl.col("label").cast(pl.Int8), pl.col("^visit_id$"))
    rows = rows.drop_nulls("label").join(records.patients, on="patient_id", how="semi").unique()
    if rows.is_empty():
        raise InputError(
            f"{path} has no label for any patient of the cohort. Write its patient_id as the data does, with "
            "any leading zeros."
        )
    rows = rows.sort(rows.columns)
    for patient in rows.filter(pl.col("date").is_null() & dated)["patient_id"].head(1):
        raise InputError(
            f"{path}, column date: patient {patient!r:.60} has a label and no date. Give the time at which "
            "the prediction is made, or remove the row."
        )
    for patient in rows.filter(rows.drop("label").is_duplicated())["patient_id"].head(1):
        raise InputError(f"{path}, column label: patient {patient!r:.60} has both labels at once. Keep one.")
    return rows


def with_labels(cohort: Cohort, path: Path, settings: ReadSettings, *, dated: bool = True) -> Cohort:
    """Everyone, with `date` and `label` on the patients: null for those that the file leaves out."""
    rows = read_labels(path, cohort.records, settings, dated=dated).select("patient_id", "date", "label")
    for patient in rows.filter(pl.col("patient_id").is_duplicated())["patient_id"].head(1):
        raise InputError(
            f"{path}, column patient_id: patient {patient!r:.60} has several rows, and this study makes one "
            "prediction for each patient. Keep one row, such as the earliest."
        )
    rows = cohort.records.patients.select("patient_id").join(
        rows, on="patient_id", how="left", maintain_order="left"
    )
    return cohort.with_columns(rows["date"], rows["label"])
