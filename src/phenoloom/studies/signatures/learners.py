"""The three kinds of model, each tuned by cross-validation and then repeated over seeds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from phenoloom.evaluate.calibration import Logistic, calibrate, log_odds
from phenoloom.evaluate.discrimination import Outcomes, auc
from phenoloom.models.boosting import boosting_parameters, lightgbm
from phenoloom.models.elastic_net import elastic_net_path, strongest_penalty
from phenoloom.models.forest import Binned, grow_forest
from phenoloom.models.trees import Trees, average, from_booster
from phenoloom.models.treeshap import tree_shap
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator
from phenoloom.runtime.shards import blocks, map_shards
from phenoloom.settings.signatures import SignaturesSettings

FOREST, BOOSTING, NET = LEARNERS = ("Random forest", "Gradient boosting", "Elastic net")
TREES = 100  # in a forest, for each seed
# In the order in which --tuning tries them. A forest: the columns tried at a node, as a multiple of the root
# of their number, and the smallest leaf, as a multiple of the least allowed. Boosting: the leaves of a tree.
_FORESTS = ((1, 1), (3, 1), (1, 3), (3, 3), (0.5, 1), (6, 1))
_LEAVES = (4, 12, 2, 24, 7, 48)
_ROUNDS = (15, 30, 60, 120)
_PENALTIES = (0.4, 0.15, 0.05, 0.015)  # as shares of the one that leaves no slope
_MOST_LEAVES = 300  # of a forest's tree, so that attribution costs no more than in proportion to the patients
_LEAST_RISK = 0.003  # added to a forest's vote, whose zeros would have no log-odds
_DENSE_ROWS = 2048


@dataclass(frozen=True)
class Fit:
    """Trees, or the coefficients of a net with its intercept first."""

    learner: str
    model: Trees | Array

    def score(self, X: Any) -> Array:
        """Log-odds, not yet calibrated. A row's score does not depend on the other rows, to the last bit."""
        if not isinstance(self.model, Trees):
            return np.asarray(self.model[0] + sparse.csr_array(X) @ self.model[1:])
        score = np.zeros(X.shape[0])
        for rows in blocks(X.shape[0], _DENSE_ROWS):
            score[rows] = self.model.predict(X[rows].toarray() if sparse.issparse(X) else X[rows])
        return log_odds(_LEAST_RISK + (1 - 2 * _LEAST_RISK) * score) if self.learner == FOREST else score

    def attributions(self, X: Array) -> Array:
        """SHAP values: a forest's in probability, the others' in log-odds."""
        if isinstance(self.model, Trees):
            return tree_shap(self.model, X)
        return np.asarray((X - X.mean(axis=0)) * self.model[1:])

    @classmethod
    def mean(cls, fits: Sequence[Fit]) -> Fit:
        """Of one learner's fits with several seeds. A net has no random part, so it has one fit."""
        ensembles = [fit.model for fit in fits if isinstance(fit.model, Trees)]
        return cls(fits[0].learner, average(ensembles)) if ensembles else fits[0]


@dataclass(frozen=True)
class RiskModel:
    fit: Fit
    calibration: Logistic

    def risk(self, X: Any) -> Array:
        return self.calibration.risk(self.fit.score(X))

    def arrays(self) -> dict[str, Array]:
        model = self.fit.model
        arrays = model.arrays() if isinstance(model, Trees) else {"coefficients": model}
        return {**arrays, "calibration": self.calibration.coefficients}

    @classmethod
    def from_arrays(cls, learner: str, arrays: Mapping[str, Array]) -> RiskModel:
        own = {name: array for name, array in arrays.items() if name != "calibration"}
        fit = Fit(learner, own["coefficients"] if learner == NET else Trees(**own))
        return cls(fit, Logistic(arrays["calibration"]))

    def is_sound(self, features: int) -> bool:
        model = self.fit.model
        return model.is_sound(features) if isinstance(model, Trees) else model.shape == (1 + features,)


class Tuned(NamedTuple):
    model: RiskModel  # the mean over seeds
    seeds: list[Fit]
    setting: str  # in words
    cv_auc: float


@dataclass(frozen=True)
class _Problem:
    X: Any
    label: Array
    weight: Array
    min_cell: int

    @cached_property
    def binned(self) -> Binned:
        return Binned.of(self.X)

    def path(
        self, learner: str, choice: int, used: Array, seed: int, steps: int | None = None
    ) -> Iterator[tuple[str, Fit]]:
        """Fits on the `used` rows, each stronger than the last and nearly free once that is made."""
        rows, label, weight = np.flatnonzero(used), self.label[used], self.weight[used]
        if learner == FOREST:
            breadth, coarseness = _FORESTS[choice]
            tried = int(np.clip(round(breadth * self.X.shape[1] ** 0.5), 1, self.X.shape[1]))
            leaf = round(coarseness * max(self.min_cell, 5, len(self.label) / _MOST_LEAVES))
            random = generator(seed, "forest")
            trees = grow_forest(
                self.binned, self.label, self.weight * used, random, trees=TREES, min_leaf=leaf, tried=tried
            )
            trees = trees.blurred(self.min_cell, shrinkage=2 * leaf)
            yield f"{tried} columns a split, leaves of {leaf} or more", Fit(learner, trees)
        elif learner == BOOSTING:
            parameters = boosting_parameters(
                seed,
                learning_rate=0.08 if len(self.label) < 20_000 else 0.15,
                num_leaves=_LEAVES[choice],
                min_data_in_leaf=max(self.min_cell, min(20, len(rows) // 20)),
                feature_fraction=max(0.25, min(0.8, 10 / self.X.shape[1])),
                bagging_fraction=0.8,
                bagging_freq=1,
                lambda_l2=5,
                max_bin=63,
            )
            data = lightgbm().Dataset(for_lightgbm(self.X[rows]), label, weight=weight)
            booster = lightgbm().train(parameters, data, _ROUNDS[:steps][-1])
            trees = from_booster(booster, self.min_cell).blurred(self.min_cell)
            for rounds in _ROUNDS[:steps]:
                yield f"{rounds} trees of {_LEAVES[choice]} leaves", Fit(learner, trees.first(rounds))
        else:
            penalties = [share * strongest_penalty(self.X, self.label, self.weight) for share in _PENALTIES]
            path = elastic_net_path(self.X[rows], label, weight, penalties[:steps])
            for penalty, coefficients in zip(penalties, path, strict=False):
                yield f"penalty {penalty:.2g}", Fit(learner, coefficients)


def tune(X: Any, label: Array, weight: Array, settings: SignaturesSettings, title: str) -> dict[str, Tuned]:
    """Each learner at the setting with the best cross-validated AUC, calibrated on those held-out scores."""
    problem, outcomes = _Problem(X, label, weight, settings.min_cell), Outcomes.of(label, weight)
    fold = _stratified_folds(label, settings)
    lightgbm()  # A first import in two threads at once can fail.
    choices = [(name, choice) for name in LEARNERS for choice in range(1 if name == NET else settings.tuning)]

    def held_out(task: tuple[str, int, int]) -> list[Array]:
        learner, choice, left_out = task
        path = problem.path(learner, choice, fold != left_out, settings.seed + left_out)
        return [fit.score(X[np.flatnonzero(fold == left_out)]) for _, fit in path]

    tasks = [(*choice, left_out) for choice in choices for left_out in range(fold.max() + 1)]
    scores: dict[tuple[str, int, int], Array] = {}
    for (learner, choice, left_out), path in zip(
        tasks, map_shards(held_out, tasks, f"Tuning on {title}", local=True), strict=True
    ):
        for step, score in enumerate(path, 1):
            scores.setdefault((learner, choice, step), np.zeros(len(label)))[fold == left_out] = score
    areas = {key: auc(outcomes, score).value for key, score in scores.items()}
    best = {name: max((key for key in areas if key[0] == name), key=areas.__getitem__) for name in LEARNERS}

    def refit(task: tuple[str, int]) -> tuple[str, Fit]:
        (learner, choice, steps), repeat = best[task[0]], task[1]
        seed = int(generator(settings.seed, "repeat", repeat).integers(2**31 - 1))
        return [*problem.path(learner, choice, np.ones(len(label), bool), seed, steps)][-1]

    repeats = [
        (name, repeat) for name in LEARNERS for repeat in range(1 if name == NET else settings.repeats)
    ]
    fitted = map_shards(refit, repeats, f"Fitting on {title}", local=True)
    tuned = {}
    for name, key in best.items():
        words, fits = zip(*(each for each in fitted if each[1].learner == name), strict=True)
        model = RiskModel(Fit.mean(fits), calibrate(scores[key], label, weight))
        tuned[name] = Tuned(model, list(fits), words[0], areas[key])
    return tuned


def for_lightgbm(X: Any) -> Any:
    """It takes SciPy's sparse matrices, and not yet its sparse arrays."""
    return sparse.csr_matrix(X) if sparse.issparse(X) else X


def _stratified_folds(label: Array, settings: SignaturesSettings) -> Array:
    """Equal shares of cases, or the folds' intercepts would differ and their scores could not be pooled."""
    order = np.lexsort((generator(settings.seed, "tuning folds").random(len(label)), label))
    fold = np.empty(len(label), np.int64)
    fold[order] = np.arange(len(label)) % settings.folds
    return fold
