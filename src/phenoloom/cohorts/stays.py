"""Hospital stays: which visits count, how they end, and the events inside them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

import numpy as np
import polars as pl

from phenoloom.cohorts.cohort import among
from phenoloom.cohorts.events import visit_kinds
from phenoloom.records.schema import EXTRA, TIME
from phenoloom.records.store import Records, Shard
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import Unsupported
from phenoloom.runtime.seeds import mix
from phenoloom.runtime.shards import map_shards

WHOLE_RECORD = "record"
_NOT_STAYS = ("outpatient", "emergency", "ambulatory", "wellness", "urgentcare", "virtual", "home")
_REMEDY = (
    f"Name a kind of visit with --stays, or take each whole record as one stay with --stays {WHOLE_RECORD}."
)
_PART_STAYS = 5_000
_TICK = timedelta(microseconds=1)
_start, _end, _until = pl.col("start"), pl.col("end"), pl.col("until")


def _is_date(time: pl.Expr) -> pl.Expr:
    return time == time.dt.truncate("1d")


def _latest(time: pl.Expr) -> pl.Expr:
    """A time of exactly midnight may be a bare date, and so stand for any instant of that day."""
    return pl.when(_is_date(time)).then(time + (timedelta(days=1) - _TICK)).otherwise(time)


@dataclass(frozen=True)
class StayShard:
    """The stays of one shard's patients."""

    shard: Shard
    stays: pl.DataFrame

    def events(self, table: str, *columns: str) -> pl.DataFrame:
        """The events inside the stays, each with its `stay` (a row of `stays`) and `hours` since that began."""
        stays = self.stays.select("patient_id", "start", "until", "known_by").with_row_index("stay")
        time, latest = pl.col("time"), pl.col("latest")
        return (
            self.shard.scan(table)
            .select("patient_id", "time", *columns, latest=_latest(time))
            .drop_nulls("time")
            .sort("latest")
            .join_asof(
                stays.lazy().sort("start"),
                left_on="latest",
                right_on="start",
                by="patient_id",
                check_sortedness=False,
            )
            .filter(time <= _until, (latest <= pl.col("known_by")).fill_null(True))
            .select("stay", *columns, hours=hours_between(_start, time).clip(0))
            .collect()
        )

    def codes(self, table: str) -> pl.DataFrame:
        """stay, system and code: dated inside the stay, or coded for a visit that overlaps it."""
        stays = self.stays.lazy().select("patient_id", "start", "until").with_row_index("stay")
        visits = (
            self.shard.scan("visits")
            .join(stays, on="patient_id")
            .filter(pl.col("time") <= _until, pl.coalesce(_end, "time") >= _start)
            .select("patient_id", "visit_id", "stay")
        )
        coded = self.shard.scan(table).join(visits, on=["patient_id", "visit_id"])
        dated = self.events(table, "system", "code").drop("hours")
        return pl.concat([dated, coded.select(dated.columns).collect()]).unique()


def stay_keys(stays: pl.DataFrame) -> Array:
    """A key for each stay's random draws."""
    return np.asarray(stays["key"].to_numpy() ^ mix(stays["start"].dt.epoch("us").to_numpy()))


def hours_between(start: pl.Expr, end: pl.Expr) -> pl.Expr:
    return (end - start).dt.total_microseconds() / 3.6e9


@dataclass(frozen=True)
class Stays:
    """`table` has a row for each stay, in the order of the patients and then of time.

    It holds the patient's key, shard, birth, sex, race, death and split; visit_id, start, end (null where it is
    not known) and died; `visits`, how many were merged into it; and the user's own columns. Its events are
    those from `start` to `until` and, where that is set, certainly no later than `known_by`.
    """

    records: Records
    table: pl.DataFrame

    def __len__(self) -> int:
        return self.table.height

    def keep(self, stays: pl.Expr | pl.Series) -> Stays:
        table = self.table.filter(stays)
        return Stays(self.records.keep(among(table)), table)

    def map[R](self, function: Callable[[StayShard], R], label: str | None = None) -> list[R]:
        """Results in the order of `table`."""
        return map_shards(function, self.parts(), label)

    def parts(self) -> list[StayShard]:
        """A shard of many short stays is divided, as features are matrices of stays x tokens."""
        shards = {shard.patients["shard"].first(): shard for shard in self.records.shards()}
        first_of_patient = pl.when(pl.col("patient_id").is_first_distinct()).then(pl.int_range(pl.len()))
        table = self.table.with_columns(_part=first_of_patient.forward_fill().over("shard") // _PART_STAYS)
        return [
            StayShard(shards[part["shard"][0]], part.drop("_part"))
            for part in table.partition_by("shard", "_part")
        ]

    def first_hours(self, hours: float) -> Stays:
        """The stays that were still open after so many hours, cut to what was known before then."""
        span = timedelta(hours=hours)
        # A stay without an end counts as open where its record reaches the last quarter of the span.
        lasted = pl.when(_end.is_null()).then(_until >= _start + 0.75 * span).otherwise(_end >= _start + span)
        alive = (_latest(pl.col("death")) >= _start + span).fill_null(True)
        reached = (pl.col("known_by") >= _start + span).fill_null(True)
        cutoff = _start + (span - _TICK)
        stays = self.keep(lasted & alive & reached)
        return replace(stays, table=stays.table.with_columns(until=cutoff, known_by=cutoff))


def stay_kinds(records: Records, wanted: str) -> list[str | None]:
    """The kinds of visit that --stays stands for in this data. None is a visit of no stated kind."""
    if records.provenance.time_kind == "none":
        raise Unsupported("Journeys are the events of a stay in time order, and this data has no times.")
    if (wanted := wanted.lower()) == WHOLE_RECORD:
        return [WHOLE_RECORD]
    present = visit_kinds(records).to_list()
    for kind in ("icu", "inpatient") if wanted == "auto" else (wanted,):
        if kind in present:
            return [kind]
    if wanted != "auto":
        raise Unsupported(f"There are no stays: the visits table has none of the kind {wanted!r}. {_REMEDY}")
    if others := [kind for kind in present if kind not in _NOT_STAYS]:
        return others
    lack = "no visit is to intensive care or a ward" if present else "the data has no dated visits"
    raise Unsupported(f"There are no stays: {lack}. {_REMEDY}")


def find_stays(records: Records, kinds: list[str | None]) -> Stays:
    """The visits of these kinds. Those of one patient that overlap or touch become one stay."""
    dated = records.provenance.time_kind != "relative"
    table = records.gather(partial(_stays, kinds=kinds, dated=dated))
    # Where the data never says that anyone survived, it marks deaths only, and a finished stay without one is
    # a survival. Where it does say so, a blank is not known.
    if table["stated"].all():
        table = table.with_columns(died=pl.coalesce("died", pl.when(_end.is_not_null()).then(False)))
    return Stays(records, table.drop("stated")).keep(pl.lit(True))


def _stays(shard: Shard, kinds: list[str | None], dated: bool) -> pl.DataFrame:
    patients = shard.patients.rename({"start": "record_start", "end": "record_end"})
    visits = shard.scan("visits").collect().rename({"time": "start"}).drop_nulls("start")
    if kinds == [WHOLE_RECORD]:
        chosen = shard.patients.drop_nulls("start").select(
            "patient_id", "start", "end", visit_id="patient_id", died=pl.lit(None, pl.Boolean)
        )
    else:
        chosen = visits.filter(
            pl.col("code").is_in(pl.Series(kinds, dtype=pl.String).implode(), nulls_equal=True)
        )
    stays = _with_outcome_of_admission(_merged(chosen), visits)
    if "cutoff" not in patients.columns:
        patients = patients.with_columns(cutoff=pl.lit(None, TIME))
    described = ["key", "shard", "birth", "sex", "race", "death", "split", "record_end", "cutoff"]
    described += [name for name in patients.columns if name.startswith(EXTRA) and name not in stays.columns]
    stays = stays.join(
        patients.select("patient_id", *filter(patients.columns.__contains__, described)), on="patient_id"
    )

    whole_days = _is_date(_start) & _is_date(_end) & dated
    following = _start.shift(-1).over("patient_id") - _TICK
    open_end = pl.max_horizontal(_start, pl.coalesce(following, "record_end"))
    until = pl.when(whole_days).then(_latest(_end)).otherwise(pl.coalesce(_end, open_end))
    died_then = pl.col("death") <= pl.max_horizontal(_until, _latest(_until.dt.truncate("1d")))
    numbered = pl.format("{}/{}", "patient_id", pl.int_range(1, pl.len() + 1).over("patient_id"))
    return (
        stays.sort("key", "patient_id", "start")
        .with_columns(until=until, visit_id=pl.coalesce("visit_id", numbered), stated=pl.col("died"))
        .with_columns(died=pl.coalesce("died", died_then))
        .drop("record_end")
        .rename({"cutoff": "known_by"})
    )


def _merged(visits: pl.DataFrame) -> pl.DataFrame:
    """A merged stay has the id and the user's columns of its first visit."""
    own = [name for name in visits.columns if name.startswith(EXTRA)]
    reached = pl.max_horizontal(_start, _end).cum_max().shift().over("patient_id")
    visits = visits.with_columns(end=pl.when(_end >= _start).then(_end))
    visits = visits.sort("patient_id", "start", "visit_id", "end", *own)
    return (
        visits.group_by("patient_id", (_start > reached).fill_null(True).cum_sum().alias("stay"))
        .agg(pl.col("visit_id", "start", *own).first(), pl.col("end", "died").max(), visits=pl.len())
        .drop("stay")
    )


def _with_outcome_of_admission(stays: pl.DataFrame, visits: pl.DataFrame) -> pl.DataFrame:
    """A stay that does not say how it ended has the outcome of the admission in which it began."""
    admissions = visits.drop_nulls("died").select("patient_id", admitted=_start, left=_end, outcome="died")
    outcomes = (
        stays.filter(pl.col("died").is_null())
        .join(admissions, on="patient_id")
        .filter(_start.is_between("admitted", "left"))
        .group_by("patient_id", "start")
        .agg(pl.col("outcome").max())
    )
    stays = stays.join(outcomes, on=["patient_id", "start"], how="left")
    return stays.with_columns(died=pl.coalesce("died", "outcome")).drop("outcome")
