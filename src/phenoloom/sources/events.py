"""An event table's plain columns as the store's."""

import polars as pl

from phenoloom.sources import limits
from phenoloom.sources.batch import Batch
from phenoloom.sources.cells import ROUNDED, as_text, whole_numbers, without
from phenoloom.sources.feed import SUBJECT
from phenoloom.sources.lab_results import lab_results

_THE_PATIENT = ["self", "patient", "none", "no", "false", "0"]
_SENTIMENTS = {"affirmed": "present", "positive": "present", "negated": "negative", "absent": "negative"}


def event_columns(batch: Batch) -> dict[str, pl.Series]:
    """Codes stay as written: their system and unit are settled once the whole table has been seen."""
    table = batch.feed.table
    columns = {} if table == "visits" else _subject(batch)
    columns["time"] = batch.times("start" if table == "visits" else "date")
    if batch.has("visit_id"):
        columns["visit_id"] = whole_numbers(batch.value("visit_id"))
    if batch.has("end"):
        columns["end"] = batch.ends("end")
    if table == "visits":
        columns |= {"code": batch.word("kind"), "died": batch.value("died")}
    elif table in ("diagnoses", "procedures"):
        columns["system"] = batch.value("system")
    elif table == "labs":
        columns |= lab_results(batch.rows, batch.numbers)
        for name in ("comparator", "flag"):
            if batch.has(name):
                given = batch.value(name)
                batch.notice(
                    (given != "=") & columns[name].is_null(), f"{name} is not understood: left blank"
                )
        if "text" in columns:
            batch.notice(columns["text"].is_not_null(), "result is not a number: kept as text")
    elif table == "terms":
        relative = batch.word("family_member")
        columns["family_member"] = without(relative, relative.is_in(_THE_PATIENT))
        columns["sentiment"] = batch.word("sentiment").replace(_SENTIMENTS).fill_null("present")
        columns["occurrence"] = batch.times("occurrence_date")
    return columns


def _subject(batch: Batch) -> dict[str, pl.Series]:
    column = SUBJECT[batch.feed.table]
    if column == "text":
        text = batch.within(batch.cells(column).cast(pl.String, strict=False), limits.NOTE_CHARACTERS)
        batch.reject(as_text(text).is_null(), "text is empty", column)
        return {"text": text}
    # NA is no missing value among tests: it is sodium.
    code = batch.within(as_text(batch.cells(column))) if column == "test" else batch.value(column)
    batch.reject(code.is_null(), f"{column} is empty", column)
    if code.str.contains("+", literal=True).any():
        batch.reject(code.str.contains(ROUNDED), f"{column} was rounded by a spreadsheet", column)
    return {"code": code}
