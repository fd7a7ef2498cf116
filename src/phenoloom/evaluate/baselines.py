"""The floor and the ceiling that every prediction stands beside."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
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
    def fit(cls, people: pl.DataFrame, label: Array, weight: Array | None = None) -> Floor:
        knots = age_knots(people["age"].cast(pl.Float64).to_numpy(), df=3)
        return cls(knots, Logistic.fit(age_sex_design(people, knots), label, weight, ridge=1.0))

    def risk(self, people: pl.DataFrame) -> Array:
        return self.model.risk(age_sex_design(people, self.knots))

    def to_json(self) -> dict[str, Any]:
        return {"knots": self.knots.tolist(), "coefficients": self.model.coefficients.tolist()}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Floor:
        return cls(np.array(saved["knots"]), Logistic(np.array(saved["coefficients"])))


@dataclass(frozen=True)
class Ceiling:
    """LightGBM's calibrated risk, from rows that are dense with NaN, or CSR. It is never saved."""

    boosters: list[Any]
    calibration: Logistic

    @classmethod
    def fit(cls, x: Any, label: Array, keys: Array, seed: int, weight: Array | None = None) -> Ceiling:
        """A model for each fold of the patients stops early on the fold that it left out, and is calibrated there."""
        library, parameters = lightgbm(), _parameters(seed, *x.shape)
        weight = np.ones(len(label)) if weight is None else weight
        fold = folds(keys, _FOLDS, seed, "ceiling")
        score = np.zeros(len(label))

        def fit(left_out: int) -> Any:
            inside, outside = np.flatnonzero(fold != left_out), np.flatnonzero(fold == left_out)
            fitted = library.Dataset(x[inside], label[inside], weight=weight[inside])
            checked = fitted.create_valid(x[outside], label[outside], weight=weight[outside])
            stop = library.early_stopping(20, verbose=False)
            booster = library.train(parameters, fitted, 400, valid_sets=[checked], callbacks=[stop])
            score[outside] = _score(x[outside], booster)
            return booster

        used = np.unique(fold).tolist()
        boosters = map_shards(fit, used if len(used) > 1 else [], local=True)
        return cls(boosters, calibrate(score, label, weight))

    def risk(self, x: Any) -> Array:
        """Of new rows, by the mean of the folds' scores."""
        scores = map_shards(partial(_score, x), self.boosters if x.shape[0] else [], local=True)
        return self.calibration.risk(sum(scores, np.zeros(x.shape[0])) / max(len(scores), 1))


def _score(x: Any, booster: Any) -> Array:
    return np.asarray(booster.predict(x, raw_score=True, num_threads=1))


def _parameters(seed: int, size: int, columns: int) -> dict[str, Any]:
    return boosting_parameters(
        seed,
        learning_rate=0.07 if size < 20_000 else 0.15,
        num_leaves=8 if size < 5_000 else 24,
        min_data_in_leaf=int(np.clip(size // 20, 5, 30)),
        feature_fraction=max(0.3, min(1, 8 / columns)),
        lambda_l2=5,
        max_bin=63,
    )
