"""The patients met so far, and the key of each."""

from functools import reduce

import polars as pl

from phenoloom.runtime.seeds import text_keys


def keys_of(ids: pl.Series) -> pl.Series:
    return pl.Series("key", text_keys(ids.to_list()))


class _Run:
    """Ids are looked up as an Enum, whose hash table is built once and not for each batch."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self.rows, self._places = rows, pl.Enum(rows["patient_id"])

    def keys(self, ids: pl.Series) -> pl.Series:
        return self.rows["key"].gather(ids.cast(self._places, strict=False).to_physical())


class Roster:
    """Runs of like length are merged, so that adding a batch does not cost as much as all before it."""

    def __init__(self) -> None:
        self._runs: list[_Run] = []

    def ids(self) -> list[pl.DataFrame]:
        return [run.rows.select("patient_id") for run in self._runs]

    def add(self, ids: pl.Series, keys: pl.Series | None = None) -> None:
        """Add ids that are distinct and new."""
        rows = pl.DataFrame({"patient_id": ids, "key": keys_of(ids) if keys is None else keys})
        while self._runs and self._runs[-1].rows.height <= 2 * rows.height:
            rows = pl.concat([self._runs.pop().rows, rows], rechunk=True)
        if rows.height:
            self._runs.append(_Run(rows))

    def meet(self, ids: pl.Series) -> None:
        """Add those that are new."""
        self.add(ids.filter(self.keys(ids).is_null()).drop_nulls().unique())

    def keys(self, ids: pl.Series) -> pl.Series:
        """Null for an id that is not listed."""
        found = [run.keys(ids) for run in self._runs] or [pl.Series("key", dtype=pl.UInt64).clear(len(ids))]
        return reduce(pl.Series.fill_null, found)
