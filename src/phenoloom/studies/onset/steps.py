"""The onset study, step by step."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from phenoloom.cohorts.cohort import Cohort, Step
from phenoloom.cohorts.events import code_set
from phenoloom.cohorts.incident import IncidentDesign, by_earlier_events, described
from phenoloom.cohorts.outcome_window import data_end
from phenoloom.cohorts.splits import with_splits
from phenoloom.features.timelines import Timelines, read_timelines
from phenoloom.features.windows import WindowFeatures
from phenoloom.records.store import Records
from phenoloom.results.draft import Draft
from phenoloom.runtime.errors import Unsupported
from phenoloom.runtime.progress import step
from phenoloom.runtime.shards import map_shards
from phenoloom.settings.onset import OnsetSettings
from phenoloom.studies.onset import explanation
from phenoloom.studies.onset.calibration import calibrated
from phenoloom.studies.onset.evaluation import add_case_control, add_yearly, ceiling, patient_scores
from phenoloom.studies.onset.model import CODES, NOTES, LeadModel, OnsetModel, score_rows
from phenoloom.studies.onset.recruitment import recruitment_list, today
from phenoloom.studies.onset.training import Matched, Trained, train
from phenoloom.studies.onset.vocabulary import learn_variables, term_table, timeline_reader


@dataclass(frozen=True)
class _Population:
    design: IncidentDesign
    cohort: Cohort
    yearly: pl.DataFrame


def _population(records: Records, settings: OnsetSettings) -> _Population:
    if records.provenance.time_kind == "none":
        raise Unsupported("The data has no dates, so nothing can be shown to come before a diagnosis.")
    design = IncidentDesign(
        code_set(settings.outcome), settings.confirmations, settings.washout, settings.window
    )
    cohort = design.with_onsets(Cohort.of(records).by_description(settings))
    end = data_end(cohort.records)
    cohort = by_earlier_events(design.past_washout(cohort), settings)
    yearly = design.yearly(cohort.records.patients, settings.leads, end)
    asked = pl.col("key").is_in(yearly["key"].unique().implode())
    cohort = cohort.require("At risk on a yearly index date, with a known outcome", asked)
    return _Population(design, cohort, yearly)


def attrition(records: Records, settings: OnsetSettings) -> tuple[Step, ...]:
    return _population(records, settings).cohort.attrition


def run(records: Records, settings: OnsetSettings) -> Draft:
    draft = Draft("onset", settings, records)
    step("Finding cases and controls")
    population = _population(records, settings)
    design = population.design
    draft.attrition(population.cohort.attrition)
    records = with_splits(population.cohort.records, settings, validation=0.2)
    _require_cases(records, design)
    case_control = described(
        records, design.case_control(records, settings.leads, settings.seed), design.window_days
    )
    matched = _match(draft, records, case_control, settings)
    yearly = described(records, population.yearly, design.window_days)

    training = records.keep(pl.col("split") == "train")
    reader = timeline_reader(training, settings)
    step("Reading codes and notes")
    with read_timelines(records, reader) as timelines:
        features = WindowFeatures(
            learn_variables(training, timelines, reader.grouping, settings), design.window_days
        )
        step("Searching LightGBM's settings")
        trained = _train(draft, records, timelines, features, matched, settings)

        step("Calibrating and testing")
        scorers = {lead: {name: each.scorer for name, each in both.items()} for lead, both in trained.items()}
        validation = score_rows(records, timelines, yearly.filter(split="validation"), features, scorers)
        leads: dict[int, LeadModel] = {}
        for lead in trained:
            with draft.part(_part(lead)):
                known = yearly.filter(pl.col("split") != "test", lead=lead)
                leads[lead] = calibrated(
                    known, validation.filter(lead=lead), scorers[lead], settings.min_cell
                )
        if not leads:
            raise Unsupported(f"Too few cases arise at the yearly index dates to calibrate a risk. {_REMEDY}")
        model = OnsetModel(design, reader, features, leads)
        scored = model.score(records, timelines, yearly)
        add_yearly(
            draft,
            model,
            scored.filter(split="test"),
            ceiling(model, records, timelines, yearly, settings.seed),
        )
        held_out = case_control.filter(pl.col("split") != "train")
        add_case_control(draft, model, score_rows(records, timelines, held_out, features, scorers))

        step("Ranking today's patients")
        draft.patients["scores"] = patient_scores(scored)
        latest = model.score(records, timelines, today(records, model))
        draft.patients["recruitment"] = recruitment_list(model, records, timelines, latest)
    explanation.add_models(draft, model, trained, case_control)
    draft.model = model.saved()
    return draft


_REMEDY = "Check --outcome, or try --confirmations 1, a shorter --washout or shorter --leads."


def _require_cases(records: Records, design: IncidentDesign) -> None:
    if records.patients["onset"].is_null().all():
        days = f" on {design.confirmations} days" if design.confirmations > 1 else ""
        raise Unsupported(f"No one in the cohort has {design.outcome.description}{days}. {_REMEDY}")


def _part(lead: int, model: str = CODES) -> str:
    return f"The model with notes at lead {lead}" if model == NOTES else f"Lead {lead}"


def _match(
    draft: Draft, records: Records, case_control: pl.DataFrame, settings: OnsetSettings
) -> list[Matched]:
    models = (CODES, NOTES) if term_table(records, "notes") else (CODES,)
    matched, reasons = [], []
    for lead in settings.leads:
        for model in models:
            try:
                matched.append(
                    Matched.of(case_control, lead, model, records.provenance.time_kind == "calendar")
                )
            except Unsupported as reason:
                draft.leave_out(_part(lead, model), str(reason))
                reasons.append(reason)
                break
    if not matched:
        raise Unsupported(
            f"There are too few cases even for lead {settings.leads[0]}. {reasons[0]} {_REMEDY}"
        )
    return matched


def _train(
    draft: Draft,
    records: Records,
    timelines: Timelines,
    features: WindowFeatures,
    matched: list[Matched],
    settings: OnsetSettings,
) -> Mapping[int, Mapping[str, Trained]]:
    """By lead and model. It also publishes the relative risks, which need the matched rows' features."""
    windows = pl.concat(each.rows.select("key", "date") for each in matched).unique().sort("key", "date")
    matrix = features.of_rows(records, timelines, windows)
    windows, columns = windows.with_row_index("window"), features.columns

    def fit(each: Matched) -> tuple[Trained, pl.DataFrame] | Unsupported:
        own = matrix[each.rows.join(windows, on=["key", "date"], maintain_order="left")["window"].to_numpy()]
        try:
            risks = explanation.relative_risks(each, own, columns, settings.min_cell)
            return train(each, own, columns["kind"], settings), risks
        except Unsupported as reason:
            return reason

    trained: dict[int, dict[str, Trained]] = {}
    for each, found in zip(matched, map_shards(fit, matched, "Training", local=True), strict=True):
        if isinstance(found, Unsupported):
            draft.leave_out(_part(each.lead, each.model), str(found))
        else:
            trained.setdefault(each.lead, {})[each.model] = found[0]
            draft.table("relative_risks", found[1], append=True)
    return trained
