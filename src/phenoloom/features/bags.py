"""How much each token counts in a stay's bag, so that results speak louder than monitoring.

In raw counts an hourly vital sign outweighs every lab, and a test that was never ordered looks like one whose
every level was absent. Here each test has a fixed weight, which its levels share as they shared its results. A
test that was not ordered is shared as in the average stay, and so says nothing. How often a drug was given or a
test ordered counts too, damped. Tests that come together, in the same stays and in the same hours, as a panel's or
a monitor's do, are one decision and count for less than one.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from phenoloom.features.tokens import Tokens, Vocabulary
from phenoloom.runtime.arrays import Array

_UNDAMPED = 3  # counts grow about in proportion up to this, and as their logarithm beyond
_REPEATS_THAT_HALVE = 2.0  # a test with this many results a stay says half as much of its length as a drug
# Two tests are ordered as one from this correlation between stays, if they share this much of their hours.
_TOGETHER, _SAME_HOURS = 0.7, 0.3
_ORDER = 0.7  # what ordering a lone test counts for, where giving a drug counts for 1
_CONTRAST = 0.5  # how far a stay's shares move from the average; it leaves room above zero
_MOST_DEGREES = 2  # quintiles count no more than low, normal and high do
_HALF_LIVES = 8  # in the horizon
_OLDEST = 0.02  # the weight that an event keeps, however long ago


@dataclass(frozen=True)
class Evidence:
    """What each stay says."""

    counts: Array  # stays x variables: the damped number of results or doses
    shares: Array  # stays x tokens: each level's share of its test's results, or 0

    @classmethod
    def of(cls, tokens: Tokens, vocabulary: Vocabulary, horizon: float | None) -> Evidence:
        """With a horizon, the results nearest to it have the largest shares."""
        totals = tokens.totals(len(vocabulary))
        counts = np.log1p(vocabulary.by_variable(totals) / _UNDAMPED)
        if horizon is not None:
            recency = _OLDEST + 0.5 ** (_HALF_LIVES * (1 - tokens.hours / horizon))
            totals = tokens.totals(len(vocabulary), recency)
        return cls(counts, totals / np.maximum(vocabulary.by_variable(totals), 1e-9)[:, vocabulary.variable])


@dataclass(frozen=True)
class Weighting:
    """Learned from training stays. All but `shares` have an entry for each variable."""

    shares: Array  # of each token in its test, in the average stay
    usual: Array  # the damped count in a stay that has the variable
    pace: Array  # how far its count shows a stay's length (1), or only that a monitor ran (near 0)
    mean: Array  # of its strength over all stays
    weight: Array  # in the average bag
    by_results: Array  # how much of the weight follows the stay's own shares
    by_presence: Array  # how much follows its strength

    @classmethod
    def learn(cls, evidence: Evidence, tokens: Tokens, vocabulary: Vocabulary) -> Weighting:
        """Every test's results then vary equally between stays, and its presence by `decision` times that."""
        variable, stays_with = vocabulary.variable, np.count_nonzero(evidence.counts, axis=0)
        usual = evidence.counts.sum(axis=0, dtype=float) / stays_with
        is_drug = vocabulary.by_variable(vocabulary.is_drug.astype(int)) > 0
        pace = np.where(is_drug, 1, 1 / (1 + _UNDAMPED * np.expm1(usual) / _REPEATS_THAT_HALVE))
        shares = (evidence.shares.sum(axis=0, dtype=float) / stays_with[variable]).astype(np.float32)
        strength = _strength(evidence.counts, usual, pace)
        say = amounts(evidence, pace) / len(strength)
        mean = say @ strength

        # Pearson's variance (variance over mean) of a unit of weight, from each of the two sources. The floors
        # keep something that hardly varies from being blown up.
        departures = strength[:, variable] * (evidence.shares - shares)
        of_results = vocabulary.by_variable(say @ departures**2 / shares) + 0.01 * mean
        of_presence = say @ (strength - mean) ** 2 + 0.05 * mean**2

        orders = ((strength - mean) * np.sqrt(say[:, None] / of_presence))[:, ~is_drug]
        correlations = orders.T @ orders
        shared = _shared_hours(tokens, vocabulary)[np.ix_(~is_drug, ~is_drug)]
        together = correlations**2 * _past(correlations, _TOGETHER) * _past(shared, _SAME_HOURS)
        decision = np.ones(len(mean))
        decision[~is_drug] = _ORDER / np.maximum(together.sum(axis=1), 1) ** 2

        degrees = np.minimum(np.bincount(variable) - 1, _MOST_DEGREES)
        weight = np.maximum(degrees / (_CONTRAST**2 * of_results), decision * mean**2 / of_presence)
        by_results = np.sqrt(weight * degrees / of_results)
        by_presence = np.sqrt(weight * decision / of_presence)
        learned = shares, usual, pace, mean, weight, by_results, by_presence
        return cls(*(each.astype(np.float32) for each in learned))

    def bags(self, evidence: Evidence, vocabulary: Vocabulary) -> sparse.csr_array:
        """Stays x tokens. A stay without a known token has an empty bag."""
        variable, strength = vocabulary.variable, _strength(evidence.counts, self.usual, self.pace)
        weights = (self.weight + self.by_presence * (strength - self.mean))[:, variable] * self.shares
        weights += (self.by_results * strength)[:, variable] * (evidence.shares - self.shares)
        return sparse.csr_array(weights * ((weights > 1e-4) & strength.any(axis=1, keepdims=True)))


def amounts(evidence: Evidence, pace: Array) -> Array:
    """How much each stay says, against the mean. Stays count by this in learning: a brief one is mostly noise."""
    totals = evidence.counts @ pace.astype(np.float32)
    return np.asarray(totals / totals.mean())


def _shared_hours(tokens: Tokens, vocabulary: Vocabulary) -> Array:
    """For each two variables, the cosine between the hours in which they occur.

    Tests that one illness calls for go to the same stays, but each at times of its own.
    """
    new_hour = (np.diff(tokens.stay, prepend=-1) != 0) | (np.diff(tokens.hours // 1, prepend=-1) != 0)
    cells = np.cumsum(new_hour), vocabulary.variable[tokens.code]
    occurs = sparse.csr_array((np.ones(len(new_hour), np.float32), cells)).sign()
    both = (occurs.T @ occurs).toarray()
    return np.asarray(both / np.sqrt(np.outer(both.diagonal(), both.diagonal())))


def _past(values: Array, line: float) -> Array:
    """From 0 to 1 along a short ramp, so that rounding cannot tip a value over the line."""
    return np.clip(10 * (values - line) + 0.5, 0, 1)


def _strength(counts: Array, usual: Array, pace: Array) -> Array:
    """Each variable's count against its usual one, over the stay's mean of those: so length drops out."""
    relative = counts / usual.astype(np.float32)
    # The order of a sum follows the layout, and a stay's result must not depend on how many come with it.
    overall = np.multiply(relative, (pace / pace.sum()).astype(np.float32), order="C").sum(axis=1)
    return np.asarray(relative / np.maximum(overall, 1e-9)[:, None])
