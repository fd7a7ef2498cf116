"""A lab result's parts: number, comparator, words, unit, range and flag."""

from collections.abc import Callable

import polars as pl

from phenoloom.sources.cells import as_value, as_word, without


def _spelled(meanings: dict[str, str]) -> dict[str, str]:
    return {word: meaning for meaning, words in meanings.items() for word in words.split("|")}


_COMPARATORS = _spelled(
    {
        "<": "<|lt|less than|&lt;",
        "<=": "<=|=<|≤|le",
        ">": ">|gt|greater than|&gt;",
        ">=": ">=|=>|≥|ge",
    }
)
_FLAGS = _spelled(
    {
        "low": "l|ll|lo|low|critical low|critically low|<",
        "high": "h|hh|hi|high|critical high|critically high|>",
        "normal": "n|normal",
        "abnormal": "a|aa|abn|abnormal|critical|panic|*",
    }
)
# "<0.01", "≥ 60", "5.4 mmol/L", "5.4 H". A unit has a slash or is a percentage, so "2+" stays a word.
_RESULT = (
    r"^(?<comparator><=|>=|=<|=>|[<>≤≥=])? *(?<number>[^\p{L}%]*\d(?:[eE][+-]?\d+)?)"
    r" *(?<unit>%|\p{L}+/[\p{L}\d.]+)? *(?:\*|\(?(?:HH?|LL?)\)?)?$"
)


def lab_results(rows: pl.DataFrame, numbers: Callable[[pl.Series], pl.Series]) -> dict[str, pl.Series]:
    """The store's lab columns, but for those that the rows say nothing about."""
    parts: dict[str, pl.Series] = {
        name: numbers(rows[name]) for name in ("value", "low", "high") if name in rows.columns
    }
    parts["unit"] = as_value(rows["unit"]) if "unit" in rows.columns else _blank(rows.height)
    for name, meanings in (("comparator", _COMPARATORS), ("flag", _FLAGS)):
        if name in rows.columns:
            parts[name] = _meaning(as_word(rows[name]), meanings)
    if "value" in parts and parts["value"].count() < rows["value"].count():
        words = without(as_value(rows["value"]), parts["value"].is_not_null())
        comparator, number, unit = words.str.extract_groups(_RESULT).struct.unnest()
        value = numbers(number.alias("value"))
        unread = value.is_null()
        parts["value"] = parts["value"].fill_null(value)
        parts["text"] = without(words, ~unread)
        parts["unit"] = without(unit, unread).fill_null(parts["unit"])
        given = parts.get("comparator", _blank(rows.height))
        parts["comparator"] = _meaning(without(comparator, unread), _COMPARATORS).fill_null(given)
    return parts


def _blank(rows: int) -> pl.Series:
    return pl.repeat(None, rows, dtype=pl.String, eager=True)


def _meaning(text: pl.Series, meanings: dict[str, str]) -> pl.Series:
    return text.replace_strict(meanings, default=None, return_dtype=pl.String)
