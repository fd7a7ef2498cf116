"""Cells of any type as clean text."""

import polars as pl

from phenoloom.runtime.errors import InputError

# What R, SQL clients, SAS, pandas and spreadsheets write for "no value". `None` is not among them: it is a
# result in many tables.
NO_VALUE = ("NA", "N/A", "n/a", "NULL", "null", "Null", "NaN", "nan", "NaT", "<NA>", "\\N", "#N/A", ".")
ROUNDED = r"^\d([.,]\d+)?[eE]\+\d+$"  # 1.23457E+11 would make many patients, or codes, one
_PADDING = " \t\r\n\0\xa0\u200b\u3000\ufeff"


def as_text(cells: pl.Series) -> pl.Series:
    """Text without padding, and null where blank. A whole number has no point, whatever its type."""
    if cells.dtype.is_nested() or cells.dtype == pl.Object:
        raise InputError(f"The column {cells.name!r} holds lists or objects. Give it one plain value a row.")
    if cells.dtype.is_float() or cells.dtype.is_decimal():
        return cells.cast(pl.String).str.replace(r"\.0+$", "").replace("NaN", None)
    if cells.dtype == pl.Duration:
        return cells.dt.to_string()
    text = cells.cast(pl.String, strict=False).str.strip_chars(_PADDING)
    return without(text, text == "")


def as_value(cells: pl.Series) -> pl.Series:
    """`as_text`, and null for the usual words for a missing value."""
    text = as_text(cells)
    return without(text, text.is_in(NO_VALUE))


def as_word(cells: pl.Series) -> pl.Series:
    """`as_value` for a keyword, such as a sex or a flag: in lower case, and without a full stop."""
    distinct = cells.unique() if cells.dtype == pl.String else as_text(cells).unique()
    words = as_value(distinct).str.normalize("NFKC").str.to_lowercase().str.replace(r"(\pL)\.$", "$1")
    text = cells if cells.dtype == pl.String else as_text(cells)
    return text.replace_strict(distinct, words, return_dtype=pl.String)


def as_ids(cells: pl.Series) -> pl.Series:
    """`as_value`, but for what pandas and R do to whole numbers: 12.0 all the way down, and 1e+05."""
    ids = as_value(cells)
    if ids.str.ends_with(".0").all() and ids.str.contains(r"^-?\d+\.0$").all():
        return whole_numbers(ids)
    # R writes 15 digits, so nothing was lost.
    if (short := ids.str.contains(r"^\d(\.\d+)?e\+(0\d|1[0-4])$").fill_null(False)).any():
        return as_text(ids.cast(pl.Float64, strict=False)).zip_with(short, ids)
    return ids


def whole_numbers(text: pl.Series) -> pl.Series:
    """12 for the 12.0 that pandas writes in a column of integers that has gaps."""
    return text.str.replace(r"^(-?\d+)\.0$", "$1") if text.str.ends_with(".0").any() else text


def without(cells: pl.Series, unwanted: pl.Series) -> pl.Series:
    """The cells, with null in place of the unwanted."""
    return cells.set(unwanted.fill_null(False), None) if unwanted.any() else cells
