"""Which patients have the events of a code set, and when."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from phenoloom.records.schema import TABLES
from phenoloom.records.store import Records, Shard
from phenoloom.sources.side_table import read_side_table, read_side_text
from phenoloom.vocab.code_sets import CodeSet, parse_code_set

CLINICAL_TABLES = ("diagnoses", "procedures", "labs", "medications", "notes", "terms")


def code_set(text: str) -> CodeSet:
    """The codes that an option lists, or that the file it names holds."""
    return parse_code_set(
        text, lambda path: read_side_text(path) if path.suffix.lower() == ".txt" else read_side_table(path)
    )


def matching_events(shard: Shard, codes: CodeSet) -> pl.DataFrame:
    """patient_id, time and visit_id of the shard's events in the code set."""
    return pl.concat(_matching(shard, table, codes) for table in codes.tables)


def _matching(shard: Shard, table: str, codes: CodeSet) -> pl.DataFrame:
    events = shard.scan(table)
    if table == "terms":  # "No fever" and "mother had gout" are not the patient's.
        events = events.filter(pl.col("sentiment") == "present", pl.col("family_member").is_null())
    keys = [name for name in ("system", "code") if name in TABLES[table]]
    rows = events.select("patient_id", "time", "visit_id", *keys).collect()
    distinct = rows.select(keys).unique()
    wanted = distinct.filter(codes.matches(table, distinct))
    return rows.join(wanted, on=keys, how="semi", nulls_equal=True).drop(keys)


def _occurrences(shard: Shard, codes: CodeSet) -> pl.DataFrame:
    time = pl.col("time")
    found = (
        matching_events(shard, codes)
        .group_by("patient_id")
        .agg(
            first=time.min(),
            last=time.max(),
            days=time.dt.date().drop_nulls().n_unique()
            + pl.col("visit_id").filter(time.is_null()).n_unique(),
        )
    )
    return shard.aligned(found).with_columns(pl.col("days").fill_null(0))


def occurrences(records: Records, codes: CodeSet) -> pl.DataFrame:
    """For each row of `records.patients`: the `first` and `last` time of the codes, and on how many `days`.

    Undated events count once for each encounter.
    """
    return records.gather(partial(_occurrences, codes=codes))


def _event_counts(shard: Shard, tables: Sequence[str]) -> pl.DataFrame:
    events = pl.concat(shard.scan(table).select("patient_id") for table in tables)
    return shard.aligned(events.group_by("patient_id").len("events").collect())


def event_counts(records: Records, tables: Sequence[str] = CLINICAL_TABLES) -> pl.Series:
    """How many rows each patient has in these tables."""
    return records.gather(partial(_event_counts, tables=tables))["events"].fill_null(0)


def _visit_kinds(shard: Shard) -> pl.DataFrame:
    return shard.scan("visits").drop_nulls("time").select("code").unique().collect()


def visit_kinds(records: Records) -> pl.Series:
    """The kinds of the dated visits, sorted. Null is a visit of no stated kind."""
    return records.gather(_visit_kinds)["code"].unique().sort()
