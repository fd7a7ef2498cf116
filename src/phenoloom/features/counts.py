"""How often each patient had each disease group, and their exposure by sex and single year of age."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import polars as pl
from scipy import sparse

from phenoloom.cohorts.windows import day_number
from phenoloom.records.schema import DAY_ZERO, DAYS_PER_YEAR, TABLES
from phenoloom.records.store import Records, Shard
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.shelf import Shelf
from phenoloom.vocab.grouping import Grouping

type Unit = Literal["years", "encounters"]

# A stratum is a sex (F, M, unknown) by an age (0 to 110 and over, then unknown).
SEXES = ("F", "M")
AGES = 111
STRATA = (len(SEXES) + 1, AGES + 1)
_STAYS = ["inpatient", "icu", "emergency"]


@dataclass(frozen=True)
class DiagnosisCounts:
    variables: list[str]
    observed: sparse.csr_array  # patients x variables: days, or without dates encounters
    exposure: sparse.csr_array  # patients x strata: years or encounters
    stratum_events: sparse.csr_array  # strata x variables
    stratum_exposure: Array
    stratum_ends: Array  # 2 x strata: the patients whose exposure starts in each, and those whose ends there
    sex_patients: sparse.csr_array  # sexes x variables: how many patients had it

    @property
    def patients(self) -> Array:
        """How many patients had each variable."""
        return np.asarray(self.sex_patients.sum(axis=0)).astype(np.int64)

    def only(self, variables: Sequence[str]) -> DiagnosisCounts:
        """These columns in this order, with zeros for those not seen."""
        if list(variables) == self.variables:
            return self
        wanted = {name: column for column, name in enumerate(variables)}
        moves = np.array(
            [(i, wanted[name]) for i, name in enumerate(self.variables) if name in wanted], np.int32
        )
        old, new = moves.reshape(-1, 2).T
        pick = _added_up(old, new, (len(self.variables), len(wanted)))
        return replace(
            self,
            variables=list(variables),
            observed=(self.observed @ pick).sorted_indices(),
            stratum_events=self.stratum_events @ pick,
            sex_patients=self.sex_patients @ pick,
        )

    def rows(self, rows: Array | slice) -> DiagnosisCounts:
        """Some patients' rows. The totals stay those of all."""
        return replace(self, observed=self.observed[rows], exposure=self.exposure[rows])

    def totals(self) -> DiagnosisCounts:
        """Without the patients' rows, which rates do not need."""
        return replace(self, observed=self.observed[:0], exposure=self.exposure[:0])


def joined(*parts: DiagnosisCounts) -> DiagnosisCounts:
    """The rows of one after the other, and the totals of all."""
    variables = sorted({name for part in parts for name in part.variables})
    parts = tuple(part.only(variables) for part in parts)
    return DiagnosisCounts(
        variables,
        sparse.vstack([part.observed for part in parts], format="csr"),
        sparse.vstack([part.exposure for part in parts], format="csr"),
        sum(part.stratum_events for part in parts),
        np.sum([part.stratum_exposure for part in parts], axis=0),
        np.sum([part.stratum_ends for part in parts], axis=0),
        sum(part.sex_patients for part in parts),
    )


@dataclass(frozen=True)
class Counted:
    """The counts of any number of patients. Their rows stay on disk."""

    shards: Shelf[DiagnosisCounts]
    totals: DiagnosisCounts

    @staticmethod
    def of(records: Records, grouping: Grouping, unit: Unit) -> Counted:
        count = partial(shard_counts, grouping=grouping, unit=unit)
        shards = Shelf.of(count, records.shards(), "Counting diagnoses")
        return Counted(shards, shards.sum(DiagnosisCounts.totals, add=joined))

    def only(self, variables: Sequence[str]) -> Counted:
        return Counted(self.shards.then(lambda counts: counts.only(variables)), self.totals.only(variables))

    def first(self, patients: int) -> DiagnosisCounts:
        """The rows of the first patients, who are a random sample."""
        parts = []
        for counts in self.shards:
            parts.append(counts.rows(slice(patients)))
            if (patients := patients - counts.observed.shape[0]) <= 0:
                break
        return joined(*parts).only(self.totals.variables)


def shard_counts(shard: Shard, grouping: Grouping, unit: Unit) -> DiagnosisCounts:
    return Occasions.of(shard, grouping, unit).counts()


@dataclass(frozen=True)
class Occasions:
    """A shard's distinct (patient, variable, occasion) within follow-up. Times are days, as numbers."""

    variables: list[str]
    events: pl.DataFrame  # row, column, day, occasion, stratum
    people: pl.DataFrame  # sex (a number), born, first, last
    unit: Unit

    @staticmethod
    def of(shard: Shard, grouping: Grouping, unit: Unit) -> Occasions:
        people = _people(shard)
        rows = (
            shard.numbered("diagnoses")
            .select("row", "system", "code", "visit_id", day=day_number("time"))
            .collect()
        )
        # An undated diagnosis falls on its visit, and without a visit on an occasion of its own.
        undated = pl.coalesce(pl.col("visit_id").rank("dense"), pl.len() + pl.int_range(pl.len()))
        occasion = pl.col("day").cast(pl.Int64)
        if unit == "encounters" and rows["day"].has_nulls():
            occasion = pl.coalesce(occasion, undated.cast(pl.Int64) + 2**32)
        rows = rows.select("row", "system", "code", "day", occasion=occasion).drop_nulls("occasion")
        events = grouping.with_variables("diagnoses", rows)
        variables = events["variable"].unique().sort()
        column = pl.col("variable").cast(pl.Enum(variables)).to_physical().cast(pl.Int32)
        events = events.select("row", "day", "occasion", column=column).unique(["row", "column", "occasion"])
        own = people[events["row"]]
        day = pl.coalesce("day", own["first"], pl.lit(DAY_ZERO).dt.epoch("d"))
        age = ((day - own["born"]) / DAYS_PER_YEAR).clip(0, AGES - 1).cast(pl.Int32).fill_null(AGES)
        events = events.with_columns(stratum=own["sex"] * STRATA[1] + age)
        return Occasions(variables.to_list(), events, people, unit).between(people["first"], people["last"])

    def between(self, first: pl.Series, last: pl.Series) -> Occasions:
        """Follow-up narrowed to each patient's own days, both included. Undated events stay."""
        rows = self.events["row"]
        inside = pl.col("day").is_between(first.gather(rows), last.gather(rows)).fill_null(True)
        people = self.people.with_columns(first=first, last=last)
        return replace(self, events=self.events.filter(inside), people=people)

    def exposure(self) -> sparse.csr_array:
        """Patients x strata."""
        if self.unit == "years":
            return _person_years(self.people)
        row, stratum = self.events.unique(["row", "occasion"]).select("row", "stratum")
        return _added_up(row.to_numpy(), stratum.to_numpy(), (self.people.height, STRATA[0] * STRATA[1]))

    def counts(self) -> DiagnosisCounts:
        row, column, stratum = (self.events[name].to_numpy() for name in ("row", "column", "stratum"))
        patients, width, strata = self.people.height, len(self.variables), STRATA[0] * STRATA[1]
        observed = _added_up(row, column, (patients, width))
        exposure = self.exposure()
        sex = np.repeat(self.people["sex"].to_numpy(), np.diff(observed.indptr))
        bounds = np.unique(exposure.indptr)
        return DiagnosisCounts(
            self.variables,
            observed,
            exposure,
            _added_up(stratum, column, (strata, width)).astype(np.float64),
            np.bincount(exposure.indices, exposure.data, strata),
            np.array(
                [np.bincount(exposure.indices[at], minlength=strata) for at in (bounds[:-1], bounds[1:] - 1)]
            ),
            _added_up(sex, observed.indices, (STRATA[0], width)).astype(np.float64),
        )


def _added_up(
    rows: Array, columns: Array, shape: tuple[int, int], values: Array | None = None
) -> sparse.csr_array:
    values = np.ones(len(rows), np.float32) if values is None else values.astype(np.float32)
    return sparse.csr_array((values, (rows.astype(np.int32), columns.astype(np.int32))), shape=shape)


def _people(shard: Shard) -> pl.DataFrame:
    patients = shard.patients
    if "cutoff" in patients.columns and not patients["follow_up_stated"].all():
        # An end that was never stated is the last event, and must not be one from after the cut-off.
        times = pl.concat(shard.scan(table).select("patient_id", "time") for table in TABLES)
        seen = times.group_by("patient_id").agg(seen=pl.col("time").max()).collect()
        patients = patients.join(seen, on="patient_id", how="left", maintain_order="left").with_columns(
            end=pl.when("follow_up_stated")
            .then("end")
            .otherwise(pl.min_horizontal("end", pl.coalesce("seen", "start")))
        )
    sex = pl.col("sex").replace_strict(SEXES, range(len(SEXES)), default=len(SEXES), return_dtype=pl.Int32)
    return patients.select(sex, born=day_number("birth"), first=day_number("start"), last=day_number("end"))


def _person_years(people: pl.DataFrame) -> sparse.csr_array:
    """Follow-up cut at each birthday. The last day counts whole, so a single day is not zero."""
    sex, born, first, last = (
        people[name].cast(pl.Float64).to_numpy() for name in ("sex", "born", "first", "last")
    )
    years = np.nan_to_num(last + 1 - first).clip(0) / DAYS_PER_YEAR
    entry = np.nan_to_num((first - born) / DAYS_PER_YEAR)
    youngest, oldest = (
        np.where(np.isnan(born), AGES, age.clip(0, AGES - 1)).astype(np.int64)
        for age in (entry, entry + years)
    )
    ages = (oldest - youngest + 1) * (years > 0)
    row = np.repeat(np.arange(len(sex)), ages)
    age = youngest[row] + np.arange(len(row)) - np.repeat(ages.cumsum() - ages, ages)
    opens = np.where(age == youngest[row], 0, age - entry[row])
    closes = np.where(age == oldest[row], years[row], age + 1 - entry[row])
    return _added_up(row, sex[row] * STRATA[1] + age, (len(sex), STRATA[0] * STRATA[1]), closes - opens)


def undated_share(records: Records) -> float:
    """Of the diagnoses in the first shard, which is a random sample."""
    undated = records.shards()[0].scan("diagnoses").select(pl.col("time").is_null().mean()).collect()
    return float(undated.item() or 0)


def is_undated(records: Records) -> bool:
    return records.provenance.time_kind == "none" or undated_share(records) > 0.5


def exposure_unit(records: Records) -> Unit:
    """Encounters where diagnoses have no dates, or come only from hospital stays with no stated follow-up."""
    if is_undated(records):
        return "encounters"
    if (records.patients["follow_up_stated"].sum() or 0) > len(records) / 2:
        return "years"
    shard = records.shards()[0]
    overnight = pl.col("code").is_null() & (day_number("end") > day_number("time"))
    stays = shard.scan("visits").filter(pl.col("code").is_in(_STAYS) | overnight)
    stays = stays.select(
        "patient_id", day=day_number("time"), until=pl.coalesce(day_number("end"), day_number("time"))
    ).drop_nulls()
    stays = stays.sort("day").with_columns(pl.col("until").cum_max().over("patient_id"))
    days = shard.scan("diagnoses").select("patient_id", day=day_number("time")).drop_nulls().sort("day")
    during = (pl.col("day") <= pl.col("until")).fill_null(False).mean()
    share = days.join_asof(stays, on="day", by="patient_id", check_sortedness=False).select(during).collect()
    return "encounters" if (share.item() or 0) >= 0.9 else "years"
