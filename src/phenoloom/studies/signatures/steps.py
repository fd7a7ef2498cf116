"""The signatures study, step by step (Lasko et al., 2025)."""

from dataclasses import replace

import numpy as np
import polars as pl

from phenoloom.cohorts.cohort import Step
from phenoloom.evaluate.tracking import TESTS_ORDERED, usual_covariates
from phenoloom.features.curve_fitting import MOST_VARIABLES, DiscoverySet, fit_curves
from phenoloom.features.series import cut_at_end
from phenoloom.records.follow_up import as_duration
from phenoloom.records.schema import DAYS_PER_YEAR
from phenoloom.records.store import Records
from phenoloom.report.wording import counted, listing
from phenoloom.results.draft import Draft
from phenoloom.runtime.progress import step
from phenoloom.settings.signatures import SignaturesSettings
from phenoloom.studies.parts.tracking import TRACKS, add_tracking
from phenoloom.studies.signatures.attribution import add_attribution, add_binned, add_later_diagnoses
from phenoloom.studies.signatures.catalogue import add_catalogue
from phenoloom.studies.signatures.cohort import (
    DATE,
    EVALUATED,
    outcome_name,
    require_both_labels,
    study_cohort,
)
from phenoloom.studies.signatures.discovery import (
    AMPLE_PATIENTS,
    RECURS,
    Discovered,
    discover_sources,
    require_patients,
)
from phenoloom.studies.signatures.drift import usual_values
from phenoloom.studies.signatures.model import SignatureModel
from phenoloom.studies.signatures.outcome import fit_outcome
from phenoloom.studies.signatures.reference import add_reference, read_reference

# Random samples of so many patients bound the memory of the fit, and of its description. All are scored.
MOST_TRAINING, _MOST_DESCRIBED = 300_000, 20_000
_MOST_TESTS = 200  # the commonest, whose ordering the sources are checked against


def attrition(records: Records, settings: SignaturesSettings) -> tuple[Step, ...]:
    return study_cohort(records, settings).attrition


def run(records: Records, settings: SignaturesSettings) -> Draft:
    causes = settings.reference and read_reference(settings.reference)
    cohort = study_cohort(records, settings)
    draft = Draft("signatures", settings, records)
    draft.attrition(cohort.attrition)
    if (evaluation := cohort.evaluation) is not None:
        require_both_labels(evaluation)
    whole = cut_at_end(cohort.records)
    training = whole.keep(pl.col("split") == "train").sample(MOST_TRAINING)
    require_patients(len(training), settings)

    step("Reading curves at random times")
    sampled = fit_curves(cohort.records, training, settings)
    found = discover_sources(sampled, settings)
    _describe(draft, sampled, found, training)
    _explain_fit(draft, sampled, found, len(training))
    if causes:
        add_reference(draft, causes, found.sources)

    model, studied = SignatureModel(found.sources, design=cohort.design), whole
    if evaluation is not None:
        studied = cut_at_end(cohort.records, DATE)
        draft.facts["outcome"] = outcome_name(cohort.design)
        with draft.part("Prediction and attribution"):
            model = replace(
                model, outcome=fit_outcome(draft, studied.keep(EVALUATED), found.sources, settings)
            )
        draft.metrics = {"auc": None, "auc_baseline": None} | draft.metrics
    scored = model.score(studied)
    draft.patients["scores"] = scored.scores
    if evaluation is not None and model.outcome is not None:
        evaluated = scored.scores.changed(lambda scores: scores.filter(EVALUATED))
        raising = add_binned(draft, evaluated, *add_attribution(draft, model.outcome.forest, evaluated))
        add_later_diagnoses(draft, evaluation, raising, found.sources.curves, settings.outcome_days[1])
    draft.model = replace(model, usual=usual_values(scored.tally, len(studied), settings.min_cell)).saved()
    return draft


def _describe(draft: Draft, sampled: DiscoverySet, found: Discovered, training: Records) -> None:
    """The catalogue, what the sources track, and which of them hold: from a cross-section of each patient."""
    sources, rows = found.sources, sampled.firsts[:_MOST_DESCRIBED]
    sections = sampled.matrix[rows]
    expressions = sources.expressions(sections)
    needed = add_catalogue(draft, sources, expressions)

    at = pl.col("start") + as_duration(pl.lit(pl.Series(sampled.day[rows] / DAYS_PER_YEAR)))
    covariates = usual_covariates(training.patients.head(len(rows)), training.provenance.time_kind, at)
    tests = sections[:, np.flatnonzero((sources.curves.variables["kind"] == "lab").to_numpy())]
    if tests.shape[1]:
        tests.data[:] = 1
        commonest = np.argsort(-tests.sum(axis=0), kind="stable")[:_MOST_TESTS]
        covariates[TESTS_ORDERED] = tests[:, commonest].toarray()
    tracked = add_tracking(draft, "factor", expressions, covariates)
    by_length = tracked.filter(pl.col("r2") >= TRACKS, covariate="Record length")["number"].drop_nulls()

    factors = found.checks.with_row_index("factor", 1).with_columns(
        tracks_record_length=pl.col("factor").is_in(by_length.implode()), variables_plotted=pl.Series(needed)
    )
    recurs = pl.min_horizontal("halves", "restarts") >= RECURS
    hollow = pl.col("single_variable") | pl.col("tracks_record_length")
    factors = draft.table("factors", factors.with_columns(stable=recurs & ~hollow & (found.patterns > 0)))
    stable = int(factors["stable"].sum())
    draft.metrics |= {
        "factors": sources.count,
        "stable_factors": stable,
        "stable": stable > 0 and 2 * stable >= min(sources.count, found.patterns),
    }


def _explain_fit(draft: Draft, sampled: DiscoverySet, found: Discovered, patients: int) -> None:
    curves, count = sampled.curves, found.sources.count
    draft.facts |= {
        "weights": "signed",
        "variables": dict(sorted(curves.variables["kind"].value_counts().rows())),
        "variables_too_rare": sampled.rare,
        "window_days": curves.window,
        "spacing_days": sampled.spacing,
        "cross_sections": sampled.matrix.shape[0],
        "patterns": found.patterns,
        "steps": found.steps,
    }
    if sampled.constant:
        named = listing(sampled.constant[:10]) + (", among others" if len(sampled.constant) > 10 else "")
        draft.warn(f"Constant variables were dropped, as they cannot show a source: {named}.")
    if sampled.beyond_limit:
        draft.warn(f"Only the {MOST_VARIABLES:,} commonest variables were used. --grouping makes fewer.")
    if unsettled := count - int(found.checks["converged"].sum()):
        draft.warn(
            f"ICA did not converge: {unsettled:,} of the {count:,} sources still moved after {found.steps:,} steps, "
            "and are marked in the catalogue. Nearly Gaussian sources cannot be told apart: lower --sources, or "
            "raise --max-iter."
        )
    if patients < AMPLE_PATIENTS * count:
        draft.warn(f"There are few patients for {count:,} sources, so many will be chance. Lower --sources.")
    if found.withheld:
        draft.warn(
            f"Withheld: {counted(found.withheld, 'source')} in which a single patient made most of the variation, "
            "as its signature would show that patient's record."
        )
