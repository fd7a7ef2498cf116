"""The onset study, step by step."""

from collections.abc import Mapping
from datetime import datetime
from functools import reduce
from operator import add

import polars as pl
from scipy import sparse

from phenoloom.cohorts.care import care_days, described
from phenoloom.cohorts.cohort import Cohort, Step
from phenoloom.cohorts.entry import by_earlier_events
from phenoloom.cohorts.events import code_set
from phenoloom.cohorts.incident import IncidentDesign, Losses
from phenoloom.cohorts.outcome_window import data_end
from phenoloom.cohorts.splits import with_splits
from phenoloom.features.timelines import Timelines, read_timelines
from phenoloom.features.windows import WindowFeatures
from phenoloom.records.store import Records, Shard
from phenoloom.results.draft import Draft
from phenoloom.runtime.errors import Unsupported
from phenoloom.runtime.frames import Frames
from phenoloom.runtime.progress import step
from phenoloom.runtime.shards import map_shards
from phenoloom.runtime.shelf import Shelf
from phenoloom.settings.onset import OnsetSettings
from phenoloom.studies.onset import explanation
from phenoloom.studies.onset.calibration import calibrated
from phenoloom.studies.onset.evaluation import add_case_control, add_yearly, ceiling, patient_scores
from phenoloom.studies.onset.model import CODES, NOTES, LeadModel, OnsetModel, Scorer, score_rows
from phenoloom.studies.onset.recruitment import recruitment_list, today
from phenoloom.studies.onset.rows import Rows, for_calibration, for_fitting, for_testing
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
) -> tuple[Cohort, Losses, datetime | None]:
    """The cohort, the losses after its yearly dates, and the end of the data."""
    cohort = design.with_onsets(Cohort.of(records).by_description(settings))
    end_of_data = data_end(cohort.records)
    cohort = by_earlier_events(design.past_washout(cohort), settings)

    def look(shard: Shard) -> tuple[pl.Series, Losses]:
        rows = design.yearly(shard.patients, settings.leads, end_of_data)
        return shard.patients["key"].is_in(rows.drop_nulls("label")["key"].unique().implode()), Losses.of(
            rows
        )

    asked, losses = zip(*cohort.records.map(look), strict=True)
    cohort = cohort.require("At risk on a yearly index date, with a known outcome", pl.concat(asked))
    return cohort, reduce(add, losses), end_of_data


def attrition(records: Records, settings: OnsetSettings) -> tuple[Step, ...]:
    return _at_risk(records, _design(records, settings), settings)[0].attrition


def run(records: Records, settings: OnsetSettings) -> Draft:
    draft = Draft("onset", settings, records)
    step("Finding cases and controls")
    design = _design(records, settings)
    records, rows = _predictions(draft, records, design, settings)
    case_control, fitting = Rows(rows, _use == "case-control"), for_fitting(draft, records.patients)
    matched = _match(draft, records, case_control.where(fitting), settings)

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
        wanted = (_use != "case-control") | (_split != "train")
        raw = Frames.made(
            lambda task: score_rows(task[1], rows[task[0]].filter(wanted), timelines, features, scorers),
            enumerate(records.shards()),
            "Scoring",
        )
        known = Rows(raw, (_use == "yearly") & (_split != "test") & fitting)
        leads = _calibrate(draft, known, records.patients.filter(fitting), scorers)
        model = OnsetModel(design, reader, features, leads)
        scored = raw.changed(lambda part: model.with_risks(part.filter(_use != "case-control")))
        test = for_testing(draft, Rows(scored, _use == "yearly").where(split="test"))
        add_yearly(draft, model, test, ceiling(model, records, timelines, known, test, settings.seed))
        add_case_control(draft, model, Rows(raw, _use == "case-control"))

        step("Ranking today's patients")
        draft.patients["scores"] = scored.changed(lambda part: patient_scores(part.filter(_use == "yearly")))
        draft.patients["recruitment"] = recruitment_list(
            model, records, timelines, Rows(scored, _use == "today")
        )
    explanation.add_models(draft, model, trained, case_control.where(fitting))
    draft.model = model.saved()
    return draft


def _predictions(
    draft: Draft, records: Records, design: IncidentDesign, settings: OnsetSettings
) -> tuple[Records, Frames]:
    """The cohort's records, and a row for each prediction that the study makes, with its `use`."""
    cohort, losses, end_of_data = _at_risk(records, design, settings)
    draft.attrition(cohort.attrition)
    records = with_splits(cohort.records, settings, validation=0.2)
    nobody = f"No one in the cohort has {design.outcome.description}"
    if records.patients["first_code"].is_null().all():
        raise Unsupported(f"{nobody}. Check that --outcome has codes of the system that this data uses.")
    if records.patients["onset"].is_null().all():
        raise Unsupported(f"{nobody} on {design.confirmations} days. {_REMEDY}")
    raking, leads = design.raking(records, settings.seed), settings.leads

    def rows(shard: Shard) -> pl.DataFrame:
        patients, care = shard.patients, care_days(shard)
        uses = {
            "case-control": design.case_control(patients, care, leads, raking, settings.seed),
            "yearly": losses.weighted(design.yearly(patients, leads, end_of_data)),
            "today": today(patients, design, leads, end_of_data),
        }
        marked = (each.with_columns(use=pl.lit(use)) for use, each in uses.items())
        return described(patients, care, pl.concat(marked, how="diagonal"), design.window_days)

    return records, Frames.made(rows, records.shards(), "Finding index dates")


def _part(lead: int, model: str = CODES) -> str:
    return f"The model with notes at lead {lead}" if model == NOTES else f"Lead {lead}"


def _match(draft: Draft, records: Records, case_control: Rows, settings: OnsetSettings) -> list[Matched]:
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
    columns = features.columns

    def fit(task: tuple[Matched, Shelf[sparse.csr_array]]) -> tuple[Trained, pl.DataFrame] | Unsupported:
        each, own = task[0], sparse.vstack(list(task[1]), format="csr")
        try:
            risks = explanation.relative_risks(each, own, columns, settings.min_cell)
            return train(each, own, columns, settings), risks
        except Unsupported as reason:
            return reason

    trained: dict[int, dict[str, Trained]] = {}
    tasks = zip(matched, features.of_sets(records, timelines, [each.rows for each in matched]), strict=True)
    for each, found in zip(matched, map_shards(fit, tasks, "Training"), strict=True):
        if isinstance(found, Unsupported):
            draft.leave_out(_part(each.lead, each.model), str(found))
        else:
            trained.setdefault(each.lead, {})[each.model] = found[0]
            draft.table("relative_risks", found[1], append=True)
    return trained


def _calibrate(
    draft: Draft, known: Rows, patients: pl.DataFrame, scorers: Mapping[int, Mapping[str, Scorer]]
) -> dict[int, LeadModel]:
    leads = {}
    for lead, both in scorers.items():
        with draft.part(_part(lead)):
            columns = "split", "age", "sex", "notes", "^score_.*$"
            rows = for_calibration(known.where(lead=lead), patients, *columns)
            leads[lead] = calibrated(rows, rows.filter(split="validation"), both, draft.min_cell)
    if not leads:
        raise Unsupported(f"Too few cases arise at the yearly index dates to calibrate a risk. {_REMEDY}")
    return leads
