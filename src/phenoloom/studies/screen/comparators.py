"""The supervised models that the clusters are compared with, on the same features and the same split."""

from collections.abc import Callable
from importlib import import_module

import numpy as np
import polars as pl

from phenoloom.evaluate.baselines import Ceiling
from phenoloom.evaluate.calibration import Logistic, calibrate, log_odds
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.shards import map_shards
from phenoloom.studies.parts.prediction import Predictor

# The most patients that KNN and the SVM learn from, a fifth of them for calibration; and that LightGBM does.
SAMPLE, BOOSTED_SAMPLE = 25_000, 60_000
_LANDMARKS = 200


def comparators(
    z: Array, values: Array, people: pl.DataFrame, label: Array, train: Array, test: Array, seed: int
) -> list[Predictor]:
    """Risks for the test rows. Rows are in the order of their keys, so the first ones are a random sample."""
    sample = balanced_sample(np.flatnonzero(train), label, SAMPLE)
    # Every fifth of each class, so that both parts have cases.
    sample = sample[np.argsort(label[sample], kind="stable")]
    checked, fitted = sample[::5], np.delete(sample, np.s_[::5])
    weight = _weights(label, train, sample)

    def calibrated(score: Callable[[Array, Array, Array, int], Array]) -> Array:
        scores = score(z[fitted], label[fitted], np.vstack([z[checked], z[test]]), seed)
        return calibrate(scores[: len(checked)], label[checked], weight[checked]).risk(scores[len(checked) :])

    # scikit-learn's modules import one another, which fails when two threads start on them at once.
    for module in ("neighbors", "kernel_approximation", "svm"):
        import_module(f"sklearn.{module}")
    neighbours, margins = map_shards(calibrated, [_neighbours, _margins], local=True)
    return [
        Predictor(
            "Logistic regression", "other", Logistic.fit(z[train], label[train], ridge=1.0).risk(z[test])
        ),
        Predictor("K nearest neighbours", "other", neighbours),
        Predictor("Support vector machine", "other", margins),
        Predictor(
            "LightGBM on labs, age and sex", "ceiling", _boosted(values, people, label, train, test, seed)
        ),
    ]


def balanced_sample(rows: Array, label: Array, size: int) -> Array:
    """At most `size` of the rows. The commoner class is thinned first, so that a rare outcome keeps its cases."""
    rare, common = sorted((rows[label[rows]], rows[~label[rows]]), key=len)
    rare = rare[: size // 2]
    return np.sort(np.concatenate([rare, common[: size - len(rare)]]))


def _weights(label: Array, train: Array, sample: Array) -> Array:
    """They give a balanced sample the training patients' rate again."""
    return np.asarray(
        np.where(label, *(np.sum(label[train] == kind) / np.sum(label[sample] == kind) for kind in (1, 0)))
    )


def _boosted(
    values: Array, people: pl.DataFrame, label: Array, train: Array, test: Array, seed: int
) -> Array:
    sample = balanced_sample(np.flatnonzero(train), label, BOOSTED_SAMPLE)
    described = people.select("age", (pl.col("sex") == "M").cast(pl.Float64)).to_numpy()
    known, new = (np.hstack([values[rows], described[rows]]) for rows in (sample, test))
    keys, weight = people["key"].to_numpy()[sample], _weights(label, train, sample)[sample]
    return Ceiling.fit(known, label[sample], keys, seed, weight).risk(new)


def _neighbours(z: Array, label: Array, new: Array, _seed: int) -> Array:
    from sklearn.neighbors import NearestNeighbors

    k = int(np.clip(np.sqrt(len(z)), 1, 100))
    nearest = NearestNeighbors(n_neighbors=k, algorithm="brute").fit(z).kneighbors(new, return_distance=False)
    return log_odds((label[nearest].sum(axis=1) + 0.5) / (k + 1))


def _margins(z: Array, label: Array, new: Array, seed: int) -> Array:
    """A Gaussian kernel, approximated at landmarks (Nyström), as the exact one is quadratic in the patients."""
    from sklearn.kernel_approximation import Nystroem
    from sklearn.svm import LinearSVC

    kernel = Nystroem(gamma=0.5 / z.shape[1], n_components=min(_LANDMARKS, len(z)), random_state=seed)
    machine = LinearSVC(C=0.3, dual=False, class_weight="balanced").fit(kernel.fit_transform(z), label)
    return np.asarray(machine.decision_function(kernel.transform(new)))
