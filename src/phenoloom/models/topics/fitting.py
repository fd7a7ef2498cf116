"""Fitting a topic model: several starts on a sample of rows, then the best one on all of them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phenoloom.models.topics.populations import Held, Shelved
from phenoloom.models.topics.starts import Residuals
from phenoloom.models.topics.sweeps import Topics, even_amounts, fold_in, shares_of
from phenoloom.models.topics.table import CountTable
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator
from phenoloom.runtime.shards import map_shards
from phenoloom.runtime.shelf import Shelf

STARTS = 3
MOST_SWEEPS = 300
_MOMENTUM = 0.7
_ROUNDING = 1e-6  # of sums in single precision


class Schedule(NamedTuple):
    sample_cells: int  # non-zero cells for each topic, in the sample that the starts are tried on
    trial_sweeps: int  # before the starts are compared
    first_rounds: int  # to place the other rows, before they move the topics
    tolerance: float
    least_cells: int = 0  # that a row counts for in the tolerance


SCHEDULES = {
    # A short row costs the PDM as much as a long one.
    "pdm": Schedule(10_000, 4, 2, 1e-4, 20),
    "additive": Schedule(10_000, 25, 2, 1e-4),
    "lda": Schedule(4_000, 4, 1, 1e-3),
}


@dataclass(frozen=True)
class Fit:
    topics: Topics
    amounts: Array
    score: float  # the log posterior, up to a constant
    sweeps: int
    converged: bool


class _Progress(NamedTuple):
    score: float
    sweeps: int
    converged: bool


def _converge(
    population: Held | Shelved, topics: Topics, most_sweeps: int, tolerance: float
) -> tuple[Topics, _Progress]:
    """Sweep until the log posterior changes by less than `tolerance` for each non-zero cell."""
    rows, cells = population.size()
    cells = max(cells, SCHEDULES[topics.kind].least_cells * rows)
    score, ahead = -np.inf, topics
    for done in range(1, most_sweeps + 1):
        last, previous = topics, score
        topics, score = population.sweep(ahead)
        if abs(score - previous) <= max(tolerance * cells, _ROUNDING * abs(score)):
            return topics, _Progress(score, done, True)
        ahead = _carried_on(topics, last) if done > 1 and score > previous else topics
    return topics, _Progress(score, most_sweeps, False)


def improve(table: CountTable, topics: Topics, amounts: Array, most_sweeps: int, tolerance: float) -> Fit:
    topics, progress = _converge(Held(table, amounts), topics, most_sweeps, tolerance)
    return Fit(topics, amounts, *progress)


def _carried_on(topics: Topics, last: Topics) -> Topics:
    """Momentum: EM takes many small steps the same way, so each sweep starts further along the last step."""
    weights = topics.weights * (topics.weights / last.weights).clip(0.5, 2) ** _MOMENTUM
    return replace(topics, weights=shares_of(weights) if topics.kind == "lda" else weights)


def started(table: CountTable, residuals: Residuals, template: Topics, ratios: Array, sweeps: int) -> Fit:
    """A few sweeps from the given rate ratios."""
    weights = shares_of(ratios * table.expected[:1]) if template.kind == "lda" else ratios
    topics = replace(template, weights=weights, dispersion=np.full(table.width, residuals.dispersion))
    return improve(table, topics, even_amounts(table, topics), sweeps, SCHEDULES[topics.kind].tolerance)


def _trial(table: CountTable, residuals: Residuals, template: Topics, seed: int, number: int) -> Fit:
    """Two starts in three are clusters of residuals. The third is the additive model, from random weights."""
    rng = generator(seed, "start", number)
    if number % 3 < 2:
        ratios = residuals.clustered_ratios(len(template), rng)
    else:
        ratios = residuals.random_ratios(len(template), rng)
        additive = replace(template, kind="additive")
        ratios = started(
            residuals.damped, residuals, additive, ratios, SCHEDULES["additive"].trial_sweeps
        ).topics.weights
    return started(table, residuals, template, ratios, SCHEDULES[template.kind].trial_sweeps)


def fit_topics(
    table: CountTable,
    template: Topics,
    seed: int,
    *,
    starts: int = STARTS,
    most_sweeps: int = MOST_SWEEPS,
    tolerance: float | None = None,
) -> Fit:
    """The topics come in the order of their overall share, the largest first."""
    table = table.flat() if template.kind == "lda" else table
    schedule = SCHEDULES[template.kind]
    tolerance = schedule.tolerance if tolerance is None else tolerance
    rows = table.sampled_rows(schedule.sample_cells * len(template), seed)
    sample = table.copied(rows)
    residuals = Residuals.of(sample, len(template))
    trials = map_shards(lambda i: _trial(sample, residuals, template, seed, i), range(starts), local=True)
    best = max(trials, key=lambda trial: trial.score)
    fit = improve(sample, best.topics, best.amounts, most_sweeps, tolerance)
    if len(sample) < len(table):
        fit = improve(
            table, fit.topics, fold_in(table, fit.topics, schedule.first_rounds), most_sweeps, tolerance
        )
    else:
        fit = replace(fit, amounts=fit.amounts[np.argsort(rows)])
    return _largest_first(fit, shares_of(fit.amounts).sum(axis=0))


def fit_to_shards(fit: Fit, tables: Shelf[CountTable]) -> Fit:
    """Carry a sample's fit on to all rows, which need not fit in memory. The amounts stay the sample's."""
    schedule = SCHEDULES[fit.topics.kind]
    population = Shelved(tables, fit.topics, schedule.first_rounds)
    topics, progress = _converge(population, fit.topics, MOST_SWEEPS, schedule.tolerance)
    return _largest_first(Fit(topics, fit.amounts, *progress), population.shares())


def _largest_first(fit: Fit, shares: Array) -> Fit:
    order = np.argsort(-shares, kind="stable")
    topics = replace(fit.topics, weights=fit.topics.weights[order])
    return replace(fit, topics=topics, amounts=np.ascontiguousarray(fit.amounts[:, order]))
