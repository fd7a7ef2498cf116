"""The plain layout: tables that already have our names and columns, as files or as frames."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa

from phenoloom.records.schema import EXTRA, RowCount, TimeKind
from phenoloom.runtime.errors import InputError, suggestion
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.binary_tables import BATCH_ROWS, picked
from phenoloom.sources.extract import DataFile, Extract, squashed
from phenoloom.sources.feed import BOOKKEEPING, CODE_NAMES, COLUMNS, SUBJECT, Batches, Dataset, Feed, changed
from phenoloom.sources.header import choose_columns
from phenoloom.sources.tables import files_name, header_of, read_table, tidied

REQUIRED = {table: ("patient_id", column) for table, column in SUBJECT.items()} | {
    "patients": ("patient_id",),
    "visits": ("patient_id", "start"),
    CODE_NAMES: ("table", "code", "label"),
}
REQUIRED |= {table: (*REQUIRED[table], "date") for table in ("labs", "medications", "notes", "terms")}
# Without these, a table would load with everyone's sex, age or death quietly missing.
_OTHER_NAMES = {
    "sex": ("gender",),
    "birth_date": ("dob", "dateofbirth", "birthyear", "yearofbirth"),
    "death_date": ("dod", "dateofdeath"),
}
# A column like these may be the one that the table lacks.
_NEAR_MISSES = {
    "date": "(?<!up)(?<!vali)date|time(?!s$)",
    "value": "value|result",
    "system": "(icd|code|coding).?(version|system|type)",
}


def tables_in(extract: Extract, settings: ReadSettings) -> dict[str, list[DataFile]]:
    """The plain tables nearest the top. Those in folders further down belong to something else."""
    found = {table: files for table in COLUMNS if (files := extract.table(table, any_parts=True))}
    files = [file for file in extract.tables if file.sheet is None]
    if not found and len(files) == 1 and extract.root.is_file():  # one file, known by its columns alone
        header = header_of(files[0], settings, ["patient_id", "date", *SUBJECT.values()])
        return next(({table: files} for table in SUBJECT if set(REQUIRED[table]) <= set(header)), {})
    depths = {table: _depth(table, files[0]) for table, files in found.items()}
    return {table: files for table, files in found.items() if depths[table] == min(depths.values())}


def _depth(table: str, file: DataFile) -> int:
    parts = [part.lower().partition(".")[0] for part in file.name.split("/")]
    return parts.index(table) if table in parts else len(parts) - 1


def dataset(extract: Extract, settings: ReadSettings, time_kind: TimeKind = "calendar") -> Dataset:
    tables = tables_in(extract, settings)
    feeds = []
    for table, files in tables.items():
        rows = partial(
            read_table, columns=COLUMNS[table], settings=settings, required=REQUIRED[table], others=True
        )
        feeds.append(_feed(table, files_name(files), Batches(files, rows)))
    read = {file.name for files in tables.values() for file in files}
    unread = [
        RowCount(table, "file with a name like this table's, which was not read", count)
        for table in COLUMNS
        if (count := sum(file.stem.startswith(table) and file.name not in read for file in extract.tables))
    ]
    return Dataset("plain", feeds, time_kind, unread)


def frames_dataset(frames: Mapping[str, Any], settings: ReadSettings) -> Dataset:
    """Polars or pandas frames, by table name."""
    for table in frames:
        if table not in COLUMNS:
            known = ", ".join(COLUMNS)
            raise InputError(
                f"There is no table {table!r}; the tables are {known}.{suggestion(str(table), COLUMNS)}"
            )

    def batches(table: str, name: str) -> Iterator[pl.DataFrame]:
        rows = as_polars(frames[table], name)
        choose = partial(choose_columns, name, wanted=COLUMNS[table], required=REQUIRED[table], others=True)
        rows = picked(rows, choose([column.strip() for column in rows.columns]), 0)
        return (tidied(part, settings.missing) for part in rows.iter_slices(BATCH_ROWS))

    names = {table: f"the frame {table!r}" for table in frames}
    return Dataset("plain", [_feed(table, name, batches(table, name)) for table, name in names.items()])


def as_polars(frame: Any, name: str) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    if isinstance(frame, pa.Table):
        return pl.DataFrame(frame)
    if type(frame).__module__.partition(".")[0] != "pandas" or not hasattr(frame, "columns"):
        raise InputError(f"Give {name} as a Polars or pandas DataFrame, not as {type(frame).__name__}.")
    named = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    frame = frame.set_axis([str(column) for column in frame.columns], axis="columns")
    for column in frame.columns[frame.columns.duplicated()][:1]:
        raise InputError(f"The column {column!r} is twice in {name}. Rename or remove one.")
    # Objects, categories, intervals and periods may be anything, which only text can hold.
    mixed = {column: "string" for column, dtype in frame.dtypes.items() if dtype.kind in "Oc"}
    return pl.DataFrame(pl.from_pandas(frame.astype(mixed)))


def _feed(table: str, name: str, batches: Iterable[pl.DataFrame]) -> Feed:
    return Feed(table, name, changed(batches, partial(_own_columns, table, name)))


def _own_columns(table: str, name: str, rows: pl.DataFrame) -> pl.DataFrame:
    """Further columns describe a patient or a visit. In other tables they are not read."""
    others = [column for column in rows.columns if column not in (*COLUMNS[table], *BOOKKEEPING)]
    if table in ("patients", "visits"):
        names = {column: EXTRA + column for column in others}
        for ours, theirs in _OTHER_NAMES.items() if table == "patients" else ():
            alike = [column for column in others if squashed(column) in theirs]
            names |= {alike[0]: ours} if alike and ours not in rows.columns else {}
        if table == "patients" and "died" in rows.columns:  # it may also be the outcome that a study is given
            rows = rows.with_columns(pl.col("died").alias(EXTRA + "died"))
        return rows.rename(names)
    for ours, pattern in _NEAR_MISSES.items():
        alike = [column for column in others if re.search(pattern, column.lower())]
        if alike and ours in COLUMNS[table] and ours not in rows.columns:
            raise InputError(
                f"{name} has no column {ours!r}, but it has {alike[0]!r}. If that is the {ours}, rename it or "
                "map it in dataset.toml (`phenoloom init` drafts one); if not, add an empty column."
            )
    return rows.drop(others)
