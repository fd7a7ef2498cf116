"""Each patient's first admission, whose 19 labs carry a pattern of coronary disease.

Labs are correlated within an organ, with and without the disease, and depend on nothing else.
"""

import numpy as np
import polars as pl
from scipy.special import expit, logit

from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate.catalogue import condition_numbers, lab_numbers, lab_results
from phenoloom.simulate.people import People, Planted, Tables, times

# For each organ, its tests and how far the disease moves each, before scaling.
PATTERN = (
    {"troponin": 1.2, "creatine kinase": 0.9, "bnp": 1.0},
    {"cholesterol": 0.7, "triglycerides": 0.7},
    {"hdl": -0.9},
    {"glucose": 0.8},
    {"creatinine": 0.6, "urea": 0.6},
    {"sodium": 0.0, "chloride": 0.0},
    {"potassium": 0.0},
    {"hemoglobin": -0.4, "hematocrit": -0.4},
    {"leukocytes": 0.8},
    {"platelets": 0.0},
    {"alt": 0.3, "ast": 0.5},
    {"albumin": -0.6},
)
TESTS = [test for organ in PATTERN for test in organ]
PREVALENCE = 0.42
MISSING = 0.1
CORRELATION = 0.3
DISTANCE = 2.3  # Mahalanobis, between the classes: the best accuracy is then about 0.87

_ORGAN = np.repeat(np.arange(len(PATTERN)), [len(organ) for organ in PATTERN])
_SAME_ORGAN = _ORGAN[:, None] == _ORGAN
_COVARIANCE = CORRELATION * _SAME_ORGAN + (1 - CORRELATION) * np.eye(len(TESTS))


class LabPattern:
    def __init__(self, settings: SimulateSettings) -> None:
        shifts = np.array([shift for organ in PATTERN for shift in organ.values()])
        shifts *= generator(settings.structure_seed, "lab pattern").uniform(0.85, 1.15, len(TESTS))
        distance = np.sqrt(shifts @ np.linalg.solve(_COVARIANCE, shifts))
        self.shifts = shifts * settings.pattern_strength * DISTANCE / distance

    def truth(self) -> Tables:
        return {"lab_pattern": pl.DataFrame({"test": TESTS, "shift": self.shifts})}

    def draw(self, people: People, rng: np.random.Generator) -> Planted:
        size = len(people)
        everyone = np.arange(size)
        # Early in follow-up, and so before any stay in intensive care.
        start = people.start + rng.uniform(0, 0.3, size) * (people.end - people.start)
        end = start + rng.uniform(2, 9, size)
        visit_id = people.ids + "-A"
        log_odds = 0.03 * (people.age(start) - 62) + np.where(people.female, -0.25, 0.25)
        diseased = rng.random(size) < expit(logit(PREVALENCE) + log_odds)

        z = rng.multivariate_normal(np.zeros(len(TESTS)), _COVARIANCE, size, method="cholesky")
        z += np.outer(diseased, self.shifts)
        measured = rng.random(z.shape) >= MISSING
        rows, tests = np.nonzero(measured)
        drawn = start + rng.uniform(0.02, 0.25, size)
        results = lab_results(lab_numbers(*TESTS)[tests], z[rows, tests])

        cases = np.flatnonzero(diseased)
        diagnoses = people.diagnoses(
            cases, end[cases], condition_numbers("coronary disease").repeat(len(cases))
        )
        visits = people.frame(everyone, visit_id=visit_id, start=times(start), end=times(end))
        tables = {
            "visits": visits.with_columns(kind=pl.lit("inpatient"), died=False),
            "diagnoses": diagnoses.with_columns(visit_id=visit_id[cases]),
            "labs": people.frame(rows, date=times(drawn[rows])).hstack(results),
        }
        truth = people.frame(visit_id=visit_id, label=diseased, best_risk=self._best_risk(z, measured))
        return Planted(tables, {"admissions": truth})

    def _best_risk(self, z: Array, measured: Array) -> Array:
        """The probability of disease given the measured labs alone, which no model of them can beat."""
        # The covariance of the measured tests is inverted organ by organ, by Sherman and Morrison's formula.
        shifts = self.shifts * measured
        shrink = CORRELATION / (1 - CORRELATION + CORRELATION * (measured @ _SAME_ORGAN.astype(float)))
        weights = measured * (shifts - shrink * (shifts @ _SAME_ORGAN)) / (1 - CORRELATION)
        risk: Array = expit(logit(PREVALENCE) + (weights * (z - self.shifts / 2)).sum(axis=1))
        return risk
