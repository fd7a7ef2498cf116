"""Who the sources are learned on, and in whom the outcome is explained."""

from dataclasses import dataclass, replace
from datetime import datetime, time

import polars as pl

from phenoloom.cohorts.cohort import Cohort, Step, among
from phenoloom.cohorts.events import code_set
from phenoloom.cohorts.labels import with_labels
from phenoloom.cohorts.outcome_window import IndexDesign, Window, data_end
from phenoloom.cohorts.splits import with_splits
from phenoloom.features.series import KINDS, cut_at_end
from phenoloom.records.store import Records
from phenoloom.runtime.errors import Unsupported
from phenoloom.settings.cohort import CohortSettings
from phenoloom.settings.signatures import SignaturesSettings

DATE, EVALUATED = pl.col("date"), pl.col("evaluated")


@dataclass(frozen=True)
class StudyCohort:
    """With an outcome, the patients have `date`, `label`, `weight` and `evaluated`. They are not cut."""

    records: Records
    design: IndexDesign | None
    attrition: tuple[Step, ...]

    @property
    def evaluation(self) -> Records | None:
        return self.records.keep(EVALUATED) if "evaluated" in self.records.patients.columns else None


def study_cohort(records: Records, settings: SignaturesSettings) -> StudyCohort:
    require_dated_events(records)
    design, cohort = _design(settings), Cohort.of(records).by_description(settings)
    if design is not None:
        cohort = design.with_dates(cohort)
    elif settings.labels is not None:
        cohort = with_labels(cohort, settings.labels, settings)
    else:
        cohort = cohort.by_events(settings)
        return StudyCohort(with_splits(cohort.records, settings), None, cohort.attrition)

    cohort = by_earlier_events(cohort, settings)
    records, attrition = with_outcomes(cohort, design, last_day(records, settings) if design else None)
    records = with_splits(records, settings)
    if settings.split == "time":
        # The latest of all patients seldom have a whole window, so hold out the latest of those who do.
        evaluation = with_splits(records.keep(EVALUATED), settings).patients
        held = evaluation.filter(split="test")
        later = ~EVALUATED & (pl.col("start") >= held["start"].min())
        is_test = later | among(held)
        records = records.with_columns(
            pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("train")).alias("split")
        )
    return StudyCohort(records, design, attrition)


def with_outcomes(
    cohort: Cohort, design: IndexDesign | None, end_of_data: datetime | None
) -> tuple[Records, tuple[Step, ...]]:
    """Everyone, with who is `evaluated` and their `label` and `weight`; and the attrition down to those."""
    if design is None:
        inside = cohort.require("Has a label", pl.col("label").is_not_null())
        outcomes = inside.records.patients.select("label", weight=1.0)
    else:
        inside = design.at_risk(cohort, end_of_data)
        outcomes = design.labelled(inside.records.patients)
    outcomes = outcomes.with_columns(inside.records.patients["key"], evaluated=True)
    everyone = cohort.records.patients.select("key").join(outcomes, "key", "left", maintain_order="left")
    records = cohort.records.with_columns(*everyone.select("label", "weight", EVALUATED.fill_null(False)))
    return records, inside.attrition


def require_dated_events(records: Records) -> None:
    if records.provenance.time_kind == "none":
        raise Unsupported("Signatures are read from curves through time, and this data has no dates.")
    if not any(map(records.has, KINDS)):
        raise Unsupported("Signatures need labs, diagnoses, procedures or drugs, and this data has none.")


def _design(settings: SignaturesSettings) -> IndexDesign | None:
    if settings.index is None or settings.outcome is None:
        return None
    prior = None if settings.exclude_prior is None else code_set(settings.exclude_prior)
    return IndexDesign(
        code_set(settings.index), code_set(settings.outcome), prior, Window(*settings.outcome_days)
    )


def outcome_name(design: IndexDesign | None) -> str:
    return f"the outcome ({design.outcome.description})" if design else "the labelled outcome"


def by_earlier_events(cohort: Cohort, settings: CohortSettings) -> Cohort:
    """The options that read events, each patient's up to their `date` where they have one. Nothing is cut."""
    return cohort.narrowed_to(replace(cohort, records=cut_at_end(cohort.records, DATE)).by_events(settings))


def last_day(records: Records, settings: CohortSettings) -> datetime | None:
    """Of the whole data, which a cohort's own events may stop short of."""
    end = data_end(records)
    return min(end, datetime.combine(settings.until, time.max)) if end and settings.until else end


def require_both_labels(evaluation: Records) -> None:
    labels = evaluation.patients["label"].drop_nulls()
    if labels.n_unique() < 2:
        raise Unsupported(
            f"The outcome has only one class: {'every' if labels.sum() else 'no'} labelled patient has it, and "
            "a model needs patients with and without it. Check the labels, or --outcome and --days."
        )
