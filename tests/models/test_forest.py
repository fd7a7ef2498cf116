import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeRegressor

from phenoloom.models.forest import Binned, grow_forest


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 9)).astype(np.float32)
    X[:, 2] = random.random(3000) < 0.02
    return X, X[:, 0] * np.sign(X[:, 1]) + X[:, 3] + 5 * X[:, 2] + random.logistic(size=3000) > 1


def test_a_tree_on_all_columns_is_scikit_learns_on_the_same_sample(data):
    X, y = data
    binned, weight = Binned.of(X), np.random.default_rng(1).uniform(1, 2, len(y))
    tree = grow_forest(binned, y, weight, np.random.default_rng(0), trees=1, min_leaf=60, tried=9)
    drawn = np.bincount(np.random.default_rng(0).integers(len(y), size=len(y)), minlength=len(y)) * weight
    codes, used = binned.codes.T[drawn > 0], drawn > 0
    peer = DecisionTreeRegressor(min_samples_leaf=60).fit(codes, y[used], sample_weight=drawn[used])
    np.testing.assert_allclose(tree.predict(X[used]), peer.predict(codes), atol=1e-12)


def test_a_forest_predicts_as_well_as_scikit_learns_and_has_no_small_leaf(data):
    X, y = data
    train = np.arange(len(y)) < 1500
    forest = grow_forest(
        Binned.of(X), y, 1.0 * train, np.random.default_rng(0), trees=50, min_leaf=11, tried=3
    )
    peer = RandomForestClassifier(50, min_samples_leaf=11, random_state=0).fit(X[train], y[train])
    theirs = roc_auc_score(y[~train], peer.predict_proba(X[~train])[:, 1])
    assert roc_auc_score(y[~train], forest.predict(X[~train])) > theirs - 0.01
    assert forest.is_sound(9)
    assert forest.cover.min() >= 11
    assert not np.isin(forest.threshold[forest.left >= 0], np.delete(X, 2, axis=1)).any()


def test_blurred_trees_give_no_count_of_cases_and_predict_as_well(data):
    X, y = data
    train = np.arange(len(y)) < 1500
    exact = grow_forest(
        Binned.of(X), y, 1.0 * train, np.random.default_rng(0), trees=30, min_leaf=11, tried=3
    )
    blurred, leaves = exact.blurred(11, shrinkage=22), exact.left < 0
    cases, implied = ((30 * trees.value * trees.cover)[leaves] for trees in (exact, blurred))
    few = cases < 10.5
    assert np.mean(np.round(implied[few]) != np.round(cases[few])) > 0.5
    assert implied.min() > 0  # or a leaf would say that none of its patients is a case
    assert not blurred.value[~leaves].any()
    before, after = (roc_auc_score(y[~train], trees.predict(X[~train])) for trees in (exact, blurred))
    assert after > before - 0.01


def test_a_rare_column_keeps_a_bin_and_sparse_input_changes_nothing(data):
    binned = Binned.of(sparse.csr_array(data[0]))
    np.testing.assert_array_equal(binned.codes, Binned.of(data[0]).codes)
    assert len(set(binned.codes[2])) == 2
