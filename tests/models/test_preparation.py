import numpy as np
import pytest
from scipy.stats import skew

from phenoloom.models.imputation import Imputer
from phenoloom.models.scaling import LIMIT, Scaling

RNG = np.random.default_rng(0)
COVARIANCE = 0.6 + 0.4 * np.eye(4)
FULL = RNG.multivariate_normal(np.zeros(4), COVARIANCE, 3000)
GAPPY = np.where(RNG.random(FULL.shape) < 0.15, np.nan, FULL)


def naive_completion(z, slopes, offsets):
    filled = np.nan_to_num(z)
    for sweep in offsets:
        for column, missing in enumerate(np.isnan(z).T):
            filled[missing, column] = filled[missing] @ slopes[column] + sweep[column]
    return filled


def test_the_kernel_follows_the_chained_equations():
    imputer = Imputer.fit(GAPPY, 1, seed=0)
    expected = naive_completion(GAPPY, imputer.slopes[0], imputer.intercepts[0] + imputer.residuals[0])
    assert next(imputer.completions(GAPPY)) == pytest.approx(expected)


def test_imputations_have_the_conditional_mean_and_spread():
    row = np.array([[np.nan, 1.0, 2.0, 0.0]])
    draws = np.array([filled[0] for filled in Imputer.fit(GAPPY, 50, seed=0).completions(row)])
    slopes = np.linalg.solve(COVARIANCE[1:, 1:], COVARIANCE[0, 1:])
    assert (draws[:, 1:] == row[:, 1:]).all()
    assert draws[:, 0].mean() == pytest.approx(slopes @ row[0, 1:], abs=0.05)
    assert draws[:, 0].std() == pytest.approx(np.sqrt(1 - slopes @ COVARIANCE[0, 1:]), rel=0.25)


def test_skewed_columns_become_symmetric_and_come_back():
    X = np.column_stack([140 + 3 * FULL[:, 0], np.exp(FULL[:, 1]), np.exp(FULL[:, 2]) - 1, FULL[:, 3] > 1])
    scaling = Scaling.fit(X)
    assert scaling.power[[0, 1, 3]].tolist() == [1, 0, 1]
    z = scaling.z_scores(X)
    assert np.abs(skew(z[:, :3])).max() < 0.5
    inside = (np.abs(z) < LIMIT).all(axis=1)
    assert scaling.values(z[inside]) == pytest.approx(X[inside])


def test_one_typing_error_sets_nothing():
    X = 140 + 3 * FULL[:, :1]
    X[0] = 14_000
    scaling = Scaling.fit(X)
    assert (scaling.power[0], scaling.spread[0]) == (1, pytest.approx(3, rel=0.05))
    assert scaling.z_scores(X)[0, 0] == LIMIT
