"""How much each token counts in a stay's bag, so that results speak louder than monitoring.

In raw counts an hourly vital sign outweighs every lab, and a test that was never ordered looks like one whose
every level was absent. Here each test has a fixed weight, which its levels share as they shared its results. A
test that was not ordered is shared as in the average stay, and so says nothing. That a test was ordered at all
counts for a little, and for less the more often it is repeated. Drugs count by their damped number of doses.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from phenoloom.features.tokens import Tokens, Vocabulary
from phenoloom.runtime.arrays import Array

_REPEATS_THAT_HALVE = 2.0  # an order for a test with this many results a stay counts half as much as a drug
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
    def of(cls, tokens: Tokens, vocabulary: Vocabulary, horizon: float | None) -> "Evidence":
        """With a horizon, the results nearest to it have the largest shares."""
        totals = tokens.totals(len(vocabulary))
        counts = np.log1p(vocabulary.by_variable(totals))
        if horizon is not None:
            recency = _OLDEST + 0.5 ** (_HALF_LIVES * (1 - tokens.hours / horizon))
            totals = tokens.totals(len(vocabulary), recency)
        return cls(counts, totals / np.maximum(vocabulary.by_variable(totals), 1e-9)[:, vocabulary.variable])


@dataclass(frozen=True)
class Weighting:
    """Learned from training stays. All but `shares` have an entry for each variable."""

    shares: Array  # of each token in its test, in the average stay
    usual: Array  # the damped count in a stay that has the variable
    decision: Array  # how far its presence is a decision about the patient (1), or a monitor running (near 0)
    mean: Array  # of its strength over all stays
    weight: Array  # in the average bag
    by_results: Array  # how much of the weight follows the stay's own shares
    by_presence: Array  # how much follows its strength

    @classmethod
    def learn(cls, evidence: Evidence, vocabulary: Vocabulary) -> "Weighting":
        """Every test's results then vary equally between stays, and its presence by `decision` times that."""
        variable, present = vocabulary.variable, evidence.counts > 0
        stays_with = present.sum(axis=0)
        usual = evidence.counts.sum(axis=0, dtype=float) / stays_with
        is_drug = vocabulary.by_variable(vocabulary.is_drug.astype(int)) > 0
        decision = np.where(is_drug, 1, _REPEATS_THAT_HALVE / (_REPEATS_THAT_HALVE + np.expm1(usual)))
        shares = evidence.shares.sum(axis=0, dtype=float) / stays_with[variable]
        strength = _strength(evidence.counts, usual, decision)[present.any(axis=1)]
        mean = strength.mean(axis=0, dtype=float)

        # Pearson's variance (variance over mean) of a unit of weight, from each of the two sources. The floors
        # keep something that hardly varies from being blown up.
        departures = strength[:, variable] * (
            evidence.shares[present.any(axis=1)] - shares.astype(np.float32)
        )
        of_results = vocabulary.by_variable((departures**2).mean(axis=0, dtype=float) / shares) + 0.01 * mean
        of_presence = strength.var(axis=0, dtype=float) + 0.05 * mean**2
        degrees = np.minimum(np.bincount(variable) - 1, _MOST_DEGREES)
        weight = np.maximum(degrees / (_CONTRAST**2 * of_results), decision * mean**2 / of_presence)
        by_results, by_presence = (
            np.sqrt(weight * degrees / of_results),
            np.sqrt(weight * decision / of_presence),
        )
        return cls(
            *(
                each.astype(np.float32)
                for each in (shares, usual, decision, mean, weight, by_results, by_presence)
            )
        )

    def bags(self, evidence: Evidence, vocabulary: Vocabulary) -> sparse.csr_array:
        """Stays x tokens. A stay without a known token has an empty bag."""
        variable, strength = vocabulary.variable, _strength(evidence.counts, self.usual, self.decision)
        weights = (self.weight + self.by_presence * (strength - self.mean))[:, variable] * self.shares
        weights += (self.by_results * strength)[:, variable] * (evidence.shares - self.shares)
        return sparse.csr_array(weights * ((weights > 1e-4) & strength.any(axis=1, keepdims=True)))


def _strength(counts: Array, usual: Array, decision: Array) -> Array:
    """Each variable's count against its usual one, over the stay's mean of those: so length drops out."""
    relative = counts / usual.astype(np.float32)
    overall = (relative * (decision / decision.sum()).astype(np.float32)).sum(axis=1, keepdims=True)
    return np.asarray(relative / np.maximum(overall, 1e-9))
