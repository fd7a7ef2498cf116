"""Linear models with a ridge on columns as they are scaled. Coefficients come intercept first."""

from itertools import combinations
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from phenoloom.runtime.arrays import Array


def ridge(X: Array, y: Array, penalty: float) -> Array:
    """Minimises the sum of squared errors + penalty * |b|^2."""
    centre = X.mean(axis=0)
    centred = X - centre
    slopes = np.linalg.solve(centred.T @ centred + penalty * np.eye(X.shape[1]), centred.T @ y)
    return np.asarray(np.r_[y.mean() - centre @ slopes, slopes])


def linear_score(X: Any, coefficients: Array) -> Array:
    return np.asarray(coefficients[0] + X @ coefficients[1:])


def ridge_logistic(X: Any, label: Array, penalty: float, start: Array | None = None) -> Array:
    """Minimises the summed log loss + penalty * |b|^2 / 2. `X` may be sparse."""
    # On centred columns the intercept is nearly independent of the slopes, which halves the steps.
    centre, transposed = np.asarray(X.mean(axis=0)).ravel(), X.T

    def objective(beta: Array) -> tuple[float, Array]:
        slopes = beta[1:]
        score = X @ slopes + (beta[0] - centre @ slopes)
        errors = expit(score) - label
        loss = np.logaddexp(0, score).sum() - score @ label + penalty * (slopes @ slopes) / 2
        return loss, np.r_[errors.sum(), transposed @ errors - errors.sum() * centre + penalty * slopes]

    first = np.zeros(X.shape[1] + 1) if start is None else np.r_[start[0] + centre @ start[1:], start[1:]]
    beta = minimize(objective, first, jac=True, method="L-BFGS-B", options={"ftol": 1e-8}).x
    return np.asarray(np.r_[beta[0] - centre @ beta[1:], beta[1:]])


def support_vector_classifier(X: Array, sign: Array, penalty: float) -> Array:
    """Minimises the summed squared hinge loss + penalty * |b|^2, for labels of -1 and 1.

    It is a ridge regression on the rows inside the margin, repeated until those stay the same (Keerthi and
    DeCoste, 2005).
    """
    inside = np.ones(len(X), bool)
    for _ in range(30):
        coefficients = ridge(X[inside], sign[inside], penalty)
        before, inside = inside, sign * linear_score(X, coefficients) < 1
        if np.array_equal(before, inside) or not inside.any():
            break
    return coefficients


def one_vs_one(X: Array, classes: Array, new: Array, penalty: float) -> Array:
    """The class of each new row, by a vote of one classifier for each pair. Margins break ties."""
    names = np.unique(classes)
    votes = np.zeros((len(new), len(names)))
    for a, b in combinations(range(len(names)), 2):
        rows = (classes == names[a]) | (classes == names[b])
        sign = np.where(classes[rows] == names[a], 1.0, -1.0)
        margin = linear_score(new, support_vector_classifier(X[rows], sign, penalty))
        vote = np.sign(margin) + np.tanh(margin) / len(names)
        votes[:, a] += vote
        votes[:, b] -= vote
    return np.asarray(names[votes.argmax(axis=1)])
