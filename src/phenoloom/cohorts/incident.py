"""Who may get a first diagnosis, and when they are asked.

Both designs give rows of `key`, `lead`, `index_date`, `label` and `date`: the last day that a prediction sees,
`lead` years and a day before the index date.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from phenoloom.cohorts.cohort import Cohort
from phenoloom.cohorts.events import CLINICAL_TABLES, code_set, matching_events, occurrences
from phenoloom.cohorts.outcome_window import Window, days_from, is_followed
from phenoloom.cohorts.windows import Windows, day_number, map_rows
from phenoloom.records.schema import DAYS_PER_YEAR, TABLES, TIME, years_between
from phenoloom.records.store import Records, Shard
from phenoloom.runtime.seeds import keyed_uniform, mix
from phenoloom.settings.cohort import CohortSettings
from phenoloom.vocab.code_sets import CodeSet

NEXT_YEAR = Window(0, 364)
NOTE_DAYS_APART = 31
_RAKING_ROUNDS = 8

_date, _index = pl.col("date"), pl.col("index_date")


@dataclass(frozen=True)
class _Threshold:
    """A cohort option, as the time of a patient's `count`-th event: they enter then, or they leave."""

    codes: CodeSet | None  # days with these codes; without, all clinical events
    count: int
    enters: bool

    def times(self, shard: Shard) -> pl.DataFrame:
        if self.codes is None:
            events = pl.concat(
                shard.scan(name).select("patient_id", "time") for name in CLINICAL_TABLES
            ).collect()
        else:
            events = matching_events(shard, self.codes).select("patient_id", pl.col("time").dt.truncate("1d"))
            events = events.unique()
        time = pl.col("time").drop_nulls().sort().slice(self.count - 1, 1).first()
        return shard.aligned(events.group_by("patient_id").agg(time))


def by_earlier_events(cohort: Cohort, settings: CohortSettings) -> Cohort:
    """The cohort options that read events, as they stood on the date of each prediction.

    This adds `enters` and `leaves`: a prediction is made from the first of these days, and before the second.
    """
    thresholds = []
    if settings.include is not None:
        thresholds.append(_Threshold(code_set(settings.include), settings.min_count, enters=True))
    if settings.exclude is not None:
        thresholds.append(_Threshold(code_set(settings.exclude), 1, enters=False))
    if settings.min_events:
        thresholds.append(_Threshold(None, settings.min_events, enters=True))
    if settings.max_events is not None:
        thresholds.append(_Threshold(None, settings.max_events + 1, enters=False))
    cohort = replace(cohort, records=_with_thresholds(cohort.records, thresholds))
    if not thresholds:
        return cohort
    rule = "Meets the options on codes and events on some day"
    return cohort.require(rule, is_in_cohort(pl.max_horizontal("enters", "start")))


def _with_thresholds(records: Records, thresholds: Sequence[_Threshold]) -> Records:
    never, always = pl.lit(datetime.max, TIME), pl.lit(datetime.min, TIME)
    times = [(each.enters, pl.lit(records.gather(each.times)["time"])) for each in thresholds]
    return records.with_columns(
        pl.max_horizontal(always, *(at.fill_null(never) for enters, at in times if enters)).alias("enters"),
        pl.min_horizontal(never, *(at for enters, at in times if not enters)).alias("leaves"),
    )


def is_in_cohort(date: pl.Expr) -> pl.Expr:
    return (days_from(pl.col("enters"), date) >= 0) & (days_from(date, pl.col("leaves")) > 0)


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
        days = _care_days(shard).select("key", index_date=pl.col("day").cast(pl.Date))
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


def _care_days(shard: Shard) -> pl.DataFrame:
    """Each `key` and `day` with any event, and whether a note was written on it."""
    events = pl.concat(
        shard.scan(table).select("patient_id", day=day_number("time"), noted=table in ("notes", "terms"))
        for table in TABLES
    )
    keyed = events.drop_nulls().join(shard.patients.lazy().select("patient_id", "key"), on="patient_id")
    return keyed.group_by("key", "day").agg(pl.col("noted").any()).collect()


def _care_in_windows(shard: Shard, rows: pl.DataFrame, days: int) -> pl.DataFrame:
    windows = Windows.of(rows, days)
    key, day, noted = (column.to_numpy() for column in _care_days(shard))
    event, window = windows.holding(key, day, day)
    encounters = np.bincount(window, minlength=len(windows))
    note, window = event[noted[event]], window[noted[event]]
    first, last = np.full(len(windows), np.inf), np.full(len(windows), -np.inf)
    np.minimum.at(first, window, day[note].astype(float))
    np.maximum.at(last, window, day[note].astype(float))
    return pl.DataFrame({"encounters": encounters, "notes": last - first >= NOTE_DAYS_APART})[windows.of_row]


def described(records: Records, rows: pl.DataFrame, days: int) -> pl.DataFrame:
    """The rows in the order of `key`, with patient_id, sex, race and the `age` on the index date.

    Each also gets its window's `encounters` (days with any event), and whether it has enough `notes`.
    """
    rows = rows.sort("key", "date", "lead", maintain_order=True)
    care = map_rows(records, rows.select("key", "date"), partial(_care_in_windows, days=days))
    people = records.patients.select(
        "key", "patient_id", "birth", pl.col("^(sex|race|split)$").cast(pl.Categorical)
    )
    rows = rows.hstack(pl.concat(care).cast({"encounters": pl.Int32})).join(
        people, on="key", maintain_order="left"
    )
    return rows.with_columns(age=years_between(pl.col("birth"), _index.cast(TIME))).drop("birth")
