"""The mapped layout: anyone's tables, read as a dataset.toml says."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from phenoloom.records.schema import EXTRA
from phenoloom.runtime.errors import InputError, suggestion
from phenoloom.runtime.staging import PrivateFolder
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.binary_tables import BATCH_ROWS
from phenoloom.sources.cells import as_text, as_value
from phenoloom.sources.extract import DataFile, Extract
from phenoloom.sources.feed import (
    BLANK,
    BOOKKEEPING,
    COLUMNS,
    FILE,
    OMIT,
    REJECT,
    ROW,
    SUBJECT,
    Batches,
    Dataset,
    Feed,
)
from phenoloom.sources.mapping_file import Field, MappingFile, Section
from phenoloom.sources.statuses import statuses
from phenoloom.sources.tables import files_name, read_table, tidied

_HEADER, _CELL, _PLACE = "#header", "#cell", "#place"


def dataset(extract: Extract, mapping: MappingFile, settings: ReadSettings) -> Dataset:
    sharing: dict[object, list[Section]] = defaultdict(list)
    for section in mapping.sections:
        sharing[section.rows.file, section.rows.sheet, section.rows.missing].append(section)
    feeds = []
    for sections in sharing.values():
        source = _Source(_files(extract, sections[0], mapping.name), sections, settings)
        feeds += [_feed(section, source, place) for place, section in enumerate(sections)]
    return Dataset("mapped", feeds, mapping.time_kind or "calendar")


class _Source:
    """Files that one or more sections read. They are parsed once, and kept on disk for the other sections."""

    def __init__(self, files: list[DataFile], sections: list[Section], settings: ReadSettings) -> None:
        missing = sections[0].rows.missing
        self.settings = settings if missing is None else settings.model_copy(update={"missing": missing})
        self.files = files
        self._sections = sections
        self._folder = PrivateFolder() if len(sections) > 1 else None
        self._kept: dict[int, list[Path]] = {}  # by a section's place

    def batches(self, place: int) -> Iterator[pl.DataFrame]:
        """The rows and columns that one of the sections reads."""
        if place in self._kept:
            yield from (pl.read_ipc(path.read_bytes()) for path in self._kept[place])
            return
        columns = [column for section in self._sections for column in section.columns]
        kept: dict[int, list[Path]] = defaultdict(list)
        for number, rows in enumerate(read_table(self.files, columns, self.settings, required=columns)):
            for at, section in enumerate(self._sections):
                own = pl.DataFrame([c for c in rows if c.name in (*section.columns, *BOOKKEEPING)])
                own = tidied(_selected(own, section), ())
                if at == place:
                    yield own
                elif self._folder:
                    kept[at].append(self._folder.path / f"{at}-{number}.arrow")
                    own.write_ipc(kept[at][-1])
        self._kept = kept


def _files(extract: Extract, section: Section, mapping: str) -> list[DataFile]:
    files: dict[str, DataFile] = {}
    for pattern in section.rows.file:
        found = extract.matching(pattern)
        if not found:
            near = suggestion(pattern, [file.name for file in extract.files[:1000]])
            raise InputError(
                f"{mapping}, [{section.table}]: no file in {extract.root} matches {pattern!r}.{near}"
            )
        files |= {
            file.name: replace(file, sheet=section.rows.sheet) if section.rows.sheet else file
            for file in found
        }
    return list(files.values())


def _feed(section: Section, source: _Source, place: int) -> Feed:
    fields, selection = section.fields, section.rows

    settings = source.settings

    def batches(source: _Source, place: int) -> Iterator[pl.DataFrame]:
        wide = max(1, *(len(field.wide) for field in fields.values()))
        for rows in source.batches(place):
            for part in rows.iter_slices(max(1, BATCH_ROWS // wide)):
                yield _mapped(part, section, settings)

    def apart(files: Sequence[DataFile]) -> Iterator[pl.DataFrame]:
        return batches(_Source(list(files), [section], settings), 0)

    together = batches(source, place)
    return Feed(
        section.table,
        files_name(source.files),
        _distinct(together) if selection.distinct else Batches(source.files, apart, together),
        origins={name: field.column[0] for name, field in fields.items() if len(field.column) == 1},
        units={name: field.unit for name, field in fields.items() if field.unit},
        formats={name: field.format for name, field in fields.items() if field.format},
    )


def _distinct(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    if parts := list(batches):
        rows = pl.concat(parts, how="diagonal_relaxed")
        repeated = ~rows.select(pl.struct(pl.exclude(FILE, ROW)).is_first_distinct()).to_series()
        reason = pl.when(repeated).then(pl.lit("repeats another row"))
        yield rows.with_columns((pl.coalesce(OMIT, reason) if OMIT in rows.columns else reason).alias(OMIT))


def _among(cells: pl.Series, values: tuple[str, ...]) -> pl.Series:
    words = [value.lower() + point for value in values for point in ("", ".0")]
    return as_text(cells).str.to_lowercase().fill_null("").is_in(words)


def _selected(rows: pl.DataFrame, section: Section) -> pl.DataFrame:
    tests = [_among(rows[column], values) for column, values in section.rows.where.items()]
    tests += [~_among(rows[column], values) for column, values in section.rows.unless.items()]
    if either := [_among(rows[column], values) for column, values in section.rows.where_any.items()]:
        tests.append(pl.DataFrame(either).max_horizontal())
    if not tests:
        return rows
    # A ragged row has no cells to test, and is still to be counted.
    ragged = pl.any_horizontal(
        False, *(pl.col(name).is_not_null() for name in rows.columns if name == REJECT)
    )
    return rows.filter(pl.all_horizontal(pl.lit(test) for test in tests) | ragged)


def _mapped(rows: pl.DataFrame, section: Section, settings: ReadSettings) -> pl.DataFrame:
    subject = section.fields.get(SUBJECT.get(section.table, ""))
    columns: dict[str, pl.Series] = {}
    if subject and subject.wide:
        rows = _long(rows, subject, section.table == "labs", settings)
        columns[OMIT] = rows[OMIT]
        if section.table == "labs" and subject.headers:
            columns["value"] = rows[_CELL]
    columns |= {name: rows[name] for name in BOOKKEEPING if name in rows.columns}
    for name, field in section.fields.items():
        columns[name if name in COLUMNS[section.table] else EXTRA + name] = _cells(rows, field)
    return pl.DataFrame(columns)


def _long(rows: pl.DataFrame, field: Field, measured: bool, settings: ReadSettings) -> pl.DataFrame:
    """A wide table with one row for each filled cell. A row with none stays once, to be counted."""
    parts = []
    for column in dict.fromkeys(field.wide):
        cells = as_value(rows[column])
        if field.present:
            filled = _among(cells, field.present)
        elif field.headers and not measured:
            filled = statuses(cells, settings, f"{rows[FILE][0]}, column {column}")
        else:
            filled = cells.is_not_null()
        part = pl.DataFrame({_CELL: cells}).with_row_index(_PLACE).filter(filled)
        parts.append(part.with_columns(pl.lit(column).alias(_HEADER)))
    entries = pl.concat(parts)
    long = rows.with_row_index(_PLACE).join(entries, on=_PLACE, how="left", maintain_order="left")
    return long.with_columns(pl.when(pl.col(_HEADER).is_null()).then(pl.lit(BLANK)).alias(OMIT))


def _cells(rows: pl.DataFrame, field: Field) -> pl.Series:
    if field.value is not None:
        cells = pl.repeat(field.value, rows.height, eager=True)
    elif field.file_name:
        found = {name: re.search(field.file_name, name.rpartition("/")[2]) for name in rows[FILE].unique()}
        names = {name: match and match[1] for name, match in found.items()}
        cells = rows[FILE].replace_strict(names, return_dtype=pl.String)
    elif field.headers or field.by_header:
        cells = rows[_HEADER]
    else:
        cells = rows[_CELL if field.wide else field.column[0]]
    if not field.values:
        return cells
    text = as_text(cells)
    meanings = {f"{old}.0": new for old, new in field.values.items() if old.isdigit()} | field.values
    return text.replace_strict(meanings, default=None if field.by_header else text, return_dtype=pl.String)
