"""Each patient's first admission, and what had been coded by its end."""

from functools import partial

import polars as pl

from phenoloom.cohorts.events import matching_events, visit_kinds
from phenoloom.records.schema import EXTRA
from phenoloom.records.store import Records, Shard
from phenoloom.vocab.code_sets import CodeSet

DAY = pl.duration(days=1, time_unit="us")
_ADMISSIONS = ["inpatient", "icu"]


def admission_rule(records: Records, strictest: str | None = None) -> str:
    """What stands for an admission here: an "admission" if the data has any, else a "visit", else a "test".

    A saved model names its own rule as the `strictest`, so that it sees new patients as it saw its own.
    """
    kinds = visit_kinds(records)
    found = "admission" if kinds.is_in(_ADMISSIONS).any() else "visit" if len(kinds) else "test"
    return max(found, strictest or found, key=["admission", "visit", "test"].index)


def first_admissions(records: Records, rule: str) -> pl.DataFrame:
    """For each patient: admitted, discharged, visit_id, died, and the visit's own columns. Null without one."""
    return records.gather(partial(_first_admissions, rule=rule))


def coded_by_discharge(records: Records, codes: CodeSet) -> pl.Series:
    """Whether each patient had the codes by the last day of the admission, or has them attached to it.

    `patients` holds admitted, discharged and visit_id. An undated code counts as history.
    """
    return records.gather(partial(_coded_by_discharge, codes=codes)).to_series()


def _first_admissions(shard: Shard, rule: str) -> pl.DataFrame:
    if rule == "test":
        events = shard.numbered("labs", "start").select(
            "row", "time", "start", end=None, visit_id=None, died=None
        )
    else:
        events = shard.numbered("visits", "start")
        events = events.filter(pl.col("code").is_in(_ADMISSIONS)) if rule == "admission" else events
    first = (
        events.filter(pl.col("time").dt.date() >= pl.col("start").dt.date())
        # Of two that start together, the longer is the admission, and the other a part of it.
        .sort("time", "end", "visit_id", descending=[False, True, False], nulls_last=True)
        .unique("row", keep="first")
        .select(
            "row",
            pl.selectors.starts_with(EXTRA),
            pl.col("visit_id").cast(pl.String),
            pl.col("died").cast(pl.Boolean),
            admitted="time",
            discharged=pl.col("end").cast(pl.Datetime("us")),
        )
    )
    rows = shard.patients.select("patient_id").with_row_index("row")
    return rows.join(first.collect(), on="row", how="left", maintain_order="left").drop("row", "patient_id")


def _coded_by_discharge(shard: Shard, codes: CodeSet) -> pl.DataFrame:
    stays = shard.patients.select(
        "patient_id", stay="visit_id", last_day=pl.coalesce("discharged", pl.col("admitted") + DAY).dt.date()
    )
    time = pl.col("time")
    in_time = time.is_null() | (time.dt.date() <= pl.col("last_day")) | (pl.col("visit_id") == pl.col("stay"))
    cases = matching_events(shard, codes).join(stays, on="patient_id").filter(in_time)["patient_id"]
    return stays.select(label=pl.col("patient_id").is_in(cases.implode()))
