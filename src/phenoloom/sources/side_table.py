"""Small tables that options name: labels, rates, lists of patients, groupings and lexicons."""

from collections.abc import Collection
from pathlib import Path

import polars as pl

from phenoloom.runtime.errors import InputError
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.cells import as_ids, as_text, as_value
from phenoloom.sources.dates import parse_times
from phenoloom.sources.decoding import read_text
from phenoloom.sources.extract import existing
from phenoloom.sources.feed import ROW
from phenoloom.sources.numbers import parse_numbers
from phenoloom.sources.spelling import Spelling
from phenoloom.sources.statuses import statuses
from phenoloom.sources.tables import read_whole


def read_side_text(path: Path | str) -> str:
    """A small text file, in any common encoding, with Unix line ends."""
    return read_text(existing(path))


def read_side_table(
    path: Path | str,
    *required: str,
    optional: Collection[str] = (),
    numbers: Collection[str] = (),
    dates: Collection[str] = (),
    flags: Collection[str] = (),
    settings: ReadSettings | None = None,
) -> pl.DataFrame:
    """All of a file's columns in its order: those named here under that spelling, the rest as typed.

    Cells are text without padding, and null where blank, but for the columns named in `numbers` (Float64),
    `dates` (times) and `flags` (Boolean: a status such as 0/1). A cell there that cannot be read is refused.
    """
    settings = settings or ReadSettings()
    rows = read_whole(path, settings, [*required, *optional, *numbers, *dates, *flags], required)
    spelling = Spelling(settings)

    def typed(cells: pl.Series) -> pl.Series:
        where = f"{path}, column {cells.name}"
        if cells.name in flags:
            return statuses(cells, settings, where)
        if cells.name == "patient_id":
            return as_ids(cells)
        if cells.name not in (*numbers, *dates):
            return as_text(cells)
        kind, parse = ("number", parse_numbers) if cells.name in numbers else ("date", parse_times)
        values, text = parse(cells, spelling, where), as_value(cells)
        for at in (values.is_null() & text.is_not_null()).arg_true().head(1):
            raise InputError(
                f"{where}, row {rows[ROW][at]}: {text[at]!r:.60} is not a {kind}. Mend or remove it."
            )
        return values

    for _ in range(2):  # a later column may settle how an earlier one is written
        spelling.doubt = None
        table = pl.DataFrame([typed(cells) for cells in rows.drop(ROW)])
        if spelling.doubt is None:
            return table
    raise InputError(spelling.doubt)
