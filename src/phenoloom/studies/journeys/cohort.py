"""Which stays are described, and in which of them death is predicted."""

from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
import polars as pl

from phenoloom.cohorts.cohort import Cohort, Step, among
from phenoloom.cohorts.splits import with_splits
from phenoloom.cohorts.stays import Stays, StayShard, find_stays, stay_keys, stay_kinds
from phenoloom.features.tokens import TOKEN_TABLES
from phenoloom.results.disclosure import attrition_table
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import Unsupported
from phenoloom.runtime.seeds import keyed_uniform
from phenoloom.settings.cohort import CohortSettings
from phenoloom.settings.study import StudySettings

TRAINING = pl.col("split") == "train"
_OPEN_ENDED = 0.1  # the share of stays without an end that earns a warning


@dataclass(frozen=True)
class StayCohort:
    """Stays have a count of their `events`.

    One stay of each patient is `drawn`. Clusters are found and described on those, so that a patient with many
    stays counts once, in tests and in disclosure control alike.
    """

    kinds: list[str | None]
    attrition: tuple[Step, ...]
    stay_attrition: tuple[tuple[str, int], ...]
    whole: Stays
    early: Stays  # those still open at the horizon, cut there, and chosen by nothing that came later

    @classmethod
    def select(cls, cohort: Cohort, settings: CohortSettings, kind: str, horizon: float) -> StayCohort:
        """`cohort` has met the options that read no event."""
        kinds = stay_kinds(cohort.records, kind)
        stays = find_stays(cohort.records, kinds)
        if settings.from_ is not None:
            stays = stays.keep(pl.col("start") >= settings.from_)
        cohort = cohort.require("Has a stay", among(stays.table))
        first = stays.table.unique("patient_id", keep="first", maintain_order=True)["start"]
        try:
            eligible = cohort.cut(first + timedelta(hours=horizon)).by_events(settings).records.patients
        except Unsupported:
            eligible = stays.table.clear()
        cohort = cohort.by_events(settings)
        chosen = stays.keep(among(cohort.records.patients))
        whole = _with_events(chosen)
        cohort = cohort.require("Has a lab result or a drug in a stay", among(whole.table))
        steps = (
            ("Visits of the kind studied", int(chosen.table["visits"].sum())),
            ("After merging those that overlap", len(chosen)),
            ("With a lab result or a drug", len(whole)),
        )
        early = _with_events(stays.keep(among(eligible)).first_hours(horizon))
        return cls(kinds, cohort.attrition, steps, _with_drawn(whole), early)

    def with_splits(self, settings: StudySettings) -> StayCohort:
        """--split time goes by each patient's first stay."""
        stays = pl.concat(each.table.select("patient_id", "start") for each in (self.whole, self.early))
        patients = pl.concat([self.whole.records.patients, self.early.records.patients]).unique("patient_id")
        patients = patients.drop("start").join(stays.group_by("patient_id").min(), on="patient_id")
        everyone = replace(self.whole.records, patients=patients.sort("key", "patient_id"))
        splits = with_splits(everyone, settings).patients.select("patient_id", "split")
        whole, early = (
            replace(each, table=each.table.join(splits, on="patient_id", maintain_order="left"))
            for each in (self.whole, self.early)
        )
        return replace(self, whole=whole, early=early)

    def publish(self, draft: Draft) -> None:
        draft.attrition(self.attrition)
        steps = (*self.stay_attrition, ("One drawn for each patient", self.attrition[-1].patients))
        draft.table("stay_attrition", attrition_table(steps, draft.min_cell, "stays"))
        draft.facts["kinds"] = self.kinds
        if len(self.early.keep(~among(self.whole.table))):
            draft.warn(
                "Some patients fail the cohort's rules only by what was recorded after the horizon. A prediction "
                "could not know that, so they have a risk and count in its test, but have no subgroup."
            )
        if self.whole.table["end"].null_count() > _OPEN_ENDED * len(self.whole):
            draft.warn(
                "Many stays have no end. Each is taken to run until the patient's next stay, or the end of their "
                "record, and may hold events from after discharge."
            )


def _with_events(stays: Stays) -> Stays:
    """The stays that hold a lab result or a drug, with how many."""
    counts = np.concatenate([np.zeros(0, int), *stays.map(_event_counts)])
    return replace(stays, table=stays.table.with_columns(events=counts)).keep(pl.col("events") > 0)


def _event_counts(part: StayShard) -> Array:
    stay = pl.concat(part.events(table)["stay"] for table in TOKEN_TABLES)
    return np.bincount(stay.to_numpy(), minlength=part.stays.height)


def _with_drawn(stays: Stays) -> Stays:
    # The draw ignores the seed, so that the study and `apply` describe the same stays.
    table = stays.table.with_columns(drawn=keyed_uniform(stay_keys(stays.table), 0, "drawn stay"))
    drawn = pl.int_range(pl.len()) == pl.col("drawn").arg_min()
    return replace(stays, table=table.with_columns(drawn=drawn.over("patient_id")))
