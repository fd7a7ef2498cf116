"""95% intervals in which the patient, and not the row, is the unit."""

from typing import NamedTuple

import numpy as np

from phenoloom.runtime.arrays import Array

Z = 1.959963984540054


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


UNKNOWN = Estimate(np.nan, np.nan, np.nan)


def patient_variance(influence: Array, patient: Array) -> float:
    """The variance of a statistic, from each row's influence on it. A patient's rows add up first."""
    return float((np.bincount(patient, influence) ** 2).sum())


def wilson(share: float, size: float) -> Estimate:
    centre = share + Z**2 / (2 * size)
    spread = Z * np.sqrt(max(share * (1 - share), 0) / size + Z**2 / (4 * size**2))
    scale = 1 + Z**2 / size
    return Estimate(share, max(0.0, (centre - spread) / scale), min(1.0, (centre + spread) / scale))


def proportion(hit: Array, weight: Array, patient: Array) -> Estimate:
    """A weighted share with Wilson's interval, at the sample size that weights and repeated rows leave."""
    if not len(hit):
        return UNKNOWN
    share = float(np.average(hit, weights=weight))
    if hit.all() or not hit.any():
        return wilson(share, len(np.unique(patient)))
    variance = patient_variance(weight * (hit - share) / weight.sum(), patient)
    return wilson(share, min(len(hit), share * (1 - share) / max(variance, 1e-300)))
