"""The study's steps, in the order of its paper's methods."""

from dataclasses import replace

import numpy as np
import polars as pl

from phenoloom.cohorts.cohort import Step, select
from phenoloom.features.rate_table import as_table
from phenoloom.models.topics.fitting import Fit, fit_topics
from phenoloom.models.topics.sweeps import Topics
from phenoloom.models.topics.table import CountTable
from phenoloom.records.store import Records
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError, Unsupported
from phenoloom.runtime.progress import step
from phenoloom.runtime.seeds import keyed_uniform
from phenoloom.runtime.shards import one_blas_thread
from phenoloom.settings.topics import TopicsSettings
from phenoloom.studies.topics.choice import RECURS, choose_topics, recurrence
from phenoloom.studies.topics.cohort import COUNTED, Studied, studied
from phenoloom.studies.topics.content import add_companions, add_posterior, add_topics
from phenoloom.studies.topics.course import add_course
from phenoloom.studies.topics.landmark import add_study_survival, landmark_years
from phenoloom.studies.topics.model import TopicModel
from phenoloom.studies.topics.patients import add_found_subgroups, describe_patients
from phenoloom.studies.topics.rival import add_rival
from phenoloom.studies.topics.together import LEAST_Z, held_out_co_occurrence

# The halves are drawn from at most this many patients, which is plenty to show any topic that recurs.
_MOST_HALVED = 40_000


def attrition(records: Records, settings: TopicsSettings) -> tuple[Step, ...]:
    try:
        return studied(records, settings, Draft("topics", settings)).cohort.attrition
    except Unsupported:  # A cohort that is too small to model is just what a dry run should show.
        return select(records, settings, COUNTED).attrition


@one_blas_thread()
def run(records: Records, settings: TopicsSettings) -> Draft:
    draft = Draft("topics", settings, records)
    step("Counting diagnoses, and those expected from age and sex")
    study = studied(records, settings, draft)
    cohort, baseline = study.cohort.records, study.baseline
    draft.attrition(study.cohort.attrition)
    draft.table("rates", as_table(baseline.rates, baseline.variables, baseline.unit))

    table = baseline.table(study.counts, settings.model).view(np.flatnonzero(study.training))
    fit = _fit(draft, table, settings)
    model = TopicModel(
        baseline, fit.topics, landmark=landmark_years(study.described.records, settings.landmark)
    )
    shares = model.shares(study.counts)
    add_topics(draft, model, shares)
    if settings.inference == "gibbs":
        step("Sampling the posterior")
        add_posterior(draft, table, fit, settings)
    if settings.include is not None:
        with draft.part("Comorbidities of the index disease"):
            add_companions(draft, model, shares, study.codes, settings.include)

    step("Checking that the topics recur")
    doubt = _add_recurrence(draft, study, table, model.topics, settings)

    step("Finding subgroups")
    found = None
    with draft.part("Subgroups"):
        found = add_found_subgroups(draft, model, shares, study.training, settings, doubt)
        model = replace(model, centres=found.centres)
    scores = model.frame(_ids(cohort, study.training), shares)
    describe_patients(draft, cohort, scores, shares, settings.seed, study.counts.observed.sum(axis=1))

    step("Comparing the PDM with LDA")
    rival = add_rival(draft, study, model, shares, settings)
    if found is not None:
        step("Comparing survival")
        with draft.part("Survival"):
            add_study_survival(draft, study, model, rival, found, shares, settings)
    step("Following topics over time")
    add_course(draft, cohort, model, shares, settings.period)

    draft.patients["scores"] = scores
    draft.model = model.saved()
    return draft


def _fit(draft: Draft, table: CountTable, settings: TopicsSettings) -> Fit:
    if settings.topics == "auto":
        step("Choosing the number of topics")
        count, evidence = choose_topics(table, settings.seed)
        draft.table("topic_choice", evidence)
    else:
        count = settings.topics
        if count > len(table):
            raise InputError(f"--topics {count} is more than there are patients. Ask for fewer, or for auto.")
    step(f"Fitting {count} topics")
    fit = fit_topics(table, Topics.blank(settings.model, count), settings.seed, starts=settings.starts)
    if not fit.converged:
        draft.warn("The topics were still moving when the fit stopped. Fewer topics usually settle.")
    return fit


def _add_recurrence(
    draft: Draft, study: Studied, table: CountTable, topics: Topics, settings: TopicsSettings
) -> str | None:
    """Returns the reason, if there is one, to call no subgroups of these topics stable."""
    keys = study.cohort.records.patients["key"].to_numpy()[study.training][:_MOST_HALVED]
    draws = keyed_uniform(keys, settings.seed, "halves")
    halved, half = table.view(np.arange(len(keys))), draws < np.median(draws)
    columns: dict[str, Array] = {}
    with draft.part("The check that topics recur"):
        columns["recurrence"] = recurrence(halved, topics, half, settings.seed, settings.starts)
    if not study.training.all():
        with draft.part("The check in held-out patients"):
            everyone = study.baseline.table(study.counts, settings.model)
            columns["recurrence_held_out"] = recurrence(
                everyone, topics, study.training, settings.seed, settings.starts
            )
    recurs, doubt = np.zeros(len(topics), bool), "there are too few patients to check that the topics recur"
    if "recurrence" in columns:
        recurs, mean = columns["recurrence"] >= RECURS, columns["recurrence"].mean()
        doubt = "" if mean >= RECURS else "too few of the topics recur in separate halves of the patients"
        if recurs.any():
            draft.metrics["co_occurrence_z"] = z = held_out_co_occurrence(halved, topics, half, settings.seed)
            if z < LEAST_Z:
                recurs[:], doubt = False, "the topics' diseases meet in patients no more often than by chance"
        draft.metrics |= {"recurrence": mean, "stable_factors": int(recurs.sum())}
    rounded = {name: each.round(3) for name, each in columns.items()}
    draft.table("topics", draft.tables["topics"].with_columns(**rounded, stable=recurs))
    draft.metrics["stable"] = False  # until subgroups are found that are
    return doubt or None


def _ids(cohort: Records, training: Array) -> pl.DataFrame:
    ids = cohort.patients.select("patient_id")
    return ids if training.all() else ids.with_columns(split=pl.Series(np.where(training, "train", "test")))
