"""Columns that say whether something happened, such as a death or a case."""

import polars as pl

from phenoloom.runtime.errors import InputError
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.cells import as_word

_YES = {"1", "true", "t", "yes", "y", "dead", "died", "deceased", "expired", "case", "event"}
_NO = {"0", "false", "f", "no", "n", "alive", "living", "survived", "censored", "control"}


def statuses(cells: pl.Series, settings: ReadSettings, where: str) -> pl.Series:
    """True for the event. A status coded 1/2, or in words of its own, needs `event_value`.

    Give it a whole column, or all its distinct values.
    """
    text = as_word(cells).str.replace(r"^(\d+)[.,]0+$", "$1")
    values = set(text.drop_nulls().unique())
    event = settings.event_value and settings.event_value.strip().lower()
    # The setting holds for a whole dataset, where another status may well be coded 0/1.
    if event and (event in values or {*values, event} == {"1", "2"}):
        return text == event
    if values <= _YES | _NO:
        return text.is_in(list(_YES))
    shown = ", ".join(repr(value[:20]) for value in sorted(values)[:6])
    raise InputError(
        f"{where} holds {shown}, so it is not clear which value marks the event. Name it with --event-value, "
        "or recode the column as 0 and 1 (in dataset.toml, with `values`)."
    )
