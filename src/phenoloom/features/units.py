"""The unit of each lab test, and results brought to the units that a model expects."""

from collections.abc import Mapping

import polars as pl

from phenoloom.records.store import Records, Shard
from phenoloom.vocab.units import conversion


def _units(shard: Shard) -> pl.DataFrame:
    return shard.scan("labs").select("code", "unit").drop_nulls().unique().collect()


def lab_units(records: Records) -> dict[str, str]:
    """The unit of each test that has one."""
    return dict(sorted(records.tally(_units, ["code", "unit"]).rows()))


def in_units(labs: pl.DataFrame, units: Mapping[str, str]) -> pl.DataFrame:
    """At another site a test may come in another unit. A result that cannot be converted is no result."""
    for test, unit in labs.select("code", "unit").drop_nulls().unique().iter_rows():
        if unit != units.get(test, unit):
            factor, offset = conversion(test, unit, units[test]) or (None, None)
            converted = pl.col("value") * pl.lit(factor, pl.Float64) + pl.lit(offset, pl.Float64)
            labs = labs.with_columns(value=pl.when(code=test).then(converted).otherwise("value"))
    return labs
