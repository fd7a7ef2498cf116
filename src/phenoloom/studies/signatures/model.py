"""The saved model, and the one way in which it scores patients: for the study and for `apply`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from phenoloom.cohorts.outcome_window import IndexDesign
from phenoloom.evaluate.baselines import Floor
from phenoloom.features.cross_sections import Curves
from phenoloom.features.curve_fitting import scaled
from phenoloom.features.demographics import demographics
from phenoloom.features.summaries import has_events, plain_summaries, tally
from phenoloom.records.store import Records, Shard
from phenoloom.results.data import ResultData
from phenoloom.results.model import SavedModel
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.frames import Frames
from phenoloom.studies.parts.prediction import FLOOR, Predictor
from phenoloom.studies.signatures.learners import FOREST, RiskModel

SOURCES, RAW = "sources", "raw variables"


@dataclass(frozen=True)
class Sources:
    """A record's cross-section, divided by `scale`, is close to `mean + expressions @ mixing.T`."""

    curves: Curves
    scale: Array
    mean: Array
    unmixing: Array  # variables x sources
    mixing: Array  # the same

    @property
    def count(self) -> int:
        return int(self.mixing.shape[1])

    @cached_property
    def _offset(self) -> Array:
        return np.asarray(sparse.csr_array(self.mean[None]) @ self.unmixing)

    def expressions(self, sections: sparse.csr_array) -> Array:
        """Of scaled cross-sections. A sparse product takes each row alone, so that no other affects it."""
        return np.asarray(sections @ self.unmixing - self._offset)

    def read(self, shard: Shard) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The scaled cross-sections at the cut-off, and the plain summaries up to it."""
        events = self.curves.events(shard)
        sections = scaled(self.curves.sections(shard.patients, events), self.scale)
        return sections, plain_summaries(self.curves, events, shard.patients.height)


@dataclass(frozen=True)
class OutcomeModel:
    # By input: the learners that are kept, the best in cross-validation first.
    models: Mapping[str, Mapping[str, RiskModel]]
    floor: Floor

    def best(self, inputs: str) -> RiskModel:
        return next(iter(self.models[inputs].values()))

    @property
    def forest(self) -> RiskModel:
        return self.models[SOURCES][FOREST]


class Scored(NamedTuple):
    scores: Frames
    tally: Array  # see `summaries.tally`


def factor_columns(values: Array) -> pl.DataFrame:
    return pl.DataFrame({f"factor_{number}": column for number, column in enumerate(values.T, 1)})


def factor_values(frame: pl.DataFrame) -> Array:
    return frame.select(r"^factor_\d+$").to_numpy()


@dataclass(frozen=True)
class SignatureModel:
    sources: Sources
    outcome: OutcomeModel | None = None
    design: IndexDesign | None = None
    # For each variable: saved_share, saved_mean and saved_sd among the study's patients, for drift.
    usual: Mapping[str, list[float | None]] = field(default_factory=dict)

    def score(self, records: Records) -> Scored:
        """Each patient of cut records, at their cut-off."""
        scores, tallies = Frames.beside(self._score, records.shards(), "Scoring patients")
        return Scored(scores, np.sum(tallies, axis=0))

    def _score(self, shard: Shard) -> tuple[pl.DataFrame, Array]:
        patients, (sections, summaries) = shard.patients, self.sources.read(shard)
        expressions = self.sources.expressions(sections)
        who = patients.select("patient_id", date="cutoff")
        scores = who.hstack(patients.select("^split$").get_columns()).hstack(factor_columns(expressions))
        # Such a patient has the expressions of someone in whom nothing was ever seen.
        scores = scores.with_columns(no_events=pl.Series(has_events(summaries).sum(axis=1) == 0))
        scores = scores.hstack(patients.select("^evaluated$", "^label$", "^weight$").get_columns())
        if self.outcome is None:
            return scores, tally(summaries)
        scores = scores.with_columns(
            risk=pl.Series(self.outcome.best(SOURCES).risk(expressions)),
            risk_baseline=pl.Series(self.outcome.best(RAW).risk(sections)),
            risk_floor=pl.Series(self.outcome.floor.risk(demographics(patients, pl.col("cutoff")))),
        )
        return scores, tally(summaries)

    def saved(self) -> SavedModel:
        sources, outcome = self.sources, self.outcome
        arrays = {name: getattr(sources, name) for name in _ARRAYS}
        for inputs, models in outcome.models.items() if outcome else ():
            for learner, model in models.items():
                arrays |= {_prefix(inputs, learner) + name: each for name, each in model.arrays().items()}
        parameters = {
            "curves": sources.curves.to_json(),
            "learners": outcome and {inputs: list(models) for inputs, models in outcome.models.items()},
            "floor": outcome and outcome.floor.to_json(),
            "design": self.design and self.design.to_json(),
            "usual": self.usual,
        }
        return SavedModel(parameters, arrays)

    @classmethod
    def of(cls, result: ResultData, records: Records) -> SignatureModel:
        """A result's model, ready to read these records."""
        if result.study != "signatures" or result.model is None:
            raise InputError("This result holds no model of signatures. Give one that `signatures` made.")
        saved, arrays = result.model.parameters, result.model.arrays
        sources = Sources(Curves.from_json(saved["curves"], records), *(arrays[name] for name in _ARRAYS))
        design = saved["design"] and IndexDesign.from_json(saved["design"])
        return cls(sources, saved["learners"] and _outcome(saved, arrays, sources), design, saved["usual"])


_ARRAYS = ("scale", "mean", "unmixing", "mixing")


def _prefix(inputs: str, learner: str) -> str:
    return f"{inputs}.{learner}.".lower().replace(" ", "_")


def _outcome(saved: Mapping[str, Any], arrays: Mapping[str, Array], sources: Sources) -> OutcomeModel:
    def load(inputs: str, learner: str) -> RiskModel:
        prefix = _prefix(inputs, learner)
        own = {name.removeprefix(prefix): each for name, each in arrays.items() if name.startswith(prefix)}
        model = RiskModel.from_arrays(learner, own)
        if not model.is_sound(sources.count if inputs == SOURCES else len(sources.scale)):
            raise InputError(
                "The saved model is damaged. Copy the result again, or run its study.toml again."
            )
        return model

    models = {
        inputs: {name: load(inputs, name) for name in kept} for inputs, kept in saved["learners"].items()
    }
    return OutcomeModel(models, Floor.from_json(saved["floor"]))


def predictors(model: OutcomeModel, risk: Array, baseline: Array, floor: Array) -> list[Predictor]:
    return [
        Predictor(f"{model.best(SOURCES).fit.learner} on {SOURCES}", "study", risk),
        Predictor(f"{model.best(RAW).fit.learner} on {RAW}", "baseline", baseline),
        Predictor(FLOOR, "floor", floor),
    ]
