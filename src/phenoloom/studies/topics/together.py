"""Whether a topic's diseases really meet in the same patients.

With a few diagnoses a patient, a fit deals the commonest diseases out to different topics. It does so in both
halves alike, so the topics recur although nothing comes together.
"""

import numpy as np

from phenoloom.models.topics.table import CountTable
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.shards import sum_shards

LEAST_Z = 3.0


def co_occurrence(table: CountTable, contrasts: Array) -> float:
    """A z-score of how far a patient's diseases agree in their contrasts (topics x diseases).

    The contrasts must come from other patients. It sums c[v] c[w] over a patient's pairs of diagnoses of
    different diseases, less its mean if diseases were independent. That has mean 0 whatever the patient's amount
    of care, and however often one disease is repeated.
    """
    blocks = table.blocks()
    expected = sum_shards(lambda rows: table.expected[rows].sum(axis=0, dtype=np.float64), blocks, local=True)
    ratio = table.observed.sum(axis=0, dtype=np.float64) / np.maximum(expected, 1e-300)

    def moments(rows: slice) -> Array:
        y, e = table.observed[rows].toarray().astype(np.float64), table.expected[rows] * ratio
        centre = e @ contrasts.T / np.maximum(e.sum(axis=1, keepdims=True), 1e-300)
        (agreement, pairs), (chance, all_pairs) = (_pair_sums(each, contrasts, centre) for each in (y, e))
        # Dividing by the root of the pairs expected keeps a few long records from deciding.
        excess = (agreement - pairs * chance / np.maximum(all_pairs, 1e-300)) / np.sqrt(1 + _pairs(e))
        return np.array([excess.sum(), (excess.sum(axis=1) ** 2).sum()])

    total, squares = sum_shards(moments, blocks, local=True)
    return float(total / np.sqrt(max(squares, 1e-300)))


def _pairs(counts: Array) -> Array:
    return np.asarray((counts.sum(axis=1) ** 2 - (counts**2).sum(axis=1))[:, None])


def _pair_sums(counts: Array, contrasts: Array, centre: Array) -> tuple[Array, Array]:
    """Over pairs of different diseases: the sum of the products of centred contrasts, and the number of pairs."""
    squares = counts**2
    whole = counts @ contrasts.T - centre * counts.sum(axis=1, keepdims=True)
    own = (
        squares @ (contrasts**2).T
        - 2 * centre * (squares @ contrasts.T)
        + centre**2 * squares.sum(axis=1, keepdims=True)
    )
    return whole**2 - own, _pairs(counts)
