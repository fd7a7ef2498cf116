"""CSV and its kin, streamed as text: any common separator, line end and encoding."""

import io
import re
from collections.abc import Callable, Collection, Iterator

import numpy as np
import polars as pl

from phenoloom.runtime.errors import InputError
from phenoloom.sources.cells import as_text
from phenoloom.sources.csv_blocks import parsed
from phenoloom.sources.dialects import DISARMED, Dialect, dialect_of, split_rows
from phenoloom.sources.extract import DataFile
from phenoloom.sources.feed import REJECT, ROW, SEMICOLONS

_RAGGED = "has more or fewer cells than the header"
_SHORT_CELL = 20  # bytes, which hold a time but no row


def text_batches(
    file: DataFile,
    expected: Collection[str],
    choose: Callable[[list[str]], dict[str, int]],
    encoding: str | None,
) -> Iterator[pl.DataFrame]:
    """The columns that `choose` picks from the header, as text. A ragged row comes with a REJECT."""
    dialect = dialect_of(file, expected, encoding)
    chosen = choose(dialect.header)
    places = sorted({*chosen.values(), *dialect.spare, len(dialect.header) - 1})
    next_row = dialect.header_lines + 1
    for cells, ragged, quoted, multiline in parsed(file, dialect, places):
        rows = np.arange(next_row, next_row + cells.height + len(ragged))
        next_row += len(rows)
        if ragged:
            rows = np.setdiff1d(rows, list(ragged), assume_unique=True)[: cells.height]
        cells = cells.with_columns(pl.Series(ROW, rows))
        if multiline:
            _check_quotes(file, dialect, cells)
        cells = _overfull(cells, dialect.spare)
        if ragged:
            cells = pl.concat([cells, _mended(ragged, dialect, places)], how="diagonal").sort(ROW)
        columns = (cells[str(at)].alias(name) for name, at in chosen.items())
        yield cells.select(
            *(map(_as_typed, columns) if quoted else columns),
            *(name for name in (ROW, REJECT) if name in cells.columns),
            *([pl.lit(True).alias(SEMICOLONS)] if dialect.separator == ";" else []),
        )


def _overfull(cells: pl.DataFrame, spare: range) -> pl.DataFrame:
    """Reject the rows that have something past the header's last cell."""
    filled = [as_text(cells[str(at)]).is_not_null() for at in spare if cells[str(at)].count()]
    return (
        cells.with_columns(pl.when(pl.any_horizontal(filled)).then(pl.lit(_RAGGED)).alias(REJECT))
        if filled
        else cells
    )


def _mended(rows: dict[int, str], dialect: Dialect, places: list[int]) -> pl.DataFrame:
    """Rows with a spare separator at the end, or a space before a quoted cell, can still be read."""
    width = max((at + 1 for at, name in enumerate(dialect.header) if name), default=0)
    text = pl.Series(list(rows.values()), dtype=pl.String)
    quoted = text.str.contains('"', literal=True)
    parts = text.str.split(dialect.separator).list.eval(pl.element().str.strip_chars())
    if quoted.any():
        resplit = pl.Series([_cells_of(line, dialect) for line in text.filter(quoted)], dtype=parts.dtype)
        parts = resplit.gather(pl.select(pl.when(quoted).then(quoted.cum_sum() - 1)).to_series()).fill_null(
            parts
        )
    cells, line = pl.col("cells"), pl.col("line")
    whole = (cells.list.len() >= width) & (cells.list.slice(width).list.join("") == "")
    # An open quote takes in the lines that follow it, and each of them is a row lost.
    lines = line.str.strip_chars().str.count_matches("\n") + 1
    lost = pl.when(~whole, line.str.count_matches('"') % 2 == 1).then(lines).otherwise(1)
    return (
        pl.DataFrame({"cells": parts, "line": text, ROW: list(rows)})
        .filter(cells.list.join("") != "")
        .select(
            *(
                pl.when(whole).then(cells.list.get(at, null_on_oob=True)).replace("", None).alias(str(at))
                for at in places
            ),
            pl.col(ROW).repeat_by(lost),
            pl.when(~whole).then(pl.lit(_RAGGED)).alias(REJECT),
        )
        .explode(ROW)
    )


def _cells_of(row: str, dialect: Dialect) -> list[str]:
    """Its cells, or itself as one where it is several rows."""
    split = split_rows(list(io.StringIO(row, newline="")), dialect.separator)
    return split[0][0] if len(split) == 1 else [row]


def _check_quotes(file: DataFile, dialect: Dialect, cells: pl.DataFrame) -> None:
    """An open quote can take in the following rows, and leave a table that looks whole.

    In the last column it runs to the end of the file, and in another to the next quote in that column.
    """
    gaps, mark = len(dialect.header) - 1, re.escape(dialect.separator)
    cell = rf"([^{mark} \n][^{mark}\n]*)?"  # in prose, a space follows the comma
    start = rf"\n[^{mark}\n]*\d[^{mark}\n]*"
    for column in cells.drop(ROW):
        before, suspects = int(column.name), pl.DataFrame([column, cells[ROW]])
        if before < gaps:
            suspects = suspects.filter(column.str.len_bytes() > max(_SHORT_CELL, gaps))
        suspects = suspects.filter(suspects.to_series().str.contains("\n", literal=True))
        if suspects.is_empty():
            continue
        text = suspects.to_series()
        if before < gaps:
            in_step = text.str.count_matches(mark) == gaps * text.str.count_matches("\n")
            swallowed = in_step & text.str.contains(
                rf"^[^{mark}\n]*({mark}{cell})+({start}({mark}{cell})*)+$"
            )
        else:
            swallowed = text.str.contains(rf"^[^\n]*({start}({mark}{cell}){{{min(gaps, 50)},}})+\n?$")
        for row in suspects[ROW].filter(swallowed).head(1):
            raise InputError(
                f"{file}, row {row}: a quotation mark is never closed, so the rows after it would be lost. "
                "Close or remove it."
            )


def _as_typed(cells: pl.Series) -> pl.Series:
    """Take off the quotes that follow a space, the ="007" that guards zeros, and a formula's apostrophe."""
    if (cells.str.starts_with(' "') | cells.str.starts_with('="')).any():
        cells = cells.str.replace(r'^[ =]"([^"]*)" *$', "$1")
    if cells.str.starts_with("'").any():
        cells = cells.str.replace(DISARMED, "$1")
    return cells
