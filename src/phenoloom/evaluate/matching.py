"""Pairing two sets of factors, one to one, by the correlation of their weights."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from phenoloom.runtime.arrays import Array


@dataclass(frozen=True)
class Matches:
    """Factor `first[i]` pairs with factor `second[i]`. `first` ascends; the larger set has some left over."""

    first: Array
    second: Array
    correlation: Array


def correlations(first: Array, second: Array) -> Array:
    """Pearson's correlation of each row of one matrix with each row of another; 0 for a constant row."""
    return np.asarray(np.clip(_unit_rows(first) @ _unit_rows(second).T, -1.0, 1.0))


def _unit_rows(matrix: Array) -> Array:
    centred = matrix - matrix.mean(axis=1, keepdims=True, dtype=np.float64)
    varies = np.ptp(matrix, axis=1, keepdims=True) > 0
    norms = np.linalg.norm(centred, axis=1, keepdims=True)
    return np.asarray(np.divide(centred, norms, out=np.zeros_like(centred), where=varies))


def match_factors(first: Array, second: Array, *, either_sign: bool = False) -> Matches:
    """The pairing of rows (factors x variables) with the largest total correlation.

    `either_sign` is for factors whose sign is arbitrary, as in ICA: correlations are then absolute.
    """
    similarity = correlations(first, second)
    if either_sign:
        similarity = np.abs(similarity)
    rows, columns = linear_sum_assignment(similarity, maximize=True)
    return Matches(rows, columns, similarity[rows, columns])


def unit_length(vectors: Array) -> Array:
    """Rows of length 1, whose products are cosines. A row of zeros stays so."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))
