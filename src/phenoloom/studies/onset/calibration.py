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
    """`known` are one lead's yearly rows outside the test; `validation` are those of them that are scored."""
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
                so_far, inputs[:, : position + 1], *(rows[n].to_numpy() for n in ("label", "weight"))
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


def _with_score(earlier: Logistic, inputs: Array, label: Array, weight: Array) -> Logistic:
    """Move a calibration toward one that uses the last input, as far as the evidence for that input goes.

    This is heuristic shrinkage, 1 - penalty / chi-squared. A score that says nothing then adds no noise.
    """

    def fitted(x: Array) -> tuple[Array, float]:
        model = Logistic.fit(x, label, weight)
        odds = log_odds(model.risk(x))
        return model.coefficients, 2 * float(np.logaddexp(0, np.where(label, -odds, odds)) @ weight)

    (full, deviance), (_, deviance_without) = fitted(inputs), fitted(inputs[:, :-1])
    if full[-1] <= 0 or deviance_without - deviance <= _CHANCE:
        return earlier
    trust = 1 - _CHANCE / (deviance_without - deviance)
    full = np.pad(full, (0, len(earlier.coefficients) - len(full)))
    return Logistic((1 - trust) * earlier.coefficients + trust * full)
