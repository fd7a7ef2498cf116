"""The study, in the order of its paper's methods."""

import numpy as np
import polars as pl

from phenoloom.cohorts.cohort import Cohort, Step
from phenoloom.evaluate.matching import unit_length
from phenoloom.evaluate.probes import probe
from phenoloom.evaluate.subgroups import Subgroups, find_subgroups
from phenoloom.features.variables import load_grouping
from phenoloom.records.store import Records
from phenoloom.results.draft import Draft
from phenoloom.runtime.progress import step
from phenoloom.settings.journeys import JourneysSettings
from phenoloom.studies.journeys import clusters
from phenoloom.studies.journeys.characteristics import probe_targets
from phenoloom.studies.journeys.choice import Choice, choose
from phenoloom.studies.journeys.cohort import TRAINING, StayCohort
from phenoloom.studies.journeys.encoder import PROBED_STAYS, Corpus, Encoder
from phenoloom.studies.journeys.model import JourneysModel, patient_tables
from phenoloom.studies.journeys.mortality import predict_death
from phenoloom.studies.parts.subgroups import add_subgroups

_MOST_CLUSTERS = 10
_NEIGHBOURS = 5


def attrition(records: Records, settings: JourneysSettings) -> tuple[Step, ...]:
    return _cohort(records, settings).attrition


def run(records: Records, settings: JourneysSettings) -> Draft:
    draft, grouping = Draft("journeys", settings, records), load_grouping(settings.grouping)
    step("Finding the stays")
    cohort = _cohort(records, settings).with_splits(settings)
    cohort.publish(draft)
    encoder, found = _vectors_and_clusters(draft, cohort, settings)

    mortality = risks = None
    with draft.part("The prediction of death"):
        step("Predicting death")
        mortality, risks = predict_death(draft, cohort.early, settings)

    step("Describing the clusters")
    centres = found.centres if found else np.empty((0, 0))
    model = JourneysModel(
        settings.stays, cohort.kinds, settings.horizon, encoder, centres, mortality, grouping
    )
    vectors, placed, tally = clusters.place_stays(model, cohort.whole)
    clusters.warn_of_unknown(draft, placed)
    if found:
        rows = clusters.described(placed)
        add_subgroups(draft, found, clusters.groups_of(rows))
        draft.names["subgroup"] = clusters.add_tokens(draft, model, rows, tally)
        clusters.add_description(draft, cohort.whole, rows, vectors, grouping, settings.seed, settings.split)
    draft.facts["horizon"] = settings.horizon
    draft.model, draft.patients = model.saved(), patient_tables(placed, vectors, risks)
    return draft


def _cohort(records: Records, settings: JourneysSettings) -> StayCohort:
    cohort = Cohort.of(records).by_description(settings)
    return StayCohort.select(cohort, settings, settings.stays, settings.horizon)


def _vectors_and_clusters(
    draft: Draft, cohort: StayCohort, settings: JourneysSettings
) -> tuple[Encoder, Subgroups | None]:
    """Both come from the training patients' whole stays."""
    step("Learning the vectors")
    corpus = Corpus.read(cohort.whole.keep(TRAINING), None, settings.min_cell, settings.seed)
    choice = choose(corpus, settings)
    _add_vocabulary(draft, choice)
    rows = np.flatnonzero(corpus.stays["drawn"].to_numpy() & (corpus.tokens.lengths > 0))
    vectors = choice.encoder.vectors(corpus.bags[rows])
    targets = probe_targets(corpus.stays[rows[:PROBED_STAYS]], settings.split)
    probes = probe(vectors[:PROBED_STAYS], targets, settings.repeats, settings.seed, settings.min_cell)
    if draft.table("probes", probes).is_empty():
        draft.leave_out("The probes", "Too few training patients have a known age, outcome or category.")
    found = None
    with draft.part("Clusters"):
        step("Clustering the stays")
        ks = range(2, _MOST_CLUSTERS + 1) if settings.clusters == "auto" else [settings.clusters]
        remedy = "Use more patients, or fewer --clusters."
        found = find_subgroups(
            vectors, ks, seed=settings.seed, min_size=settings.min_cell, bounded=True, remedy=remedy
        )
    return choice.encoder, found


def _add_vocabulary(draft: Draft, choice: Choice) -> None:
    vocabulary, vectors = choice.encoder.vocabulary, unit_length(choice.token_vectors.astype(float))
    labels = vocabulary.tokens["label"].to_numpy()
    cosines = (vectors @ vectors.T - 3 * np.eye(len(vectors))).round(4)
    nearest = np.argsort(-cosines, axis=1, kind="stable")[:, : min(_NEIGHBOURS, len(vectors) - 1)]
    tokens = vocabulary.tokens.select("token", "label").with_columns(
        share=choice.encoder.shares.round(2), nearest=pl.Series(["; ".join(row) for row in labels[nearest]])
    )
    draft.table("tokens", tokens)
    draft.table("vector_choice", choice.tried)
    drugs = int(vocabulary.is_drug.sum())
    draft.facts["vectors"] = choice.design._asdict() | {
        "lab_tokens": len(vocabulary) - drugs,
        "drug_tokens": drugs,
    }
    if not drugs:
        draft.leave_out("Drugs", "Too few stays have any, so the vectors come from lab results alone.")
    if drugs == len(vocabulary):
        draft.leave_out("Lab results", "Too few stays have any, so the vectors come from drugs alone.")
    if choice.tried["conformity"].is_null().all():
        draft.leave_out("The conformity check", "It needs two lab tests that each have several levels.")
