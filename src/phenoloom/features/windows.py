"""Features of windows: distinct days with each variable and term cluster, and summaries of lab values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse

from phenoloom.cohorts.windows import Windows, by_shard
from phenoloom.features.timelines import Timelines
from phenoloom.records.store import Records, Shard
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.shards import map_shards
from phenoloom.runtime.shelf import Shelf

# `kind` is diagnosis, procedure, drug, lab, term, relative or cluster. `cluster` is a term's cluster variable.
# `share` of the training patients had the variable; `mean` and `sd` are a measured lab's.
VARIABLES = pl.Schema(
    {
        **dict.fromkeys(("variable", "label", "kind", "cluster"), pl.String()),
        **dict.fromkeys(("share", "mean", "sd"), pl.Float64()),
    }
)
NOTE_KINDS = ("term", "relative", "cluster")
_value = pl.col("value")
_SUMMARIES = {"lowest": _value.min(), "highest": _value.max(), "mean": _value.mean(), "last": _value.last()}
# Zero marks a missing feature, so a measured zero is stored as the nearest value that LightGBM tells from it.
_MEASURED_ZERO = 1e-30


@dataclass(frozen=True)
class WindowFeatures:
    variables: pl.DataFrame  # VARIABLES
    days: int  # in a window

    @cached_property
    def _numbered(self) -> pl.DataFrame:
        variables = self.variables.with_row_index("column")
        clusters = variables.select(cluster="variable", cluster_column="column")
        measured = pl.col("mean").is_not_null()
        first_summary = len(variables) + (measured.cum_sum().cast(pl.Int64) - 1) * len(_SUMMARIES)
        return variables.join(clusters, on="cluster", how="left", maintain_order="left").select(
            "variable", "column", "cluster_column", first_summary=pl.when(measured).then(first_summary)
        )

    @cached_property
    def columns(self) -> pl.DataFrame:
        """Each feature's `variable`, `summary` (days, lowest, highest, mean or last), `label` and `kind`."""
        named = self.variables.select("variable", "label", "kind", "mean")
        summaries = named.drop_nulls("mean").join(
            pl.DataFrame({"summary": list(_SUMMARIES)}), how="cross", maintain_order="left_right"
        )
        summaries = summaries.with_columns(label=pl.format("{} ({})", "label", "summary"))
        tested = pl.when(kind="lab").then(pl.col("label") + " (days tested)").otherwise("label")
        return pl.concat([named.with_columns(label=tested, summary=pl.lit("days")), summaries]).drop("mean")

    def of_rows(self, shard: Shard, rows: pl.DataFrame, timelines: Timelines) -> sparse.csr_array:
        """Rows x features, for a shard's rows of `key` and `date`."""
        matrix, of_row = self.of_windows(shard, rows, timelines)
        return matrix[of_row]

    def of_sets(
        self, records: Records, timelines: Timelines, sets: Sequence[pl.DataFrame]
    ) -> list[Shelf[sparse.csr_array]]:
        """For each set of rows in the order of `key`, its features in each shard. Shared windows are read once."""
        every = pl.concat(rows.select("key", "date", set=number) for number, rows in enumerate(sets))
        tasks = by_shard(records, every.sort("key", maintain_order=True))
        shelves = [Shelf[sparse.csr_array](len(tasks)) for _ in sets]

        def put(task: tuple[int, tuple[Shard, pl.DataFrame]]) -> None:
            place, (shard, rows) = task
            matrix, window = self.of_windows(shard, rows, timelines)
            for number, shelf in enumerate(shelves):
                shelf[place] = matrix[window[rows["set"].to_numpy() == number]]

        map_shards(put, enumerate(tasks), "Features")
        return shelves

    def of_windows(
        self, shard: Shard, rows: pl.DataFrame, timelines: Timelines
    ) -> tuple[sparse.csr_array, Array]:
        """The features of the distinct windows among a shard's rows, and each row's window."""
        windows = Windows.of(rows, self.days)
        return self._matrix(timelines.of(shard, rows["key"].unique()), windows), windows.of_row

    def _matrix(self, timelines: pl.DataFrame, windows: Windows) -> sparse.csr_array:
        events = timelines.join(self._numbered, on="variable", maintain_order="left").drop("variable")
        clusters = events.drop_nulls("cluster_column").group_by("key", "day", column="cluster_column")
        days = pl.concat([events, clusters.agg(pl.col("known").min())], how="diagonal")
        event, window = windows.holding(*(days[name].to_numpy() for name in ("key", "day", "known")))
        entries = [(window, days["column"].to_numpy()[event], np.ones(len(event), np.float32))]
        results = days.select("first_summary", _value.cast(pl.Float64))[event].with_columns(window=window)
        summaries = results.drop_nulls().group_by("window", "first_summary").agg(**_SUMMARIES)
        for offset, name in enumerate(_SUMMARIES):
            values = summaries[name].replace(0, _MEASURED_ZERO).cast(pl.Float32).to_numpy()
            entries.append(
                (summaries["window"].to_numpy(), summaries["first_summary"].to_numpy() + offset, values)
            )
        row, column, data = map(np.concatenate, zip(*entries, strict=True))
        return sparse.csr_array((data, (row, column)), shape=(len(windows), len(self.columns)))


def dense(features: sparse.csr_array) -> Array:
    """The same features, with NaN where one is missing, as trees take them."""
    values: Array = features.toarray()
    values[values == 0] = np.nan
    return values
