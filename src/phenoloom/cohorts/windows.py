"""Windows of a record, each of which ends on the date of a prediction. A patient may have many."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from phenoloom.records.store import Records, Shard
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.shards import map_shards

_DAYS = 1 << 32  # apart on one axis, so that one search serves all patients


def day_number(time: str | pl.Expr) -> pl.Expr:
    return (pl.col(time) if isinstance(time, str) else time).cast(pl.Date).cast(pl.Int32)


@dataclass(frozen=True)
class Windows:
    """The distinct windows among some rows of `key` and `date`. Each is `days` long, and holds its date."""

    keys: Array  # of the patients, in order
    ends: Array
    days: int
    of_row: Array  # each given row's window

    @classmethod
    def of(cls, rows: pl.DataFrame, days: int) -> Windows:
        keys, patient = np.unique(rows["key"].to_numpy(), return_inverse=True)
        last = rows.select(day_number("date")).to_series().to_numpy()
        ends, of_row = np.unique(patient.astype(np.int64) * _DAYS + last, return_inverse=True)
        return cls(keys, ends, days, of_row)

    def __len__(self) -> int:
        return len(self.ends)

    def holding(self, key: Array, day: Array, known: Array) -> tuple[Array, Array]:
        """Every pair of an event and a window in which it happened, and by whose end it was `known`."""
        patient = np.searchsorted(self.keys, key)
        wanted = np.flatnonzero(patient < len(self.keys))
        wanted = wanted[self.keys[patient[wanted]] == key[wanted]]
        origin = patient[wanted].astype(np.int64) * _DAYS
        first = np.searchsorted(self.ends, origin + np.maximum(day[wanted], known[wanted]))
        count = np.maximum(np.searchsorted(self.ends, origin + day[wanted] + self.days) - first, 0)
        return np.repeat(wanted, count), np.repeat(first - count.cumsum() + count, count) + np.arange(
            count.sum()
        )


def by_shard(records: Records, rows: pl.DataFrame) -> list[tuple[Shard, pl.DataFrame]]:
    """Each shard, and its patients' rows. These are in the order of `key`."""
    shards = records.shards()
    starts = rows["key"].search_sorted(pl.concat(shard.patients["key"].head(1) for shard in shards), "left")
    bounds = [0, *starts.to_list()[1:], rows.height]
    return [(shard, rows[bounds[at] : bounds[at + 1]]) for at, shard in enumerate(shards)]


def map_rows[R](
    records: Records,
    rows: pl.DataFrame,
    function: Callable[[Shard, pl.DataFrame], R],
    label: str | None = None,
) -> list[R]:
    return map_shards(lambda task: function(*task), by_shard(records, rows), label)
