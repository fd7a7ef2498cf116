"""The inner loop that the additive model and LDA share. It touches only the non-zero cells."""

import numpy as np

from phenoloom.models.lanes import LANES, load, padded, spread, store, total, zero_rows
from phenoloom.models.topics.vector_math import f32, fast_log
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.kernels import kernel

_SETTLED = 1e-4


@kernel
def _discounted(count: np.float32) -> np.float32:
    """Close to exp(digamma(count)): about count - 1/2, and next to nothing for a small one."""
    return f32(count * count * count / (count * (count + f32(0.5)) + f32(0.25)))


@kernel
def _update_rows(
    starts: Array,
    columns: Array,
    values: Array,
    phi: Array,
    cost: Array,
    alpha: float,
    steps: int,
    variational: bool,
    amounts: Array,
    sums: Array,
) -> float:
    topics, width = amounts.shape[1], phi.shape[1]
    amount, pull = np.zeros((1, width), f32), np.zeros((1, width), f32)
    ratios = np.empty(len(phi), f32)
    score = 0.0
    for m in range(len(amounts)):
        where, y = columns[starts[m] : starts[m + 1]], values[starts[m] : starts[m + 1]]
        settled = False
        for step in range(steps + 1):
            for k in range(topics):
                amount[0, k] = _discounted(amounts[m, k]) if variational else amounts[m, k]
            for i in range(len(y)):
                fitted = load(amount, 0, 0) * load(phi, where[i], 0)
                for k in range(LANES, width, LANES):
                    fitted = fitted + load(amount, 0, k) * load(phi, where[i], k)
                ratios[i] = y[i] / total(fitted)
            if settled or step == steps:
                break
            for k in range(0, width, LANES):
                gathered = spread(f32(0))
                for i in range(len(y)):
                    gathered = gathered + spread(ratios[i]) * load(phi, where[i], k)
                store(pull, 0, k, gathered)
            level = moved = f32(0)
            for k in range(topics):
                new = (f32(alpha) + amount[0, k] * pull[0, k]) / cost[m, k]
                level += new
                moved += abs(new - amounts[m, k])
                amounts[m, k] = new
            settled = bool(moved < _SETTLED * level)
        for k in range(0, width, LANES):
            own = load(amount, 0, k)
            for i in range(len(y)):
                store(sums, where[i], k, load(sums, where[i], k) + spread(ratios[i]) * own)
        row_score = f32(0)
        for i in range(len(y)):
            row_score += y[i] * fast_log(y[i] / ratios[i])
        score += float(row_score)
    return score


def update_additive(
    cells: tuple[Array, Array, Array],
    weights: Array,
    cost: Array,
    alpha: float,
    steps: int,
    variational: bool,
    amounts: Array,
) -> tuple[Array, float]:
    """Take up to `steps` EM steps on each row's `amounts`, in place: `(alpha + its counts) / cost`.

    `variational` makes them the steps of Blei, Ng and Jordan's LDA, whose cost is 1.
    Returns the counts that fall to each topic and variable, and the sum of `y * log(amounts @ weights)`.
    """
    phi = padded(weights.T)
    sums = zero_rows(*phi.shape)
    score = _update_rows(*cells, phi, cost, alpha, steps, variational, amounts, sums)
    return sums[:, : len(weights)].T * weights, score
