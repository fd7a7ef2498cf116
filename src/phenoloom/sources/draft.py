"""A first dataset.toml for tables in an unknown layout, guessed from their names and first rows."""

import re
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from phenoloom.runtime.errors import InputError
from phenoloom.runtime.staging import staged_file
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.cells import as_value
from phenoloom.sources.draft_fields import Guess, guess, is_dates, is_numeric, quoted
from phenoloom.sources.extract import STATISTICAL, WORKBOOKS, DataFile, Extract, squashed
from phenoloom.sources.mapping_file import NAME
from phenoloom.sources.tables import first_rows

_HEADING = """\
# A draft by `phenoloom init`. Every line marked "guess" came from a name or from the first rows:
# check it, then run `phenoloom inspect` on this folder."""
# For each table: the fields that show a file to be one, and those that it may have besides.
_SHAPES = {
    "labs": (("test", "value"), ("date", "unit", "low", "high")),
    "medications": (("drug",), ("end", "date")),
    "notes": (("text",), ("date",)),
    "diagnoses": (("code",), ("visit_id", "system", "date")),
    "visits": (("visit_id",), ("end", "start", "kind", "died")),
    "patients": ((), ("birth_date", "death_date", "age", "sex", "race", "start_date", "end_date", "died")),
}
_NUMBERED = r"(?<![^/_.-])\d+(?=[^/]*$)"  # a part's number follows a separator
_MANY_FILES = 20  # from which numbered files are taken for one a patient
_MEASURED_VALUES = 12  # distinct numbers, from which a column is taken for a measurement

Fields = dict[str, Guess]


@dataclass(frozen=True)
class _Sample:
    pattern: str
    files: list[DataFile]
    rows: pl.DataFrame

    def without(self, claimed: set[str]) -> list[pl.Series]:
        return [cells for cells in self.rows if cells.name not in claimed]


def draft_mapping(folder: Path | str, overwrite: bool = False, settings: ReadSettings | None = None) -> Path:
    """Write a dataset.toml into a folder, and return its path."""
    folder, settings = Path(folder), settings or ReadSettings()
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the folder that holds the tables or their zip.")
    with (
        staged_file(folder / NAME, overwrite) as stage,
        tempfile.TemporaryDirectory(prefix="phenoloom-") as scratch,
    ):
        groups = _grouped(Extract(folder, Path(scratch)).tables)
        if not groups:
            raise InputError(f"{folder} holds no tables: no CSV, Parquet, Excel, SAS, Stata or SPSS file.")
        samples, unread = [], []
        for pattern, files in groups:
            try:
                samples.append(_Sample(pattern, files, _text_rows(files[0], settings)))
            except InputError as error:
                unread.append(_comment(f"Not read: {error}"))
        calendar = any(is_dates(cells) for sample in samples for cells in sample.rows)
        sections = [_sections(sample, _patient(sample, samples), calendar) for sample in samples]
        parts = [_HEADING, _options(samples, settings), *unread, *sections]
        stage.write_text("\n\n".join(filter(None, parts)) + "\n", encoding="utf-8")
    return folder / NAME


def _grouped(files: list[DataFile]) -> list[tuple[str, list[DataFile]]]:
    """Each table's name or pattern, and its files."""
    groups: dict[tuple[str, str | None], list[DataFile]] = defaultdict(list)
    for file in files:
        if file.sheet or file.suffix not in WORKBOOKS:
            groups[re.sub(_NUMBERED, "*", file.name), file.sheet].append(file)
    return [(pattern if len(parts) > 1 else parts[0].name, parts) for (pattern, _), parts in groups.items()]


def _text_rows(file: DataFile, settings: ReadSettings) -> pl.DataFrame:
    if file.suffix in STATISTICAL and not settings.encoding:  # a column that is not mapped is never decoded
        settings = settings.model_copy(update={"encoding": "latin1"})
    return pl.DataFrame(
        [as_value(cells) for cells in first_rows(file, settings) if not cells.dtype.is_nested()]
    )


def _comment(text: str) -> str:
    return "# " + re.sub(r"[\x00-\x1f\x7f]", " ", text)


def _options(samples: list[_Sample], settings: ReadSettings) -> str:
    given = settings.model_dump(include=set(ReadSettings.model_fields) - {"mapping"}, exclude_defaults=True)
    lines = [f"{name} = {quoted(value)}" for name, value in given.items()]
    if not settings.missing and any((cells == "?").any() for sample in samples for cells in sample.rows):
        lines.append('missing = ["?"]  # guess: such cells were seen')
    return "\n".join(lines)


def _patient(sample: _Sample, samples: list[_Sample]) -> Guess | None:
    if named := guess("patient_id", sample.rows, calendar=True):
        return named
    firsts = {squashed(name) for other in samples for name in other.rows.columns[:1]}
    for cells in sample.rows:
        name = squashed(cells.name)
        alike = [
            ids for other in samples for ids in other.rows if name in firsts and squashed(ids.name) == name
        ]
        if len(alike) > 1 and any(ids.is_unique().all() for ids in alike) and not is_dates(cells):
            return Guess((cells.name,), "other tables have it too, and one has a row for each value")
    if len(sample.files) >= _MANY_FILES:
        return Guess((), "there are many numbered files", r"{ file_name = '(\d+)\D*$' }")
    return None


def _sections(sample: _Sample, patient: Guess | None, calendar: bool) -> str:
    tables = _tables(sample, patient, calendar) if patient else {}
    if not (patient and tables):
        return _comment(f"Not mapped: {sample.pattern}, with the columns {', '.join(sample.rows.columns)}")
    source = [f"file = {quoted(sample.pattern)}"]
    source += [f"sheet = {quoted(sheet)}"] if (sheet := sample.files[0].sheet) else []
    sections = []
    for table, fields in tables.items():
        lines = (found.line(name) for name, found in {"patient_id": patient, **fields}.items())
        sections.append("\n".join([f"[[{table}]]  # guess: from its columns", *source, *lines]))
    unused = ", ".join(cells.name for cells in sample.without(_columns({"": patient}, *tables.values())))
    return "\n\n".join(sections) + ("\n" + _comment(f"Columns not used: {unused}") if unused else "")


def _columns(*tables: Fields) -> set[str]:
    return {column for fields in tables for found in fields.values() for column in found.columns}


def _tables(sample: _Sample, patient: Guess, calendar: bool) -> dict[str, Fields]:
    """One file may feed several tables, as when each row is a stay with its patient's age and its codes."""
    tables: dict[str, Fields] = {}
    taken = set(patient.columns)
    for table, (needed, optional) in _SHAPES.items():
        fields: Fields = {}
        for name in (*needed, *optional):
            if found := guess(name, sample.without(taken | _columns(fields)), calendar):
                fields[name] = found
        if _is_table(table, fields, sample, bool(tables)):
            taken |= _columns({name: fields[name] for name in needed if name != "visit_id"})
            about = f"{sample.pattern} {fields['code'].columns}".lower() if table == "diagnoses" else ""
            tables["procedures" if re.search("proc|cpt|surg|operat", about) else table] = fields
    if set(tables) <= {"patients"} and (wide := _wide_labs(sample, patient, tables, calendar)):
        tables["labs"] = wide
    return tables


def _is_table(table: str, fields: Fields, sample: _Sample, has_events: bool) -> bool:
    if table == "patients":
        signs = {"birth_date", "sex"} | (set() if has_events else {"age", "death_date", "died"})
        return bool(signs & set(fields))
    if table == "visits":
        if "start" in fields and re.search("visit|encounter|admission|stay|episode", sample.pattern.lower()):
            return True
        once_each = "visit_id" in fields and sample.rows[fields["visit_id"].columns[0]].is_unique().all()
        return once_each and not (has_events and "start" in fields)
    return all(name in fields for name in _SHAPES[table][0])


def _wide_labs(sample: _Sample, patient: Guess, tables: dict[str, Fields], calendar: bool) -> Fields:
    """Columns of many distinct numbers. Those that are the same on all of a patient's rows describe the patient."""
    claimed = _columns({"": patient}, *tables.values())
    date = guess("date", sample.without(claimed), calendar)
    ids = sample.rows[patient.columns[0]] if patient.columns else None
    repeated = ids is not None and ids.is_duplicated().any()
    if tables and not repeated:
        return {}

    def varies(cells: pl.Series) -> bool:
        return (
            ids is None or not repeated or pl.DataFrame([ids, cells]).drop_nulls().n_unique() > ids.n_unique()
        )

    tests = tuple(
        cells.name
        for cells in sample.without(claimed | set(date.columns if date else ()))
        if is_numeric(cells) and cells.n_unique() >= _MEASURED_VALUES and varies(cells)
    )
    if not tests:
        return {}
    if date is None and not (calendar or repeated):
        date = Guess((), "there is one row a patient, and no time", '{ value = 0, unit = "days" }')
    fields = {"value": Guess(tests, "columns of numbers, each taken as a test", quoted(list(tests)))}
    return fields | ({"date": date} if date else {})
