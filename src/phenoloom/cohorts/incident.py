"""Who may get a first diagnosis, and when they are asked.

Both designs give rows of `key`, `lead`, `index_date`, `label` and `date`: the last day that a prediction sees,
`lead` years and a day before the index date.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from phenoloom.cohorts.care import care_days
from phenoloom.cohorts.cohort import Cohort
from phenoloom.cohorts.entry import is_in_cohort
from phenoloom.cohorts.events import occurrences
from phenoloom.cohorts.outcome_window import Window, censoring_weights, days_from, is_followed
from phenoloom.cohorts.windows import day_number
from phenoloom.records.schema import DAYS_PER_YEAR, TIME, years_between
from phenoloom.records.store import Records
from phenoloom.runtime.seeds import keyed_uniform, mix
from phenoloom.vocab.code_sets import CodeSet

NEXT_YEAR = Window(0, 364)
_RAKING_ROUNDS = 8
_RAKED = 20_000  # controls

_date, _index = pl.col("date"), pl.col("index_date")
_MARGINS = years_between(pl.col("start"), _index.cast(TIME)).floor(), _index.dt.year()


def is_undiagnosed(date: pl.Expr) -> pl.Expr:
    """Without any code of the outcome by the end of that day."""
    return (days_from(date, pl.col("first_code")) > 0).fill_null(True)


@dataclass(frozen=True)
class IncidentDesign:
    outcome: CodeSet
    confirmations: int  # days with the outcome's codes that make a case
    washout: float  # years of follow-up that a prediction needs
    window: float  # years of the record that it sees

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"outcome": vars(self.outcome)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> IncidentDesign:
        return cls(**{**saved, "outcome": CodeSet.restored(**saved["outcome"])})

    @property
    def window_days(self) -> int:
        return int(self.window * DAYS_PER_YEAR)

    def has_history(self, date: pl.Expr) -> pl.Expr:
        return days_from(pl.col("start"), date) + 1 >= max(1, int(self.washout * DAYS_PER_YEAR))

    def with_onsets(self, cohort: Cohort) -> Cohort:
        """Add `first_code`, and `onset`: the same time where the diagnosis is confirmed."""
        found = occurrences(cohort.records, self.outcome)
        onset = found.select(onset=pl.when(pl.col("days") >= self.confirmations).then("first")).to_series()
        cohort = cohort.with_columns(found["first"].alias("first_code"), onset)
        # An undated code cannot be shown to come later.
        dated = (found["days"] == 0) | found["first"].is_not_null()
        return cohort if dated.all() else cohort.require("Any code of the outcome has a date", dated)

    def past_washout(self, cohort: Cohort) -> Cohort:
        last = pl.min_horizontal("vital_end", "death")
        cohort = cohort.require(f"Followed for {self.washout:g} years (the washout)", self.has_history(last))
        clean = self.has_history(pl.col("first_code") - pl.duration(days=1)).fill_null(True)
        return cohort.require(f"No {self.outcome.description} by the end of the washout", clean)

    def yearly(
        self, patients: pl.DataFrame, leads: Sequence[int], end_of_data: datetime | None
    ) -> pl.DataFrame:
        """`at_dates`, on each 31 December."""
        last = pl.min_horizontal("vital_end", "death", "first_code", pl.lit(end_of_data, TIME))
        years = pl.int_ranges(pl.col("start").dt.year(), last.dt.year() + 1)
        dates = patients.select("key", year=years).explode("year", empty_as_null=False).drop_nulls()
        return self.at_dates(patients, dates.select("key", date=pl.date("year", 12, 31)), leads, end_of_data)

    def at_dates(
        self, patients: pl.DataFrame, dates: pl.DataFrame, leads: Sequence[int], end_of_data: datetime | None
    ) -> pl.DataFrame:
        """The model as it would be used: whoever is undiagnosed and followed on the index date.

        The label is a confirmed onset in the year from then. Those lost in that year have none: see `Losses`.
        """
        asked = dates.join(patients.select("key", *_TIMES), on="key", maintain_order="left")
        asked = asked.filter(self.has_history(_date), is_in_cohort(_date))
        at_risk = is_followed(_index) & is_undiagnosed(_index - pl.duration(days=1))
        rows = at_leads(asked, leads).filter(at_risk, NEXT_YEAR.fits(_index, end_of_data))
        return rows.select(_ROW).hstack(NEXT_YEAR.settled(rows, _index, pl.col("onset")))

    def case_control(
        self, patients: pl.DataFrame, care: pl.DataFrame, leads: Sequence[int], raking: Raking, seed: int
    ) -> pl.DataFrame:
        """The paper's design: cases on the day of their onset, and the never diagnosed at one encounter."""
        patients = patients.select("key", *_TIMES)
        drawn = raking.drawn(self._encounters(patients, care, seed), seed)
        cases, controls = _cases(patients), patients.join(drawn, on="key")
        both = pl.concat([cases.with_columns(label=1), controls.with_columns(label=0)])
        return (
            pl.concat(both.with_columns(lead=lead, date=_index.dt.offset_by(f"-{lead}y")) for lead in leads)
            .with_columns(_date - pl.duration(days=1))
            .filter(self.has_history(_date), is_in_cohort(_date))
            .select(*_ROW, pl.col("label").cast(pl.Int8), weight=1.0)
        )

    def raking(self, records: Records, seed: int) -> Raking:
        """Controls' index dates are to follow those of the training cases."""
        controls = records.keep(pl.col("first_code").is_null()).sample(_RAKED)
        encounters = controls.gather(lambda shard: self._encounters(shard.patients, care_days(shard), seed))
        cases = _cases(records.patients.filter(split="train"))
        return Raking.fit(encounters, cases, records.provenance.time_kind == "calendar")

    def _encounters(self, patients: pl.DataFrame, care: pl.DataFrame, seed: int) -> pl.DataFrame:
        """One encounter at random from each of a control's calendar years, where it could be an index date.

        Its `weight` is the number that it stands for. Were quiet years drawn as often as busy ones, controls
        would have fewer encounters before their index date than cases.
        """
        days = care.select("key", index_date=pl.col("day").cast(pl.Date))
        days = days.join(patients.filter(pl.col("first_code").is_null()).select("key", *_TIMES), on="key")
        days = days.filter(is_followed(_index), self.has_history(_index - pl.duration(days=1)))
        days = days.with_columns(draw=_draws(days, seed, "encounter")).sort("draw")
        years = days.group_by("key", year=_index.dt.year())
        return years.agg(pl.col("index_date", "start").first(), weight=pl.len().cast(pl.Float64)).drop("year")


_TIMES = ("start", "death", "vital_end", "first_code", "onset", "enters", "leaves")
_ROW = ("key", "date", "lead", "index_date")


def at_leads(rows: pl.DataFrame, leads: Iterable[int]) -> pl.DataFrame:
    """Rows with a `date`, once for each `lead`, with the `index_date` that it reaches."""
    tomorrow = _date + pl.duration(days=1)
    return pl.concat(
        rows.with_columns(lead=lead, index_date=tomorrow.dt.offset_by(f"{lead}y")) for lead in leads
    )


def _draws(rows: pl.DataFrame, seed: int, purpose: str) -> pl.Series:
    days = rows.select(day_number(_index)).to_series().to_numpy()
    return pl.Series(keyed_uniform(rows["key"].to_numpy() ^ mix(days), seed, purpose))


def _cases(patients: pl.DataFrame) -> pl.DataFrame:
    # A diagnosis made in a last illness may be coded after the death, but not after follow-up.
    dated = patients.with_columns(index_date=pl.col("onset").dt.date())
    return dated.filter(days_from(_index, pl.col("vital_end")) >= 0)


@dataclass(frozen=True)
class Raking:
    """A factor for each index year, and for each number of years of prior follow-up, in a control's draw."""

    factors: list[dict[float, float]]  # for each of _MARGINS that applies

    @classmethod
    def fit(cls, encounters: pl.DataFrame, cases: pl.DataFrame, calendar: bool) -> Raking:
        """Adjust the factors until the expected draws agree with the cases."""
        encounters = encounters.sort("key", "index_date")
        patient, weight = encounters["key"].rle_id().to_numpy(), encounters["weight"].to_numpy()
        margins = []
        for margin in _MARGINS[: 1 + calendar] if cases.height and encounters.height else ():
            levels, at = np.unique(encounters.select(margin).to_series().to_numpy(), return_inverse=True)
            counts = dict(cases.select(level=margin).to_series().value_counts().iter_rows())
            # Half a case stands in a year that has none, so that every control keeps an encounter to draw.
            wanted = np.array([counts.get(level, 0.5) for level in levels.tolist()]) / cases.height
            margins.append((levels, at, wanted, np.ones(len(levels))))
        for _, at, wanted, factor in margins * _RAKING_ROUNDS:
            chance = weight / np.bincount(patient, weight)[patient]
            change = wanted / (np.bincount(at, chance) / chance.sum())
            factor *= change
            weight = weight * change[at]
        return cls(
            [dict(zip(levels.tolist(), factor.tolist(), strict=True)) for levels, *_, factor in margins]
        )

    def drawn(self, encounters: pl.DataFrame, seed: int) -> pl.DataFrame:
        """One encounter for each control."""
        rate = pl.col("weight")
        for margin, factors in zip(_MARGINS, self.factors, strict=False):
            rate *= margin.replace_strict(factors, default=1.0, return_dtype=pl.Float64)
        # The earliest of exponential clocks wins with a chance in proportion to its rate.
        clock = -(1 - pl.lit(_draws(encounters, seed, "index date"))).log() / rate
        return encounters.sort(clock).filter(pl.col("key").is_first_distinct()).select("key", "index_date")


@dataclass(frozen=True)
class Losses:
    """How many of the rows of `at_dates` were settled, and how many lost, on each day. Shards' add up."""

    tally: pl.DataFrame

    @classmethod
    def of(cls, rows: pl.DataFrame) -> Losses:
        known = pl.col("label").is_not_null().alias("known")
        return cls(rows.group_by("lead", "day", known).agg(rows=pl.len().cast(pl.Int64)))

    def __add__(self, other: Losses) -> Losses:
        return Losses(pl.concat([self.tally, other.tally]).group_by("lead", "day", "known").sum())

    @cached_property
    def _weights(self) -> pl.DataFrame:
        weights = pl.concat(
            tally.with_columns(
                weight=censoring_weights(*(tally[n].to_numpy() for n in ("day", "known", "rows")))
            )
            for tally in self.tally.partition_by("lead") or [self.tally]
        )
        return weights.filter("known").select("lead", "day", "weight")

    def weighted(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows with a label, and a `weight` that makes up for the others."""
        return (
            rows.drop_nulls("label")
            .join(self._weights, on=["lead", "day"], maintain_order="left")
            .drop("day")
        )
