"""dataset.toml: what it may say, and a message for each way in which it can be wrong."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from phenoloom.records.schema import TimeKind
from phenoloom.runtime.errors import InputError, suggestion
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources import limits
from phenoloom.sources.decoding import read_text
from phenoloom.sources.extract import DataFile
from phenoloom.sources.feed import CODE_NAMES, COLUMNS, SUBJECT, TIME_COLUMNS

NAME = "dataset.toml"


def _as_text(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, list | dict) else str(value)


Text = Annotated[str, BeforeValidator(_as_text)]
Texts = Annotated[
    tuple[Text, ...], BeforeValidator(lambda value: value if isinstance(value, list) else [value])
]


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Field(_Strict):
    """Where a plain column's cells come from, and how to read them."""

    column: Texts = ()  # several: a wide table, whose cells are the codes
    headers: Texts = ()  # a wide table, whose column names are the tests, drugs or codes
    value: Text | None = None
    file_name: str | None = None  # a regular expression, whose group is taken from the file's name
    values: dict[str, Text] = {}
    present: Texts = ()  # with `headers`: the cells that mean yes
    unit: Literal["seconds", "minutes", "hours", "days", "weeks", "months", "years"] | None = None
    format: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _renamed_headers(cls, spec: Any) -> Any:
        """`headers` may be a table, which gives each column a new name."""
        renamed = isinstance(spec.get("headers"), dict)
        return spec | {"headers": list(spec["headers"]), "values": spec["headers"]} if renamed else spec

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        sources = bool(self.column) + bool(self.headers) + (self.value is not None) + bool(self.file_name)
        if sources > 1 or not (sources or self.values):
            raise ValueError("give one of `column`, `value`, `headers` and `file_name`")
        if self.unit and self.format:
            raise ValueError("give `unit` or `format`, not both")
        return self

    @property
    def wide(self) -> tuple[str, ...]:
        return self.headers or (self.column if len(self.column) > 1 else ())

    @property
    def by_header(self) -> bool:
        """It has only `values`, which look up the name of a wide table's column."""
        return not (self.column or self.headers or self.file_name) and self.value is None


class Selection(_Strict):
    """Which rows a section reads."""

    file: Texts
    sheet: str | None = None
    where: dict[str, Texts] = {}
    where_any: dict[str, Texts] = {}
    unless: dict[str, Texts] = {}
    distinct: bool = False  # rows that give the same event are read once
    missing: Texts | None = None


@dataclass(frozen=True)
class Section:
    table: str
    rows: Selection
    fields: Mapping[str, Field]

    @cached_property
    def columns(self) -> list[str]:
        """Those of its files that it reads."""
        named = (column for field in self.fields.values() for column in (*field.column, *field.headers))
        return [*named, *self.rows.where, *self.rows.where_any, *self.rows.unless]


class _Top(_Strict):
    time: TimeKind | None = None
    missing: Texts = ()


@dataclass(frozen=True)
class MappingFile:
    name: str
    options: dict[str, Any]  # of ReadSettings
    time_kind: TimeKind | None
    sections: tuple[Section, ...]


def read_mapping(file: DataFile) -> MappingFile:
    try:
        document = tomllib.loads(read_text(file, limit=limits.MAPPING_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f'{file} is not valid TOML: {error}. Text needs quotes, as in file = "labs.csv".'
        ) from None
    known = [*COLUMNS, *_Top.model_fields, *ReadSettings.model_fields]
    for key in document:
        if key not in known or key == "mapping":
            raise InputError(
                f"{file} has no table or setting {key!r}.{suggestion(key, set(known) - {'mapping'})}"
            )
    top = _checked(_Top, {key: document[key] for key in _Top.model_fields if key in document}, file.name)
    options = {key: value for key, value in document.items() if key in ReadSettings.model_fields}
    options |= {"missing": top.missing} if top.missing else {}
    try:
        ReadSettings.check(options)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    sections = tuple(
        _section(table, entry, f"{file}, [{table}]")
        for table in COLUMNS
        if table in document
        for entry in (document[table] if isinstance(document[table], list) else [document[table]])
    )
    return MappingFile(file.name, options, _time_kind(top.time, sections, file.name), sections)


def _checked[M: BaseModel](model: type[M], values: object, place: str) -> M:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0]) if problem["loc"] else ""
        if problem["type"] == "extra_forbidden":
            raise InputError(f"{place} has no key {key!r}.{suggestion(key, model.model_fields)}") from None
        if problem["type"] == "missing":
            raise InputError(f"{place} needs `{key}`.") from None
        raise InputError(
            f"{place}{key and f', {key}'}: {problem['msg'].removeprefix('Value error, ')}."
        ) from None


def _section(table: str, entry: object, place: str) -> Section:
    if not isinstance(entry, dict):
        raise InputError(f"{place} should be a table, with a `file` and its fields on the lines below it.")
    rows = _checked(Selection, {key: entry[key] for key in Selection.model_fields if key in entry}, place)
    fields = {
        name: _checked(Field, spec if isinstance(spec, dict) else {"column": spec}, f"{place} {name}")
        for name, spec in entry.items()
        if name not in Selection.model_fields
    }
    if table == "labs":
        fields = _wide_labs(fields, entry)
    for name, field in fields.items():
        _check_field(table, name, field, f"{place} {name}")
        if field.by_header and not any(other.wide for other in fields.values()):
            raise InputError(f"{place} {name}: give a `column` beside `values`.")
    needed = (
        ["table", "code", "label"]
        if table == CODE_NAMES
        else ["patient_id", SUBJECT.get(table, "patient_id")]
    )
    for name in needed:
        if name not in fields:
            raise InputError(
                f'{place} needs `{name}`: add a line such as {name} = "the column that holds it".'
            )
    section = Section(table, rows, fields)
    if not section.columns:
        raise InputError(f"{place} reads no column of its file. Name at least one.")
    return section


def _wide_labs(fields: dict[str, Field], entry: dict[str, Any]) -> dict[str, Field]:
    """A list of columns under `test` or `value` gives one test a column."""
    test, value = fields.get("test"), fields.get("value")
    if value and value.column and (test is None or test.by_header):
        headers = Field(headers=list(value.column), values=test.values if test else {})
    elif test and value is None and (test.wide or isinstance(entry["test"], list)):
        headers = test.model_copy(update={"headers": test.headers or test.column, "column": ()})
    else:
        return fields
    return {name: field for name, field in fields.items() if name != "value"} | {"test": headers}


def _check_field(table: str, name: str, field: Field, place: str) -> None:
    own = COLUMNS[table]
    # A patient or visit may have further fields, but a slip of the pen must not pass for one.
    slip = get_close_matches(name.lower(), own, n=1, cutoff=0.85)
    if name not in own and (slip or table not in ("patients", "visits")):
        raise InputError(
            f"{place}: there is no such field; there are {', '.join(own)}.{suggestion(name.lower(), own)}"
        )
    if field.wide and name != SUBJECT.get(table):
        raise InputError(f"{place}: only a code, test, drug, term or text may have several columns.")
    if (field.unit or field.format) and (name not in TIME_COLUMNS or name not in own):
        raise InputError(f"{place}: `unit` and `format` say how a time is written, and this is no time.")
    try:
        if field.file_name and re.compile(field.file_name).groups != 1:
            raise re.error("it needs one group in brackets")
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"{place}: `file_name` is not a pattern such as '(\\d+).txt': {error}.") from None


def _time_kind(stated: TimeKind | None, sections: tuple[Section, ...], name: str) -> TimeKind | None:
    times = {
        bool(field.unit): f"[{section.table}] {column}"
        for section in sections
        for column, field in section.fields.items()
        if column in TIME_COLUMNS and column in COLUMNS[section.table]
    }
    if len(times) == 2:
        raise InputError(
            f"{name}: {times[True]} counts from each patient's day 0, but {times[False]} has no `unit`, so it is "
            "a date, and the two cannot be put in order. Give both a `unit`, or neither."
        )
    return "relative" if True in times else stated
