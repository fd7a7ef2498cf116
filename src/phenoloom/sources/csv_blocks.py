"""A text table through Arrow's parser, a block at a time."""

import io
import re
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv as arrow_csv

from phenoloom.runtime.errors import InputError
from phenoloom.sources import limits
from phenoloom.sources.archives import unpacking
from phenoloom.sources.decoding import decoding, encoding_of, not_text
from phenoloom.sources.dialects import Dialect, too_long
from phenoloom.sources.extract import DataFile


class Block(NamedTuple):
    cells: pl.DataFrame  # each column is named by its place
    ragged: dict[int, str]  # by number, the rows that have more or fewer cells than the header
    quoted: bool = False  # it may hold quotation marks or apostrophes
    multiline: bool = False  # a cell may span lines


def parsed(file: DataFile, dialect: Dialect, places: list[int]) -> Iterator[Block]:
    """At least one block, so that a file without rows has its columns."""
    parser = _Parser(dialect, places)
    if file.span and file.span[0]:
        parser.lines = dialect.header_lines
    try:
        with decoding(file), unpacking(file.name):
            finished = dialect.encoding in (None, "utf_8") and (yield from _by_lines(file, parser))
            if file.span and not finished:
                raise InputError(f"{file} cannot be read in pieces.")
            if not finished:
                yield from _by_rows(file, parser)
    except pa.ArrowInvalid as error:
        if "straddl" in str(error):
            raise too_long(file) from None
        if not re.search("Empty CSV|Could not skip", str(error)):  # these two mean a header and no rows
            raise not_text(file) from None
    yield Block(pl.DataFrame(schema={str(at): pl.String for at in places}), parser.take_ragged(), quoted=True)


class _Parser:
    def __init__(self, dialect: Dialect, places: list[int]) -> None:
        self.dialect, self.places, self.encoding = dialect, places, dialect.encoding
        self.lines = 0  # from the top of the file, that are done with
        self._ragged: list[tuple[int, str]] = []

    def options(self, offset: int, *, multiline: bool, check_utf8: bool, **reading: int) -> tuple[Any, ...]:
        """For text that starts `offset` lines into the file."""

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            self._ragged.append((offset + row.number, row.text))
            return "skip"

        names = [str(at) for at in range(len(self.dialect.header))]
        return (
            arrow_csv.ReadOptions(
                use_threads=False,
                skip_rows=0 if offset else self.dialect.header_lines,
                column_names=names,
                encoding=(self.encoding or "utf_8").replace("utf_8", "utf8"),
                **reading,
            ),
            arrow_csv.ParseOptions(
                delimiter=self.dialect.separator,
                newlines_in_values=multiline,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=check_utf8,
                column_types=dict.fromkeys(names, pa.large_string()),
                include_columns=[names[at] for at in self.places],
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def take_ragged(self) -> dict[int, str]:
        return dict(self._ragged.pop() for _ in range(len(self._ragged)))


def _by_lines(file: DataFile, parser: _Parser) -> Generator[Block, None, bool]:
    """For as long as each line is a row, which is twice as fast. True if that holds to the end."""
    with io.BufferedReader(_wanted_bytes(file)) as stream:
        size = 0
        while text := stream.read(limits.LINE_BYTES):
            rest = stream.readline(limits.LINE_BYTES)
            if len(rest) == limits.LINE_BYTES:
                return False
            # An open quote would take in the empty line that is added, and so show in the count.
            text = b"".join([text, rest, b"\n" if (rest or text).endswith(b"\n") else b"\n\n"])
            file.check_size(size := size + len(text))
            if not (plain := text.isascii()):
                parser.encoding = parser.encoding or encoding_of(file)
                if parser.encoding != "utf_8":
                    return False
            options = parser.options(
                parser.lines, multiline=b'"' in text, check_utf8=not plain, block_size=len(text)
            )
            cells = pl.DataFrame(arrow_csv.read_csv(pa.py_buffer(text), *options))
            ragged, lines = parser.take_ragged(), _line_count(text)
            if options[0].skip_rows + cells.height + len(ragged) != lines:
                return False
            parser.lines += lines - 1
            yield Block(cells.head(-1), ragged, quoted=b'"' in text or b"'" in text)
    return True


def _wanted_bytes(file: DataFile) -> Any:
    if file.span is None:
        return file.open()
    start, stop = file.span
    with file.path.open("rb") as stream:
        stream.seek(start)
        return io.BytesIO(stream.read(stop - start))


def _line_count(text: bytes) -> int:
    letters = np.frombuffer(text, np.uint8)
    feeds = letters == ord("\n")
    returns = np.count_nonzero((letters[:-1] == ord("\r")) & ~feeds[1:]) if b"\r" in text else 0
    return int(np.count_nonzero(feeds) + returns)


def _by_rows(file: DataFile, parser: _Parser) -> Iterator[Block]:
    """The rest of the file, where a quoted cell may run on from one block into the next."""
    parser.encoding = parser.encoding or encoding_of(file)
    done = max(0, parser.lines - parser.dialect.header_lines)
    options = parser.options(
        0, multiline=True, check_utf8=True, block_size=limits.LINE_BYTES, skip_rows_after_names=done
    )
    with file.open() as stream:
        for blocks, batch in enumerate(arrow_csv.open_csv(stream, *options)):
            file.check_size(blocks * limits.LINE_BYTES)
            yield Block(pl.DataFrame(batch), parser.take_ragged(), quoted=True, multiline=True)
