"""Scoring new patients with a saved model, and validating it where they have outcomes."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import add

import polars as pl

from phenoloom.cohorts.care import care_days, described
from phenoloom.cohorts.cohort import Cohort, among
from phenoloom.cohorts.entry import by_earlier_events, is_in_cohort
from phenoloom.cohorts.events import code_set
from phenoloom.cohorts.incident import Losses, at_leads, is_undiagnosed
from phenoloom.cohorts.labels import read_labels
from phenoloom.cohorts.outcome_window import data_end, days_from
from phenoloom.cohorts.windows import by_shard, map_rows
from phenoloom.features.timelines import Timelines, read_timelines, variable_tally
from phenoloom.features.windows import NOTE_KINDS
from phenoloom.records.store import Records, Shard
from phenoloom.results.data import ResultData
from phenoloom.results.draft import Draft
from phenoloom.runtime.errors import InputError, Unsupported
from phenoloom.runtime.frames import Frames
from phenoloom.runtime.progress import step
from phenoloom.settings.apply import ApplySettings
from phenoloom.studies.onset.evaluation import add_yearly, patient_scores
from phenoloom.studies.onset.model import OnsetModel
from phenoloom.studies.onset.recruitment import RECENT_DAYS, last_days, recruitment_list
from phenoloom.studies.onset.rows import Rows, for_testing
from phenoloom.studies.onset.vocabulary import term_table
from phenoloom.studies.parts.drift import add_drift
from phenoloom.studies.parts.prediction import recalibration

_date = pl.col("date")


def apply(result: ResultData, records: Records, settings: ApplySettings) -> Draft:
    assert result.model is not None
    if records.provenance.time_kind == "none":
        raise Unsupported("This model counts the days in a window of each record, and the data has no dates.")
    if settings.labels is not None and settings.at is not None:
        raise InputError("--labels gives each prediction's date, so leave --at out.")
    draft = Draft("onset", settings, records)
    model = _for_this_data(draft, OnsetModel.load(result.model), records, settings)
    draft.facts |= {"outcome": model.design.outcome.description, "leads": list(model.leads)}
    everyone = Cohort.of(records).by_description(settings)
    everyone = by_earlier_events(model.design.with_onsets(everyone), settings)
    records = everyone.records
    cohort, dates = _asked(everyone, model, settings)
    draft.attrition(cohort.attrition)

    step("Reading codes and notes")
    with read_timelines(records, model.reader) as timelines:
        _add_drift(draft, model, cohort.records, timelines)
        step("Scoring")
        leads = list(model.leads) if settings.labels is None else [min(model.leads)]
        scored = _scored(model, records, timelines, dates, lambda _, own: at_leads(own, leads))
        if settings.labels is not None:
            validation = scored
        else:
            validation = _with_outcomes(draft, cohort, records, timelines, model, settings)
            ready = Rows(scored, pl.col("current") & ~pl.col("short_record"))
            draft.patients["recruitment"] = recruitment_list(model, records, timelines, ready)
    if dates["short_record"].any():
        draft.warn(
            f"Some records are shorter than the {model.design.washout:g} years that the model was built on, so "
            "their risks may be too low. The scores mark them in short_record."
        )
    tested = for_testing(draft, Rows(validation, pl.col("label").is_not_null()))
    add_yearly(draft, model, tested)
    if settings.at is None and settings.labels is None:
        draft.patients["validation"] = validation.changed(patient_scores)
    recalibrations = {
        lead: recalibration(draft, tested.where(lead=lead).select("label", "weight", "risk"), lead)
        for lead in (leads if settings.recalibrate else ())
    }

    def scores(place: int) -> pl.DataFrame:
        rows = scored[place]
        if settings.at is not None:
            known = validation[place].select("key", "lead", "label", "weight")
            rows = rows.join(known, on=["key", "lead"], how="left", maintain_order="left")
        if recalibrations:
            rows = pl.concat(
                (fit(rows.filter(lead=lead)) for lead, fit in recalibrations.items()), how="diagonal"
            )
        return patient_scores(rows)

    draft.patients["scores"] = Frames.made(scores, range(len(scored)))
    return draft


def _scored(
    model: OnsetModel,
    records: Records,
    timelines: Timelines,
    asked: pl.DataFrame,
    rows: Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame],
) -> Frames:
    """The rows that a function makes of each shard's patients and its part of `asked`, with their risks."""

    def score(task: tuple[Shard, pl.DataFrame]) -> pl.DataFrame:
        shard, own = task
        made = described(
            shard.patients, care_days(shard), rows(shard.patients, own), model.design.window_days
        )
        return model.score(shard, timelines, made)

    return Frames.made(score, by_shard(records, asked), "Scoring")


def _for_this_data(draft: Draft, model: OnsetModel, records: Records, settings: ApplySettings) -> OnsetModel:
    if settings.outcome is not None:
        model = replace(model, design=replace(model.design, outcome=code_set(settings.outcome)))
    if (terms := model.reader.terms) is None:
        return model
    if (table := term_table(records, terms.table)) is None:
        draft.warn("This data has no notes or terms, so its risks come from the model without notes.")
    return replace(model, reader=replace(model.reader, terms=replace(terms, table=table) if table else None))


def _asked(everyone: Cohort, model: OnsetModel, settings: ApplySettings) -> tuple[Cohort, pl.DataFrame]:
    """Who is scored, and when: on the labels' dates, on the day of --at, or as each record ends."""
    records = everyone.records
    if settings.labels is not None:
        labels = read_labels(settings.labels, records, settings).select(
            "patient_id", _date.dt.date(), "label"
        )
        dates = records.patients.join(labels.unique(), on="patient_id").with_columns(current=False)
        rules = {"Has a label": pl.lit(True)}
    elif settings.at is not None:
        # An end that is merely the last event would tell whether another came after --at.
        last = pl.when("follow_up_stated").then("end").otherwise("cutoff")
        dates = everyone.until(settings.at, "--at").records.patients
        dates = dates.with_columns(date=last.dt.date(), current=True)
        recent = pl.col("death").is_null() & (days_from(_date, pl.col("cutoff")) <= RECENT_DAYS)
        rules = {"Alive on the day of --at, and followed in the year before": recent}
    else:
        dates = last_days(records.patients, data_end(records))
        rules = {"Has a dated record": pl.col("end").is_not_null()}
    rules[f"No {model.design.outcome.description} by the date of the prediction"] = is_undiagnosed(_date)
    if not dates.select(is_in_cohort(_date).all()).item():
        rules["Meets the options on codes and events then"] = is_in_cohort(_date)
    cohort = everyone
    for rule, kept in rules.items():
        dates = dates.filter(kept)
        cohort = cohort.require(rule, among(dates, "key"))
    dates = dates.select("key", "date", "current", "^label$", short_record=~model.design.has_history(_date))
    return cohort, (dates if settings.labels is None else dates.with_columns(weight=1.0)).sort("key")


def _with_outcomes(
    draft: Draft,
    cohort: Cohort,
    records: Records,
    timelines: Timelines,
    model: OnsetModel,
    settings: ApplySettings,
) -> Frames:
    """The rows to validate on: those of the day of --at, or else of every year. Without a case there are none."""
    design, leads, end, at = model.design, list(model.leads), data_end(records), settings.at
    asked = cohort.records.patients.select("key")

    def rows(patients: pl.DataFrame, own: pl.DataFrame) -> pl.DataFrame:
        if at is None:
            return design.yearly(patients, leads, end)
        return design.at_dates(patients, own.with_columns(date=at), leads, end)

    def look(shard: Shard, own: pl.DataFrame) -> tuple[Losses, int, int]:
        found = rows(shard.patients, own)
        return Losses.of(found), found["label"].count(), int(found["label"].sum())

    losses, known, cases = (reduce(add, each) for each in zip(*map_rows(records, asked, look), strict=True))
    if known and not cases:
        draft.leave_out(
            "AUC", f"No one in this data has an onset of {design.outcome.description} in a year predicted."
        )
    return _scored(
        model, records, timelines, asked, lambda *task: losses.weighted(rows(*task)).filter(cases > 0)
    )


def _add_drift(draft: Draft, model: OnsetModel, records: Records, timelines: Timelines) -> None:
    """Of the variables that the trees use, or of all where this data can have none of those."""
    variables = model.features.variables.filter(pl.col("kind") != "cluster")
    structured = variables.filter(~pl.col("kind").is_in(NOTE_KINDS))
    if model.reader.terms is None and structured.height:
        variables = structured
    names = model.features.columns["variable"]
    split_on = pl.concat(
        names[each.columns] for lead in model.leads.values() for each in lead.scorers.values()
    )
    used = variables.filter(pl.any_horizontal(pl.col("variable", "cluster").is_in(split_on.implode())))
    saved = (used if used.height else variables).select(
        "variable", "label", saved_share="share", saved_mean="mean", saved_sd="sd"
    )
    if saved.is_empty():
        return
    tally = variable_tally(records, timelines).select(
        "variable", "patients", mean=pl.when(pl.col("measured") >= draft.min_cell).then("mean")
    )
    table = saved.join(tally, on="variable", how="left", maintain_order="left")
    add_drift(draft, table.with_columns(pl.col("patients").fill_null(0)), len(records))
