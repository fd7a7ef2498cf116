"""Who the sources are learned on, and in whom the outcome is explained."""

from dataclasses import dataclass, replace
from datetime import datetime, time

import polars as pl

from phenoloom.cohorts.cohort import Cohort, Step
from phenoloom.cohorts.events import code_set
from phenoloom.cohorts.labels import with_labels
from phenoloom.cohorts.outcome_window import IndexDesign, Window, data_end
from phenoloom.cohorts.splits import with_splits
from phenoloom.features.series import KINDS, cut_at_end
from phenoloom.records.store import Records
from phenoloom.runtime.errors import Unsupported
from phenoloom.settings.cohort import CohortSettings
from phenoloom.settings.signatures import SignaturesSettings

DATE = pl.col("date")


@dataclass(frozen=True)
class StudyCohort:
    """Neither set is cut. The evaluation set is a part of the discovery set, with the same `split`."""

    discovery: Records
    evaluation: Records | None  # with `date`, `label` and `weight`
    design: IndexDesign | None
    attrition: tuple[Step, ...]


def study_cohort(records: Records, settings: SignaturesSettings) -> StudyCohort:
    require_dated_events(records)
    design, cohort = _design(settings), Cohort.of(records).by_description(settings)
    if design is not None:
        cohort = design.with_dates(cohort)
    elif settings.labels is not None:
        cohort = with_labels(cohort, settings.labels, settings)
    else:
        cohort = cohort.by_events(settings)
        return StudyCohort(with_splits(cohort.records, settings), None, None, cohort.attrition)

    cohort = by_earlier_events(cohort, settings)
    discovery = with_splits(cohort.records, settings)
    cohort = replace(cohort, records=discovery)
    if design is not None:
        cohort = design.at_risk(cohort, last_day(records, settings))
        evaluation = cohort.records.with_columns(*design.labelled(cohort.records.patients))
    else:
        cohort = cohort.require("Has a label", pl.col("label").is_not_null())
        evaluation = cohort.records.with_columns(pl.lit(1.0).alias("weight"))
    if settings.split == "time":
        # The latest of all patients seldom have a whole window, so hold out the latest of those who do.
        evaluation = with_splits(evaluation, settings)
        held = evaluation.patients.filter(split="test")["start"].min()
        inside = dict(evaluation.patients.select("key", "split").rows())
        outside = pl.when(pl.col("start") >= held).then(pl.lit("test")).otherwise(pl.lit("train"))
        discovery = discovery.with_columns(
            pl.col("key").replace_strict(inside, default=outside).alias("split")
        )
    return StudyCohort(discovery, evaluation, design, cohort.attrition)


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
    known = replace(cohort, records=cut_at_end(cohort.records, DATE)).by_events(settings)
    kept = pl.col("key").is_in(known.records.patients["key"].implode())
    return Cohort(cohort.records.keep(kept), known.attrition)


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
