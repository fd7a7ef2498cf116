"""Columns whose meaning depends on all their rows: the user's own, and a `died` status."""

import polars as pl

from phenoloom.records.schema import EXTRA
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.batch import Batch
from phenoloom.sources.cells import as_value
from phenoloom.sources.numbers import numbers_if_all
from phenoloom.sources.statuses import statuses

_NUMBER = "number:"


class UserColumns:
    """Of one table. A column is carried both as text and as numbers, until its last row has been seen."""

    def __init__(self, settings: ReadSettings) -> None:
        self.settings = settings
        self.numeric: dict[str, bool] = {}
        self.statuses: set[str] = set()
        self.status_place = ""

    def read(self, batch: Batch) -> dict[str, pl.Series]:
        if batch.has("died"):
            self.statuses.update(batch.value("died").filter(batch.kept).drop_nulls().unique())
            self.status_place = batch.where("died")
        columns = {}
        for cells in batch.rows:
            name = cells.name
            if not name.startswith(EXTRA) or cells.dtype.is_nested():
                continue
            columns[name] = as_value(cells).str.normalize("NFC")
            if self.numeric.setdefault(name, True):
                kept = cells if batch.kept.all() else cells.zip_with(batch.kept, cells.clear(len(cells)))
                numbers = numbers_if_all(kept, batch.spelling, batch.where(name.removeprefix(EXTRA)))
                self.numeric[name] = numbers is not None
                if numbers is not None:
                    columns[_NUMBER + name] = numbers
        return columns

    def absorb(self, other: UserColumns) -> None:
        self.numeric |= {name: each and self.numeric.get(name, True) for name, each in other.numeric.items()}
        self.statuses |= other.statuses
        self.status_place = other.status_place or self.status_place

    def finish(self, rows: pl.DataFrame) -> pl.DataFrame:
        columns = {}
        for name, numeric in self.numeric.items():
            source, dtype = (_NUMBER + name, pl.Float64) if numeric else (name, pl.String)
            columns[name] = (
                rows[source] if source in rows.columns else pl.Series([None] * rows.height, dtype=dtype)
            )
        if _repeats_the_dates(rows):
            columns["died"] = rows["death"].is_not_null()
        elif "died" in rows.columns:
            values = pl.Series(sorted(self.statuses), dtype=pl.String)
            meanings = statuses(values, self.settings, self.status_place)
            columns["died"] = rows["died"].replace_strict(
                values, meanings, default=None, return_dtype=pl.Boolean
            )
        return rows.drop(pl.selectors.starts_with(_NUMBER)).with_columns(**columns)


def _repeats_the_dates(rows: pl.DataFrame) -> bool:
    """Whether one status marks all who have a date of death and no one else, so that its coding is plain."""
    if not {"died", "death"} <= set(rows.columns):
        return False
    dated = rows["death"].is_not_null()
    marks = rows["died"].filter(dated).drop_nulls().unique()
    return len(marks) == 1 and not (rows["died"].filter(~dated) == marks[0]).any()
