"""The saved model, and the one way to score patients with it."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from phenoloom.evaluate.subgroups import assign
from phenoloom.features.counts import DiagnosisCounts, Unit, shard_counts
from phenoloom.models.topics.presence import presence_table
from phenoloom.models.topics.sweeps import Kind, Topics, fold_in, shares_of
from phenoloom.models.topics.table import CountTable, FactoredRows
from phenoloom.records.store import Records, Shard
from phenoloom.results.model import SavedModel
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.shards import blocks
from phenoloom.vocab.grouping import Grouping


@dataclass(frozen=True)
class Baseline:
    """What is counted, and how much of it age and sex lead one to expect."""

    grouping: Grouping
    unit: Unit
    variables: list[str]
    labels: list[str]
    prevalence: Array  # the share of the study's patients with each variable, rounded
    rates: Array  # strata x variables
    once: bool  # each of a patient's diseases counts once, and `rates` are for that

    def table(self, counts: DiagnosisCounts, kind: Kind) -> CountTable:
        counts = counts.only(self.variables)
        if kind == "lda":
            return CountTable.of(counts.observed.sign() if self.once else counts.observed)
        expected = FactoredRows(counts.exposure, self.rates)
        return (presence_table if self.once else CountTable.of)(counts.observed, expected)

    def informative(self, counts: DiagnosisCounts, kind: Kind) -> tuple[CountTable, Array]:
        """The table of the patients with something to go on, and their rows."""
        table = self.table(counts, kind)
        rows = np.flatnonzero(np.diff(table.observed.indptr))
        return table.view(rows), rows


@dataclass(frozen=True)
class TopicModel:
    baseline: Baseline
    topics: Topics
    centres: Array | None = None  # of the subgroups, in shares
    landmark: float | None = None

    def shares(self, counts: DiagnosisCounts) -> Array:
        """Patients x topics. A patient with nothing to go on has NaN, and not the prior's shares."""
        table, rows = self.baseline.informative(counts, self.topics.kind)
        shares = np.full((counts.observed.shape[0], len(self.topics)), np.nan, np.float32)
        shares[rows] = shares_of(fold_in(table, self.topics))
        return shares

    def score(self, records: Records) -> tuple[Array, Array]:
        """`shares`, a shard at a time, and how many patients have each variable."""
        shares, patients = zip(*records.map(partial(_score, self), "Scoring patients"), strict=True)
        return np.concatenate(shares), np.sum(patients, axis=0)

    def frame(self, ids: pl.DataFrame, shares: Array) -> pl.DataFrame:
        """The ids, then factor_1 to factor_K and the subgroup, from 1."""
        columns = [pl.Series(f"factor_{k}", share) for k, share in enumerate(shares.T, 1)]
        if self.centres is not None:
            columns.append(subgroups(shares, self.centres))
        return ids.hstack(columns)

    def saved(self) -> SavedModel:
        baseline, topics = self.baseline, self.topics
        parameters = {
            **{"grouping": baseline.grouping.to_json(), "unit": baseline.unit, "once": baseline.once},
            **{"variables": baseline.variables, "labels": baseline.labels},
            **{"kind": topics.kind, "alpha": topics.alpha, "beta": topics.beta, "landmark": self.landmark},
        }
        arrays = {
            **{"prevalence": baseline.prevalence, "rates": baseline.rates},
            **{"weights": topics.weights, "dispersion": topics.dispersion},
        }
        return SavedModel(parameters, arrays if self.centres is None else {**arrays, "centres": self.centres})

    @staticmethod
    def load(saved: SavedModel) -> TopicModel:
        given, arrays = saved.parameters, saved.arrays
        baseline = Baseline(
            Grouping.from_json(given["grouping"]),
            given["unit"],
            given["variables"],
            given["labels"],
            arrays["prevalence"],
            arrays["rates"],
            given["once"],
        )
        topics = Topics(given["kind"], arrays["weights"], arrays["dispersion"], given["alpha"], given["beta"])
        return TopicModel(baseline, topics, arrays.get("centres"), given["landmark"])


def scored(shares: Array) -> Array:
    """Which rows have shares."""
    return np.asarray(~np.isnan(shares[:, 0]))


def subgroups(shares: Array, centres: Array) -> pl.Series:
    """From 1. In blocks, as `assign` makes a copy of twice the size."""
    parts = [assign(shares[rows], centres) for rows in blocks(len(shares), 50_000)]
    return pl.Series("subgroup", np.concatenate([np.empty(0, int), *parts]) + 1, pl.Int32)


def _score(model: TopicModel, shard: Shard) -> tuple[Array, Array]:
    baseline = model.baseline
    counts = shard_counts(shard, baseline.grouping, baseline.unit).only(baseline.variables)
    return model.shares(counts), counts.patients
