"""One wide table, with a row for each patient. Its columns become the patients' own columns."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from phenoloom.records.schema import DAY_ZERO, EXTRA, TIME
from phenoloom.records.store import Records
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.seeds import text_keys
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.binary_tables import picked
from phenoloom.sources.cells import as_text, as_value
from phenoloom.sources.extract import TABLE_SUFFIXES, WORKBOOKS, DataFile, squashed
from phenoloom.sources.feed import COLUMNS, OMIT, ROW, Dataset, Feed
from phenoloom.sources.header import choose_columns
from phenoloom.sources.lab_results import lab_results
from phenoloom.sources.loading import load
from phenoloom.sources.numbers import numbers_if_all, parse_numbers
from phenoloom.sources.plain import as_polars
from phenoloom.sources.spelling import Spelling
from phenoloom.sources.tables import header_of, read_whole, tidied

FORMAT = "wide table"
# Columns of `Records.patients`: the patient's row as a message should name it, and, where the table has no
# ids, their place in it. They are added after loading, so that the fingerprint ignores the order of rows.
FILE_ROW, POSITION = "file_row", "position"
REPEATED = "a further row of a patient, whose fullest row is used"

# Squashed names of the columns that say who a patient is, the likeliest first.
NAMES = {
    "patient_id": (
        *("patientid", "subjectid", "personid", "participantid", "patientnbr", "patientnumber", "patientno"),
        *("patid", "ptid", "pid", "mrn", "seqn", "eid", "usubjid", "patient", "subject", "id", "recordid"),
    ),
    "age": ("age", "ageyears", "ageyrs", "ageatadmission", "admissionage", "anchorage", "ridageyr"),
    "sex": ("sex", "gender", "riagendr", "male", "ismale", "female", "isfemale"),
    "race": ("race", "ethnicity"),
}
# A table with any of these sets of columns has a row for each event.
_LONG = ({"patientid", "test", "value"}, {"patientid", "code"}, {"subjectid", "code", "time"})


def is_wide(data: object, settings: ReadSettings) -> bool:
    """Whether the data is one frame or table file, and not a dataset."""
    if not isinstance(data, str | os.PathLike):
        return not isinstance(data, Records | Mapping)
    file = DataFile.at(Path(data).expanduser())
    if settings.mapping or file.suffix not in TABLE_SUFFIXES or not file.path.is_file():
        return False
    if file.suffix in WORKBOOKS:
        sheets = set(map(squashed, file.workbook().sheet_names))
        if len(sheets) > 1 and sheets.intersection(COLUMNS):
            return False
    header = set(map(squashed, header_of(file, settings)))
    return not any(columns <= header for columns in _LONG)


def read_wide(data: Any, settings: ReadSettings) -> Records:
    """A table without ids is keyed by each row's content, so that the order of its rows decides nothing."""
    path = Path(data).expanduser() if isinstance(data, str | os.PathLike) else None
    name = str(path or "the table")
    rows = read_whole(path, settings) if path else _frame_rows(data, name, settings)
    if rows.is_empty():
        raise InputError(f"There are no patients in {name}. Check the export.")
    origins = _origins(rows.columns)
    own = _own_columns(rows.drop(ROW, *origins.values()), settings, name)
    patients = pl.DataFrame([rows[ROW], *own, *_described(rows, origins)])
    places = {FILE_ROW: pl.col(ROW)}
    if "patient_id" not in origins:
        content = _content_keys(patients).cast(pl.String).to_frame("content")
        copy = pl.int_range(pl.len()).over("content")
        patients = patients.hstack(content.select(patient_id=pl.format("{}-{}", "content", copy)))
        places[POSITION] = pl.int_range(1, pl.len() + 1)
    patients = _marking_repeats(patients)
    dataset = Dataset(FORMAT, [Feed("patients", name, [patients], origins)], "none")
    records = load(dataset, settings, str(path.resolve()) if path else None)
    found = records.patients.select("patient_id").join(
        patients.select("patient_id", OMIT, **places).filter(pl.col(OMIT).is_null()),
        on="patient_id",
        how="left",
        maintain_order="left",
    )
    # Each row describes one day, at which the patient has the stated age.
    day = [pl.lit(DAY_ZERO, TIME).alias(name) for name in ("start", "end", "vital_end")]
    return records.with_columns(*found.select(*places), *day)


def results_in(cells: pl.Series, spelling: Spelling, where: str) -> pl.Series:
    """The number in each cell, also in "<0.01"; null where it holds none."""
    return lab_results(cells.to_frame("value"), partial(parse_numbers, spelling=spelling, where=where))[
        "value"
    ]


def _frame_rows(frame: Any, name: str, settings: ReadSettings) -> pl.DataFrame:
    rows = as_polars(frame, name)
    chosen = choose_columns(name, [column.strip() for column in rows.columns], (), (), others=True)
    return tidied(picked(rows, chosen, 1), settings.missing)


def _origins(columns: Iterable[str]) -> dict[str, str]:
    present = {squashed(column): column for column in sorted(columns)}
    found = {ours: [present[name] for name in names if name in present] for ours, names in NAMES.items()}
    return {ours: theirs[0] for ours, theirs in found.items() if theirs}


def _described(rows: pl.DataFrame, origins: Mapping[str, str]) -> list[pl.Series]:
    columns = {ours: as_value(rows[theirs]).alias(ours) for ours, theirs in origins.items()}
    if "sex" in columns and columns["sex"].str.contains(r"^(?i)(\d+(\.0*)?|true|false)$").any():
        codes = columns.pop("sex").str.to_lowercase().replace({"true": "1", "false": "0"})
        numbers, name = codes.cast(pl.Float64, strict=False), squashed(origins["sex"]).removeprefix("is")
        if name in ("male", "female") and numbers.drop_nulls().is_in([0.0, 1.0]).all():
            sexes = {1: "M", 0: "F"} if name == "male" else {1: "F", 0: "M"}
            columns["sex"] = numbers.replace_strict(sexes, default=None).alias("sex")
        else:  # Which code is which is not known, so they stay codes.
            columns["code"] = numbers.alias(EXTRA + origins["sex"])
    return list(columns.values())


def _own_columns(rows: pl.DataFrame, settings: ReadSettings, name: str) -> list[pl.Series]:
    """Numbers where every cell is a result, and else text."""

    def typed(cells: pl.Series) -> pl.Series:
        where = f"{name}, column {cells.name}"
        cells = cells.alias(EXTRA + cells.name)  # Polars would take a bare "*" or "^a$" for a pattern.
        numbers = numbers_if_all(cells, spelling, where)
        if numbers is None and (text := as_value(cells)).str.contains("^[<>≤≥]").any():
            results = results_in(text, spelling, where)
            numbers = results if results.count() == text.count() else None
        return (as_text(cells) if numbers is None else numbers).alias(cells.name)

    spelling = Spelling(settings)
    for _ in range(2):  # A later column may settle how an earlier one is written.
        spelling.doubt = None
        columns = [typed(cells) for cells in rows if not cells.dtype.is_nested()]
        if spelling.doubt is None:
            return columns
    raise InputError(spelling.doubt)


def _content_keys(patients: pl.DataFrame) -> pl.Series:
    cells = (pl.nth(patients.get_column_index(name)) for name in sorted(patients.columns) if name != ROW)
    text = patients.select(
        pl.concat_str((cell.cast(pl.String).fill_null("") for cell in cells), separator="\t")
    )
    return pl.Series(text_keys(text.to_series()))


def _marking_repeats(patients: pl.DataFrame) -> pl.DataFrame:
    """Merging a patient's rows would pair one day's labs with another's outcome, so one whole row is kept."""
    if patients["patient_id"].n_unique() == patients.height:
        return patients.with_columns(pl.lit(None, pl.String).alias(OMIT))
    gaps = patients.select(pl.sum_horizontal(pl.all().is_null())).to_series()
    order = pl.struct(gaps=pl.lit(gaps), content=pl.lit(_content_keys(patients)))
    later = pl.col("_order").rank("ordinal").over("patient_id") > 1
    repeated = pl.when(later & pl.col("patient_id").is_not_null()).then(pl.lit(REPEATED))
    return patients.with_columns(_order=order).with_columns(repeated.alias(OMIT)).drop("_order")
