"""Turning scores into risks, and checking risks against what happened."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl
from scipy.special import expit, logit

from phenoloom.evaluate.discrimination import Outcomes
from phenoloom.runtime.arrays import Array

_BINS = 20


def log_odds(risk: Array) -> Array:
    return np.asarray(logit(np.clip(risk, 1e-6, 1 - 1e-6)))


@dataclass(frozen=True)
class Logistic:
    """A small logistic regression whose coefficients, intercept first, are all that a model need save.

    On the `log_odds` of a score alone it is Platt's calibration.
    """

    coefficients: Array

    @classmethod
    def fit(
        cls,
        x: Array,
        label: Array,
        weight: Array | None = None,
        ridge: float = 0.1,
        offset: Array | float = 0,
    ) -> Logistic:
        """The light ridge, on standardised columns, keeps the fit finite under separation or one class."""
        x = x.reshape(len(x), -1).astype(float)
        weight = np.ones(len(x)) if weight is None else weight
        centre, scale = x.mean(axis=0), x.std(axis=0)
        scale[scale < 1e-9] = np.inf
        design = np.column_stack([np.ones(len(x)), (x - centre) / scale])
        penalty = np.r_[1e-3, np.full(x.shape[1], ridge)]
        beta = np.zeros(design.shape[1])
        for _ in range(100):
            risk = expit(design @ beta + offset)
            curvature = design.T @ (design * (weight * risk * (1 - risk))[:, None]) + np.diag(penalty)
            step = np.linalg.solve(curvature, design.T @ (weight * (label - risk)) - penalty * beta)
            beta += step / max(1, np.abs(step).max())
            if np.abs(step).max() < 1e-9:
                break
        slopes = beta[1:] / scale
        return cls(np.r_[beta[0] - centre @ slopes, slopes])

    def risk(self, x: Array) -> Array:
        columns = x.reshape(len(x), len(self.coefficients) - 1)
        return np.asarray(expit(self.coefficients[0] + columns @ self.coefficients[1:]))


def calibrate(score: Array, label: Array, weight: Array | None = None) -> Logistic:
    """Platt's calibration of held-out scores on the log-odds scale, which never reverses their order."""
    fitted = Logistic.fit(score, label, weight)
    if fitted.coefficients[1] > 0:
        return fitted
    # The score says nothing: risks stay at the overall rate, and a trace of slope keeps the ranking.
    overall = Logistic.fit(np.empty((len(score), 0)), label, weight).coefficients[0]
    return Logistic(np.array([overall - 1e-3 * score.mean(), 1e-3]))


def overall_rates(outcomes: Outcomes, risk: Array) -> dict[str, float]:
    """The observed rate with its interval, and the mean risk that should lie within it."""
    mean = float(np.average(risk, weights=outcomes.weight))
    return outcomes.share(outcomes.label).columns("observed") | {"mean_risk": mean}


def calibration_slope(outcomes: Outcomes, risk: Array) -> float:
    """Under 1, the risks are too extreme."""
    return float(Logistic.fit(log_odds(risk), outcomes.label, outcomes.weight).coefficients[1])


def safe_edges(label: Array, risk: Array, size: int, min_cell: int) -> list[int]:
    """Where to cut rows sorted by risk, so that no bin has a small count of cases or of others."""
    cases = np.r_[0, label.cumsum()]
    so_far = np.column_stack([cases, np.arange(len(cases)) - cases])

    def safe(counts: Array) -> Array:
        return np.asarray(((counts == 0) | (counts >= min_cell)).all(axis=-1))

    open_to_cut = np.r_[False, risk[1:] != risk[:-1], False] & safe(so_far[-1] - so_far)
    edges = [0]
    while True:
        start = edges[-1] + size
        allowed = np.flatnonzero(open_to_cut[start:] & safe(so_far[start:] - so_far[edges[-1]]))
        if not allowed.size:
            return [*edges, len(label)]
        edges.append(start + int(allowed[0]))


def risk_bins(outcomes: Outcomes, risk: Array, min_cell: int, threshold: float | None = None) -> pl.DataFrame:
    """Bins from the highest risk down, from which the ROC, calibration and decision curves are all drawn.

    One set of bins, with an edge at the threshold in use, leaves no small count to be had by comparing
    them. Each row's sensitivity, false_positive_rate and net benefits are for flagging its bin and all above.
    """
    order = np.argsort(-risk, kind="stable")
    outcomes, risk = outcomes.rows(order), risk[order]
    size = max(min_cell, len(risk) // _BINS)
    sides = sorted({0, len(risk), int((risk >= threshold).sum()) if threshold is not None else 0})
    edges = {
        a + edge
        for a, b in pairwise(sides)
        for edge in safe_edges(outcomes.label[a:b], risk[a:b], size, min_cell)
    }
    cases, others = (np.cumsum(outcomes.weight * kind) for kind in (outcomes.label, ~outcomes.label))
    total, rows = cases[-1] + others[-1], []
    for start, stop in pairwise(sorted(edges)):
        inside = outcomes.rows(np.arange(start, stop))
        # Two significant digits, so that a threshold is no one patient's risk.
        level = float(f"{risk[stop - 1]:.2g}") if stop < len(risk) else 0.0
        odds = level / (1 - level) if level < 1 else np.nan
        rows.append(
            {
                "threshold": level,
                "risk": float(np.average(risk[start:stop], weights=inside.weight)),
                **inside.share(inside.label).columns("observed"),
                "sensitivity": cases[stop - 1] / cases[-1],
                "false_positive_rate": others[stop - 1] / others[-1],
                "net_benefit": (cases[stop - 1] - odds * others[stop - 1]) / total,
                "net_benefit_all": (cases[-1] - odds * others[-1]) / total,
            }
        )
    return pl.DataFrame(rows)
