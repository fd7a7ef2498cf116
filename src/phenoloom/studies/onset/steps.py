"""The onset study, step by step."""

from collections.abc import Mapping
from datetime import datetime

import polars as pl

from phenoloom.cohorts.care import described
from phenoloom.cohorts.cohort import Cohort, Step
from phenoloom.cohorts.entry import by_earlier_events
from phenoloom.cohorts.events import code_set
from phenoloom.cohorts.incident import IncidentDesign
from phenoloom.cohorts.outcome_window import data_end
from phenoloom.cohorts.splits import with_splits
from phenoloom.features.timelines import Timelines, read_timelines
from phenoloom.features.windows import WindowFeatures
from phenoloom.models.boosting import lightgbm
from phenoloom.records.store import Records
from phenoloom.results.draft import Draft
from phenoloom.runtime.errors import Unsupported
from phenoloom.runtime.progress import step
from phenoloom.runtime.shards import map_shards
from phenoloom.settings.onset import OnsetSettings
from phenoloom.studies.onset import explanation
from phenoloom.studies.onset.calibration import calibrated
from phenoloom.studies.onset.evaluation import add_case_control, add_yearly, ceiling, patient_scores
from phenoloom.studies.onset.model import CODES, NOTES, LeadModel, OnsetModel, Scorer, score_rows
from phenoloom.studies.onset.recruitment import recruitment_list, today
from phenoloom.studies.onset.training import Matched, Trained, train
from phenoloom.studies.onset.vocabulary import learn_variables, term_table, timeline_reader

_REMEDY = "Check --outcome, or try --confirmations 1, a shorter --washout or shorter --leads."
_use, _split = pl.col("use"), pl.col("split")


def _design(records: Records, settings: OnsetSettings) -> IncidentDesign:
    if records.provenance.time_kind == "none":
        raise Unsupported("The data has no dates, so nothing can be shown to come before a diagnosis.")
    return IncidentDesign(
        code_set(settings.outcome), settings.confirmations, settings.washout, settings.window
    )


def _at_risk(
    records: Records, design: IncidentDesign, settings: OnsetSettings
) -> tuple[Cohort, pl.DataFrame, datetime | None]:
    """The cohort, its rows at yearly dates, and the end of the data."""
    cohort = design.with_onsets(Cohort.of(records).by_description(settings))
    end_of_data = data_end(cohort.records)
    cohort = by_earlier_events(design.past_washout(cohort), settings)
    yearly = design.yearly(cohort.records.patients, settings.leads, end_of_data)
    asked = pl.col("key").is_in(yearly["key"].unique().implode())
    return cohort.require("At risk on a yearly index date, with a known outcome", asked), yearly, end_of_data


def attrition(records: Records, settings: OnsetSettings) -> tuple[Step, ...]:
    return _at_risk(records, _design(records, settings), settings)[0].attrition


def run(records: Records, settings: OnsetSettings) -> Draft:
    draft = Draft("onset", settings, records)
    step("Finding cases and controls")
    design = _design(records, settings)
    records, rows = _predictions(draft, records, design, settings)
    case_control = rows.filter(_use == "case-control")
    matched = _match(draft, records, case_control, settings)
    lightgbm()  # A first import can fail where two threads make it at once.

    step("Reading codes and notes")
    training = records.keep(_split == "train")
    reader = timeline_reader(training, settings)
    with read_timelines(records, reader) as timelines:
        features = WindowFeatures(
            learn_variables(training, timelines, reader.grouping, settings), design.window_days
        )
        step("Searching LightGBM's settings")
        trained = _train(draft, records, timelines, features, matched, settings)

        step("Calibrating and testing")
        scorers = {lead: {name: each.scorer for name, each in both.items()} for lead, both in trained.items()}
        held_out = (_split == "validation") | ((_split == "test") & (_use == "case-control"))
        raw = score_rows(records, timelines, rows.filter(held_out, _use != "today"), features, scorers)
        model = OnsetModel(design, reader, features, _calibrate(draft, rows, raw, scorers))
        scored = model.score(records, timelines, rows.filter(_use != "case-control"))
        best = ceiling(
            model, records, timelines, rows.filter(_use == "yearly", lead=min(model.leads)), settings.seed
        )
        add_yearly(draft, model, scored.filter(_use == "yearly", split="test"), best)
        add_case_control(draft, model, raw.filter(_use == "case-control"))

        step("Ranking today's patients")
        draft.patients["scores"] = patient_scores(scored.filter(_use == "yearly"))
        draft.patients["recruitment"] = recruitment_list(
            model, records, timelines, scored.filter(_use == "today")
        )
    explanation.add_models(draft, model, trained, case_control)
    draft.model = model.saved()
    return draft


def _predictions(
    draft: Draft, records: Records, design: IncidentDesign, settings: OnsetSettings
) -> tuple[Records, pl.DataFrame]:
    """The cohort's records, and a row for each prediction that the study makes, with its `use`."""
    cohort, yearly, end_of_data = _at_risk(records, design, settings)
    draft.attrition(cohort.attrition)
    records = with_splits(cohort.records, settings, validation=0.2)
    nobody = f"No one in the cohort has {design.outcome.description}"
    if records.patients["first_code"].is_null().all():
        raise Unsupported(f"{nobody}. Check that --outcome has codes of the system that this data uses.")
    if records.patients["onset"].is_null().all():
        raise Unsupported(f"{nobody} on {design.confirmations} days. {_REMEDY}")
    uses = {
        "case-control": design.case_control(records, settings.leads, settings.seed),
        "yearly": yearly,
        "today": today(records, design, settings.leads, end_of_data),
    }
    rows = (each.with_columns(use=pl.lit(use, pl.Enum(list(uses)))) for use, each in uses.items())
    return records, described(records, pl.concat(rows, how="diagonal"), design.window_days)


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
            return train(each, own, columns, settings), risks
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


def _calibrate(
    draft: Draft, rows: pl.DataFrame, raw: pl.DataFrame, scorers: Mapping[int, Mapping[str, Scorer]]
) -> dict[int, LeadModel]:
    leads = {}
    for lead, both in scorers.items():
        with draft.part(_part(lead)):
            known = rows.filter(_use == "yearly", _split != "test", lead=lead)
            leads[lead] = calibrated(known, raw.filter(_use == "yearly", lead=lead), both, draft.min_cell)
    if not leads:
        raise Unsupported(f"Too few cases arise at the yearly index dates to calibrate a risk. {_REMEDY}")
    return leads
