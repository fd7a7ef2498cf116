"""What vectors know: how well simple models read a characteristic from them, over repeated splits."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from scipy.special import stdtrit

from phenoloom.evaluate.discrimination import Outcomes, auc, average_precision
from phenoloom.evaluate.group_table import OTHER, merge_rare_levels
from phenoloom.models.linear import linear_score, one_vs_one, ridge, ridge_logistic
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator
from phenoloom.runtime.shards import map_shards

R_SQUARED, AUROC, PR_AUC, ACCURACY = "R²", "AUROC", "PR-AUC", "Accuracy"
_HELD_OUT = 0.2
_PENALTY = 1.0  # for vectors of about unit length
_LEAST_ROWS, _MOST_CLASSES = 30, 6
_TABLE = {
    **dict.fromkeys(("target", "probe", "measure"), pl.String),
    **dict.fromkeys(("value", "low", "high", "chance"), pl.Float64),
}


def probe(vectors: Array, targets: pl.DataFrame, repeats: int, seed: int, least: int) -> pl.DataFrame:
    """Each target's score on a held-out fifth, beside chance. Every row is another patient.

    Numbers get a ridge regression, Booleans a logistic one, and text one-vs-one support vector classifiers. A
    target is left out unless it has `least` rows on each side. The splits overlap, so the interval of their
    mean is widened as by Nadeau and Bengio (2003).
    """
    rows = []
    for target in _usable(targets, max(least, 5)):
        X, y = vectors[target.is_not_null().to_numpy()].astype(float), target.drop_nulls()
        name, measures, fit = (
            ("Logistic regression", (AUROC, PR_AUC), _logistic)
            if y.dtype == pl.Boolean
            else ("Ridge regression", (R_SQUARED,), _ridge)
            if y.dtype.is_numeric()
            else ("One-vs-one SVC", (ACCURACY,), _classifier)
        )
        values = (y.rank("dense") if y.dtype == pl.String else y).to_numpy()
        strata = np.zeros(len(y)) if y.dtype.is_numeric() else values
        splits = [_held_out(strata, generator(seed, "probes", repeat)) for repeat in range(repeats)]
        scores = np.array(map_shards(partial(fit, X, values), splits, local=True))
        for measure, (score, chance) in zip(measures, scores.transpose(1, 2, 0), strict=True):
            error = score.std(ddof=1) * np.sqrt(1 / repeats + _HELD_OUT / (1 - _HELD_OUT))
            limits = score.mean() + np.array([0, -1, 1]) * stdtrit(repeats - 1, 0.975) * error
            limits = limits.clip(-np.inf if measure == R_SQUARED else 0, 1)
            rows.append((target.name, name, measure, *limits.round(3), round(chance.mean(), 2)))
    return pl.DataFrame(rows, _TABLE, orient="row")


def _usable(targets: pl.DataFrame, least: int) -> Iterator[pl.Series]:
    for target in targets:
        if target.dtype == pl.String:
            target = merge_rare_levels(target, least, _MOST_CLASSES).replace(OTHER, None)
        counts = target.drop_nulls().unique_counts().to_numpy()
        if counts.sum() >= _LEAST_ROWS and counts.sum() - counts.max() >= least:
            yield target


def _held_out(strata: Array, rng: np.random.Generator) -> Array:
    """Every fifth row of each stratum, in a random order."""
    held = np.zeros(len(strata), bool)
    step = round(1 / _HELD_OUT)
    held[np.lexsort((rng.random(len(strata)), strata))[rng.integers(step) :: step]] = True
    return held


def _ridge(X: Array, y: Array, held: Array) -> list[tuple[float, float]]:
    errors = y[held] - linear_score(X[held], ridge(X[~held], y[~held], _PENALTY))
    return [(1 - np.mean(errors**2) / np.mean((y[held] - y[~held].mean()) ** 2), 0.0)]


def _logistic(X: Array, y: Array, held: Array) -> list[tuple[float, float]]:
    score = linear_score(X[held], ridge_logistic(X[~held], y[~held], _PENALTY / 4))
    outcomes = Outcomes.of(y[held])
    precision = average_precision(outcomes, score, resamples=1).value
    return [(auc(outcomes, score).value, 0.5), (precision, y[held].mean())]


def _classifier(X: Array, y: Array, held: Array) -> list[tuple[float, float]]:
    commonest = np.bincount(y[~held]).argmax()
    found = one_vs_one(X[~held], y[~held], X[held], _PENALTY)
    return [(np.mean(found == y[held]), np.mean(y[held] == commonest))]
