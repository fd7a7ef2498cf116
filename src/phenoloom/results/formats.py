"""The JSON and CSV files of a result."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from phenoloom.runtime.errors import InputError

_TYPES = {"text": pl.String, "integer": pl.Int64, "number": pl.Float64, "boolean": pl.Boolean}
# A spreadsheet runs a cell that starts like a formula. An apostrophe before it keeps it text.
_FORMULA = r"'*[=+\-@\t\r]"


def damaged(path: Path, why: str) -> InputError:
    return InputError(f"{path} is damaged: {why}. Copy the result again, or run its study.toml again.")


def plain(value: Any) -> Any:
    """A value in strict JSON's terms: NumPy's types become Python's, and NaN and infinity become null."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path, latest_format: int) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError, ValueError, RecursionError:
        raise damaged(path, "it is missing, or is not JSON") from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise damaged(path, "it has no format version")
    if content["format"] > latest_format:
        raise InputError(
            f"{path} has format {content['format']}, from a later phenoloom; this one reads up to format "
            f"{latest_format}. Upgrade phenoloom to open it."
        )
    return content


def with_plain_types(table: pl.DataFrame) -> pl.DataFrame:
    """The four types that survive CSV, with null for a number that is not finite."""

    def convert(name: str, dtype: pl.DataType) -> pl.Expr:
        column = pl.nth(table.get_column_index(name))
        if dtype.is_float():
            return pl.when(column.is_finite()).then(column.cast(pl.Float64)).alias(name)
        if dtype.is_temporal() or dtype.is_nested():
            raise TypeError(f"A public table cannot hold the column {name!r} of type {dtype}.")
        return column if dtype == pl.Boolean else column.cast(pl.Int64 if dtype.is_integer() else pl.String)

    return table.select(convert(name, dtype) for name, dtype in table.schema.items())


def column_types(table: pl.DataFrame) -> dict[str, str]:
    names = {dtype(): name for name, dtype in _TYPES.items()}
    return {column: names[dtype] for column, dtype in table.schema.items()}


def write_csv(table: pl.DataFrame, path: Path) -> None:
    """Column names are ours; only cells hold users' text."""
    table.with_columns(pl.col(pl.String).str.replace(f"^({_FORMULA})", "'$1")).write_csv(path)


def read_csv(path: Path, types: Mapping[str, str]) -> pl.DataFrame:
    schema = {column: _TYPES[name] for column, name in types.items()}
    try:
        table = pl.read_csv(path.read_bytes(), schema_overrides=schema, infer_schema=False).select(*schema)
    except OSError, pl.exceptions.PolarsError:
        raise damaged(path, "it is missing, or no longer has the columns that it was saved with") from None
    return table.with_columns(pl.col(pl.String).str.replace(f"^'({_FORMULA})", "$1"))
