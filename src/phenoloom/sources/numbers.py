"""Numbers as people type them: 1.5, 1,5, 1,234.5, 1 234,5, 1e3, −2."""

from dataclasses import replace

import polars as pl

from phenoloom.sources.cells import as_value, without
from phenoloom.sources.spelling import ASSUMED_POINT, Spelling

_EXPONENT = r"([eE][+-]?\d+)?"
_POINT = rf"^[+-]?(\d*|[1-9]\d{{0,2}}([, ']\d{{3}})+)(\.\d*)?{_EXPONENT}$"
_COMMA = rf"^[+-]?(\d*|[1-9]\d{{0,2}}([. ']\d{{3}})+)(,\d+)?{_EXPONENT}$"
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


def parse_numbers(cells: pl.Series, spelling: Spelling, where: str) -> pl.Series:
    """Float64, and null where a cell is no finite number."""
    if cells.dtype == pl.Float32:  # by way of text, so that 0.1 stays 0.1
        cells = cells.cast(pl.String).cast(pl.Float64)
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        return _finite(cells.cast(pl.Float64))
    text = cells if cells.dtype == pl.String else as_value(cells)
    numbers = text.cast(pl.Float64, strict=False)
    # Where the point is known to be the mark, only the cells that it could not read need a closer look.
    mark = spelling.settings.decimal or spelling.sole("point", "comma")
    unclear = text.is_not_null() & (numbers.is_null() if mark == "point" else True)
    if unclear.any():
        distinct = text.filter(unclear).unique()
        read = text.replace_strict(distinct, _read(as_value(distinct), spelling, where), default=None)
        numbers = read.zip_with(unclear, numbers)
    return _finite(numbers).alias(cells.name)


def _finite(numbers: pl.Series) -> pl.Series:
    return without(numbers, ~numbers.is_finite())


def _read(distinct: pl.Series, spelling: Spelling, where: str) -> pl.Series:
    text = distinct.str.normalize("NFKC").str.replace_many(["−", "’"], ["-", "'"])
    text = text.str.replace(r"^\(([\d., ]+)\)$|^([\d., ]+)-$", "-${1}${2}")  # as accountants write negatives
    by_point = without(text, ~text.str.contains(_POINT)).str.replace_all("[, ']", "")
    by_comma = without(text, ~text.str.contains(_COMMA)).str.replace_all("[. ']", "").str.replace(",", ".")
    by_point, by_comma = (reading.cast(pl.Float64, strict=False) for reading in (by_point, by_comma))
    if (by_point.is_not_null() & by_comma.is_null()).any():
        spelling.shown.add("point")
    if (by_comma.is_not_null() & by_point.is_null()).any():
        spelling.shown.add("comma")

    mark = spelling.settings.decimal or spelling.sole("point", "comma")
    either = text.filter(text.str.contains(_EITHER))
    doubtful = either if spelling.semicolons else either.filter(either.str.contains(","))
    if mark is None and len(either) > len(doubtful):
        spelling.shown.add(ASSUMED_POINT)
    too_late = mark == "comma" and ASSUMED_POINT in spelling.shown
    if (mark is None and len(doubtful)) or too_late:
        example = "1.234" if too_late else doubtful.sort()[0]
        spelling.doubt = (
            f"{where}: in a number such as {example}, the mark may stand before decimals or between "
            "thousands. Say which is the decimal mark, with --decimal point or --decimal comma."
        )
    first, second = (by_comma, by_point) if mark == "comma" else (by_point, by_comma)
    return first.fill_null(second)


def numbers_if_all(cells: pl.Series, spelling: Spelling, where: str) -> pl.Series | None:
    """The column as Float64 if all its values are numbers. 02155 and 16 digits are labels, not numbers."""
    if cells.dtype.is_float() or cells.dtype == pl.Boolean:
        return parse_numbers(cells, spelling, where)
    text = as_value(cells)
    if text.str.contains(r"^0\d|^-?\d{16,}$").any():
        return None
    # A column of words, such as "1,5" among ward names, says nothing about how numbers are written.
    trial = replace(spelling, shown=set(spelling.shown))
    numbers = parse_numbers(text, trial, where)
    unread = text.filter(numbers.is_null()).drop_nulls()
    if unread.str.contains(r"^(?i)([+-]?inf(inity)?|#[A-Z/0]+[!?])$").all():  # as formulas leave them
        spelling.shown, spelling.doubt = trial.shown, trial.doubt
        return numbers
    return None
