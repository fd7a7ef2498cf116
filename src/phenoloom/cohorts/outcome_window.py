"""Index dates, the window in which an outcome counts, and weights for those lost before it closes."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from phenoloom.cohorts.cohort import Cohort
from phenoloom.cohorts.events import occurrences
from phenoloom.records.schema import TABLES, TIME
from phenoloom.records.store import Records, Shard
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import Unsupported
from phenoloom.vocab.code_sets import CodeSet

# An end of follow-up this long after the data's last event is a placeholder for "no end yet".
_PLACEHOLDER = timedelta(days=20 * 365)


@dataclass(frozen=True)
class Window:
    """Calendar days after the index date. Both ends belong to it."""

    opens: int
    closes: int

    def fits(self, index: pl.Expr, end_of_data: datetime | None) -> pl.Expr:
        """Whether the window closes before the data ends.

        Require this of cases too: late in the data, only an early outcome could be seen.
        """
        if end_of_data is None:
            return index.is_not_null()
        return days_from(index, pl.lit(end_of_data, TIME)) >= self.closes

    def settled(self, rows: pl.DataFrame, index: pl.Expr, outcome: pl.Expr) -> pl.DataFrame:
        """For rows free of the outcome when the window opens: `label`, and the `day` it was settled, or they left.

        The rows hold `death` and `vital_end` from records that are not cut; `outcome` is the time of the
        first outcome. Death without it is a 0. Someone lost earlier has no label.
        """
        onset, death, last = (days_from(index, at) for at in (outcome, pl.col("death"), pl.col("vital_end")))
        settled = pl.min_horizontal(onset, death, pl.lit(self.closes))
        known = (settled <= last).fill_null(False)
        return rows.select(
            day=pl.when(known).then(settled).otherwise(last.fill_null(0)),
            # A diagnosis made in a last illness is often coded some days after the death.
            label=pl.when(known).then((onset <= self.closes).fill_null(False)).cast(pl.Int8),
        )

    def labels(self, rows: pl.DataFrame, index: pl.Expr, outcome: pl.Expr) -> pl.DataFrame:
        """`label` and `weight`. Someone who is lost weighs nothing, and the others weigh more in their place."""
        day, label = self.settled(rows, index, outcome)
        return pl.DataFrame(
            {"label": label, "weight": censoring_weights(day.to_numpy(), label.is_not_null().to_numpy())}
        )


def days_from(index: pl.Expr, time: pl.Expr) -> pl.Expr:
    return (time.dt.date() - index.dt.date()).dt.total_days()


def is_followed(date: pl.Expr) -> pl.Expr:
    """Alive on that day, and not yet lost."""
    alive = (days_from(date, pl.col("death")) >= 0).fill_null(True)
    return alive & (days_from(date, pl.col("vital_end")) >= 0)


def censoring_weights(day: Array, known: Array, rows: Array | int = 1) -> Array:
    """1 / the Kaplan-Meier probability of not being lost before `day`, where the label is `known`; else 0.

    `day` is when the label became known, or the last day of follow-up. The weighted share of cases is then
    the Aalen-Johansen cumulative incidence. Each entry may stand for several `rows`.
    """
    days, at = np.unique(day, return_inverse=True)
    lost, settled = (np.bincount(at, kind * rows, len(days)) for kind in (~known, known))
    exposed = (lost + settled)[::-1].cumsum()[::-1] - settled  # a day's outcomes precede its losses
    staying = np.r_[1, np.cumprod(1 - lost / np.maximum(exposed, 1))]
    return np.where(known, 1 / staying[at], 0.0)


def _last_event(shard: Shard) -> pl.DataFrame:
    return pl.concat(shard.scan(table).select(pl.col("time").max()) for table in TABLES).collect()


def data_end(records: Records) -> datetime | None:
    """The last day that the whole data covers. Only on a calendar do patients share one."""
    last = records.gather(_last_event)["time"].max() if records.provenance.time_kind == "calendar" else None
    if not isinstance(last, datetime):
        return None
    ends = records.patients["vital_end"].drop_nulls()
    stated = ends.filter(ends - last < _PLACEHOLDER).max()
    return stated if isinstance(stated, datetime) else last


def _with_first(cohort: Cohort, codes: CodeSet, name: str) -> Cohort:
    found = occurrences(cohort.records, codes)
    return cohort.with_columns(found["first"].alias(name), (found["days"] > 0).alias("coded"))


@dataclass(frozen=True)
class IndexDesign:
    """Among those with a first `index` code, who has a first `outcome` code in the window after it?"""

    index: CodeSet
    outcome: CodeSet
    exclude_prior: CodeSet | None
    window: Window

    def with_dates(self, cohort: Cohort) -> Cohort:
        """Everyone, with `date`: the time of their first index code, if they have one."""
        return _with_first(cohort, self.index, "date")

    def at_risk(self, cohort: Cohort, end_of_data: datetime | None) -> Cohort:
        """Of a cohort `with_dates`, those at risk when the window opens: uncut, and with `outcome_at`."""
        date, opens = pl.col("date"), self.window.opens
        cohort = cohort.require(f"Has a dated {self.index.description} (the index date)", date.is_not_null())
        begun = days_from(pl.col("start"), date) >= 0
        cohort = cohort.require("Alive and followed on the index date", begun & is_followed(date))
        for codes in filter(None, (self.exclude_prior, self.outcome)):
            cohort, first = _with_first(cohort, codes, "outcome_at"), pl.col("outcome_at")
            # An undated code cannot be shown to come later.
            later = ~pl.col("coded") | ((first > date) & (days_from(date, first) >= opens))
            cohort = cohort.require(f"No {codes.description} before day {max(opens, 1)}", later)
        if end_of_data is None:
            return cohort
        fits = self.window.fits(date, end_of_data)
        return cohort.require(f"The data runs to day {self.window.closes:,}", fits)

    def labelled(self, patients: pl.DataFrame) -> pl.DataFrame:
        """`label` and `weight` for rows of the cohort's patients."""
        date = pl.col("date")
        if not patients.select((days_from(date, pl.col("vital_end")) >= self.window.closes).any()).item():
            raise Unsupported(
                f"No one is followed for {self.window.closes:,} days after the index date, so the risk by "
                "then is unknown. Shorten --days, or state each patient's end of follow-up."
            )
        return self.window.labels(patients, date, pl.col("outcome_at"))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> IndexDesign:
        index, outcome, prior = (
            codes and CodeSet.restored(**codes)
            for codes in (saved["index"], saved["outcome"], saved["exclude_prior"])
        )
        return cls(index, outcome, prior, Window(**saved["window"]))
