"""The saved model, and the one way in which stays are placed with it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from phenoloom.cohorts.stays import StayShard
from phenoloom.evaluate.subgroups import assign
from phenoloom.features.tokens import Tokens, stay_events
from phenoloom.results.model import SavedModel
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.frames import Frames
from phenoloom.studies.journeys.encoder import Encoder
from phenoloom.studies.journeys.mortality import Mortality
from phenoloom.vocab.grouping import Grouping


class Placed(NamedTuple):
    tokens: Tokens
    bags: sparse.csr_array
    vectors: Array  # NaN for a stay with no known token
    cluster: Array  # from 0; -1 without a vector, or without clusters


@dataclass(frozen=True)
class JourneysModel:
    stays: str  # the setting that picks them
    kinds: list[str | None]  # what it stood for in the study's data
    horizon: float
    encoder: Encoder
    centres: Array  # no rows where the stays could not be clustered
    mortality: Mortality | None
    grouping: Grouping  # of the diagnoses and procedures that describe the clusters

    def place(self, part: StayShard) -> Placed:
        tokens = self.encoder.vocabulary.encode(stay_events(part), part.stays.height)
        bags = self.encoder.bags(tokens)
        vectors, cluster = self.encoder.vectors(bags), np.full(tokens.stays, -1)
        if len(self.centres):
            known = ~np.isnan(vectors[:, 0])
            cluster[known] = assign(vectors[known], self.centres)
        return Placed(tokens, bags, vectors, cluster)

    def saved(self) -> SavedModel:
        parameters, arrays = self.encoder.saved("whole")
        more_parameters, more_arrays = self.mortality.saved() if self.mortality else ({}, {})
        parameters |= more_parameters | {"stays": self.stays, "kinds": self.kinds, "horizon": self.horizon}
        parameters["grouping"] = self.grouping.to_json()
        return SavedModel(parameters, arrays | more_arrays | {"centres": self.centres})

    @classmethod
    def load(cls, saved: SavedModel) -> JourneysModel:
        parameters, arrays = saved.parameters, saved.arrays
        return cls(
            parameters["stays"],
            parameters["kinds"],
            parameters["horizon"],
            Encoder.load("whole", parameters, arrays),
            arrays["centres"],
            Mortality.load(parameters, arrays) if "early" in parameters else None,
            Grouping.from_json(parameters["grouping"]),
        )


def patient_tables(
    placed: pl.DataFrame, vectors: Frames, risks: pl.DataFrame | None
) -> dict[str, pl.DataFrame | Frames]:
    """`scores` and `vectors`, from what `place_stays` gives, and stays with their risks."""
    stay = [
        "key",
        "patient_id",
        "visit_id",
        "start",
        "died",
        *(["split"] if "split" in placed.columns else []),
    ]
    scores = placed.select(*stay, "tokens", "subgroup")
    if risks is not None:
        risks = risks.select(*stay, pl.col("^risk.*$"))
        scores = scores.join(risks, on=stay, how="full", coalesce=True, nulls_equal=True)
    scores = scores.sort("key", "patient_id", "start").drop("key").rename({"start": "date", "died": "label"})
    return {"scores": scores.cast({"label": pl.Int8}), "vectors": vectors.changed(_in_columns)}


def _in_columns(stays: pl.DataFrame) -> pl.DataFrame:
    numbers = [pl.Series(f"vector_{axis}", each) for axis, each in enumerate(stays["vector"].to_numpy().T, 1)]
    return stays.select("patient_id", "visit_id").hstack(numbers).drop_nans()
