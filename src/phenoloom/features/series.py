"""A cut record as series: each patient's events of one variable, in days from the record's start."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from phenoloom.features.plausible import Bounds
from phenoloom.features.units import in_units
from phenoloom.features.variables import variable_table
from phenoloom.records.schema import DAY_ZERO, TABLES, TIME
from phenoloom.records.store import Records, Shard
from phenoloom.vocab.grouping import Grouping

# The kind of curve that each table's variables get.
KINDS = {"labs": "lab", "diagnoses": "code", "procedures": "code", "medications": "drug"}


def days_since_start(time: str) -> pl.Expr:
    return (pl.col(time) - pl.col("start")).dt.total_seconds() / 86_400


def cut_at_end(records: Records, at: pl.Expr | None = None) -> Records:
    """Everyone, cut `at` a time or, where that is null, at their record's end. An empty record has no age."""
    at = pl.col("end") if at is None else pl.coalesce(at, "end")
    dated = records.with_columns(pl.when(at.is_not_null()).then("birth").alias("birth"))
    return dated.cut(at.fill_null(pl.lit(DAY_ZERO, TIME)))


def differs(*columns: str) -> pl.Expr:
    """Whether a row differs from the one above it."""
    return pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in columns)


def _in_series(events: pl.DataFrame) -> pl.DataFrame:
    """A shard's events are in time order already, and one stable sort on one key keeps that."""
    return events.sort(pl.col("row").cast(pl.Int64) * 2**32 + pl.col("column"), maintain_order=True)


def _merged(events: pl.DataFrame, value: pl.Expr) -> pl.DataFrame:
    """In series, with one `value` for events at the same time."""
    keys = "row", "column", "day"
    events = _in_series(events)
    first = events.select(differs(*keys)).to_series()
    if first.all():
        return events
    times = events.group_by(first.cum_sum().set_sorted().alias("time"), maintain_order=True)
    return events.filter(first).with_columns(times.agg(value=value)["value"])


@dataclass(frozen=True)
class SeriesReader:
    grouping: Grouping
    bounds: Bounds
    units: Mapping[str, str]  # by test: the unit that `bounds` and the model expect

    def read(self, shard: Shard, table: str, columns: pl.DataFrame) -> pl.DataFrame:
        """row, column, day and value, in that order and without repeated times.

        `columns` gives the system, code and `column` of what is wanted. `value` is a lab's result, or the last
        day of a drug's course where that is known.
        """
        named = [name for name in ("system", "code") if name in TABLES[table]]
        events = shard.numbered(table, "start").join(
            columns.lazy().select(*named, "column"), on=named, nulls_equal=True, maintain_order="left"
        )
        events, keys = events.with_columns(day=days_since_start("time")), ["row", "column", "day"]
        value = pl.col("value")
        if table == "labs":
            labs = in_units(events.select(*keys, "code", "unit", "value").collect(), self.units)
            return _merged(self.bounds.clean(labs).select(*keys, value).drop_nulls("value"), value.median())
        if table == "medications":
            courses = events.select(*keys, value=days_since_start("end")).collect()
            return _merged(courses, pl.when(value.is_not_null().all()).then(value.max()))
        # A code counts once a day, and all its history before the record starts counts once, at the start.
        date = pl.max_horizontal("time", "start").dt.date()
        dated = events.select("row", "column", pl.col("day").clip(0), date=date).collect()
        return (
            _in_series(dated)
            .filter(differs("row", "column", "date"))
            .select(*keys, value=pl.lit(None, pl.Float64))
        )

    def codes(self, records: Records) -> pl.DataFrame:
        """table, system, code, variable and label of every code in the records."""
        return pl.concat(
            variable_table(records, table, self.grouping).select(
                "system", "code", "variable", "label", table=pl.lit(table)
            )
            for table in KINDS
        )
