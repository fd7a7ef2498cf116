"""How a text table is laid out, as its first lines show: separator, header, and title rows above it."""

import csv
import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from phenoloom.runtime.errors import InputError
from phenoloom.sources import limits
from phenoloom.sources.archives import unpacking
from phenoloom.sources.decoding import decoding, encoding_of, not_text
from phenoloom.sources.extract import DataFile
from phenoloom.sources.header import HEAD_ROWS, find_header, usual_width

DISARMED = r"^'('*[=+\-@\t\r])"  # the apostrophe that keeps a spreadsheet from running a cell
_SEPARATORS = ",;\t|"
csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))


@dataclass(frozen=True)
class Dialect:
    encoding: str | None  # None where the file starts in plain ASCII, which shows none
    separator: str
    header: list[str]
    header_lines: int  # down to the header's last
    spare: range  # blank cells added to the header, as the rows end in separators


def too_long(file: DataFile) -> InputError:
    return InputError(
        f"{file} has a row longer than the limit of {limits.LINE_BYTES >> 20} MB, or a quotation mark that "
        "is never closed. Mend the file, or export it again."
    )


def _head(file: DataFile, encoding: str) -> list[str]:
    with (
        decoding(file),
        unpacking(file.name),
        io.TextIOWrapper(file.open(), encoding, "replace", newline="") as text,
    ):
        lines: list[str] = []
        for line in islice(iter(lambda: text.readline(limits.LINE_BYTES), ""), HEAD_ROWS):
            if re.search("[\0-\x08]", line) and not lines:
                raise not_text(file)
            if len(line) == limits.LINE_BYTES:
                raise too_long(file)
            lines.append(line if lines else line.removeprefix("\ufeff"))
    return lines


def split_rows(lines: list[str], separator: str) -> list[tuple[list[str], int]]:
    """Rows of cells, each with the number of its last line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [([cell.strip() for cell in row], reader.line_num) for row in reader]


def dialect_of(file: DataFile, expected: Collection[str], encoding: str | None) -> Dialect:
    if not (encoding or next(file.blocks(limits.LINE_BYTES), b"").isascii()):
        encoding = encoding_of(file)
    lines = _head(file, encoding or "utf_8")
    if not any(map(str.strip, lines)):
        raise InputError(f"{file} is empty: it has not even a header. Export it again, or remove it.")
    candidates = []
    for separator in [mark for mark in _SEPARATORS if any(mark in line for line in lines)] or ",":
        try:
            rows, ends = zip(*split_rows(lines, separator), strict=True)
        except csv.Error:
            raise too_long(file) from None
        at, named = find_header(rows, expected)
        width, share = usual_width(rows[at:])
        header = [re.sub(DISARMED, r"\1", cell) for cell in rows[at]]
        # Spare separators at the end of the header alone, or of every row but the header.
        spare = range(len(header), width)
        if not any(header[width:]):
            header = [*header[:width], *("" for _ in spare)]
        fit = (named, len(rows[at]) > 1, -at if named else 0, share, width)
        candidates.append((fit, Dialect(encoding, separator, header, ends[at], spare)))
    return max(candidates, key=lambda candidate: candidate[0])[1]
