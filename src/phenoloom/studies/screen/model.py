"""The saved model, and the one way in which patients are scored with it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from phenoloom.evaluate.baselines import Floor
from phenoloom.evaluate.subgroups import assign
from phenoloom.features.plausible import Bounds
from phenoloom.models.imputation import Imputer
from phenoloom.models.scaling import Scaling
from phenoloom.results.model import SavedModel
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.shards import blocks, map_shards
from phenoloom.studies.screen.outcome import Outcome
from phenoloom.studies.screen.risk import ClusterRisk, nearness

_BLOCK = 8_192


@dataclass(frozen=True)
class Preparation:
    """From results in their own units, with gaps, to complete z-scores. Every step pools the imputations."""

    scaling: Scaling
    imputer: Imputer

    @classmethod
    def fit(cls, values: Array, chains: int, seed: int) -> Preparation:
        scaling = Scaling.fit(values)
        return cls(scaling, Imputer.fit(scaling.z_scores(values), chains, seed))

    def pooled(self, values: Array, function: Callable[[Array], Array] = np.asarray) -> Array:
        """The mean over the imputations of a function of each row's z-scores."""

        def block(rows: slice) -> Array:
            each = [function(z) for z in self.imputer.completions(self.scaling.z_scores(values[rows]))]
            return np.asarray(sum(each) / len(each))

        return np.vstack(map_shards(block, blocks(len(values), _BLOCK), "Imputing", local=True))


@dataclass(frozen=True)
class Detector:
    """What an outcome adds to the clusters."""

    outcome: Outcome
    clusters: ClusterRisk
    rate: float  # of the outcome in training: the threshold, and the risk of a patient without results
    floor: Floor
    sex_is_coded: bool

    def facts(self) -> dict[str, Any]:
        centres, metric = self.clusters.layout
        outcome = {
            "outcome": self.outcome.in_words,
            "codes": self.outcome.column is None,
            "threshold": self.rate,
        }
        return (
            outcome | {"k": len(centres), "decorrelated": metric is not None} | self.clusters.rule._asdict()
        )


@dataclass(frozen=True)
class ScreenModel:
    tests: pl.DataFrame  # test, label, unit, share
    bounds: Bounds
    preparation: Preparation
    centres: Array  # of the subgroups
    rule: str | None  # what stood for an admission
    detector: Detector | None = None

    def subgroups(self, values: Array) -> Array:
        """Each row's subgroup, from 0."""
        return assign(self.preparation.pooled(values), self.centres)

    def score(self, values: Array, people: pl.DataFrame) -> pl.DataFrame:
        """measured (the share of the features), subgroup, and with an outcome risk and risk_baseline.

        `values` has been through `bounds`. A patient without any has no subgroup, and the overall risk.
        """
        measured = np.mean(~np.isnan(values), axis=1)
        subgroup = pl.Series(self.subgroups(values) + 1)
        scores = pl.DataFrame(
            {"measured": measured, "subgroup": subgroup.set(pl.Series(measured == 0), None)}
        )
        if self.detector is None:
            return scores
        clusters = self.detector.clusters
        weights = self.preparation.pooled(
            values, partial(nearness, layout=clusters.layout, width=clusters.rule.width)
        )
        risk = np.where(measured > 0, clusters.risk(weights), self.detector.rate)
        return scores.with_columns(risk=risk, risk_baseline=self.detector.floor.risk(people))

    def saved(self) -> SavedModel:
        parameters: dict[str, Any] = {
            "tests": self.tests.to_dicts(),
            "bounds": self.bounds.to_json(),
            "rule": self.rule,
        }
        if detector := self.detector:
            parts = {
                "clusters": detector.clusters.to_json(),
                "floor": detector.floor.to_json(),
                "outcome": detector.outcome._asdict(),
            }
            parameters["detector"] = vars(detector) | parts
        arrays = asdict(self.preparation.scaling) | asdict(self.preparation.imputer)
        return SavedModel(parameters, {**arrays, "centres": self.centres})

    @classmethod
    def load(cls, saved: SavedModel) -> ScreenModel:
        parameters, arrays, detector = saved.parameters, saved.arrays, None
        if part := parameters.get("detector"):
            parts = {
                "clusters": ClusterRisk.from_json(part["clusters"]),
                "floor": Floor.from_json(part["floor"]),
                "outcome": Outcome(**part["outcome"]),
            }
            detector = Detector(**part | parts)
        scaling = Scaling(*(arrays[field.name] for field in fields(Scaling)))
        imputer = Imputer(*(arrays[field.name] for field in fields(Imputer)))
        tests = pl.DataFrame(parameters["tests"], schema_overrides={"unit": pl.String})
        bounds = Bounds.from_json(parameters["bounds"])
        return cls(
            tests, bounds, Preparation(scaling, imputer), arrays["centres"], parameters["rule"], detector
        )
