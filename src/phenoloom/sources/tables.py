"""Any table file as batches of rows: the one way in for every layout that is made of tables."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import polars as pl

from phenoloom.runtime.errors import InputError
from phenoloom.runtime.shards import threads
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.binary_tables import (
    BATCH_ROWS,
    Choose,
    parquet_batches,
    sheet_batches,
    statistical_batches,
)
from phenoloom.sources.cells import as_text, without
from phenoloom.sources.databases import DatabaseTable
from phenoloom.sources.dialects import dialect_of
from phenoloom.sources.extract import PARQUET, STATISTICAL, TEXT, WORKBOOKS, DataFile, existing
from phenoloom.sources.feed import BOOKKEEPING, FILE, REJECT, ROW, SEMICOLONS, Batches, Feed
from phenoloom.sources.header import choose_columns
from phenoloom.sources.small_files import Bundle, bundled
from phenoloom.sources.text_tables import text_batches

_BATCH_BYTES = 24 << 20
_FEW_PARTS = 8  # which are not worth copying into one
_SAMPLE_ROWS = 1_000
_STATISTICAL_ROWS = 4 * BATCH_ROWS  # each batch has to skip the rows before it


def read_table(
    files: Iterable[DataFile],
    columns: Collection[str],
    settings: ReadSettings,
    *,
    required: Collection[str] = (),
    others: bool = False,
) -> Iterator[pl.DataFrame]:
    """The rows of a table's files, with FILE, ROW and, where a row is ragged, REJECT.

    Columns come under the caller's spelling, and those that a file lacks are absent. With `others`, the rest
    come too, as typed. Text files and workbooks give text; other formats give their own types.
    """
    columns = list(dict.fromkeys([*columns, *required]))

    def batches(file: DataFile) -> Iterator[pl.DataFrame]:
        choose = partial(choose_columns, str(file), wanted=columns, required=required, others=others)
        return _batches(file, columns, choose, settings)

    def named(files: Iterable[DataFile]) -> Iterator[pl.DataFrame]:
        for file in files:
            if not isinstance(file, Bundle):
                yield from (rows.with_columns(pl.lit(str(file)).alias(FILE)) for rows in batches(file))
            elif dialect_of(file, columns, settings.encoding).header_lines == 1:
                yield from map(file.traced, batches(file))
            else:  # what the files share is a title
                yield from named(file.members)

    files = list(files)
    table = (tidied(rows, settings.missing) for rows in _coalesced(named(bundled(files))))
    # A database's connection belongs to the thread that opened it.
    return (
        table if threads() == 1 or any(isinstance(file, DatabaseTable) for file in files) else _ahead(table)
    )


def _batches(
    file: DataFile, columns: list[str], choose: Choose, settings: ReadSettings, size: int = _STATISTICAL_ROWS
) -> Iterator[pl.DataFrame]:
    if isinstance(file, DatabaseTable):
        return file.batches(columns, choose)
    if file.suffix in PARQUET:
        return parquet_batches(file, choose)
    if file.suffix in WORKBOOKS:
        return sheet_batches(file, columns, choose)
    if file.suffix in STATISTICAL:
        return statistical_batches(file, choose, settings.encoding, size)
    return text_batches(file, columns, choose, settings.encoding)


def first_rows(file: DataFile, settings: ReadSettings, expected: Collection[str] = ()) -> pl.DataFrame:
    """A sample of all a table's columns: the expected ones under the caller's spelling, and the rest as typed."""
    choose = partial(choose_columns, str(file), wanted=expected, required=(), others=True)
    for rows in _batches(file, list(expected), choose, settings, _SAMPLE_ROWS):
        if rows.height:
            break
    return tidied(rows.head(_SAMPLE_ROWS), settings.missing).drop(BOOKKEEPING, strict=False)


def _ahead(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Each batch is parsed while the caller works on the one before."""
    with ThreadPoolExecutor(1, thread_name_prefix="phenoloom-parser") as parser:
        rows = next(batches, None)
        while rows is not None:
            coming = parser.submit(next, batches, None)
            yield rows
            rows = coming.result()


def _coalesced(parts: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Thousands of small files cost no more per row than one large one."""
    held: list[pl.DataFrame] = []
    rows = size = 0.0
    for part in parts:
        if held and (part.schema != held[0].schema or rows >= BATCH_ROWS or size >= _BATCH_BYTES):
            yield pl.concat(held, rechunk=len(held) > _FEW_PARTS)
            held, rows, size = [], 0, 0
        held.append(part)
        rows, size = rows + part.height, size + part.estimated_size()
    if held:
        yield pl.concat(held, rechunk=len(held) > _FEW_PARTS)


def tidied(rows: pl.DataFrame, missing: Sequence[str]) -> pl.DataFrame:
    """Without empty rows, and with null for the cells that the user calls missing."""
    cells = [column for column in rows if column.name not in BOOKKEEPING]
    if missing:
        missing = [*missing, *(f"{word}.0" for word in missing if word.lstrip("-").isdigit())]
        plain = (column for column in cells if not column.dtype.is_nested())
        rows = rows.with_columns(without(column, as_text(column).is_in(missing)) for column in plain)
    empty = rows[REJECT].is_null() if REJECT in rows.columns else pl.repeat(True, rows.height, eager=True)
    for column in cells:
        if column.dtype == pl.String and not column.has_nulls() and _starts_visibly(column):
            return rows
        empty &= (as_text(column) if column.dtype == pl.String else column).is_null()
        if not empty.any():
            return rows
    return rows.filter(~empty)


def _starts_visibly(cells: pl.Series) -> bool:
    """Whether every cell starts with a visible ASCII character, which is quicker to see than its padding."""
    return "!" <= str(cells.min()) <= str(cells.max()) < "\x7f"


def header_of(file: DataFile, settings: ReadSettings, expected: Collection[str] = ()) -> list[str]:
    """A table's column names: the expected ones under the caller's spelling, and the rest as typed."""
    if file.suffix not in TEXT:
        return first_rows(file, settings, expected).columns
    header = dialect_of(file, expected, settings.encoding).header
    return list(choose_columns(str(file), header, expected, (), True))


def table_feed(
    table: str,
    files: Sequence[DataFile],
    fields: Mapping[str, str | pl.Expr],
    settings: ReadSettings,
    *,
    optional: Collection[str] = (),
) -> Feed:
    """A feed whose columns are the files' columns, or expressions of them, which see every cell as text.

    A source column that is `optional` is null where a file lacks it.
    """
    expressions = {name: pl.col(field) if isinstance(field, str) else field for name, field in fields.items()}
    columns = dict.fromkeys(root for field in expressions.values() for root in field.meta.root_names())
    computed = {
        root for field in fields.values() if isinstance(field, pl.Expr) for root in field.meta.root_names()
    }

    def batches(some: Sequence[DataFile]) -> Iterator[pl.DataFrame]:
        for rows in read_table(some, columns, settings, required=[c for c in columns if c not in optional]):
            rows = rows.with_columns(
                pl.lit(None, pl.String).alias(c) for c in columns if c not in rows.columns
            )
            rows = rows.with_columns(as_text(rows[column]) for column in computed)
            kept = {name: pl.col(name) for name in BOOKKEEPING if name in rows.columns}
            if REJECT in kept and REJECT in expressions:
                yield rows.select(**kept | expressions | {REJECT: pl.coalesce(REJECT, expressions[REJECT])})
            else:
                yield rows.select(**kept | expressions)

    roots = {name: set(field.meta.root_names()) for name, field in expressions.items()}
    origins = {name: min(sources) for name, sources in roots.items() if len(sources) == 1}
    return Feed(table, files_name(files), Batches(files, batches), origins)


def files_name(files: Sequence[DataFile]) -> str:
    more = f" and {len(files) - 1:,} more files" if len(files) > 1 else ""
    return f"{files[0]}{more}" if files else "no file"


def read_whole(
    path: Path | str, settings: ReadSettings, columns: Collection[str] = (), required: Collection[str] = ()
) -> pl.DataFrame:
    """All columns of one file, with each row's number in ROW. A ragged row is refused."""
    batches = read_table([existing(path)], columns, settings, required=required, others=True)
    rows = pl.concat(batches, how="diagonal_relaxed")
    if REJECT in rows.columns and rows[REJECT].count():
        ragged = rows.drop_nulls(REJECT).row(0, named=True)
        raise InputError(f"{path}, row {ragged[ROW]}: the row {ragged[REJECT]}. Mend or remove it.")
    return rows.drop(FILE, REJECT, SEMICOLONS, strict=False)
