"""Whether the topics turn up again in other patients."""

import numpy as np

from phenoloom.evaluate.matching import match_factors
from phenoloom.models.topics.fitting import fit_topics
from phenoloom.models.topics.sweeps import Topics
from phenoloom.models.topics.table import CountTable
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import Unsupported
from phenoloom.runtime.seeds import keyed_uniform
from phenoloom.settings.topics import TopicsSettings
from phenoloom.studies.topics.cohort import SAMPLE, Studied
from phenoloom.studies.topics.together import LEAST_Z, co_occurrence

RECURS = 0.75
_LEAST_HALF = 10


def contrasts(weights: Array, probabilities: bool = False) -> Array:
    """What sets each topic apart from the others. What all share would make any two fits look alike."""
    scaled = np.sqrt(weights) if probabilities else np.log(weights)
    return np.asarray(scaled - scaled.mean(axis=0))


def refitted(table: CountTable, topics: Topics, seed: int, starts: int) -> Array:
    """The contrasts of as many topics of the same kind, fitted from scratch."""
    if len(table) < max(_LEAST_HALF, len(topics)):
        raise Unsupported("There are too few patients to fit the topics again.")
    return contrasts(fit_topics(table, topics, seed, starts=starts).topics.weights, topics.kind == "lda")


def recurrence(ours: Array, first: Array, second: Array) -> Array:
    """For each of our topics, how well its counterparts in two fits agree. All three are contrasts."""
    pairs = match_factors(first, second)
    return np.asarray(pairs.correlation[match_factors(ours, first + second[pairs.second]).second])


def add_recurrence(draft: Draft, study: Studied, topics: Topics, settings: TopicsSettings) -> str | None:
    """Returns the reason, if there is one, to call no subgroups of these topics stable."""
    table = study.baseline.table(study.sample, topics.kind)
    ours = contrasts(topics.weights, topics.kind == "lda")
    draws = keyed_uniform(study.sample_patients()["key"].to_numpy(), settings.seed, "halves")
    halves = [
        table.view(np.flatnonzero(half)) for half in (draws < np.median(draws), draws >= np.median(draws))
    ]
    columns: dict[str, Array] = {}
    recurs, doubt = np.zeros(len(topics), bool), "there are too few patients to check that the topics recur"
    with draft.part("The check that topics recur"):
        first, second = (refitted(half, topics, settings.seed, settings.starts) for half in halves)
        columns["recurrence"] = recurrence(ours, first, second)
        recurs, mean = columns["recurrence"] >= RECURS, columns["recurrence"].mean()
        doubt = "" if mean >= RECURS else "too few of the topics recur in separate halves of the patients"
        if recurs.any():
            draft.metrics["co_occurrence_z"] = z = co_occurrence(halves[1], first)
            if z < LEAST_Z:
                recurs[:], doubt = False, "the topics' diseases meet in patients no more often than by chance"
        draft.metrics |= {"recurrence": mean, "stable_factors": int(recurs.sum())}
    if study.held_out is not None and not study.training.all():
        with draft.part("The check in held-out patients"):
            held_out, _ = study.baseline.informative(study.held_out.first(SAMPLE // 2), topics.kind)
            theirs = refitted(held_out, topics, settings.seed, settings.starts)
            columns["recurrence_held_out"] = recurrence(ours, ours, theirs)
    rounded = {name: each.round(3) for name, each in columns.items()}
    draft.table("topics", draft.tables["topics"].with_columns(**rounded, stable=recurs))
    return doubt or None
