"""Keeping a few wild lab values from driving a fit.

    bounds, _ = bounds_and_units(training, min_cell)       # or Bounds.of_columns(X_train, names, min_cell)
    labs = bounds.clean(shard.scan("labs").collect())      # or X = bounds.clean_columns(X, names)
    saved = bounds.to_json()

A sentinel (9999, -1), an impossible value (pH 735) or one far beyond all others becomes missing. A real
extreme stays, and is pulled in only where it lies four times as far out as the outermost patients.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from phenoloom.audit.ranges import Range, add_tallies, each_tally, plausible_range, tally_column, tally_values
from phenoloom.features.units import lab_units
from phenoloom.records.store import Records, Shard
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.shards import merge_shards

_LIMITS = ("floor", "low", "high", "ceiling")


def _tally(shard: Shard) -> pl.DataFrame:
    return tally_values(shard.scan("labs").select("code", "patient_id", "value").collect())


@dataclass(frozen=True)
class Bounds:
    """Each test's range, by its code in the labs table, or its column's name. An unknown test is left alone."""

    ranges: Mapping[str, Range]

    @classmethod
    def of_columns(cls, training: Array, names: Sequence[str], min_cell: int) -> Bounds:
        """From one row a patient, with NaN where a value is missing. Names may start with `lab:`."""
        tallies = dict(zip(names, map(tally_column, training.T), strict=True))
        return cls(
            {
                name: plausible_range(tally, name.removeprefix("lab:"), None, min_cell)
                for name, tally in tallies.items()
                if tally.highest.sum() >= min_cell
            }
        )

    def clean(self, labs: pl.DataFrame) -> pl.DataFrame:
        """The same rows, with `value` null where it is no result, and within `low` and `high` elsewhere."""
        code, value = pl.col("code"), pl.col("value")
        limits = pl.DataFrame(
            [(name, *each[:4]) for name, each in self.ranges.items()],
            schema={"code": pl.String, **dict.fromkeys(_LIMITS, pl.Float64)},
            orient="row",
        )
        floor, low, high, ceiling = (
            labs.select("code").join(limits, on="code", how="left", maintain_order="left").drop("code")
        )
        wild = ((value < floor) | (value > ceiling)).fill_null(False)
        for mark in {mark for each in self.ranges.values() for mark in each.sentinels}:
            wild |= (value == mark) & code.is_in(
                [n for n, each in self.ranges.items() if mark in each.sentinels]
            )
        kept = value.clip(low.fill_null(-math.inf), high.fill_null(math.inf))
        return labs.with_columns(value=pl.when(~wild).then(kept))

    def clean_columns(self, values: Array, names: Sequence[str]) -> Array:
        """A copy of a matrix, with NaN where a value is no result."""
        cleaned = np.array(values, dtype=np.result_type(values.dtype, np.float32))
        for column, name in zip(cleaned.T, names, strict=True):
            floor, low, high, ceiling, sentinels = self.ranges.get(name, Range())
            column[
                (column < floor) | (column > ceiling) | np.isin(column, np.array(sentinels, column.dtype))
            ] = np.nan
            np.clip(column, low, high, out=column)
        return cleaned

    def to_json(self) -> dict[str, Any]:
        """Plain JSON has no infinity, so a limit that is not set is left out."""
        return {
            name: {limit: at for limit, at in zip(_LIMITS, each[:4], strict=True) if math.isfinite(at)}
            | {"sentinels": list(each.sentinels)}
            for name, each in self.ranges.items()
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Bounds:
        return cls(
            {name: Range(**each | {"sentinels": tuple(each["sentinels"])}) for name, each in saved.items()}
        )


def bounds_and_units(training: Records, min_cell: int) -> tuple[Bounds, dict[str, str]]:
    """What a model saves of the labs. Neither names a test that few patients have."""
    tallies, units = merge_shards(_tally, training.shards(), add_tallies, "Lab ranges"), lab_units(training)
    names = dict(training.labels.filter(pl.col("table") == "labs").select("code", "label").iter_rows())
    ranges = {
        code: plausible_range(tally, names.get(code) or code, units.get(code), min_cell)
        for code, tally in each_tally(tallies)
        if tally.highest.sum() >= min_cell
    }
    return Bounds(ranges), {test: unit for test, unit in units.items() if test in ranges}
