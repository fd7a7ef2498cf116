"""How many topics there are."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from phenoloom.evaluate.matching import match_factors
from phenoloom.models.topics.held_out import HeldOut
from phenoloom.models.topics.sweeps import Kind
from phenoloom.models.topics.table import CountTable
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.progress import track
from phenoloom.runtime.shards import map_shards
from phenoloom.studies.topics.recurrence import RECURS, contrasts

MOST_TOPICS = 30
_LADDER = (2, 3, 4, 6, 8, 11, 15, 20, 25, MOST_TOPICS)
_CELLS = 400_000  # non-zero ones
_ALL_CELLS = 1_200_000  # a sweep's cost follows these
_LEAST_ROWS = 1000
_PATIENTS_PER_TOPIC = 10
# Topics that mix cell by cell, and topics that add up. Given data of the other form, the first keeps gaining
# from blends long after the true number, and the second gives up before it. The better predictor does neither.
_FORMS: tuple[Kind, ...] = ("pdm", "additive")


@dataclass(frozen=True)
class _Tried:
    scores: Array  # each patient's held-out log-likelihood, summed over the restarts
    agreement: float  # the mean matched correlation of the two restarts' topics


def choose_topics(table: CountTable, seed: int) -> tuple[int, pl.DataFrame]:
    """The number of topics, and the evidence on each number tried.

    The search climbs a ladder until prediction has twice got worse, then closes in on its choice.
    """
    sample = table.copied(table.sampled_rows(_CELLS, seed)[: max(_ALL_CELLS // table.width, _LEAST_ROWS)])
    most = max(min(MOST_TOPICS, table.width // 2, len(table) // _PATIENTS_PER_TOPIC), 2)
    folds = map_shards(lambda fold: HeldOut.of(sample, fold, most, seed), range(2), local=True)
    # K topics span K - 1 directions. Below that number, prediction may get worse before it gets better.
    spanned = min(max(*(len(fold.residuals.excess) for fold in folds), 1) + 1, most)
    first = {form: _try(folds, form, spanned) for form in _FORMS}
    form = max(_FORMS, key=lambda each: first[each].scores.mean())
    tried = {1: _try(folds, form, 1), spanned: first[form]}
    ladder = sorted({*(count for count in _LADDER if count < most), most} - {spanned})
    for count in track(ladder, "Choosing the number of topics", len(ladder)):
        tried[count] = _try(folds, form, count)
        best = max(tried, key=lambda each: tried[each].scores.mean())
        if count > spanned and sum(each > best for each in tried) >= 2:
            break
    while between := _untried_neighbours(sorted(tried), _choice(tried)):
        tried |= {count: _try(folds, form, count) for count in between}
    return _choice(tried), _evidence(tried)


def _try(folds: list[HeldOut], form: Kind, count: int) -> _Tried:
    first, second = map_shards(lambda fold: fold.trial(form, count), folds, local=True)
    pairs = match_factors(contrasts(first.weights), contrasts(second.weights))
    return _Tried(first.scores + second.scores, float(pairs.correlation.mean()))


def _choice(tried: dict[int, _Tried]) -> int:
    """The fewest topics that predict within a standard error of the best, of those that restarts agree on.

    Restarts agree on any coarse split, so agreement counts only with over half of the best gain.
    """
    scores = {count: each.scores - tried[1].scores for count, each in tried.items() if count > 1}
    enough = max(each.mean() for each in scores.values()) / 2
    agreed = [count for count in scores if tried[count].agreement >= RECURS and scores[count].mean() > enough]
    scores = {count: scores[count] for count in agreed} or scores
    best = max(scores.values(), key=np.mean)
    return min(count for count, each in scores.items() if np.mean(best - each) <= _error(best - each))


def _error(differences: Array) -> float:
    return float(differences.std() / np.sqrt(len(differences)))


def _untried_neighbours(tried: list[int], chosen: int) -> set[int]:
    at = tried.index(chosen)
    return {(chosen + other) // 2 for other in tried[at - 1 : at + 2]} - set(tried)


def _evidence(tried: dict[int, _Tried]) -> pl.DataFrame:
    rows = []
    for count in sorted(tried)[1:]:
        gain = tried[count].scores - tried[1].scores
        mean, margin = gain.mean(), 1.96 * _error(gain)
        agreement = tried[count].agreement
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
