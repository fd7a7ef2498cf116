"""How many topics there are, and whether they recur."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from phenoloom.evaluate.matching import match_factors
from phenoloom.models.topics.fitting import fit_topics
from phenoloom.models.topics.held_out import HeldOut
from phenoloom.models.topics.sweeps import Topics
from phenoloom.models.topics.table import CountTable
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import Unsupported
from phenoloom.runtime.progress import track
from phenoloom.runtime.shards import map_shards

RECURS = 0.75
MOST_TOPICS = 30
_LADDER = (2, 3, 4, 6, 8, 11, 15, 20, 25, MOST_TOPICS)
_CELLS = 400_000
_PATIENTS_PER_TOPIC = 10
_LEAST_HALF = 10


def contrasts(weights: Array, probabilities: bool = False) -> Array:
    """What sets each topic apart from the others. What all share would make any two fits look alike."""
    scaled = np.sqrt(weights) if probabilities else np.log(weights)
    return np.asarray(scaled - scaled.mean(axis=0))


def recurrence(table: CountTable, topics: Topics, half: Array, seed: int, starts: int) -> Array:
    """For each topic, how well its counterparts agree when two disjoint halves are fitted from scratch."""
    if min(half.sum(), (~half).sum()) < max(_LEAST_HALF, len(topics)):
        raise Unsupported("There are too few patients to fit the topics again in two halves.")

    def fitted(rows: Array) -> Array:
        part = table.view(np.flatnonzero(rows))
        return contrasts(fit_topics(part, topics, seed, starts=starts).topics.weights, topics.kind == "lda")

    first, second = fitted(half), fitted(~half)
    pairs = match_factors(first, second)
    ours = match_factors(contrasts(topics.weights, topics.kind == "lda"), first + second[pairs.second])
    return np.asarray(pairs.correlation[ours.second])


@dataclass(frozen=True)
class _Tried:
    scores: Array  # forms x patients: the held-out log-likelihood, summed over the restarts
    agreement: Array  # for each form, the mean matched correlation of the two restarts' topics


def choose_topics(table: CountTable, seed: int) -> tuple[int, pl.DataFrame]:
    """The number of topics, and the evidence on each number tried.

    The search climbs a ladder until prediction has twice got worse, then closes in on its choice.
    """
    sample = table.sample(_CELLS, seed)
    most = max(min(MOST_TOPICS, table.width // 2, len(table) // _PATIENTS_PER_TOPIC), 2)
    folds = map_shards(lambda fold: HeldOut.of(sample, fold, most, seed), range(2), local=True)
    # K topics span K - 1 directions. Below that number, prediction may get worse before it gets better.
    spanned = min(max(fold.residuals.directions for fold in folds) + 1, most)
    tried = {1: _try(folds, 1)}
    ladder = sorted({*(count for count in _LADDER if count < most), max(spanned, 2), most})
    for count in track(ladder, "Choosing the number of topics", len(ladder)):
        tried[count] = _try(folds, count)
        best = max(tried, key=lambda each: tried[each].scores.mean(axis=1).max())
        if count > spanned and sum(each > best for each in tried) >= 2:
            break
    while between := _untried_neighbours(sorted(tried), _choice(tried)):
        tried |= {count: _try(folds, count) for count in between}
    return _choice(tried), _evidence(tried)


def _try(folds: list[HeldOut], count: int) -> _Tried:
    first, second = map_shards(lambda fold: fold.trials(count), folds, local=True)
    forms = list(zip(first, second, strict=True))
    agreement = [
        match_factors(contrasts(a.weights), contrasts(b.weights)).correlation.mean() for a, b in forms
    ]
    return _Tried(np.array([a.scores + b.scores for a, b in forms]), np.array(agreement))


def _form(tried: dict[int, _Tried]) -> int:
    return int(
        np.max([each.scores.mean(axis=1) for count, each in tried.items() if count > 1], axis=0).argmax()
    )


def _choice(tried: dict[int, _Tried]) -> int:
    """The fewest topics that predict within a standard error of the best, of those that restarts agree on."""
    form = _form(tried)
    scores = {count: each.scores[form] for count, each in tried.items() if count > 1}
    scores = {
        count: each for count, each in scores.items() if tried[count].agreement[form] >= RECURS
    } or scores
    best = max(scores.values(), key=np.mean)
    return min(count for count, each in scores.items() if np.mean(best - each) <= _error(best - each))


def _error(differences: Array) -> float:
    return float(differences.std() / np.sqrt(len(differences)))


def _untried_neighbours(tried: list[int], chosen: int) -> set[int]:
    at = tried.index(chosen)
    return {(chosen + other) // 2 for other in tried[at - 1 : at + 2]} - set(tried)


def _evidence(tried: dict[int, _Tried]) -> pl.DataFrame:
    form = _form(tried)
    rows = []
    for count in sorted(tried)[1:]:
        gain = tried[count].scores[form] - tried[1].scores[form]
        mean, margin = gain.mean(), 1.96 * _error(gain)
        agreement = tried[count].agreement[form]
        rows.append(
            {
                "topics": count,
                "gain": mean,
                "low": mean - margin,
                "high": mean + margin,
                "agreement": agreement,
            }
        )
    return pl.DataFrame(rows).with_columns(chosen=pl.col("topics") == _choice(tried))
