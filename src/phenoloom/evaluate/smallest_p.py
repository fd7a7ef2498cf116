"""What the smallest log-rank p-value of several clusterings of the same patients is worth."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from phenoloom.evaluate.survival import kaplan_meier
from phenoloom.evaluate.tracking import memberships
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator

PERMUTATIONS = 999
_MOST_ROWS = 3000


def adjusted_smallest_p(
    smallest: float, years: Array, died: Array, clusterings: Sequence[Array], seed: int
) -> float:
    """How often shuffled outcomes give as small a p-value (Westfall and Young's minimum p).

    That chance depends on how far the clusterings overlap, which a sample of the patients shows. The log-rank
    statistic is a sum of one score for each patient, so all permutations are one matrix product.
    """
    rng = generator(seed, "smallest p")
    curve = kaplan_meier(years, died)
    hazard = (curve["deaths"] / curve["at_risk"]).cum_sum().to_numpy()
    rows = rng.permutation(len(years))[:_MOST_ROWS]
    scores = (died - hazard[np.searchsorted(curve["years"].to_numpy(), years)])[rows]
    scores = (scores - scores.mean()) / max(scores.std(ddof=1), 1e-300)
    shuffled = rng.permuted(np.tile(scores, (PERMUTATIONS, 1)), axis=1)
    least = np.ones(PERMUTATIONS)
    for groups in clusterings:
        members = memberships(np.unique(groups[rows], return_inverse=True)[1]).astype(float)
        if members.shape[1] > 1:
            statistic = ((shuffled @ members) ** 2 / members.sum(axis=0)).sum(axis=1)
            least = np.minimum(least, chdtrc(members.shape[1] - 1, statistic))
    return float((1 + (least <= smallest).sum()) / (1 + PERMUTATIONS))
