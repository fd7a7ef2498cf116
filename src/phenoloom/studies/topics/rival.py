"""The PDM beside LDA: how much of each is age and sex, and how its diseases lie on a map."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from phenoloom.evaluate.hopkins import hopkins
from phenoloom.evaluate.tracking import tracking
from phenoloom.features.demographics import age_sex_terms, demographics
from phenoloom.models.lloyd import fit_kmeans
from phenoloom.models.lloyd_kernels import as_rows
from phenoloom.models.topics.fitting import fit_topics
from phenoloom.models.topics.sweeps import Kind, Topics
from phenoloom.models.topics.table import CountTable
from phenoloom.models.tsne import tsne
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator
from phenoloom.runtime.shards import map_shards
from phenoloom.settings.topics import TopicsSettings
from phenoloom.studies.topics.cohort import Studied
from phenoloom.studies.topics.content import RAISED, lifts
from phenoloom.studies.topics.model import TopicModel, scored
from phenoloom.studies.topics.patients import MID_FOLLOW_UP

MOST_MAPPED = 300
MOST_SHUFFLED = 2000
MOST_COMPARED = 20_000


def add_rival(
    draft: Draft, study: Studied, model: TopicModel, shares: Array, settings: TopicsSettings
) -> TopicModel:
    """Fit the other kind of model with as many topics and subgroups, and publish both side by side."""
    kind: Kind = "pdm" if model.topics.kind == "lda" else "lda"
    counts = study.sample.rows(slice(MOST_COMPARED))
    rows = np.flatnonzero(study.training)[: counts.observed.shape[0]]
    table = study.baseline.table(counts, kind)
    topics = fit_topics(
        table, Topics.blank(kind, len(model.topics)), settings.seed, starts=settings.starts
    ).topics
    rival = TopicModel(study.baseline, topics)
    other = rival.shares(counts)
    known = scored(other)
    both = [(model.topics, shares[rows][known]), (topics, other[known])]
    if model.centres is not None:
        rival = replace(
            rival, centres=fit_kmeans(as_rows(other[known]), len(model.centres), settings.seed).centres
        )

    people = demographics(study.cohort.records.patients[rows[known]], MID_FOLLOW_UP)
    design = age_sex_terms(people)
    explained = pl.concat(
        tracking(each, {"Age and sex": design}, settings.seed).select(
            pl.lit(fitted.kind).alias("model"), pl.col("number").alias("factor"), "r2", "low", "high"
        )
        for fitted, each in both
    )
    if explained.height:
        draft.table("age_and_sex", explained)
        draft.metrics["age_sex_r2"] = explained["r2"][0]

    mapped = np.sort(np.argsort(-study.baseline.prevalence, kind="stable")[:MOST_MAPPED])
    shuffled = _shuffled(
        study.baseline.table(study.sample.rows(slice(MOST_SHUFFLED)), "pdm"), mapped, settings.seed
    )
    made = map_shards(partial(_map, study, mapped, shuffled, settings.seed), both, local=True)
    draft.table("disease_map", pl.concat(places for places, _ in made))
    draft.table("hopkins", pl.DataFrame([row for _, row in made]))
    return rival


def _shuffled(table: CountTable, columns: Array, seed: int) -> CountTable:
    """Each disease's counts, with their expected counts, dealt to other patients. Nothing then co-occurs."""
    rows = np.tile(np.arange(len(table))[:, None], len(columns))
    rows = generator(seed, "shuffled diseases").permuted(rows, axis=0)
    observed, expected = table.observed[:, columns].toarray(), table.expected[:][:, columns]
    return CountTable.of(np.take_along_axis(observed, rows, 0), np.take_along_axis(expected, rows, 0))


def _positions(weights: Array) -> Array:
    """Diseases x topics: how each disease is spread over the topics, whatever its frequency."""
    return np.asarray((weights / weights.sum(axis=0)).T)


def _map(
    study: Studied, mapped: Array, shuffled: CountTable, seed: int, fitted: tuple[Topics, Array]
) -> tuple[pl.DataFrame, dict[str, object]]:
    topics, shares = fitted
    weights = topics.weights[:, mapped]
    lift = lifts(weights, shares.mean(axis=0, dtype=np.float64))
    x, y = tsne(_positions(weights)).T.round(2)
    places = pl.DataFrame(
        {
            "model": topics.kind,
            "variable": pl.Series(study.baseline.variables).gather(mapped),
            "label": pl.Series(study.baseline.labels).gather(mapped),
            "factor": pl.Series(np.where(lift.max(axis=0) >= RAISED, lift.argmax(axis=0) + 1, 0)).replace(
                0, None
            ),
            **{"x": x, "y": y},
        }
    )
    null = fit_topics(shuffled, Topics.blank(topics.kind, len(topics)), seed, starts=1).topics.weights
    statistics = {"hopkins": hopkins(_positions(weights), seed), "shuffled": hopkins(_positions(null), seed)}
    return places, {"model": topics.kind, **statistics}
