"""The paper's thresholds: each age group flags as many patients as it has cases."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from phenoloom.runtime.arrays import Array

_AGES = (45, 65, 75, 85)


class AgeThresholds(NamedTuple):
    starts: list[int]  # the first age of each group after the youngest
    limits: list[float]

    @classmethod
    def fit(cls, rows: pl.DataFrame, score: str, min_cell: int) -> AgeThresholds:
        """From validation rows with `age`, `label` and `weight`. A group with few cases joins its neighbour."""
        age, label, weight, scores = (rows[name].to_numpy() for name in ("age", "label", "weight", score))
        case_ages = np.nan_to_num(age[label == 1])
        starts: list[int] = []
        for start in _AGES:
            younger = (case_ages >= max(starts, default=-np.inf)) & (case_ages < start)
            if min(younger.sum(), (case_ages >= start).sum()) >= max(min_cell, 10):
                starts.append(start)
        group, limits = _groups(starts, age), []
        for inside in (np.flatnonzero(group == each) for each in range(len(starts) + 1)):
            order = inside[np.argsort(-scores[inside], kind="stable")]
            last = order[np.abs(weight[order].cumsum() - weight[inside] @ label[inside]).argmin()]
            limits.append(float(f"{scores[last]:.3g}"))  # Rounded, it is no one patient's score.
        return cls(starts, limits)

    def flags(self, age: Array, score: Array) -> Array:
        return np.asarray(score >= np.array(self.limits)[_groups(self.starts, age)])

    def names(self) -> list[str]:
        if not self.starts:
            return ["All ages"]
        between = (f"{low} to {high - 1}" for low, high in pairwise(self.starts))
        return [f"Under {self.starts[0]}", *between, f"{self.starts[-1]} and over"]


def _groups(starts: list[int], age: Array) -> Array:
    """An unknown age goes with the youngest."""
    return np.searchsorted(starts, np.nan_to_num(age), side="right")
