"""Putting measurements on one scale: a power transformation for the skewed, then z-scores."""

from dataclasses import dataclass

import numpy as np
from scipy.special import boxcox, inv_boxcox

from phenoloom.runtime.arrays import Array

# Box-Cox powers, from the mildest. A column takes the first that leaves it about symmetric.
POWERS = {1.0: "none", 0.5: "square root", 0.0: "logarithm", -0.5: "inverse square root", -1.0: "inverse"}
_SYMMETRIC = 0.2
_SKEWED = 0.5
# The tails that are ignored while learning, so that a typing error sets nothing.
_TAIL = 0.005
# z-scores stop here, or a few extreme values would take a cluster for themselves.
LIMIT = 4.0


@dataclass(frozen=True)
class Scaling:
    """For each column, z = (boxcox(x + shift, power) - mean) / spread. Missing values stay missing."""

    power: Array
    shift: Array
    mean: Array
    spread: Array

    @classmethod
    def fit(cls, X: Array) -> Scaling:
        """Each column must vary."""
        return cls(*np.array([_fit_column(column[~np.isnan(column)]) for column in X.T]).T)

    def unbounded(self, X: Array) -> Array:
        return np.asarray((_transformed(X + self.shift, self.power) - self.mean) / self.spread)

    def z_scores(self, X: Array) -> Array:
        return np.clip(self.unbounded(X), -LIMIT, LIMIT)

    def values(self, z: Array) -> Array:
        """Back in the columns' own units."""
        y = z * self.spread + self.mean
        return np.asarray(np.where(self.power == 1, y, inv_boxcox(y, self.power)) - self.shift)


def _transformed(x: Array, power: Array | float) -> Array:
    return np.where(power == 1, x, boxcox(np.maximum(x, 1e-100), power))


def _fit_column(x: Array) -> tuple[float, float, float, float]:
    inner = np.clip(x, *np.quantile(x, [_TAIL, 1 - _TAIL], method="nearest"))
    x = inner if np.ptp(inner) else x
    power, shift = 1.0, 0.0
    if _skewness(x) > _SKEWED and len(np.unique(x)) > 2:
        if x.min() <= 0:
            # Zero is moved to a low positive value. Rounding keeps any one value out of the model.
            low = float(f"{np.quantile(x[x > x.min()], 0.05) - x.min():.1g}")
            shift = low * (1 + np.ceil(-x.min() / low))
        skews = {each: abs(_skewness(_transformed(x + shift, each))) for each in POWERS}
        power = min(skews, key=lambda each: max(skews[each], _SYMMETRIC))
    y = _transformed(x + shift, power)
    return power, shift, y.mean(), y.std()


def _skewness(x: Array) -> float:
    z = (x - x.mean()) / (x.std() or 1.0)
    return float(np.mean(z * z * z))
