"""A saved model on new stays: their clusters and risks, drift, and a test where outcomes are known."""

from dataclasses import replace

import numpy as np
import polars as pl

from phenoloom.cohorts.cohort import Cohort
from phenoloom.cohorts.labels import read_labels
from phenoloom.cohorts.stays import Stays, find_stays
from phenoloom.records.store import Records
from phenoloom.results.data import ResultData
from phenoloom.results.draft import Draft
from phenoloom.runtime.errors import InputError
from phenoloom.settings.apply import ApplySettings
from phenoloom.studies.journeys import clusters
from phenoloom.studies.journeys.cohort import StayCohort
from phenoloom.studies.journeys.model import JourneysModel, patient_tables
from phenoloom.studies.journeys.mortality import Mortality, add_test
from phenoloom.studies.parts.drift import add_drift
from phenoloom.studies.parts.prediction import recalibration
from phenoloom.studies.parts.subgroups import add_subgroup_sizes


def apply(result: ResultData, records: Records, settings: ApplySettings) -> Draft:
    if settings.outcome is not None:
        raise InputError("A journeys model predicts death in a stay. Give other outcomes with --labels.")
    assert result.model is not None
    model, draft = JourneysModel.load(result.model), Draft("journeys", settings, records)
    everyone = Cohort.of(records).by_description(settings)
    known = everyone.until(settings.at, "--at") if settings.at else everyone
    cohort = StayCohort.select(known, settings, model.stays, model.horizon)
    cohort.publish(draft)
    if cohort.kinds != model.kinds:
        draft.warn("These stays are visits of another kind than those that the model was learned from.")
    outcomes = _outcomes(find_stays(everyone.records, cohort.kinds), settings)
    whole, early = (_with_outcomes(stays, outcomes) for stays in (cohort.whole, cohort.early))

    vectors, placed, tally = clusters.place_stays(model, whole)
    tokens = model.encoder.vocabulary.tokens.select("label", variable="token")
    tokens = tokens.with_columns(saved_share=model.encoder.shares, patients=tally.anywhere)
    add_drift(draft, tokens, len(whole.records))
    clusters.warn_of_unknown(draft, placed)
    if (rows := clusters.described(placed)).height:
        add_subgroup_sizes(draft, np.bincount(clusters.groups_of(rows), minlength=len(model.centres)))
        draft.metrics["subgroups"] = len(model.centres)
        draft.facts["stable_in_study"] = result.metrics["stable"]
        if rows.height >= 2 * draft.min_cell:
            clusters.add_tokens(draft, model, rows, tally)
            clusters.add_description(draft, whole, rows, vectors, model.grouping, settings.seed)

    risks = None
    if model.mortality is None:
        draft.leave_out("The prediction of death", "The study could not fit one.")
    elif not len(early):
        draft.leave_out("The prediction of death", f"No stay was still open after {model.horizon:g} hours.")
    else:
        risks = _predict(draft, model.mortality, early, settings)
    draft.facts["horizon"] = model.horizon
    draft.patients = patient_tables(placed, vectors, risks)
    return draft


def _outcomes(stays: Stays, settings: ApplySettings) -> pl.DataFrame:
    """patient_id, start and died, from the whole records. A label goes to its visit, else to the last stay begun."""
    table = stays.table.select("patient_id", "visit_id", "start", "died")
    if settings.labels is None:
        return table.drop("visit_id")
    labels = read_labels(settings.labels, stays.records, settings, dated=False).with_row_index()
    pairs = labels.join(table, on="patient_id", suffix="_of_stay")
    begun = (pl.col("start").dt.date() <= pl.col("date").dt.date()).fill_null(True)
    if "visit_id" in labels.columns:
        begun = pl.coalesce(pl.col("visit_id") == pl.col("visit_id_of_stay"), begun)
    matched = pairs.filter(begun).filter(pl.col("start") == pl.col("start").max().over("index"))
    if matched.is_empty():
        raise InputError(f"{settings.labels} matches no stay. Give a stay's visit_id, or a date within it.")
    return matched.group_by("patient_id", "start").agg(died=pl.col("label").max() == 1)


def _with_outcomes(stays: Stays, outcomes: pl.DataFrame) -> Stays:
    table = stays.table.drop("died").join(
        outcomes, on=["patient_id", "start"], how="left", maintain_order="left"
    )
    return replace(stays, table=table)


def _predict(draft: Draft, mortality: Mortality, early: Stays, settings: ApplySettings) -> pl.DataFrame:
    risks = pl.concat(early.map(mortality.score, "Scoring stays"))
    tested = risks.drop_nulls("died")
    add_test(draft, mortality, tested)
    return recalibration(draft, tested.select("risk", label="died"))(risks) if settings.recalibrate else risks
