"""The saved model, with one `score` for the study and for `apply`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from phenoloom.cohorts.incident import IncidentDesign
from phenoloom.evaluate.baselines import Floor
from phenoloom.evaluate.calibration import Logistic, log_odds
from phenoloom.features.timelines import TimelineReader, Timelines
from phenoloom.features.windows import VARIABLES, WindowFeatures
from phenoloom.models.sparse_trees import predict_sparse
from phenoloom.models.trees import LEAF, Trees
from phenoloom.records.store import Shard
from phenoloom.results.model import SavedModel
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError
from phenoloom.studies.onset.thresholds import AgeThresholds

# Each lead has a model of the structured record, and where it can, one that adds the notes.
CODES, NOTES = "codes", "notes"
RISK = {CODES: "risk_baseline", NOTES: "risk"}
FLAG = {CODES: "flagged_baseline", NOTES: "flagged"}


@dataclass(frozen=True)
class Scorer:
    """Trees over the features in `columns`. Trained on matched patients, they give a score that is no risk."""

    trees: Trees
    columns: Array

    @classmethod
    def of(cls, trees: Trees) -> Scorer:
        """From trees that number all the features."""
        splits = trees.left != LEAF
        columns = np.unique(trees.feature[splits])
        feature = np.where(splits, np.searchsorted(columns, trees.feature), 0).astype(np.int32)
        return cls(replace(trees, feature=feature), columns)

    @classmethod
    def empty(cls) -> Scorer:
        whole, real = np.empty(0, np.int32), np.empty(0)
        return cls(Trees(whole, whole, whole, whole, real, np.empty(0, bool), real, real), whole)

    def score(self, features: sparse.csr_array) -> Array:
        return predict_sparse(self.trees, features, self.columns)


def score_rows(
    shard: Shard,
    rows: pl.DataFrame,
    timelines: Timelines,
    features: WindowFeatures,
    scorers: Mapping[int, Mapping[str, Scorer]],
) -> pl.DataFrame:
    """A shard's rows, with `score_codes` and `score_notes` at their own lead."""
    matrix, window = features.of_windows(shard, rows, timelines)
    scores = {name: np.zeros(rows.height) for name in RISK}
    for lead, models in scorers.items():
        at_lead = rows["lead"].to_numpy() == lead
        own = matrix[window[at_lead]]
        for name, scorer in models.items():
            if len(scorer.columns):
                scores[name][at_lead] = scorer.score(own)
    return rows.hstack([pl.Series(f"score_{name}", values) for name, values in scores.items()])


def calibration_inputs(rows: pl.DataFrame, floor: Array) -> Array:
    return np.column_stack([log_odds(floor), rows["score_codes"], rows["score_notes"]])


@dataclass(frozen=True)
class LeadModel:
    """Risk of onset in the year that starts a lead after the prediction. The mappings are by model."""

    floor: Floor
    scorers: Mapping[str, Scorer]
    calibrations: Mapping[str, Logistic]  # of `calibration_inputs`
    thresholds: Mapping[str, AgeThresholds]

    def with_risks(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A row without enough notes has the structured model's risk as its own."""
        floor = self.floor.risk(rows)
        inputs = calibration_inputs(rows, floor)
        baseline = self.calibrations[CODES].risk(inputs)
        own = self.calibrations.get(NOTES, self.calibrations[CODES]).risk(inputs)
        rows = rows.with_columns(
            risk=np.where(rows["notes"].to_numpy(), own, baseline), risk_baseline=baseline, risk_floor=floor
        )
        return rows.with_columns(
            pl.Series(FLAG[name], limits.flags(rows["age"].to_numpy(), rows[RISK[name]].to_numpy()))
            for name, limits in self.thresholds.items()
        )


@dataclass(frozen=True)
class OnsetModel:
    design: IncidentDesign
    reader: TimelineReader
    features: WindowFeatures
    leads: Mapping[int, LeadModel]  # the shortest first

    def score(self, shard: Shard, timelines: Timelines, rows: pl.DataFrame) -> pl.DataFrame:
        """A shard's `described` rows, by lead, with their risks and flags."""
        scorers = {lead: model.scorers for lead, model in self.leads.items()}
        return self.with_risks(score_rows(shard, rows, timelines, self.features, scorers))

    def with_risks(self, rows: pl.DataFrame) -> pl.DataFrame:
        return pl.concat(model.with_risks(rows.filter(lead=lead)) for lead, model in self.leads.items())

    def saved(self) -> SavedModel:
        leads, arrays = {}, dict[str, Array]()
        for lead, model in self.leads.items():
            leads[lead] = {
                "floor": model.floor.to_json(),
                "calibrations": {name: fit.coefficients.tolist() for name, fit in model.calibrations.items()},
                "thresholds": {name: limits._asdict() for name, limits in model.thresholds.items()},
            }
            for name, scorer in model.scorers.items():
                parts = scorer.trees.arrays() | {"columns": scorer.columns}
                arrays |= {f"{name}_{lead}_{part}": array for part, array in parts.items()}
        parameters = {
            "design": self.design.to_json(),
            "reader": self.reader.to_json(),
            "variables": self.features.variables.to_dict(as_series=False),
            "leads": leads,
        }
        return SavedModel(parameters, arrays)

    @classmethod
    def load(cls, saved: SavedModel) -> OnsetModel:
        design = IncidentDesign.from_json(saved.parameters["design"])
        features = WindowFeatures(pl.DataFrame(saved.parameters["variables"], VARIABLES), design.window_days)

        def scorer(prefix: str) -> Scorer:
            trees = Trees(**{part.name: saved.arrays[f"{prefix}_{part.name}"] for part in fields(Trees)})
            columns = saved.arrays[f"{prefix}_columns"]
            if not trees.is_sound(len(columns)) or np.any(columns >= len(features.columns)):
                raise InputError(
                    "The model's trees are damaged. Copy the result again, or run its study.toml."
                )
            return Scorer(trees, columns)

        def lead_model(lead: str, parts: Mapping[str, Any]) -> LeadModel:
            return LeadModel(
                Floor.from_json(parts["floor"]),
                {name: scorer(f"{name}_{lead}") for name in parts["calibrations"]},
                {name: Logistic(np.array(fit)) for name, fit in parts["calibrations"].items()},
                {name: AgeThresholds(**limits) for name, limits in parts["thresholds"].items()},
            )

        leads = {int(lead): lead_model(lead, parts) for lead, parts in saved.parameters["leads"].items()}
        return cls(design, TimelineReader.from_json(saved.parameters["reader"]), features, leads)
