"""The floor and the ceiling that every prediction stands beside."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from phenoloom.cohorts.splits import folds
from phenoloom.evaluate.calibration import Logistic, calibrate
from phenoloom.features.demographics import age_sex_design
from phenoloom.features.splines import age_knots
from phenoloom.models.boosting import boosting_parameters, lightgbm
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.shards import map_shards

_FOLDS = 4


@dataclass(frozen=True)
class Floor:
    """Risk from `age` and `sex` alone. Where neither is known, it is the overall rate."""

    knots: Array
    model: Logistic

    @classmethod
    def fit(cls, people: pl.DataFrame, label: Array, weight: Array | None = None) -> "Floor":
        knots = age_knots(people["age"].cast(pl.Float64).to_numpy(), df=3)
        return cls(knots, Logistic.fit(age_sex_design(people, knots), label, weight, ridge=1.0))

    def risk(self, people: pl.DataFrame) -> Array:
        return self.model.risk(age_sex_design(people, self.knots))

    def to_json(self) -> dict[str, Any]:
        return {"knots": self.knots.tolist(), "coefficients": self.model.coefficients.tolist()}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Floor":
        return cls(np.array(saved["knots"]), Logistic(np.array(saved["coefficients"])))


def ceiling_risk(
    x: Any, label: Array, train: Array, keys: Array, seed: int, weight: Array | None = None
) -> Array:
    """LightGBM's calibrated risk for every row of `x` (dense with NaN, or CSR), learned where `train` is set.

    A model is fitted for each fold of the training patients, and stops early on the fold that it left out.
    Training rows get that model's score, and other rows the mean of all. No tree leaves this function.
    """
    library = lightgbm()
    weight = np.ones(len(label)) if weight is None else weight
    fold = np.where(train, folds(keys, _FOLDS, seed, "ceiling"), -1)
    rest, size = np.flatnonzero(~train), int(train.sum())
    parameters = boosting_parameters(
        seed,
        learning_rate=0.07 if size < 20_000 else 0.15,
        num_leaves=8 if size < 5_000 else 24,
        min_data_in_leaf=int(np.clip(size // 20, 5, 30)),
        feature_fraction=max(0.3, min(1, 8 / x.shape[1])),
        lambda_l2=5,
        max_bin=63,
    )

    def fit(left_out: int) -> tuple[Array, Array, Array]:
        inside, outside = np.flatnonzero(train & (fold != left_out)), np.flatnonzero(fold == left_out)
        fitted = library.Dataset(x[inside], label[inside], weight=weight[inside])
        checked = fitted.create_valid(x[outside], label[outside], weight=weight[outside])
        stop = library.early_stopping(20, verbose=False)
        booster = library.train(parameters, fitted, 400, valid_sets=[checked], callbacks=[stop])
        scores = booster.predict(x[np.r_[outside, rest]], raw_score=True, num_threads=1)
        return outside, scores[: len(outside)], scores[len(outside) :]

    used = np.unique(fold[train]).tolist()
    score = np.zeros(len(label))
    for outside, own, others in map_shards(fit, used if len(used) > 1 else [], local=True):
        score[outside] = own
        score[rest] += others / len(used)
    return calibrate(score[train], label[train], weight[train]).risk(score)
