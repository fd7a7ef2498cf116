"""One EM sweep of each topic model, as a sum over blocks of rows, and the scoring of new rows.

A row's `amounts` are its shares times its level. Shares and weights sit at their posterior mode on the
log scale, which is (count + prior) / total: the posterior mean where the counts are known.
"""

import operator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from phenoloom.models.topics.additive_kernel import update_additive
from phenoloom.models.topics.pdm_kernels import update_rows
from phenoloom.models.topics.shrinkage import dispersions, rate_ratios
from phenoloom.models.topics.table import CountTable
from phenoloom.models.topics.vector_math import f32
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.shards import map_shards, sum_shards

type Kind = Literal["pdm", "additive", "lda"]

ALPHA = 0.1
BETA = 0.1
_SWEEP_STEPS = 3
_FOLD_IN_ROUNDS = 30
_FOLD_IN_STEPS = 200
_NO_SUMS = np.zeros((0, 0, 0), f32)


@dataclass(frozen=True)
class Topics:
    kind: Kind
    weights: Array  # topics x variables: rate ratios, or for LDA probabilities
    dispersion: Array  # of each variable: variance = mean + dispersion * mean^2. Only the PDM uses it.
    alpha: float = ALPHA  # shares ~ Dirichlet(alpha)
    beta: float = BETA  # an LDA topic ~ Dirichlet(beta)
    burst_margin: float = 2  # while fitting; see `dispersions`

    @staticmethod
    def blank(kind: Kind, count: int, alpha: float = ALPHA, beta: float = BETA) -> Topics:
        """A model's form and priors, before it has weights."""
        return Topics(kind, np.empty((count, 0)), np.empty(0), float(alpha), float(beta))

    def __len__(self) -> int:
        return len(self.weights)


def shares_of(amounts: Array) -> Array:
    return np.asarray(amounts / amounts.sum(axis=1, keepdims=True, dtype=np.float64))


def widened(matrix: Array, fill: float) -> Array:
    """Pad the last axis to whole vectors, as the PDM's kernels want it."""
    wide = np.full((*matrix.shape[:-1], -(-matrix.shape[-1] // 32) * 32), fill, f32)
    wide[..., : matrix.shape[-1]] = matrix
    return wide


def kernel_parameters(topics: Topics) -> tuple[Array, Array, Array]:
    phi = widened(topics.weights, 1)
    return phi, np.log(phi), widened(topics.dispersion, 1)


def even_amounts(table: CountTable, topics: Topics) -> Array:
    """Equal shares, at the level of each row's total."""
    typical = topics.weights.mean(axis=0)

    def level(rows: slice) -> Array:
        if topics.kind == "lda":
            return 1 + table.totals(rows)
        return np.asarray((1 + table.totals(rows)) / (1 + (table.expected[rows] * typical).sum(axis=1)))

    levels = np.concatenate(map_shards(level, table.blocks(), local=True))
    return np.repeat(levels[:, None] / len(topics), len(topics), axis=1).astype(f32)


def fold_in(table: CountTable, topics: Topics, rounds: int = _FOLD_IN_ROUNDS) -> Array:
    """Each row's amounts under fixed topics. They depend on that row alone."""
    amounts = even_amounts(table, topics)
    if topics.kind == "pdm":
        pdm_scores(table, topics, amounts, rounds)
    else:
        steps = _FOLD_IN_STEPS * rounds // _FOLD_IN_ROUNDS
        map_shards(lambda rows: _additive(table, topics, amounts, steps, rows), table.blocks(), local=True)
    return amounts


def pdm_scores(table: CountTable, topics: Topics, amounts: Array, rounds: int = 0) -> Array:
    """Each row's log-likelihood less its `log y!` terms, after `rounds` of improving `amounts` in place."""
    parameters, scores = kernel_parameters(topics), np.empty(len(table))

    def block(rows: slice) -> None:
        data = *table.cells(rows), table.expected[rows]
        update_rows(*data, *parameters, topics.alpha, rounds, amounts[rows], _NO_SUMS, scores[rows])

    map_shards(block, table.blocks(), local=True)
    return scores


class Totals(NamedTuple):
    """What some rows bring to a sweep."""

    sums: Array  # kinds of sum x topics x variables
    score: float  # their part of the log posterior
    amounts: Array  # of each topic
    rows: int

    def plus(self, other: Totals) -> Totals:
        return Totals(*map(operator.add, self, other, strict=True))


def swept(table: CountTable, topics: Topics, amounts: Array) -> Totals:
    """The first half of a sweep: improve `amounts` in place."""
    parameters = kernel_parameters(topics) if topics.kind == "pdm" else None

    def block(rows: slice) -> Totals:
        if parameters:
            sums, score = _pdm(table, parameters, topics.alpha, amounts[rows], rows)
        else:
            sums, score = _additive(table, topics, amounts, _SWEEP_STEPS, rows, topics.kind == "lda")
        return Totals(sums, score, amounts[rows].sum(axis=0, dtype=np.float64), rows.stop - rows.start)

    return sum_shards(block, table.blocks(), local=True, add=Totals.plus)


def updated(topics: Topics, totals: Totals) -> tuple[Topics, float, Array]:
    """The second half: better topics, the log posterior of those given, and a factor for each topic's amounts."""
    sums, size = totals.sums[:, :, : topics.weights.shape[1]], np.ones(len(topics))
    if topics.kind == "lda":
        weights = shares_of(sums[0] + topics.beta)
        return replace(topics, weights=weights), totals.score + topics.beta * np.log(weights).sum(), size
    observed, expected = sums[:2]
    if topics.kind == "pdm":
        excess, squared = sums[2:].sum(axis=1)
        # The estimate's weights depend on the last one, and full steps can swing for ever.
        estimate = dispersions(excess, squared, observed.sum(axis=0), topics.burst_margin)
        topics = replace(topics, dispersion=(topics.dispersion + estimate) / 2)
    else:
        # Scale every topic to the same total, so that a share is a share of the row's counts.
        size = (1 + observed) / (1 + expected) @ expected.sum(axis=0) + 1e-9
    # Only the priors tell weights from levels, so bring the mean level to 1 and spare EM a long drift.
    size *= totals.rows / (totals.amounts @ size)
    weights, prior = rate_ratios(observed, expected * size[:, None])
    return replace(topics, weights=weights), totals.score + prior, size


def _pdm(
    table: CountTable, parameters: tuple[Array, Array, Array], alpha: float, own: Array, rows: slice
) -> tuple[Array, float]:
    """A block's observed and expected counts, the two sums that give dispersions, and its log posterior."""
    sums, scores = np.zeros((4, *parameters[0].shape), f32), np.empty(len(own))
    update_rows(*table.cells(rows), table.expected[rows], *parameters, alpha, 1, own, sums, scores)
    level = own.sum(axis=1, dtype=np.float64)
    prior = alpha * np.log(own).sum(dtype=np.float64) - level.sum()
    prior += (1 - alpha * own.shape[1]) * np.log(level).sum()
    return sums.astype(np.float64), float(scores.sum() + prior)


def _additive(
    table: CountTable, topics: Topics, amounts: Array, steps: int, rows: slice, variational: bool = False
) -> tuple[Array, float]:
    """A block's counts by topic and variable, then (but for LDA) its expected ones, and its log posterior."""
    own = amounts[rows]
    if topics.kind == "lda":
        cost = np.ones_like(own)
    else:
        expected = table.expected[rows]
        cost = (expected @ topics.weights.T + topics.alpha * len(topics)).astype(f32)
    cells = table.cells(rows)
    counts, score = update_additive(cells, topics.weights, cost, topics.alpha, steps, variational, own)
    score += float((topics.alpha * np.log(own) - cost * own).sum(dtype=np.float64))
    return (counts[None] if topics.kind == "lda" else np.stack([counts, own.T @ expected])), score
