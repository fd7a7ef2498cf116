"""From matched scores to risks, on patients as the model would meet them: unmatched, once a year."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from phenoloom.evaluate.baselines import Floor
from phenoloom.evaluate.calibration import Logistic, log_odds
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import Unsupported
from phenoloom.studies.onset.model import CODES, NOTES, RISK, LeadModel, Scorer, calibration_inputs
from phenoloom.studies.onset.thresholds import AgeThresholds
from phenoloom.studies.onset.training import FEWEST_CASES

# A score must raise the likelihood by more than a useless one is expected to (Akaike's penalty).
_CHANCE = 2.0


def calibrated(
    known: pl.DataFrame, validation: pl.DataFrame, scorers: Mapping[str, Scorer], min_cell: int
) -> LeadModel:
    """`known` are one lead's yearly rows outside the test; `validation` are the validation patients'."""
    if validation["label"].sum() < FEWEST_CASES["validation"]:
        raise Unsupported(
            f"It needs at least {FEWEST_CASES['validation']} cases at the validation patients' yearly dates."
        )
    floor = Floor.fit(known, known["label"].to_numpy(), known["weight"].to_numpy())
    calibrations, so_far = {}, Logistic(np.array([0.0, 1, 0, 0]))
    for position, name in enumerate(scorers, start=1):
        rows = validation.filter("notes") if name == NOTES else validation
        if rows["label"].sum() >= FEWEST_CASES["validation"]:
            inputs = calibration_inputs(rows, floor.risk(rows))
            if name == NOTES and not so_far.coefficients[position]:
                inputs[:, 1] = 0  # The structured score has been found to say nothing.
            so_far = _with_score(
                so_far, inputs, position, rows["label"].to_numpy(), rows["weight"].to_numpy()
            )
        calibrations[name] = so_far
    slopes = sum((np.abs(fit.coefficients[2:]) for fit in calibrations.values()), np.zeros(2))
    used = {
        name: scorer if slopes[at] else Scorer.empty() for at, (name, scorer) in enumerate(scorers.items())
    }
    model = LeadModel(floor, used, calibrations, {})
    risks = model.with_risks(validation)
    thresholds = {name: AgeThresholds.fit(risks, RISK[name], min_cell) for name in (CODES, NOTES)}
    return replace(model, thresholds=thresholds)


def _with_score(earlier: Logistic, inputs: Array, position: int, label: Array, weight: Array) -> Logistic:
    """A calibration that also uses the score at this position, as far as the evidence for that score goes.

    Its slope is shrunk by 1 - penalty / chi-squared, so a score that says nothing adds no noise. That slope is
    all that the few validation cases decide. The other coefficients keep the risks, on average, at the earlier
    ones, whose level and rise with age were learned from the training patients too.
    """

    def fitted(x: Array) -> tuple[float, float]:
        model = Logistic.fit(x, label, weight)
        odds = log_odds(model.risk(x))
        return model.coefficients[-1], 2 * float(np.logaddexp(0, np.where(label, -odds, odds)) @ weight)

    others = inputs[:, :position]
    (slope, deviance), (_, deviance_without) = fitted(inputs[:, : position + 1]), fitted(others)
    if slope <= 0 or deviance_without - deviance <= _CHANCE:
        return earlier
    slope *= 1 - _CHANCE / (deviance_without - deviance)
    kept = Logistic.fit(others, earlier.risk(inputs), weight, offset=slope * inputs[:, position])
    return Logistic(np.pad(np.r_[kept.coefficients, slope], (0, inputs.shape[1] - position - 1)))
