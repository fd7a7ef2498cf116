"""How well K topics predict cells that the fit did not see."""

from dataclasses import dataclass, replace

import numpy as np

from phenoloom.models.topics.fitting import started
from phenoloom.models.topics.shrinkage import dispersions
from phenoloom.models.topics.starts import Residuals
from phenoloom.models.topics.sweeps import Kind, Topics, pdm_scores
from phenoloom.models.topics.table import CountTable
from phenoloom.models.topics.vector_math import f32
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator

FOLDS = 5
_PDM_SWEEPS, _ADDITIVE_SWEEPS = 6, 15


@dataclass(frozen=True)
class Trial:
    """Each row's held-out log-likelihood, and the weights that gave it."""

    scores: Array
    weights: Array


@dataclass(frozen=True)
class HeldOut:
    """A table with a fifth of its cells hidden. Whole cells, as repeats of one code vouch for each other."""

    seen: CountTable
    hidden: CountTable
    residuals: Residuals
    rng_seed: int

    @staticmethod
    def of(table: CountTable, fold: int, most_topics: int, seed: int) -> HeldOut:
        expected = table.expected[:]
        hide = generator(seed, "held-out cells").integers(FOLDS, size=expected.shape, dtype=np.int8) == fold
        seen, hidden = (CountTable.of(table.observed, expected * mask) for mask in (~hide, hide))
        return HeldOut(seen, hidden, Residuals.of(seen, most_topics), seed * FOLDS + fold)

    def trial(self, form: Kind, count: int) -> Trial:
        ratios = self.residuals.clustered_ratios(count, generator(self.rng_seed, "held-out start", count))
        return self._mixed(ratios) if form == "pdm" else self._added(ratios)

    def _mixed(self, ratios: Array) -> Trial:
        # A margin costs likelihood, and less with each topic that takes up bursts, so it would favour many.
        form = replace(Topics.blank("pdm", len(ratios)), burst_margin=0)
        fit = started(self.seen, self.residuals, form, ratios, _PDM_SWEEPS)
        return Trial(pdm_scores(self.hidden, fit.topics, fit.amounts), fit.topics.weights)

    def _added(self, ratios: Array) -> Trial:
        form = Topics.blank("additive", len(ratios))
        fit = started(self.residuals.damped, self.residuals, form, ratios, _ADDITIVE_SWEEPS)
        mean = fit.amounts @ fit.topics.weights.astype(f32) * self.hidden.expected[:]
        y = self.hidden.observed.toarray()
        excess, squared, dispersion = (y - mean) ** 2 - y, mean**2, fit.topics.dispersion
        for _ in range(2):
            weight = 1 / (1 + dispersion.astype(f32) * mean)
            sums = (excess * weight**2, squared * weight**2, y * weight)
            dispersion = dispersions(*(each.sum(axis=0) for each in sums))
        # With one flat topic, the PDM is a plain negative binomial about its expected counts.
        flat = Topics("pdm", np.ones((1, self.hidden.width)), dispersion)
        scores = pdm_scores(CountTable(self.hidden.observed, mean), flat, np.ones((len(mean), 1), f32))
        return Trial(scores, fit.topics.weights)
