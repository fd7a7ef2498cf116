"""One pass over the shards, which leaves small tables of sums for the checks to read."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache, partial

import polars as pl

from phenoloom.audit.ranges import tally_values
from phenoloom.records.store import Records, Shard
from phenoloom.runtime.shards import merge_shards
from phenoloom.vocab.grouping import Grouping

Survey = Mapping[str, pl.DataFrame]

# Each table of sums, and the columns that name its rows. A patient lies in one shard, so their counts add.
_KEYS = {
    "tables": ["table"],  # rows, patients, and the rows that fail each check
    "variables": ["table", "variable"],  # rows, patients, fingerprint
    "codes": ["system", "code"],  # rows of diagnoses
    "values": ["code", "value"],  # see ranges.tally_values
    "units": ["code", "unit"],
    "activity": ["table", "quarter"],  # rows, patients
    "frequencies": ["variable", "quarter"],  # rows of diagnoses
    "levels": ["code", "quarter"],  # patients, and their labs' median and spread, both times patients
}

_OF_PATIENT = ("birth", "age_masked", "death", "start")
_time = pl.col("time")
_rows = pl.len().cast(pl.Int64).alias("rows")
_patients = pl.col("row").n_unique().cast(pl.Int64).alias("patients")


def survey(records: Records, tables: Sequence[str]) -> Survey:
    """A table of sums is absent where the data has nothing to put in it."""
    return _add(*(_table_sums(records, table) for table in tables))


def _table_sums(records: Records, table: str) -> Survey:
    """Every study audits the whole dataset, so the last dataset's sums are kept for the next study."""
    dataset = (records.files, records.provenance.fingerprint, records.provenance.time_kind)
    kept = _kept_sums(dataset) if records.whole else {}
    if table not in kept:
        step = partial(_survey, table=table, calendar=records.provenance.time_kind == "calendar")
        kept[table] = merge_shards(step, records.shards(), _add, f"Checking {table}")
    return kept[table]


@lru_cache(maxsize=1)
def _kept_sums(_dataset: Hashable) -> dict[str, Survey]:
    return {}


def _add(*parts: Survey) -> Survey:
    stacked = {name: [part[name] for part in parts if name in part] for name in _KEYS}
    return {name: pl.concat(rows).group_by(_KEYS[name]).sum() for name, rows in stacked.items() if rows}


def _survey(shard: Shard, table: str, calendar: bool) -> Survey:
    events = shard.numbered(table, *_OF_PATIENT).collect()
    if events.is_empty():
        return {}
    named = pl.lit(table).alias("table")
    sums = {"tables": events.select(named, _rows, _patients, **_faults(table, events.columns))}
    if table not in ("notes", "visits"):
        events = Grouping("ccs").with_variables(table, events)
        # Variables with the same occasions have the same sum of their hashes.
        occasion = (pl.struct("patient_id", "time", "visit_id").hash() // 2**32).cast(pl.Int64)
        counts = events.with_columns(fingerprint=occasion if table == "diagnoses" else pl.lit(0, pl.Int64))
        sums["variables"] = counts.group_by(named, "variable").agg(_rows, _patients, pl.sum("fingerprint"))
    if table == "diagnoses":
        sums["codes"] = events.group_by("system", "code").agg(_rows)
    if table == "labs":
        sums["values"] = tally_values(events)
        sums["units"] = events.group_by("code", "unit").agg(_rows)
    return sums | _by_quarter(table, events) if calendar else sums


def _faults(table: str, columns: Sequence[str]) -> dict[str, pl.Expr]:
    # Rows with neither time nor visit may well be repeats that happened.
    placed = _time.is_not_null() | pl.col("visit_id").is_not_null()
    whole_row = pl.struct(pl.exclude("patient_id", *_OF_PATIENT)).hash().filter(placed)
    day = _time.dt.date()
    faults = {
        "duplicates": whole_row.len() - whole_row.n_unique(),
        "before_birth": ((day < pl.col("birth").dt.date()) & ~pl.col("age_masked")).sum(),
        # A discharge, and the results of the last samples, may be entered the day after.
        "after_death": (day > pl.col("death").dt.date() + pl.duration(days=1)).sum(),
        "reversed": (pl.col("end").dt.date() < day).sum() if "end" in columns else pl.lit(0),
    }
    return {name: count.cast(pl.Int64) for name, count in faults.items()}


def _by_quarter(table: str, events: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Quarters count from year 0. History from before follow-up is always thinner, and is left out."""
    quarter = _time.dt.year() * 4 + _time.dt.quarter() - 1
    events = events.filter(_time >= pl.col("start")).with_columns(quarter=quarter, table=pl.lit(table))
    sums = {"activity": events.group_by("table", "quarter").agg(_rows, _patients)}
    if table == "diagnoses":
        sums["frequencies"] = events.group_by("variable", "quarter").agg(_rows)
    if table == "labs":
        value = pl.col("value")
        levels = (
            events.filter(value.is_finite())
            .group_by("code", "quarter")
            .agg(_patients, median=value.median(), spread=value.quantile(0.75) - value.quantile(0.25))
        )
        sums["levels"] = levels.with_columns(pl.col("median", "spread") * pl.col("patients"))
    return sums
