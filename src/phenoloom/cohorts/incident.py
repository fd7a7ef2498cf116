"""Who may get a first diagnosis, and when they are asked.

Both designs give rows of `key`, `lead`, `index_date`, `label` and `date`: the last day that a prediction sees,
`lead` years and a day before the index date.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

import polars as pl

from phenoloom.cohorts.care import care_days
from phenoloom.cohorts.cohort import Cohort
from phenoloom.cohorts.entry import is_in_cohort
from phenoloom.cohorts.events import occurrences
from phenoloom.cohorts.outcome_window import Window, days_from, is_followed
from phenoloom.cohorts.windows import day_number
from phenoloom.records.schema import DAYS_PER_YEAR, TIME, years_between
from phenoloom.records.store import Records, Shard
from phenoloom.runtime.seeds import keyed_uniform, mix
from phenoloom.vocab.code_sets import CodeSet

NEXT_YEAR = Window(0, 364)
_RAKING_ROUNDS = 8

_date, _index = pl.col("date"), pl.col("index_date")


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
    def from_json(cls, saved: Mapping[str, Any]) -> "IncidentDesign":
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

        The label is a confirmed onset in the year from then. Those lost in that year are left out, and
        `weight` makes up for them.
        """
        asked = dates.join(patients.select("key", *_TIMES), on="key", maintain_order="left")
        asked = asked.filter(self.has_history(_date), is_in_cohort(_date))
        parts = []
        for lead in leads:
            rows = at_leads(asked, [lead])
            at_risk = is_followed(_index) & is_undiagnosed(_index - pl.duration(days=1))
            rows = rows.filter(at_risk, NEXT_YEAR.fits(_index, end_of_data))
            parts.append(rows.select(_ROW).hstack(NEXT_YEAR.labels(rows, _index, pl.col("onset"))))
        return pl.concat(parts).drop_nulls("label")

    def case_control(self, records: Records, leads: Sequence[int], seed: int) -> pl.DataFrame:
        """The paper's design: cases on the day of their onset, and the never diagnosed at one encounter."""
        patients = records.patients.select("key", "split", *_TIMES).with_columns(
            index_date=pl.col("onset").dt.date()
        )
        # A diagnosis made in a last illness may be coded after the death, but not after follow-up.
        cases = patients.filter(days_from(_index, pl.col("vital_end")) >= 0)
        encounters = records.keep(pl.col("first_code").is_null()).gather(partial(self._encounters, seed=seed))
        drawn = _draw_like(
            encounters, cases.filter(split="train"), records.provenance.time_kind == "calendar", seed
        )
        controls = patients.drop("index_date").join(drawn, on="key")
        both = pl.concat([cases.with_columns(label=1), controls.with_columns(label=0)])
        return pl.concat(
            both.with_columns(lead=lead, date=_index.dt.offset_by(f"-{lead}y") - pl.duration(days=1))
            .filter(self.has_history(_date), is_in_cohort(_date))
            .select(*_ROW, pl.col("label").cast(pl.Int8), weight=1.0)
            for lead in leads
        )

    def _encounters(self, shard: Shard, seed: int) -> pl.DataFrame:
        """One encounter at random from each of a patient's calendar years, where it could be an index date.

        Its `weight` is the number that it stands for. Were quiet years drawn as often as busy ones, controls
        would have fewer encounters before their index date than cases.
        """
        days = care_days(shard).select("key", index_date=pl.col("day").cast(pl.Date))
        days = days.join(shard.patients.select("key", *_TIMES), on="key")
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


def _draw_like(encounters: pl.DataFrame, cases: pl.DataFrame, calendar: bool, seed: int) -> pl.DataFrame:
    """One encounter for each control, so that index years and years of prior follow-up follow the cases'.

    Each year and each length of follow-up has a weight, which raking adjusts until the expected draws agree.
    """
    encounters = encounters.sort("key", "index_date")
    margins = [years_between(pl.col("start"), _index.cast(TIME)).floor(), *([_index.dt.year()] * calendar)]
    weight, chance = pl.col("weight"), pl.col("weight") / pl.col("weight").sum().over("key")
    for margin in margins * _RAKING_ROUNDS * (cases.height > 0):
        shares = dict(
            cases.select(margin.alias("level")).to_series().value_counts(normalize=True).iter_rows()
        )
        # Half a case stands in a year that has none, so that every control keeps an encounter to draw.
        wanted = margin.replace_strict(shares, default=0.5 / cases.height, return_dtype=pl.Float64)
        encounters = encounters.with_columns(chance=chance)
        expected = pl.col("chance").sum().over(margin) / pl.col("chance").sum()
        encounters = encounters.with_columns(weight=weight * wanted / expected)
    # The earliest of exponential clocks wins with a chance in proportion to its rate.
    clock = -(1 - pl.lit(_draws(encounters, seed, "index date"))).log() / weight
    return encounters.sort(clock).filter(pl.col("key").is_first_distinct()).select("key", "index_date")
