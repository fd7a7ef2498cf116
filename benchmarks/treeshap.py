"""`tree_shap` beside shap's TreeExplainer, and the study's forest beside scikit-learn's."""

from functools import partial

import numpy as np
import shap
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from benchmarks.harness import memory, named, print_table, timed
from phenoloom.models import tree_shap
from phenoloom.models.forest import Binned, grow_forest
from phenoloom.runtime.shards import workers

# Training rows, features, trees, the smallest leaf, and rows to explain.
CASES = ((10_000, 200, 20, 1, 1_000), (4_000, 30, 30, 1, 1_000), (1_000, 10, 30, 10, 50))


def labelled(rows, features):
    random = np.random.default_rng(features)
    X = random.laplace(size=(rows, features)).astype(np.float32)
    return X, X[:, :5].sum(axis=1) / 2 + X[:, 5] * (X[:, 6] > 0) + random.logistic(size=rows) > 2


def shap_values(forest, X):
    return shap.TreeExplainer(forest).shap_values(X, check_additivity=False)[..., 1]


def attribution(rows, features, trees, leaf, explained):
    X, label = labelled(rows, features)
    forest = RandomForestClassifier(trees, min_samples_leaf=leaf, n_jobs=-1, random_state=0).fit(X, label)
    X = X[:explained]
    ours, seconds = timed(lambda: tree_shap(forest, X), 4)
    with workers(1):
        alone = timed(lambda: tree_shap(forest, X), 3)[1]
    theirs, peer = timed(lambda: shap_values(forest, X))
    row = {
        "Forest": f"{trees} trees of depth {max(tree.get_depth() for tree in forest)}, {features} features",
        "Rows": explained,
        "Ours, s": seconds,
        "Ours on one core, s": alone,
        "shap, s": peer,
        "Times as fast": peer / seconds,
        "Largest difference": float(np.abs(ours - theirs).max()),
    }
    for name, explain in (("Ours", tree_shap), ("shap", shap_values)):
        row |= named(name, memory(partial(explain, forest), X))
    return row


def growth(rows, features):
    X, label = labelled(2 * rows, features)
    train, test, tried = slice(rows), slice(rows, None), round(features**0.5)

    def grow(X, label):
        binned, random = Binned.of(X), np.random.default_rng(0)
        return grow_forest(binned, label, np.ones(len(X)), random, trees=100, min_leaf=11, tried=tried)

    forest = RandomForestClassifier(100, min_samples_leaf=11, max_features=tried, random_state=0)
    megabytes = named("Ours", memory(grow, X[train], label[train]))
    megabytes |= named("scikit-learn", memory(forest.fit, X[train], label[train]))
    ours, seconds = timed(lambda: grow(X[train], label[train]), 2)
    peer = timed(lambda: forest.fit(X[train], label[train]))[1]
    return {
        "Size": f"{rows:,} x {features}",
        "Ours, s": seconds,
        "scikit-learn, s": peer,
        "Ours, AUC": roc_auc_score(label[test], ours.predict(X[test])),
        "scikit-learn, AUC": roc_auc_score(label[test], forest.predict_proba(X[test])[:, 1]),
    } | megabytes


def main():
    print_table("TreeSHAP", [attribution(*case) for case in CASES])
    print_table("A forest of 100 trees, on one core", [growth(1_200, 25), growth(5_000, 200)])


if __name__ == "__main__":
    main()
