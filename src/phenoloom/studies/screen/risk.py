"""From clusters to a patient's risk: the clusters' risks, weighted by nearness, then calibrated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax, xlogy

from phenoloom.evaluate.calibration import Logistic, calibrate, log_odds
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.shards import map_shards
from phenoloom.studies.screen.clusters import Layout

# Variances of the Gaussian that turns distance into nearness, in squared z-scores.
WIDTHS = (1.0, 3.0, 10.0, 30.0)
FOLDS = 5
# A cluster's rate is shrunk as if it had this many more patients, at the overall rate.
PRIOR_PATIENTS = 20


class Rule(NamedTuple):
    """`joint` fits the clusters' log-odds together, in place of calibrating their own rates.

    That matters where clusters mostly follow something other than the disease, as with strongly correlated
    labs: a contrast between clusters can then cancel it, and an average of their rates cannot.
    """

    width: float
    joint: bool


@dataclass(frozen=True)
class ClusterRisk:
    layout: Layout
    rates: Array
    rule: Rule
    calibration: Logistic

    @classmethod
    def fit(cls, layout: Layout, rates: Array, rule: Rule, weights: Array, label: Array) -> ClusterRisk:
        inputs = _inputs(weights, rates, rule)
        calibration = Logistic.fit(inputs, label, ridge=1.0) if rule.joint else calibrate(inputs, label)
        return cls(layout, rates, rule, calibration)

    def risk(self, weights: Array) -> Array:
        return self.calibration.risk(_inputs(weights, self.rates, self.rule))

    def to_json(self) -> dict[str, Any]:
        arrays = {**self.layout._asdict(), "rates": self.rates, "calibration": self.calibration.coefficients}
        return self.rule._asdict() | {
            name: each.tolist() for name, each in arrays.items() if each is not None
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> ClusterRisk:
        layout = Layout(*(np.array(saved[name]) for name in Layout._fields if name in saved))
        rule = Rule(saved["width"], saved["joint"])
        return cls(layout, np.array(saved["rates"]), rule, Logistic(np.array(saved["calibration"])))


def _inputs(weights: Array, rates: Array, rule: Rule) -> Array:
    return weights if rule.joint else log_odds(weights @ rates)


def nearness(z: Array, layout: Layout, width: float) -> Array:
    """Each row's weights on the clusters, which add up to 1."""
    return np.asarray(softmax(layout.distances(z) / (-2 * width), axis=1))


def cluster_rates(clusters: Array, label: Array, k: int, min_cell: int) -> Array:
    """Each cluster's shrunk rate. Counts enter only as bands of `min_cell`, as the rates are published."""
    counts = np.array([np.bincount(clusters[kind], minlength=k) for kind in (label, ~label)])
    cases, others = counts // min_cell * min_cell + (min_cell - 1) / 2
    overall = cases.sum() / (cases + others).sum()
    return np.asarray((cases + PRIOR_PATIENTS * overall) / (cases + others + PRIOR_PATIENTS))


def best_rule(z: Array, layout: Layout, label: Array, fold: Array) -> tuple[Rule, Array]:
    """The rule that cross-validates best, and each row's log loss under it."""
    clusters = layout.distances(z).argmin(axis=1)
    weights = {width: nearness(z, layout, width) for width in WIDTHS}

    def losses(rule: Rule) -> Array:
        risk = np.empty(len(label))
        for held in (fold == number for number in range(FOLDS)):
            rates = cluster_rates(clusters[~held], label[~held], len(layout.centres), 1)
            fitted = ClusterRisk.fit(layout, rates, rule, weights[rule.width][~held], label[~held])
            risk[held] = fitted.risk(weights[rule.width][held]).clip(1e-9, 1 - 1e-9)
        return np.asarray(-xlogy(label, risk) - xlogy(~label, 1 - risk))

    rules = [Rule(*each) for each in product(WIDTHS, (False, True))]
    tried = dict(zip(rules, map_shards(losses, rules, local=True), strict=True))
    best = [
        min((rule for rule in rules if rule.joint == joint), key=lambda rule: tried[rule].mean())
        for joint in (False, True)
    ]
    rule = best[simplest([tried[rule] for rule in best], errors=2.0)]
    return rule, tried[rule]


def simplest(losses: Sequence[Array], errors: float) -> int:
    """The first model whose loss is within so many paired standard errors of the best one's."""
    best = min(losses, key=np.mean)
    gaps = [loss - best for loss in losses]
    return next(at for at, gap in enumerate(gaps) if gap.mean() <= errors * gap.std() / np.sqrt(len(gap)))
