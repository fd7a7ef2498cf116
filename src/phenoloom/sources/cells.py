"""Cells of any type as clean text."""

import polars as pl

from phenoloom.runtime.errors import InputError

# What R, SQL clients, SAS, pandas and spreadsheets write for "no value". `None` is not among them: it is a
# result in many tables.
NO_VALUE = ("NA", "N/A", "n/a", "NULL", "null", "Null", "NaN", "nan", "NaT", "<NA>", "\\N", "#N/A", ".")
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


def as_ids(cells: pl.Series) -> pl.Series:
    """`as_value`, but for the point that pandas gives all integers in a column with gaps."""
    ids = as_value(cells)
    floats = ids.str.ends_with(".0").all() and ids.str.contains(r"^-?\d+\.0$").all()
    return ids.str.strip_suffix(".0") if floats else ids


def without(cells: pl.Series, unwanted: pl.Series) -> pl.Series:
    """The cells, with null in place of the unwanted."""
    return cells.set(unwanted.fill_null(False), None) if unwanted.any() else cells
