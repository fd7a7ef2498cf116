"""A saved model at another site: scores, drift, and survival by subgroup."""

from dataclasses import replace
from datetime import datetime, time

import numpy as np
import polars as pl

from phenoloom.cohorts.cohort import Cohort
from phenoloom.evaluate.cox import adjusted_hazards
from phenoloom.evaluate.intervals import Estimate
from phenoloom.features.counts import is_undated
from phenoloom.records.schema import TIME
from phenoloom.records.store import Records
from phenoloom.results.data import ResultData
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.progress import step
from phenoloom.settings.apply import ApplySettings
from phenoloom.studies.parts.drift import add_drift
from phenoloom.studies.parts.subgroups import add_subgroup_sizes
from phenoloom.studies.topics.cohort import (
    COUNTED,
    HAS_DIAGNOSIS,
    caution_about_exposure,
    source_population,
    with_local_rates,
)
from phenoloom.studies.topics.content import add_overall_shares
from phenoloom.studies.topics.landmark import (
    add_landmark_survival,
    after_start,
    at_landmark,
    landmark_years,
    outcomes,
)
from phenoloom.studies.topics.model import TopicModel, scored
from phenoloom.studies.topics.patients import add_scores, describe_patients


def apply(result: ResultData, records: Records, settings: ApplySettings) -> Draft:
    assert result.model is not None
    if not records.has("diagnoses"):
        raise InputError("A topics model scores diagnoses, and this data has none.")
    draft = Draft("topics", settings, records)
    if settings.labels or settings.outcome or settings.recalibrate:
        draft.warn("Topics give no risk, so --labels, --outcome and --recalibrate were not used.")
    described = Cohort.of(records).by_description(settings)
    cohort = described if settings.at is None else described.until(settings.at, "--at")
    model = _with_rates(TopicModel.load(result.model), records, settings)
    eligible = cohort.by_events(settings, COUNTED)
    cohort, shares = _scored(draft, eligible, model)
    draft.attrition(cohort.attrition)
    caution_about_exposure(draft, cohort.records, model.baseline.unit)
    scores = model.frame(cohort.records.patients.select("patient_id"), shares)
    add_scores(draft, eligible.records.patients.select("patient_id"), scores)
    draft.metrics["factors"] = len(model.topics)
    draft.facts |= {
        "model": model.topics.kind,
        "counts": {**result.facts["counts"], "unit": model.baseline.unit},
        "stable_in_study": result.metrics.get("stable"),
    }
    if len(shares) < max(settings.min_cell, 2):
        draft.leave_out("The description of the patients", "They are too few.")
        return draft

    step("Describing the patients")
    add_overall_shares(draft, shares)
    draft.table("topics", draft.tables["topics"].with_columns(study_share=result.tables["topics"]["share"]))
    describe_patients(draft, cohort.records, scores, shares, settings.seed)
    if model.centres is not None:
        draft.metrics["subgroups"] = len(model.centres)
        add_subgroup_sizes(draft, np.bincount(scores["subgroup"] - 1, minlength=len(model.centres)))
        step("Comparing survival")
        with draft.part("Survival"):
            people = _outcomes(draft, described, model, model.centres, settings)
            add_landmark_survival(draft, people)
            _add_contrast(draft, result, people)
    return draft


def _scored(draft: Draft, cohort: Cohort, model: TopicModel) -> tuple[Cohort, Array]:
    """Those with a diagnosis to go on, and their shares."""
    step("Scoring patients")
    shares, having = model.score(cohort.records)
    known, baseline = scored(shares), model.baseline
    unscored = int((~known).sum())
    variables = {"variable": baseline.variables, "label": baseline.labels, "saved_share": baseline.prevalence}
    # Shares of everyone would give away a small number of unscored patients.
    whole = len(known) - (unscored if unscored < draft.min_cell and known.any() else 0)
    add_drift(draft, pl.DataFrame({**variables, "patients": having}), whole)
    return cohort.require(HAS_DIAGNOSIS, pl.Series(known)), shares[known]


def _outcomes(
    draft: Draft, described: Cohort, model: TopicModel, centres: Array, settings: ApplySettings
) -> pl.DataFrame:
    """From --at where it is given, and otherwise from the study's landmark."""
    if settings.at is None:
        draft.facts["landmark"] = years = landmark_years(described.records, model.landmark)
        landmark = after_start(years)
    else:
        landmark = pl.lit(datetime.combine(settings.at, time.max), TIME)
    early = at_landmark(described, settings, landmark)
    return outcomes(early, model.score(early)[0], centres)


def _add_contrast(draft: Draft, study: ResultData, people: pl.DataFrame) -> None:
    """Test here the subgroups with the study's highest and lowest hazards, where it found a difference."""
    if (p := study.metrics.get("survival_p")) is None or p >= 0.05:
        return
    ratio = pl.when("reference").then(1.0).otherwise("hazard_ratio")
    order = study.tables["hazard_ratios"].filter(ratio.is_not_null()).sort(ratio, "subgroup")["subgroup"]
    lowest, highest = order[0], order[-1]
    pair = people.filter(pl.col("subgroup").is_in([lowest, highest]))
    deaths = np.bincount(pair["subgroup"] == highest, pair["died"], 2)
    if deaths.min() < max(draft.min_cell, 1):  # The interval's width would give a small count away.
        return
    hazards = adjusted_hazards(pair)
    [found] = hazards.ratios.values()
    if hazards.reference == highest:
        found = Estimate(1 / found.value, 1 / found.high, 1 / found.low)
    if np.isfinite(found.value):
        draft.facts["hazard_contrast"] = {"highest": highest, "lowest": lowest, **found.columns("ratio")}


def _with_rates(model: TopicModel, records: Records, settings: ApplySettings) -> TopicModel:
    baseline = model.baseline
    if model.topics.kind == "lda":  # It reads no rates, and can count encounters where there are no days.
        return replace(model, baseline=replace(baseline, unit="encounters")) if is_undated(records) else model
    if settings.rates == "local":
        source = source_population(records, settings)
        source = source if settings.at is None else Cohort.of(source).until(settings.at, "--at").records
        return replace(model, baseline=with_local_rates(baseline, source, settings.min_cell))
    if baseline.unit == "years" and is_undated(records):
        raise InputError(
            "The model's expected rates are per person-year, and these diagnoses have no dates. Give --rates local "
            "to fit rates per encounter to this data."
        )
    return model
