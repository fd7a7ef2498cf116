"""Gibbs sampling for the three topic models, started from a fit, for credible intervals and R-hat.

The sampler has the conjugate priors: Gamma(1, 1) on each rate ratio, and Dirichlet on shares and on LDA's
topics. The PDM's dispersions stay at their estimates.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from phenoloom.models.topics.pdm_kernels import draw_topics
from phenoloom.models.topics.sweeps import Topics, kernel_parameters, shares_of, widened
from phenoloom.models.topics.table import CountTable
from phenoloom.models.topics.vector_math import f32
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.progress import track
from phenoloom.runtime.seeds import generator
from phenoloom.runtime.shards import map_shards

_MOST_KEPT = 20_000_000  # numbers; longer chains are thinned
_LEAST = 1e-12  # a Gamma draw with a small shape can round to 0


@dataclass(frozen=True)
class Estimate:
    """Posterior means, 95% credible intervals and split R-hat."""

    mean: Array
    low: Array
    high: Array
    r_hat: Array

    @staticmethod
    def of(draws: Array) -> Estimate:
        """`draws` is chains x draws x any shape."""
        low, high = np.quantile(draws, [0.025, 0.975], axis=(0, 1))
        return Estimate(draws.mean(axis=(0, 1), dtype=np.float64), low, high, split_r_hat(draws))


@dataclass(frozen=True)
class Posterior:
    weights: Estimate
    overall_shares: Estimate


def split_r_hat(draws: Array) -> Array:
    """Gelman and Rubin's ratio, with each chain cut in two so that a drift shows as well."""
    half = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, -half:]])
    within = halves.var(axis=1, ddof=1, dtype=np.float64).mean(axis=0)
    between = halves.mean(axis=1, dtype=np.float64).var(axis=0, ddof=1)
    return np.asarray(np.sqrt((half - 1) / half + between / np.maximum(within, 1e-300)))


def sample_topics(
    table: CountTable, topics: Topics, amounts: Array, seed: int, *, chains: int, burn_in: int, draws: int
) -> Posterior:
    running = [_Chain(table, topics, amounts.copy(), generator(seed, "chain", i)) for i in range(chains)]
    thinning = min(-(-chains * draws * topics.weights.size // _MOST_KEPT), max(draws // 50, 1))
    weights, shares = [], []
    for step in track(range(-burn_in, draws), "Sampling", burn_in + draws):
        drawn = map_shards(_Chain.step, running, local=True)
        if step >= 0 and step % thinning == 0:
            weights.append([weight for weight, _ in drawn])
            shares.append([share for _, share in drawn])
    return Posterior(*(Estimate.of(np.array(kept, f32).swapaxes(0, 1)) for kept in (weights, shares)))


@dataclass
class _Chain:
    table: CountTable
    topics: Topics
    amounts: Array
    rng: np.random.Generator

    def step(self) -> tuple[Array, Array]:
        """Draw every row's variables, then the weights. Returns the weights and the overall shares."""
        topics = self.topics
        draw_rows = self._mixed_rows if topics.kind == "pdm" else self._added_rows
        observed, expected = sum(map(draw_rows, self.table.blocks()), np.zeros((2, *topics.weights.shape)))
        if topics.kind == "lda":
            weights = shown = shares_of(self._gamma(topics.beta + observed))
        else:
            weights = self._gamma(1 + observed) / (1 + expected)
            shown = weights * self.amounts.sum(axis=1).mean()  # The data fix only this product.
        self.topics = Topics(topics.kind, weights, topics.dispersion, topics.alpha, topics.beta)
        return shown.astype(f32), shares_of(self.amounts).mean(axis=0)

    def _gamma(self, shape: Array) -> Array:
        return np.asarray(np.maximum(self.rng.standard_gamma(shape), _LEAST))

    def _mixed_rows(self, rows: slice) -> Array:
        """A negative-binomial cell is Poisson given a Gamma `frailty`, which makes the rest conjugate."""
        topics, amounts = self.topics, self.amounts[rows]
        count, width = topics.weights.shape
        y, expected = self.table.observed[rows].toarray(), self.table.expected[rows]
        level = amounts.sum(axis=1, keepdims=True)
        wide = widened(y, 0), widened(expected * level, 0)
        uniform = self.rng.random(wide[0].shape, f32)
        drawn = draw_topics(*wide, *kernel_parameters(topics), amounts / level, uniform)[:, :width]
        cell = (drawn * width + np.arange(width)).ravel()
        ratio, size = topics.weights.ravel()[cell].reshape(y.shape), 1 / topics.dispersion
        exposure = expected * self._gamma(size + y) / (size + expected * level * ratio)
        level = self._gamma(1 + y.sum(axis=1)) / (1 + (exposure * ratio).sum(axis=1))
        owner = (drawn + count * np.arange(len(y))[:, None])[expected > 0]
        cells = np.bincount(owner, minlength=amounts.size).reshape(amounts.shape)
        amounts[:] = level[:, None] * shares_of(self._gamma(topics.alpha + cells))
        totals = y, exposure * level[:, None]
        return np.array(
            [np.bincount(cell, each.ravel(), count * width).reshape(count, width) for each in totals]
        )

    def _added_rows(self, rows: slice) -> Array:
        """Each count is split among the topics."""
        topics, amounts = self.topics, self.amounts[rows]
        cells = self.table.observed[rows].tocoo()
        chances = shares_of(amounts[cells.row] * topics.weights.T[cells.col])
        split = self.rng.multinomial(cells.data.round().astype(np.int64), chances)
        amounts[:] = self._gamma(topics.alpha + _sum_by(cells.row, len(amounts), split))
        observed = _sum_by(cells.col, self.table.width, split).T
        if topics.kind == "lda":
            return np.array([observed, np.zeros_like(observed)])
        expected = self.table.expected[rows]
        amounts /= topics.alpha * len(topics) + expected @ topics.weights.T
        return np.array([observed, amounts.T @ expected])


def _sum_by(group: Array, groups: int, rows: Array) -> Array:
    members = sparse.csc_array((np.ones(len(group)), group, np.arange(len(group) + 1)), (groups, len(group)))
    return np.asarray(members @ rows)
