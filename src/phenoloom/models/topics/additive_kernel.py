"""The inner loop that the additive model and LDA share. It touches only the non-zero cells."""

import numpy as np

from phenoloom.models.lanes import LANES, load, padded, spread, store, total, zero_rows
from phenoloom.models.topics.vector_math import f32, fast_log
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.kernels import kernel

_SETTLED = 1e-4
_DISCOUNT, _SHORT_ROW = 0.75, 30.0  # chosen by held-out likelihood, on rows of 6 to 300 tokens
_TOGETHER = 4  # cells in flight at once; a row is padded to a multiple with empty ones


@kernel
def _discounted(amount: np.float32, alpha: np.float32, discount: np.float32) -> np.float32:
    """About `amount - discount` where it is large, and never so small that a topic cannot come back."""
    count = max(amount - alpha, f32(0))
    return f32(alpha / f32(2) + count * count / (count + discount))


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
    where = np.zeros(len(phi) + _TOGETHER, np.intp)
    y, fitted, ratios = np.zeros(len(where), f32), np.ones(len(where), f32), np.zeros(len(where), f32)
    score = 0.0
    for m in range(len(amounts)):
        own_columns, own_values = columns[starts[m] : starts[m + 1]], values[starts[m] : starts[m + 1]]
        cells = -(-len(own_values) // _TOGETHER) * _TOGETHER
        for i in range(len(own_values)):
            where[i], y[i] = own_columns[i], own_values[i]
        for i in range(len(own_values), cells):
            where[i], y[i] = where[0], 0
        length = f32(1)
        for i in range(cells):
            length += y[i]
        discount = f32(_DISCOUNT) + f32(_SHORT_ROW) / length
        for _ in range(steps):
            for k in range(topics):
                amount[0, k] = (
                    _discounted(amounts[m, k], f32(alpha), discount) if variational else amounts[m, k]
                )
            for group in range(cells // _TOGETHER):
                i = group * _TOGETHER
                a = b = c = d = spread(f32(0))
                for k in range(0, width, LANES):
                    own = load(amount, 0, k)
                    a, b = a + own * load(phi, where[i], k), b + own * load(phi, where[i + 1], k)
                    c, d = c + own * load(phi, where[i + 2], k), d + own * load(phi, where[i + 3], k)
                fitted[i], fitted[i + 1], fitted[i + 2], fitted[i + 3] = (
                    total(a),
                    total(b),
                    total(c),
                    total(d),
                )
            for i in range(cells):
                ratios[i] = y[i] / fitted[i]
            for k in range(0, width, LANES):
                a = b = spread(f32(0))
                for pair in range(cells // 2):
                    i = 2 * pair
                    a = a + spread(ratios[i]) * load(phi, where[i], k)
                    b = b + spread(ratios[i + 1]) * load(phi, where[i + 1], k)
                store(pull, 0, k, a + b)
            level = moved = f32(0)
            for k in range(topics):
                new = (f32(alpha) + amount[0, k] * pull[0, k]) / cost[m, k]
                level += new
                moved += abs(new - amounts[m, k])
                amounts[m, k] = new
            if moved < _SETTLED * level:
                break
        for k in range(0, width, LANES):
            own = load(amount, 0, k)
            for i in range(cells):
                store(sums, where[i], k, load(sums, where[i], k) + spread(ratios[i]) * own)
        row_score = f32(0)
        for i in range(cells):
            row_score += y[i] * fast_log(fitted[i])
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

    `variational` discounts each topic's count, so that a token does not vouch for itself, as in collapsed
    inference for LDA (whose cost is 1). That matters most in a short row.
    Returns the counts that fall to each topic and variable, and the sum of `y * log(amounts @ weights)`,
    both as the last step found them.
    """
    phi = padded(weights.T)
    sums = zero_rows(*phi.shape)
    score = _update_rows(*cells, phi, cost, alpha, steps, variational, amounts, sums)
    return sums[:, : len(weights)].T * weights, score
