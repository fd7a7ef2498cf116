import warnings
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.tree import DecisionTreeClassifier

from phenoloom.models.boosting import boosting_parameters, lightgbm
from phenoloom.models.trees import LEAF, Trees, from_booster, from_forest
from phenoloom.models.treeshap import tree_shap
from phenoloom.runtime.errors import InputError


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 12)).astype(np.float32)
    X[:, 3] = X[:, 3].round()
    return X, X[:, 0] + X[:, 1] * X[:, 3] + random.logistic(size=600) > 1


def naive_shap(tree, row):
    def expected(known, node=0):
        left, right, feature = tree.left[node], tree.right[node], tree.feature[node]
        if left == LEAF:
            return tree.value[node]
        if feature in known:
            return expected(known, left if row[feature] <= tree.threshold[node] else right)
        return sum(tree.cover[child] * expected(known, child) for child in (left, right)) / tree.cover[node]

    orders = list(permutations(range(len(row))))
    gains = [
        [expected(o[: o.index(f) + 1]) - expected(o[: o.index(f)]) for f in range(len(row))] for o in orders
    ]
    return np.mean(gains, axis=0)


def test_values_are_shapleys_by_definition(data):
    X, y = data[0][:150, :4], data[1][:150]
    tree = from_forest(DecisionTreeClassifier(random_state=0).fit(X, y))
    np.testing.assert_allclose(tree_shap(tree, X[:3]), [naive_shap(tree, row) for row in X[:3]], atol=1e-12)


@pytest.mark.parametrize("kind", [RandomForestClassifier, ExtraTreesClassifier, RandomForestRegressor])
def test_values_equal_shaps_on_deep_weighted_forests(data, kind):
    with warnings.catch_warnings(action="ignore"):
        shap = pytest.importorskip("shap")
    X, y = data
    forest = kind(5, random_state=0).fit(X, y, sample_weight=1 + (X[:, 5] > 0))
    theirs = shap.TreeExplainer(forest).shap_values(X[:300])
    np.testing.assert_allclose(
        tree_shap(forest, X[:300]), theirs[..., 1] if theirs.ndim == 3 else theirs, atol=1e-9
    )


def test_values_equal_shaps_on_a_tree_that_is_one_long_branch():
    """Its polynomials are the hardest for a quadrature with fewer points than are exact."""
    with warnings.catch_warnings(action="ignore"):
        shap = pytest.importorskip("shap")
    X = np.vstack([np.eye(30), np.zeros((30, 30))])
    tree = DecisionTreeClassifier(random_state=0).fit(X, X.any(axis=1))
    rows = np.vstack([X[:31], 1 - X[:31]])
    assert tree.get_depth() == 30
    np.testing.assert_allclose(
        tree_shap(tree, rows), shap.TreeExplainer(tree).shap_values(rows)[..., 1], atol=1e-7
    )


def test_values_add_up_to_the_prediction_also_with_missing_values(data):
    X, y = data
    X = np.where(X > 1.5, np.nan, X)
    forest = RandomForestClassifier(5, random_state=0).fit(X, y)
    trees, predicted = from_forest(forest), forest.predict_proba(X)[:, 1]
    np.testing.assert_allclose(trees.predict(X), predicted)
    mean = np.mean([tree.tree_.value[0, 0, 1] for tree in forest.estimators_])
    np.testing.assert_allclose(tree_shap(trees, X).sum(axis=1), predicted - mean, atol=1e-9)


def test_sparse_rows_and_trees_without_a_split(data):
    X, y = data
    forest = RandomForestClassifier(3, random_state=0).fit(X, y)
    np.testing.assert_array_equal(tree_shap(forest, sparse.csr_array(X[:9])), tree_shap(forest, X[:9]))
    assert not tree_shap(RandomForestClassifier(2, min_samples_leaf=600).fit(X, y), X[:4]).any()


def test_a_booster_keeps_its_scores_and_loses_its_small_leaves(data):
    X, y = data
    parameters = boosting_parameters(0, min_data_in_leaf=3, num_leaves=20)
    booster = lightgbm().train(parameters, lightgbm().Dataset(X, y), 20)
    whole, pruned = from_booster(booster, 1), from_booster(booster, 11)
    np.testing.assert_allclose(whole.predict(X), booster.predict(X, raw_score=True))
    np.testing.assert_allclose(tree_shap(whole, X), booster.predict(X, pred_contrib=True)[:, :-1], atol=1e-9)
    assert whole.cover.min() < 11 <= pruned.cover.min()
    assert pruned.is_sound(12)
    assert np.corrcoef(whole.predict(X), pruned.predict(X))[0, 1] > 0.9


def test_what_is_no_two_class_forest_over_these_columns_is_refused(data):
    X, y = data
    forest = RandomForestClassifier(2, random_state=0).fit(X, y)
    trees = from_forest(forest)
    for model, rows, message in [
        (RandomForestClassifier(), X, "fitted random forest"),
        (GradientBoostingClassifier(n_estimators=2).fit(X, y), X, "fitted random forest"),
        (RandomForestClassifier(2).fit(X, np.arange(600) % 3), X, "two classes"),
        (forest, X[:, :5], "5 columns"),
        (Trees(**trees.arrays()), X[:, :5], "5 columns"),
    ]:
        with pytest.raises(InputError, match=message):
            tree_shap(model, rows)
    assert not replace(trees, right=np.zeros_like(trees.right)).is_sound(12)
