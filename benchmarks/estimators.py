"""Every method of `phenoloom.models` that takes data, on some rows and on ten times as many.

`python -m benchmarks.estimators 1000 8` sets the smaller number of rows, and the seed. Times are warm.
"""

import sys
from functools import partial

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from benchmarks.harness import memory, print_growth, require_rows, timed
from phenoloom import models
from tests.planted_counts import plant_illnesses
from tests.planted_stays import grouped_sequences

METHODS = ("fit", "transform", "predict")


def call(method, X, expected=None):
    return method(X) if expected is None else method(X, expected=expected)


def calls(rows, seed):
    """Each one's name, function and inputs. A model is fitted by the time its other methods come."""
    random = np.random.default_rng(seed)
    planted = plant_illnesses(rows, 170, 9, total=110, seed=seed)
    lists, _ = grouped_sequences(rows, groups=7, tokens=900, length=70, seed=seed)
    X = random.laplace(size=(rows, 14)) @ random.normal(size=(14, 45)) + random.normal(size=(rows, 45))
    for model, *inputs in (
        (models.PoissonDirichlet(9), planted.counts, planted.expected),
        (models.AdditivePoisson(9), planted.counts, planted.expected),
        (models.LDA(9), planted.counts),
        (models.ICA(14), X),
        (models.KMeans(7), X),
        (models.Doc2Vec(48), lists),
        (models.TermVectors(48), lists),
    ):
        model.set_params(random_state=seed)
        for method in filter(partial(hasattr, model), METHODS):
            yield f"{type(model).__name__}.{method}", partial(call, getattr(model, method)), inputs
    forest = RandomForestClassifier(25, max_depth=9, random_state=seed).fit(X[:1000], X[:1000, 0] > 0)
    yield "tree_shap", partial(models.tree_shap, forest), [X]


def figures(rows, seed):
    return {
        name: {"s": timed(partial(function, *inputs), 2)[1]} | memory(function, *inputs)
        for name, function, inputs in calls(rows, seed)
    }


def main(rows=3500, seed=37):
    rows, seed = int(rows), int(seed)
    small = figures(rows, seed)
    require_rows(dir(models), {name.split(".")[0] for name in small})
    print_growth(f"Estimators on {rows:,} and {10 * rows:,} rows", small, figures(10 * rows, seed))


if __name__ == "__main__":
    main(*sys.argv[1:])
