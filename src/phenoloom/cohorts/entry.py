"""The cohort options that read events, as the days on which each patient enters the cohort and leaves it."""

from dataclasses import dataclass
from datetime import datetime

import polars as pl

from phenoloom.cohorts.cohort import Cohort
from phenoloom.cohorts.events import CLINICAL_TABLES, code_set, matching_events
from phenoloom.cohorts.outcome_window import days_from
from phenoloom.records.schema import TIME
from phenoloom.records.store import Shard
from phenoloom.settings.cohort import CohortSettings
from phenoloom.vocab.code_sets import CodeSet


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
    never, always = pl.lit(datetime.max, TIME), pl.lit(datetime.min, TIME)
    times = [(each.enters, pl.lit(cohort.records.gather(each.times)["time"])) for each in thresholds]
    cohort = cohort.with_columns(
        pl.max_horizontal(always, *(at.fill_null(never) for enters, at in times if enters)).alias("enters"),
        pl.min_horizontal(never, *(at for enters, at in times if not enters)).alias("leaves"),
    )
    if not thresholds:
        return cohort
    rule = "Meets the options on codes and events on some day"
    return cohort.require(rule, is_in_cohort(pl.max_horizontal("enters", "start")))


def is_in_cohort(date: pl.Expr) -> pl.Expr:
    return (days_from(pl.col("enters"), date) >= 0) & (days_from(date, pl.col("leaves")) > 0)
