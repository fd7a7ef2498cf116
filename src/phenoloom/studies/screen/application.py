"""Scoring new patients with a saved model, and validating it where their outcome is known."""

import numpy as np
import polars as pl

from phenoloom.cohorts.cohort import Cohort
from phenoloom.cohorts.labels import with_labels
from phenoloom.features.panel import Panel
from phenoloom.records.store import Records
from phenoloom.results.data import ResultData
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError, Unsupported
from phenoloom.settings.apply import ApplySettings
from phenoloom.studies.parts.drift import add_drift
from phenoloom.studies.parts.prediction import recalibration
from phenoloom.studies.parts.subgroups import add_subgroup_sizes
from phenoloom.studies.parts.wording import some
from phenoloom.studies.screen.columns import sex_codes, with_coded_sex
from phenoloom.studies.screen.description import add_members, described_rows
from phenoloom.studies.screen.detection import add_validation
from phenoloom.studies.screen.features import variable_name
from phenoloom.studies.screen.majority import add_cluster_outcomes, outcome_counts
from phenoloom.studies.screen.model import Detector, ScreenModel
from phenoloom.studies.screen.outcome import Outcome
from phenoloom.studies.screen.patients import Screened, in_users_terms, screened
from phenoloom.vocab.units import conversion

# No population lies this many standard deviations from another on average, in the same unit.
_OTHER_UNIT = 3.0


def apply(result: ResultData, records: Records, settings: ApplySettings) -> Draft:
    assert result.model is not None
    model, draft = ScreenModel.load(result.model), Draft("screen", settings, records)
    cohort = Cohort.of(records).until(settings.at, "--at") if settings.at else Cohort.of(records)
    names = model.tests["test"].to_list()
    found = screened(cohort, settings, names, rule=model.rule)
    draft.attrition(found.cohort.attrition)

    values = _in_saved_units(draft, found.panel, model)
    _add_drift(draft, model, values)
    values = model.bounds.clean_columns(values, model.tests["label"].to_list())
    people = _people(draft, found, model.detector)
    scores = model.score(values, people)

    shown, k = described_rows(draft, values), len(model.centres)
    groups = model.subgroups(values)
    draft.metrics |= {"subgroups": k, "stable": result.metrics["stable"]}
    draft.facts |= {"rule": found.rule, "subgroups": result.facts["subgroups"]}
    add_subgroup_sizes(draft, np.bincount(groups[shown], minlength=k))
    if shown.sum() >= draft.min_cell:
        add_members(draft, found, model, values, groups[shown], shown)
    if detector := model.detector:
        draft.facts["detection"] = result.facts["detection"]
        with draft.part("Validation"):
            labels = _labels(found, detector, settings)
            scores = scores.with_columns(labels.cast(pl.Int8))
            known, label = labels.is_not_null().to_numpy(), labels.drop_nulls().to_numpy()
            add_validation(draft, people.filter(known), label, scores.filter(known), detector.rate, [])
            counts = outcome_counts(np.where(shown, groups, k)[known], label, k)
            add_cluster_outcomes(draft, k, {"new": counts}, unlisted=np.bincount(groups[shown & ~known]))
            if settings.recalibrate:
                scores = recalibration(draft, scores)(scores)
    elif settings.labels or settings.outcome or settings.recalibrate:
        raise InputError("This model has clusters alone, and no risk to validate. Fit it with --outcome.")
    draft.patients["scores"] = in_users_terms(found.records, scores)
    return draft


def _in_saved_units(draft: Draft, panel: Panel, model: ScreenModel) -> Array:
    """A test is found by its code, or else by its name. One in a unit that cannot be converted is missing."""
    by_code, by_label = (panel.find(model.tests[name].to_list()) for name in ("test", "label"))
    columns = [
        label if code is None and label not in by_code else code
        for code, label in zip(by_code, by_label, strict=True)
    ]
    values = panel.matrix(columns)
    for at, (column, test) in enumerate(zip(columns, model.tests.iter_rows(named=True), strict=True)):
        unit = None if column is None else panel.tests["unit"][column]
        if unit and test["unit"]:
            factor, offset = conversion(test["label"], unit, test["unit"]) or (np.nan, np.nan)
            values[:, at] = values[:, at] * factor + offset
            if np.isnan(factor):
                draft.warn(
                    f"“{test['label']}” is in {unit} here and {test['unit']} in the model, so it was not used."
                )
    return values


def _add_drift(draft: Draft, model: ScreenModel, values: Array) -> None:
    z = model.preparation.scaling.z_scores(values)
    counts = np.count_nonzero(~np.isnan(z), axis=0)
    means = np.nansum(z, axis=0) / np.where(counts, counts, np.nan)
    variables = model.tests.select(
        variable_name(), "label", saved_share="share", patients=counts, saved_mean=0.0, saved_sd=1.0,
        mean=pl.Series(means.round(3)).fill_nan(None),
    )  # fmt: skip
    add_drift(draft, variables, len(values))
    if len(absent := model.tests["label"].filter(counts == 0)):
        draft.warn(
            f"No patient here has {some(absent)}. The model imputed what is missing from the other features."
        )
    if len(
        far := model.tests["label"].filter(
            (np.abs(means) > _OTHER_UNIT) & (counts >= max(draft.min_cell, 10))
        )
    ):
        raise InputError(
            f"The values of {some(far)} lie over {_OTHER_UNIT:g} standard deviations from the model's on average, "
            "as in another unit. Convert them, state their unit in a labs table, or remove them from the data."
        )


def _people(draft: Draft, found: Screened, detector: Detector | None) -> pl.DataFrame:
    """Sex as the baseline learned it. Codes such as 1 and 2 cannot be matched with F and M."""
    people, codes = found.people(), sex_codes(found.records)
    if detector is None or detector.sex_is_coded == (codes is not None):
        return with_coded_sex(people, codes)
    draft.warn(
        "Sex is not written here as it was in the study, so the baseline of age and sex uses age alone."
    )
    return people.with_columns(sex=pl.lit(None, pl.String))


def _labels(found: Screened, detector: Detector, settings: ApplySettings) -> pl.Series:
    if settings.labels:
        cohort = with_labels(found.cohort, settings.labels, settings, dated=False)
        return cohort.records.patients["label"].cast(pl.Boolean)
    outcome = (
        Outcome.named(settings.outcome, found.records, settings) if settings.outcome else detector.outcome
    )
    labels = outcome.labels(found, settings)
    if not labels.count():
        raise Unsupported("No patient's outcome is known.")
    return labels
