"""How well scores tell cases from the rest. Rows may be weighted, and a patient may have several."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtr

from phenoloom.evaluate.intervals import UNKNOWN, Estimate, Z, patient_variance, proportion, wilson
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator


@dataclass(frozen=True)
class Outcomes:
    label: Array  # bool
    weight: Array
    patient: Array  # numbered from 0

    @classmethod
    def of(cls, label: Array, weight: Array | None = None, patient: Array | None = None) -> Outcomes:
        return cls(
            label.astype(bool),
            np.ones(len(label)) if weight is None else weight.astype(float),
            np.arange(len(label)) if patient is None else np.unique(patient, return_inverse=True)[1],
        )

    def rows(self, kept: Array) -> Outcomes:
        return Outcomes(self.label[kept], self.weight[kept], self.patient[kept])

    @property
    def has_both_classes(self) -> bool:
        return bool(self.label.any() and not self.label.all())

    def share(self, hit: Array, among: Array | None = None) -> Estimate:
        rows = slice(None) if among is None else among
        return proportion(hit[rows], self.weight[rows], self.patient[rows])


def _auc_and_influence(outcomes: Outcomes, score: Array) -> tuple[float, Array]:
    """DeLong's placement values, with Obuchowski's (1997) sums over patients left to the caller."""
    label, weight = outcomes.label, outcomes.weight
    rank = np.unique(score, return_inverse=True)[1]
    cases, others = (np.bincount(rank, weight * kind) for kind in (label, ~label))
    others_below = (others.cumsum() - others / 2) / others.sum()
    cases_above = 1 - (cases.cumsum() - cases / 2) / cases.sum()
    area = float(cases @ others_below / cases.sum())
    # n / (n - 1) in each class makes the variance DeLong's exactly, where rows are unweighted patients.
    case_scale, other_scale = (np.sqrt(n / max(n - 1, 1)) for n in (label.sum(), (~label).sum()))
    return area, weight * np.where(
        label,
        (others_below[rank] - area) * case_scale / cases.sum(),
        (cases_above[rank] - area) * other_scale / others.sum(),
    )


def auc(outcomes: Outcomes, score: Array) -> Estimate:
    """The area under the ROC curve, with DeLong's interval on the logit scale."""
    if not outcomes.has_both_classes:
        return UNKNOWN
    area, influence = _auc_and_influence(outcomes, score)
    fewest = min(outcomes.label.sum(), (~outcomes.label).sum())
    # DeLong's variance fails at perfect separation and with a handful of cases. The largest variance
    # that an AUC can have is that of a share among the smaller class.
    if fewest < 5 or not 1e-9 < area < 1 - 1e-9:
        return wilson(area, fewest)
    error = np.sqrt(patient_variance(influence, outcomes.patient)) / (area * (1 - area))
    return Estimate(area, *expit(logit(area) + np.array([-Z, Z]) * error))


def auc_difference(outcomes: Outcomes, score: Array, other: Array) -> tuple[Estimate, float]:
    """One score's AUC less another's on the same rows, and DeLong's p-value."""
    if not outcomes.has_both_classes:
        return UNKNOWN, np.nan
    (area, influence), (other_area, other_influence) = (
        _auc_and_influence(outcomes, s) for s in (score, other)
    )
    gap = area - other_area
    if min(outcomes.label.sum(), (~outcomes.label).sum()) < 5:
        return Estimate(gap, np.nan, np.nan), np.nan
    error = np.sqrt(patient_variance(influence - other_influence, outcomes.patient))
    p = 2 * ndtr(-abs(gap) / error) if error > 0 else float(gap == 0)
    return Estimate(gap, gap - Z * error, gap + Z * error), float(p)


def average_precision(outcomes: Outcomes, score: Array, resamples: int = 200) -> Estimate:
    """The area under the precision-recall curve, with an interval from resampling patients."""
    if not outcomes.has_both_classes:
        return UNKNOWN
    rank = np.unique(-score, return_inverse=True)[1]
    # Precision matters only at the ranks that hold a case, so the rows between them are pooled.
    rank = np.searchsorted(np.unique(rank[outcomes.label]), rank)

    def area(weight: Array) -> float:
        cases = np.bincount(rank, weight * outcomes.label)
        precision = cases.cumsum() / np.bincount(rank, weight).cumsum().clip(1e-300)
        return float(cases @ precision / cases.sum())

    # Exponential weights (the Bayesian bootstrap) never leave a resample without cases.
    random, patients = generator(0, "average precision"), outcomes.patient.max() + 1
    again = [
        area(outcomes.weight * random.standard_exponential(patients)[outcomes.patient])
        for _ in range(resamples)
    ]
    return Estimate(area(outcomes.weight), *np.quantile(again, [0.025, 0.975]))


def at_threshold(outcomes: Outcomes, flagged: Array) -> dict[str, Estimate]:
    label = outcomes.label
    ppv, prevalence = outcomes.share(label, flagged), outcomes.share(label).value
    return {
        "sensitivity": outcomes.share(flagged, label),
        "specificity": outcomes.share(~flagged, ~label),
        "ppv": ppv,
        "npv": outcomes.share(~label, ~flagged),
        "accuracy": outcomes.share(flagged == label),
        "lift": Estimate(*(np.array(ppv) / prevalence)) if prevalence else UNKNOWN,
    }
