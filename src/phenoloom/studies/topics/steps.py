"""The study's steps, in the order of its paper's methods."""

from dataclasses import replace

from phenoloom.cohorts.cohort import Step, select
from phenoloom.features.rate_table import as_table
from phenoloom.models.topics.fitting import Fit, fit_to_shards, fit_topics
from phenoloom.models.topics.sweeps import Topics
from phenoloom.models.topics.table import CountTable
from phenoloom.records.store import Records
from phenoloom.results.draft import Draft
from phenoloom.runtime.errors import InputError, Unsupported
from phenoloom.runtime.progress import step
from phenoloom.runtime.shards import one_blas_thread
from phenoloom.settings.topics import TopicsSettings
from phenoloom.studies.topics.choice import choose_topics
from phenoloom.studies.topics.cohort import COUNTED, Studied, studied
from phenoloom.studies.topics.content import add_companions, add_posterior, add_topics
from phenoloom.studies.topics.course import add_course
from phenoloom.studies.topics.landmark import add_study_survival, landmark_years
from phenoloom.studies.topics.model import TopicModel
from phenoloom.studies.topics.patients import add_found_subgroups, add_scores, describe_patients
from phenoloom.studies.topics.recurrence import add_recurrence
from phenoloom.studies.topics.rival import add_rival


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
    draft.table("rates", as_table(study.rates, baseline.variables, baseline.unit))

    table = baseline.table(study.sample, settings.model)
    fit = _fit(draft, study, table, settings)
    model = TopicModel(
        baseline, fit.topics, landmark=landmark_years(study.described.records, settings.landmark)
    )
    shares = study.shares(model)
    add_topics(draft, model, shares)
    if settings.inference == "gibbs":
        step("Sampling the posterior")
        add_posterior(draft, table, fit, settings, sampled=len(table) < study.training.sum())
    if settings.include is not None:
        with draft.part("Comorbidities of the index disease"):
            add_companions(draft, model, shares, study.codes, settings.include)

    step("Checking that the topics recur")
    doubt = add_recurrence(draft, study, model.topics, settings)

    step("Finding subgroups")
    found, draft.metrics["stable"] = None, False
    with draft.part("Subgroups"):
        found = add_found_subgroups(draft, model, shares, study.training, settings, doubt)
        model = replace(model, centres=found.centres)
    scores = model.frame(cohort.patients.select("patient_id"), shares)
    describe_patients(draft, cohort, scores, shares, settings.seed, study.diagnoses)

    step("Comparing the PDM with LDA")
    rival = add_rival(draft, study, model, shares, settings)
    if found is not None:
        step("Comparing survival")
        with draft.part("Survival"):
            add_study_survival(draft, study, model, rival, found, shares, settings)
    step("Following topics over time")
    add_course(draft, cohort, model, shares, settings.period)

    add_scores(draft, study.eligible, scores)
    draft.model = model.saved()
    return draft


def _fit(draft: Draft, study: Studied, table: CountTable, settings: TopicsSettings) -> Fit:
    if settings.topics == "auto":
        step("Choosing the number of topics")
        count, evidence = choose_topics(table, settings.seed)
        draft.table("topic_choice", evidence)
        if (evidence["gain"] <= 0).all():
            draft.warn(
                "No number of topics predicted hidden counts better than a single topic, so the data does not "
                f"say how many there are. Read the {count} shown as one way to sort the diseases."
            )
    else:
        count = settings.topics
        if count > len(table):
            raise InputError(f"--topics {count} is more than there are patients. Ask for fewer, or for auto.")
    step(f"Fitting {count} topics")
    fit = fit_to_all(study, table, count, settings)
    if not fit.converged:
        draft.warn("The topics were still moving when the fit stopped. Fewer topics usually settle.")
    return fit


def fit_to_all(study: Studied, sample: CountTable, count: int, settings: TopicsSettings) -> Fit:
    """The sample finds the topics, and then every training patient has their say in them."""
    fit = fit_topics(sample, Topics.blank(settings.model, count), settings.seed, starts=settings.starts)
    if len(sample) == study.training.sum():
        return fit
    baseline = study.baseline
    tables = study.counted.shards.then(lambda counts: baseline.informative(counts, settings.model)[0])
    return fit_to_shards(fit, tables)
