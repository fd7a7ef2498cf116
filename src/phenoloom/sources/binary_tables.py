"""Parquet, Excel, SAS, Stata and SPSS tables."""

import io
from collections.abc import Callable, Collection, Iterator
from itertools import count
from typing import Any

import polars as pl
import pyarrow as pa
lazy import fastexcel
lazy import pyarrow.parquet as pq
lazy import pyreadstat

from phenoloom.runtime.errors import InputError
from phenoloom.sources.cells import as_text
from phenoloom.sources.extract import DataFile, squashed
from phenoloom.sources.feed import ROW
from phenoloom.sources.header import HEAD_ROWS, find_header

Choose = Callable[[list[str]], dict[str, int]]
BATCH_ROWS = 250_000
# Columns that hold words, which these packages store as numbers with value labels.
_WORDS = "sex gender race kind system test unit comparator flag drug term sentiment familymember".split()
_READSTAT = {
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
}


def _damaged(file: DataFile, kind: str, error: Exception) -> InputError:
    cause = str(error).partition("\n")[0][:200]
    return InputError(f"{file} cannot be read as {kind} ({cause}). Copy or export it again.")


def _seekable(file: DataFile) -> Any:
    return io.BytesIO(b"".join(file.blocks())) if file.gzipped else str(file.path)


def picked(rows: pl.DataFrame, chosen: dict[str, int], first_row: int) -> pl.DataFrame:
    """The chosen columns of a frame under their new names, with the rows' numbers."""
    numbers = pl.int_range(first_row, first_row + rows.height, eager=True).alias(ROW)
    return pl.DataFrame([*(rows.to_series(at).alias(name) for name, at in chosen.items()), numbers])


def _row_groups(file: DataFile, count: int) -> list[int] | None:
    """A span of the file stands for that share of its row groups."""
    return file.span and list(range(*(count * place // file.path.stat().st_size for place in file.span)))


def parquet_batches(file: DataFile, choose: Choose) -> Iterator[pl.DataFrame]:
    try:
        with pq.ParquetFile(_seekable(file), pre_buffer=False) as parquet:
            header = parquet.schema_arrow.names
            # pandas saves its index as a column.
            chosen = choose(["" if name.startswith("__index_level_") else name.strip() for name in header])
            columns = [header[at] for at in chosen.values()]
            places = {name: at for at, name in enumerate(chosen)}
            yield picked(pl.DataFrame(parquet.schema_arrow.empty_table().select(columns)), places, 1)
            first_row = 1
            for batch in parquet.iter_batches(BATCH_ROWS, _row_groups(file, parquet.num_row_groups), columns):
                yield picked(pl.DataFrame(batch), places, first_row)
                first_row += batch.num_rows
    except (pa.ArrowException, OSError, pl.exceptions.PolarsError) as error:
        raise _damaged(file, "Parquet", error) from None


def sheet_batches(file: DataFile, expected: Collection[str], choose: Choose) -> Iterator[pl.DataFrame]:
    """The named sheet, else the one named like the file, else the first that has the expected columns."""
    workbook = file.workbook()
    names = [name for name in workbook.sheet_names if squashed(name) == squashed(file.sheet or file.stem)]
    if file.sheet and not names:
        raise InputError(
            f"{file.name} has no sheet {file.sheet!r}; it has: {', '.join(workbook.sheet_names)}."
        )
    sheets = []
    for name in names or workbook.sheet_names:
        try:
            cells = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
        except fastexcel.FastExcelError as error:
            raise _damaged(file, "a workbook", error) from None
        rows = [[(cell or "").strip() for cell in row] for row in cells.head(HEAD_ROWS).rows()]
        if any(map(any, rows)):
            at, named = find_header(rows, expected)
            sheets.append((named, name, rows[at], cells[at + 1 :], at + 2))
    if not sheets:
        raise InputError(f"{file} is empty: it has not even a header. Export it again, or remove it.")
    _, first, header, cells, first_row = max(sheets, key=lambda sheet: sheet[0])
    # A table too long for one sheet goes on in the next, but so might a filtered copy of it.
    if twin := next((name for _, name, other, *_ in sheets if other == header and name != first), None):
        raise InputError(
            f"{file} has the same columns in the sheets {first!r} and {twin!r}. Keep one, or name each "
            "`sheet` to read in a dataset.toml."
        )
    yield picked(cells, choose(header), first_row)


def statistical_batches(
    file: DataFile, choose: Choose, encoding: str | None, size: int
) -> Iterator[pl.DataFrame]:
    reader = getattr(pyreadstat, _READSTAT[file.suffix])
    source = _seekable(file)

    def read(**options: Any) -> tuple[pl.DataFrame, Any]:
        if isinstance(source, io.BytesIO):
            source.seek(0)
        try:
            rows, about = reader(
                source, output_format="polars", **options, **({"encoding": encoding} if encoding else {})
            )
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError, TypeError) as error:
            raise _damaged(file, "SAS, Stata or SPSS", error) from None
        except UnicodeError:
            raise InputError(
                f"{file} holds text that is not UTF-8. Name its encoding, such as --encoding cp1252."
            ) from None
        return rows, about

    _, about = read(metadataonly=True)
    names = {
        name: about.column_names[at]
        for name, at in choose([name or "" for name in about.column_names]).items()
    }
    for offset in count(0, size):
        rows, _ = read(usecols=list(names.values()), row_offset=offset, row_limit=size)
        rows = _with_labels(rows, about.variable_value_labels)
        yield picked(rows, {name: rows.columns.index(column) for name, column in names.items()}, offset + 1)
        if rows.height < size:
            return


def _with_labels(rows: pl.DataFrame, labels: dict[str, dict[Any, str]]) -> pl.DataFrame:
    """Words in place of their numbers. A code or id is such a number only if the labels count 1, 2, 3."""
    for name, meanings in labels.items():
        if name not in rows.columns or not rows[name].dtype.is_numeric():
            continue
        words = {float(number): word for number, word in meanings.items() if not isinstance(number, str)}
        counted = sorted(words) in (list(range(len(words))), list(range(1, len(words) + 1)))
        if squashed(name) in _WORDS or (squashed(name) in ("code", "patientid", "visitid") and counted):
            cells = rows[name]
            rows = rows.with_columns(
                cells.cast(pl.Float64).replace_strict(words, default=as_text(cells), return_dtype=pl.String)
            )
    return rows
