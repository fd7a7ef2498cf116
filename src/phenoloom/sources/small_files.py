"""One file a patient or a stay: thousands of small text files, read as a few large ones."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import polars as pl

from phenoloom.sources.archives import SMALL_BYTES
from phenoloom.sources.extract import TEXT, DataFile
from phenoloom.sources.feed import FILE, ROW

_BUNDLE_LINES = 250_000


@dataclass(frozen=True)
class Bundle(DataFile):
    """Files with the same first line, as one table. They hold no quotes, so that a line is a row."""

    text: bytes = b""
    members: tuple[DataFile, ...] = ()
    lengths: tuple[int, ...] = ()  # each member's lines, without its first

    def open(self) -> BinaryIO:
        return io.BytesIO(self.text)

    def blocks(self, size: int = 0) -> Iterator[bytes]:
        yield self.text

    def traced(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows with their own file's name, and their number in it."""
        starts = np.cumsum([0, *self.lengths])
        lines = rows[ROW].to_numpy() - 2
        member = np.searchsorted(starts, lines, "right") - 1
        names = pl.Series(FILE, [file.name for file in self.members])
        return rows.with_columns(names.gather(member), pl.Series(ROW, lines - starts[member] + 2))


def _lines(file: DataFile) -> list[bytes]:
    """A small, plain file's lines; else none."""
    if (
        file.suffix not in TEXT
        or file.gzipped
        or file.span
        or (not file.small and file.path.stat().st_size > SMALL_BYTES)
    ):
        return []
    text = (file.small or file.path.read_bytes)()
    return text.splitlines() if text.isascii() and b'"' not in text and b"\0" not in text else []


def bundled(files: Iterable[DataFile]) -> Iterator[DataFile]:
    """The files in their order, with each run of small ones as a Bundle."""
    run: list[tuple[DataFile, list[bytes]]] = []
    size = 0
    for file in files:
        lines = _lines(file)
        if run and (lines[:1] != run[0][1][:1] or size > _BUNDLE_LINES):
            yield _bundle(run)
            run, size = [], 0
        if lines:
            run.append((file, lines))
            size += len(lines)
        else:
            yield file
    if run:
        yield _bundle(run)


def _bundle(run: list[tuple[DataFile, list[bytes]]]) -> DataFile:
    first, (header, *_) = run[0]
    if len(run) == 1:
        return first
    text = b"\n".join([header, *(b"\n".join(lines[1:]) for _, lines in run if len(lines) > 1), b""])
    members, lengths = tuple(file for file, _ in run), tuple(len(lines) - 1 for _, lines in run)
    return Bundle(first.name, first.locate, None, text, members, lengths)
