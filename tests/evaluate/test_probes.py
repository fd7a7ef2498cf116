import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.multiclass import OneVsOneClassifier
from sklearn.svm import LinearSVC

from phenoloom.evaluate.conformity import adjusted_mutual_information, conformity
from phenoloom.evaluate.probes import probe
from phenoloom.models.linear import one_vs_one, ridge, ridge_logistic

RNG = np.random.default_rng(0)
X = RNG.normal(0.2, 0.4, (400, 6))
NOISY = X + RNG.normal(0, 0.2, X.shape)


def coefficients(model):
    return np.r_[model.intercept_, model.coef_.ravel()]


def test_the_linear_models_agree_with_scikit_learn():
    assert np.allclose(ridge(X, NOISY[:, 0], 2), coefficients(Ridge(2).fit(X, NOISY[:, 0])))
    label = NOISY[:, 0] > 0.5
    wanted = coefficients(LogisticRegression(alpha=2, tol=1e-9).fit(X, label))
    for matrix in (X, sparse.csr_array(X)):
        assert np.allclose(ridge_logistic(matrix, label, 2), wanted, atol=1e-3)
    classes = NOISY[:, :4].argmax(axis=1)
    theirs = OneVsOneClassifier(LinearSVC(C=0.5, intercept_scaling=100, tol=1e-9)).fit(X, classes)
    assert np.mean(one_vs_one(X, classes, X, 1) == theirs.predict(X)) > 0.99


@pytest.mark.parametrize("groups", [2, 7, 40])
def test_adjusted_mutual_information_agrees_with_scikit_learn(groups):
    rng = np.random.default_rng(groups)
    first = rng.integers(groups, size=90)
    second = np.where(rng.random(90) < 0.5, first, rng.integers(3, size=90))
    assert adjusted_mutual_information(first, second) == pytest.approx(
        adjusted_mutual_info_score(first, second)
    )


def test_conformity_is_one_for_tight_families_and_unknown_without_any():
    families = np.repeat(np.arange(6), 3)
    assert conformity(np.eye(6)[families] + 0.05 * X[:18], families, 0) == pytest.approx(1)
    assert np.isnan(conformity(X[:5], np.arange(5), 0))


def test_probes_read_what_was_planted_and_nothing_from_noise():
    noise = np.random.default_rng(1).normal(size=400)
    targets = {
        "number": NOISY[:, 0],
        "flag": NOISY[:, 1] > 0.4,
        "kind": NOISY[:, :3].argmax(axis=1).astype(str),
    }
    targets |= {"noise": noise, "coin": noise > 0, "rare": noise > 2.3, "constant": np.ones(400)}
    scores = probe(X, pl.DataFrame(targets), 20, 0, 11)
    assert scores["target"].unique(maintain_order=True).to_list() == list(targets)[:5]
    beats_chance = scores.select(pl.col("low") > pl.col("chance")).to_series()
    assert beats_chance.to_list() == [True] * 4 + [False] * 3
    assert scores["low"][0] < 0.16 / (0.16 + 0.04) < scores["high"][0]
