"""Distributed bag of words with negative sampling, in full batches.

A bag with vector u should hold token w, with vector v, when x = u . v is high. Negative samples follow the tokens'
overall shares p, so a bag of N tokens, n[w] of each, has the expected loss

    sum over w of   n[w] log(1 + exp(-x))  +  N p[w] log(1 + exp(x)).

The second logarithm is at most log 2 + x/2 + x^2/8 (Böhning, 1992). With the token vectors centred and whitened
under p, that bound adds up to N |u|^2 / 8 over the whole vocabulary. So no sample is drawn, and the cost follows
the tokens that a bag holds. The loss is convex in u, and has the same form in v: the fit alternates between them.
"""

import numpy as np
from scipy import sparse

from phenoloom.models.lanes import LANES, load, logistic, padded, spread, store, total, zero_rows
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.kernels import kernel
from phenoloom.runtime.shards import blocks, map_shards

_STEPS = 2  # for each side in each epoch; the loss is nearly round, so few are needed
_PRIOR = 5.0  # the weight, in tokens, of a pull toward zero: it keeps rare tokens from claiming an axis


def principal_axes(vectors: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The centred rows, their axes as columns, and the variance along each: largest first, and 0 past the rank."""
    shares = (weights / weights.sum()).astype(vectors.dtype)
    centred = vectors - shares @ vectors
    weighted = centred * np.sqrt(shares)[:, None]
    variances, axes = np.linalg.eigh((weighted.T @ weighted).astype(np.float64))
    variances, axes = variances[::-1], axes[:, ::-1]
    rounding = max(1e-5 * variances[0], 1e-10)
    return centred, axes.astype(vectors.dtype), np.where(variances > rounding, variances, 0)


def whiten(vectors: Array, weights: Array) -> Array:
    """Rows with mean 0, and variance 1 along each axis that has any."""
    centred, axes, variances = principal_axes(vectors, weights)
    scale = np.divide(1, np.sqrt(variances), out=np.zeros_like(variances), where=variances > 0)
    whitened: Array = centred @ (axes * scale.astype(axes.dtype))
    return whitened


def solve_bags(bags: sparse.csr_array, tokens: Array, steps: int, prior: float = 0.0) -> Array:
    """Each bag's vector, given whitened token vectors. It depends on that bag alone."""
    others, vectors = padded(tokens), zero_rows(bags.shape[0], tokens.shape[1])
    starts, columns = bags.indptr.astype(np.int64), bags.indices.astype(np.uint32)
    counts = bags.data.astype(np.float32, copy=False)

    def solve(rows: slice) -> None:
        ends = starts[rows.start : rows.stop + 1]
        _descend(ends, columns, counts, others, steps, prior, vectors[rows], zero_rows(1, tokens.shape[1]))

    map_shards(solve, blocks(bags.shape[0], max(1, 50_000 * bags.shape[0] // (bags.nnz + 1))), local=True)
    return vectors[:, : tokens.shape[1]]


def train_dbow(bags: sparse.csr_array, tokens: Array, epochs: int) -> Array:
    """The tokens' output vectors, improved from those given."""
    by_token, lengths, frequencies = bags.T.tocsr(), bags.sum(axis=1), bags.sum(axis=0)
    for _ in range(epochs):
        vectors = solve_bags(bags, whiten(tokens, frequencies), _STEPS, _PRIOR)
        tokens = solve_bags(by_token, whiten(vectors, lengths), _STEPS, _PRIOR)
    return tokens


@kernel
def _descend(
    starts: Array, columns: Array, counts: Array, others: Array, steps: int, prior: float, vectors: Array,
    direction: Array,
) -> None:  # fmt: skip
    """Steepest descent from zero. Each step minimises the bound on the loss along it, so none overshoots."""
    width = others.shape[1]
    for row in range(len(vectors)):
        first, cells = starts[row], starts[row + 1] - starts[row]
        n, held = counts[first : first + cells], columns[first : first + cells]
        scores, slopes = np.zeros(cells, np.float32), np.empty(cells, np.float32)
        stiffness = np.float32((n.sum() + prior) / 4)
        for _ in range(steps):
            for j in range(cells):
                slopes[j] = n[j] * logistic(-scores[j])
            squares = spread(0)
            for k in range(0, width, LANES):
                pull = spread(-stiffness) * load(vectors, row, k)
                for j in range(cells):
                    pull = pull + spread(slopes[j]) * load(others, held[j], k)
                store(direction, 0, k, pull)
                squares = squares + pull * pull
            curvature = stiffness * total(squares)
            for j in range(cells):
                products = spread(0)
                for k in range(0, width, LANES):
                    products = products + load(direction, 0, k) * load(others, held[j], k)
                slopes[j] = total(products)
                curvature += n[j] * slopes[j] * slopes[j] * np.float32(0.25)
            step = total(squares) / curvature if curvature > 0 else np.float32(0)
            for k in range(0, width, LANES):
                store(vectors, row, k, load(vectors, row, k) + spread(step) * load(direction, 0, k))
            for j in range(cells):
                scores[j] += step * slopes[j]
