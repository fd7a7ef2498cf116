"""Scoring new patients with a saved model, and validating it where their outcomes are known."""

from dataclasses import replace

import polars as pl

from phenoloom.cohorts.cohort import Cohort
from phenoloom.cohorts.events import code_set
from phenoloom.cohorts.labels import with_labels
from phenoloom.cohorts.outcome_window import IndexDesign
from phenoloom.features.demographics import demographics
from phenoloom.features.series import cut_at_end
from phenoloom.records.schema import TIME
from phenoloom.records.store import Records
from phenoloom.results.data import ResultData
from phenoloom.results.draft import Draft
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.frames import Frames
from phenoloom.settings.apply import ApplySettings
from phenoloom.studies.parts.prediction import add_prediction, recalibration
from phenoloom.studies.signatures.attribution import add_attribution
from phenoloom.studies.signatures.cohort import (
    DATE,
    by_earlier_events,
    last_day,
    outcome_name,
    require_dated_events,
    with_outcomes,
)
from phenoloom.studies.signatures.drift import add_model_drift
from phenoloom.studies.signatures.model import OutcomeModel, SignatureModel, predictors


def apply(result: ResultData, records: Records, settings: ApplySettings) -> Draft:
    model = SignatureModel.of(result, records)
    design = _design(model, settings)
    require_dated_events(records)
    draft = Draft("signatures", settings, records)
    draft.facts["outcome"] = outcome_name(design)
    cohort = by_earlier_events(
        with_dates(Cohort.of(records).by_description(settings), design, settings), settings
    )
    draft.attrition(cohort.attrition)
    dated = cohort.records
    if model.outcome is not None and (design is not None or settings.labels is not None):
        with draft.part("Validation"):
            dated, _ = with_outcomes(cohort, design, last_day(records, settings) if design else None)
    known = cut_at_end(dated, DATE)
    scored = model.score(replace(known, patients=known.patients.drop("split", strict=False)))
    add_model_drift(draft, model, scored.tally, len(known))
    draft.metrics["factors"] = model.sources.count
    draft.patients["scores"] = scores = scored.scores
    if empty := scores.gather(lambda rows: rows.select(pl.sum("no_events"))).sum().item():
        draft.warn(
            f"Of those scored, {draft.count(empty)} have none of the model's labs, codes or drugs. Their scores "
            "rest on age, sex and race alone, and are marked `no_events`."
        )
    if model.outcome is not None:
        add_attribution(draft, model.outcome.forest, scores)
        if "evaluated" in scores.columns:
            _validate(draft, model.outcome, known, scores, settings)
    elif settings.labels is not None:
        draft.leave_out("Validation", "The study had no outcome, so its model predicts none.")
    if settings.recalibrate and "evaluated" not in scores.columns:
        draft.leave_out("Recalibration", "It needs a model of an outcome, and outcomes here: see --labels.")
    return draft


def _design(model: SignatureModel, settings: ApplySettings) -> IndexDesign | None:
    """The study's design, where nothing else gives the dates."""
    if settings.at is not None and settings.labels is not None:
        raise InputError("--labels already gives each patient's date. Leave out --at.")
    design = model.design if settings.at is None and settings.labels is None else None
    if settings.outcome is None:
        return design
    if design is None:
        raise InputError(
            "--outcome renames the outcome of a study that had --index, and goes with neither --at nor "
            "--labels. Give the dates and outcomes with --labels alone."
        )
    return replace(design, outcome=code_set(settings.outcome))


def with_dates(cohort: Cohort, design: IndexDesign | None, settings: ApplySettings) -> Cohort:
    """Add the `date` at which each patient is scored: null for the end of the record."""
    if settings.labels is not None:
        return with_labels(cohort, settings.labels, settings)
    if design is not None:
        return design.with_dates(cohort)
    date = pl.lit(None, TIME)
    if settings.at is not None:
        cohort = cohort.until(settings.at, "--at")
        # An end that is merely the last event would tell whether another came after --at.
        date = pl.when(pl.col("follow_up_stated")).then("end").otherwise(pl.min_horizontal("cutoff", "death"))
    return cohort.with_columns(date.alias("date"))


def _validate(
    draft: Draft, model: OutcomeModel, known: Records, scored: Frames, settings: ApplySettings
) -> None:
    scores = scored.gather(lambda rows: rows.select("label", "weight", "^risk.*$"))
    labelled = scores["label"].is_not_null()
    rows = scores.filter(labelled)
    people = (
        demographics(known.patients, pl.col("cutoff")).filter(labelled).hstack(rows.select("label", "weight"))
    )
    risks = (column.to_numpy() for column in rows.select("risk", "risk_baseline", "risk_floor"))
    add_prediction(draft, people, predictors(model, *risks))
    if settings.recalibrate:
        draft.patients["scores"] = scored.changed(recalibration(draft, rows))
