"""Logistic regression with an elastic-net penalty."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from phenoloom.runtime.arrays import Array


def strongest_penalty(X: Any, label: Array, weight: Array) -> float:
    """The least penalty at which every slope is 0."""
    share = weight / weight.sum()
    return float(2 * np.abs((share * (label - share @ label)) @ X).max())


def elastic_net_path(X: Any, label: Array, weight: Array, penalties: Sequence[float]) -> list[Array]:
    """Coefficients, intercept first, for each penalty: list them strongest first.

    Each minimises the mean log loss + penalty * (|b| / 2 + b^2 / 4), with columns as they are scaled. With b
    as the difference of two non-negative vectors that is smooth, and L-BFGS-B solves it in a fraction of the
    time of scikit-learn's SAGA.
    """
    features, share = X.shape[1], weight / weight.sum()
    X = X.astype(np.float64)
    columns = X.T
    centre = columns @ share  # subtracted after each product, so that a sparse X stays sparse

    def loss(parts: Array, penalty: float) -> tuple[float, Array]:
        slopes = parts[1 : 1 + features] - parts[1 + features :]
        score = parts[0] - centre @ slopes + X @ slopes
        residual = share * (expit(score) - label)
        gradient = columns @ residual - centre * residual.sum() + penalty * slopes / 2
        value = share @ (np.logaddexp(0, score) - label * score)
        value += penalty * (parts[1:].sum() / 2 + slopes @ slopes / 4)
        return value, np.concatenate([[residual.sum()], penalty / 2 + gradient, penalty / 2 - gradient])

    parts, path = np.zeros(1 + 2 * features), []
    bounds = Bounds(np.r_[-np.inf, np.zeros(2 * features)], np.inf)
    for penalty in penalties:
        options = {"ftol": 1e-10, "gtol": 1e-6}
        parts = minimize(loss, parts, (penalty,), "L-BFGS-B", jac=True, bounds=bounds, options=options).x
        slopes = parts[1 : 1 + features] - parts[1 + features :]
        path.append(np.r_[parts[0] - centre @ slopes, slopes])
    return path
