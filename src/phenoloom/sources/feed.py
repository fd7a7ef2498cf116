"""What a format's reader hands over: batches of rows in the columns of the plain layout."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from phenoloom.records.schema import RowCount, TimeKind
from phenoloom.sources.extract import DataFile

# Columns that any batch may carry beside its table's own. A reason quotes no value from the data.
FILE = "#file"  # where the row came from, for messages
ROW = "#row"
REJECT = "#reject"  # why the row cannot be read; such rows count towards the allowed share
OMIT = "#omit"  # why a sound row is left out, such as a voided record; counted, but never stops a run
NOTICE = "#notice"  # something worth knowing about a row that is loaded
SEMICOLONS = "#semicolons"  # the file has them between cells, as where the comma is the decimal mark
BOOKKEEPING = (FILE, ROW, REJECT, SEMICOLONS)  # those that reading a table adds

# A reason under OMIT that is only noticed, as such a row holds no event to lose.
BLANK = "row of a wide table without an entry"

CODE_NAMES = "code_names"

_CODED = ("patient_id", "date", "code", "system", "visit_id", "label")
# `label` names the row's code. Columns that start with `schema.EXTRA` describe a patient or a visit.
COLUMNS: dict[str, tuple[str, ...]] = {
    "patients": (
        *("patient_id", "birth_date", "age", "age_masked", "sex", "race"),
        *("death_date", "died", "start_date", "end_date"),
    ),
    "visits": ("patient_id", "visit_id", "start", "end", "kind", "died"),
    "diagnoses": _CODED,
    "procedures": _CODED,
    "labs": (
        *("patient_id", "date", "test", "value", "comparator", "unit"),
        *("low", "high", "flag", "visit_id", "label"),
    ),
    "medications": ("patient_id", "date", "drug", "end", "visit_id", "label"),
    "notes": ("patient_id", "date", "text", "visit_id"),
    "terms": (
        *("patient_id", "date", "term", "sentiment", "family_member"),
        *("occurrence_date", "visit_id", "label"),
    ),
    CODE_NAMES: ("table", "system", "code", "label"),
}
TIME_COLUMNS = (
    "birth_date",
    "death_date",
    "start_date",
    "end_date",
    "start",
    "end",
    "date",
    "occurrence_date",
)
# The column without which an event says nothing.
SUBJECT = {
    "diagnoses": "code",
    "procedures": "code",
    "labs": "test",
    "medications": "drug",
    "notes": "text",
    "terms": "term",
}


@dataclass(frozen=True)
class Batches:
    """Batches in which no row depends on another, so that `read` can be given any part of the files."""

    files: Sequence[DataFile]
    read: Callable[[Sequence[DataFile]], Iterable[pl.DataFrame]]
    together: Iterable[pl.DataFrame] | None = None  # a quicker way to all of them

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return iter(self.read(self.files) if self.together is None else self.together)


def changed(
    batches: Iterable[pl.DataFrame], change: Callable[[pl.DataFrame], pl.DataFrame]
) -> Iterable[pl.DataFrame]:
    """By a function that takes each row alone."""
    if not isinstance(batches, Batches):
        return map(change, batches)
    read = batches.read
    return Batches(batches.files, lambda files: map(change, read(files)))


@dataclass(frozen=True)
class Feed:
    """Rows for one plain table. Cells may be text as typed, or typed values; any column may be absent.

    A table may have several feeds. Each has its own way of writing dates and numbers.
    """

    table: str  # a key of COLUMNS
    name: str  # the file or table, for messages
    batches: Iterable[pl.DataFrame]
    origins: Mapping[str, str] = field(default_factory=dict)  # the user's name for a column, for messages
    units: Mapping[str, str] = field(default_factory=dict)  # time columns that count from day 0
    formats: Mapping[str, str] = field(default_factory=dict)  # time columns with a strftime format


@dataclass(frozen=True)
class Dataset:
    """All that a reader found. Where there is a `patients` feed, events of anyone else are rejected."""

    format: str
    feeds: Sequence[Feed]
    time_kind: TimeKind = "calendar"
    noticed: Sequence[RowCount] = ()
