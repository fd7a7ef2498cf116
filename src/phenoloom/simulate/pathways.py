"""Stays in intensive care, each on one care pathway, with its own labs, drugs, length and risk of death.

Stays also vary in severity, which is a continuum: with no pathway planted it is all that tells them apart.
Every test is ordered equally often on every pathway. Those who die are given morphine in their last hours,
so a whole stay gives its outcome away, as real ones do.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit

from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate.catalogue import condition_numbers, lab_numbers, lab_results
from phenoloom.simulate.people import People, Planted, Tables, choose, repeated, times


@dataclass(frozen=True)
class Pathway:
    condition: str
    procedure: str  # CPT
    high: tuple[str, ...]
    low: tuple[str, ...]
    drugs: tuple[str, ...]
    log_odds: float  # of death
    log_length: float


PATHWAYS = (
    Pathway(
        "sepsis", "36556", ("leukocytes", "creatinine", "urea"), ("platelets", "albumin"),
        ("Vancomycin 1 g IV", "Meropenem 500 mg IV", "Hydrocortisone 50 mg IV"), 0.9, 0.2,
    ),
    Pathway(
        "complication of heart surgery", "33405", ("troponin", "creatine kinase", "glucose"),
        ("hemoglobin", "hematocrit"),
        ("Cefazolin 2 g IV", "Metoprolol 25 mg tablet", "Amiodarone 150 mg IV"), -1.3, -0.3,
    ),
    Pathway(
        "aspiration pneumonitis", "31500", ("pco2", "sodium"), ("po2", "ph", "chloride"),
        ("Albuterol 2.5 mg inhaled", "Propofol 10 mg/mL infusion", "Azithromycin 500 mg IV"), 0.3, 0.3,
    ),
    Pathway(
        "paracetamol poisoning", "43753", ("alt", "ast", "bilirubin", "inr"), ("glucose",),
        ("Acetylcysteine 200 mg/mL infusion", "Ondansetron 4 mg IV", "Lactulose 20 g oral"), -0.6, -0.2,
    ),
    Pathway(
        "peritonitis", "49000", ("platelets", "chloride", "ph"), ("potassium", "sodium"),
        ("Metronidazole 500 mg IV", "Ceftriaxone 2 g IV", "Hydromorphone 0.5 mg IV"), 0.0, 0.1,
    ),
    Pathway(
        "cardiogenic shock", "33967", ("bnp", "potassium", "hematocrit"), ("pco2", "leukocytes"),
        ("Dobutamine 250 mg infusion", "Furosemide 40 mg IV", "Milrinone 20 mg infusion"), 1.1, 0.0,
    ),
)  # fmt: skip
ROUTINE_DRUGS = (
    "Heparin 5000 units SC", "Pantoprazole 40 mg IV", "Acetaminophen 650 mg tablet", "Insulin 4 units SC",
    "Norepinephrine 4 mg infusion",
)  # fmt: skip
COMFORT_DRUG = "Morphine 2 mg IV"
# How far one standard deviation of severity moves a test.
SEVERITY = {"lactate": 1.0, "urea": 0.4, "bilirubin": 0.4, "albumin": -0.4, "ph": -0.4}
LAB_SHIFTS = (2.2, 3.0)  # standard deviations
DRUG_RATE_RATIO = 30.0
DRUG_SHARE = 0.3  # of a stay's events
MEAN_DAYS, LONGEST_DAYS = 4.5, 40

TESTS = sorted({*SEVERITY, *(test for pathway in PATHWAYS for test in pathway.high + pathway.low)})
DRUGS = [*(drug for pathway in PATHWAYS for drug in pathway.drugs), *ROUTINE_DRUGS]


@dataclass(frozen=True)
class _Stays:
    rows: Array  # of the patients
    pathway: Array
    severity: Array
    start: Array
    end: Array
    died: Array

    def events(self, mean: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """The stay and the time of each event, where a stay of usual length has `mean` of them."""
        (stays,) = repeated(rng.poisson(mean * (self.end - self.start) / MEAN_DAYS))
        return stays, rng.uniform(self.start[stays], self.end[stays])


class Pathways:
    def __init__(self, settings: SimulateSettings) -> None:
        # With none planted, all stays share one pathway that moves nothing.
        self.planted = PATHWAYS[: settings.pathways]
        self.pathways = self.planted or PATHWAYS[:1]
        self.strength = settings.pathway_strength if self.planted else 0.0
        signs = [[(test in each.high) - (test in each.low) for test in TESTS] for each in self.pathways]
        sizes = generator(settings.structure_seed, "pathways").uniform(*LAB_SHIFTS, len(TESTS))
        self.shifts = np.array(signs) * sizes * self.strength
        own = np.array([np.isin(DRUGS, each.drugs) for each in self.pathways])
        usual = np.where(np.isin(DRUGS, ROUTINE_DRUGS), 10.0, 1.0)
        self.drug_weights = usual * DRUG_RATE_RATIO ** (own * self.strength)
        self.share, self.events = settings.stay_share, settings.stay_events

    def truth(self) -> Tables:
        tokens = [
            (number, each.condition, token)
            for number, each in enumerate(self.planted, 1)
            for token in (
                *(f"{test}:high" for test in each.high),
                *(f"{test}:low" for test in each.low),
                *(drug.split()[0].lower() for drug in each.drugs),
            )
        ]
        schema = {"pathway": pl.Int64, "condition": pl.String, "token": pl.String}
        return {"pathway_tokens": pl.DataFrame(tokens, schema, orient="row")}

    def draw(self, people: People, rng: np.random.Generator) -> tuple[People, Planted]:
        """The stays, and the people with follow-up ended for those who died there."""
        stays = self._stays(people, rng)
        rows, visit_id = stays.rows, people.ids[stays.rows] + "-I"
        visits = people.frame(
            rows, visit_id=visit_id, start=times(stays.start), end=times(stays.end), died=stays.died
        )
        conditions = condition_numbers(*(each.condition for each in self.pathways))[stays.pathway]
        procedures = pl.Series([each.procedure for each in self.pathways])[stays.pathway]
        tables = {
            "visits": visits.with_columns(kind=pl.lit("icu")),
            "diagnoses": people.diagnoses(rows, stays.end, conditions).with_columns(visit_id=visit_id),
            "procedures": people.procedures(rows, stays.end, procedures).with_columns(visit_id=visit_id),
            "labs": self._labs(people, stays, rng),
            "medications": self._doses(people, stays, rng),
        }
        truth = people.frame(
            rows, visit_id=visit_id, pathway=stays.pathway + 1, severity=stays.severity, died=stays.died
        )
        death = np.full(len(people), np.inf)
        death[rows[stays.died]] = stays.end[stays.died]
        return people.dying(death), Planted(tables, {"stay_pathways": truth})

    def _stays(self, people: People, rng: np.random.Generator) -> _Stays:
        rows = np.flatnonzero(rng.random(len(people)) < self.share)
        pathway, severity = rng.integers(len(self.pathways), size=len(rows)), rng.normal(size=len(rows))
        effects = np.array([(each.log_odds, each.log_length) for each in self.pathways]) * self.strength
        log_odds, log_length = effects[pathway].T
        days = 1 + rng.gamma(4, (MEAN_DAYS - 1) / 4, len(rows)) * np.exp(log_length + 0.15 * severity)
        start = rng.uniform(((people.start + people.end) / 2)[rows], people.end[rows] - LONGEST_DAYS)
        age = (start - people.birth[rows]) / 365
        died = rng.random(len(rows)) < expit(-2.1 + log_odds + 1.2 * severity + 0.025 * (age - 70))
        return _Stays(rows, pathway, severity, start, start + np.minimum(days, LONGEST_DAYS - 1), died)

    def _labs(self, people: People, stays: _Stays, rng: np.random.Generator) -> pl.DataFrame:
        usual = rng.normal(self.shifts[stays.pathway], 0.4)
        usual += np.outer(stays.severity, [SEVERITY.get(test, 0.0) for test in TESTS])
        stay, day = stays.events(self.events * (1 - DRUG_SHARE), rng)
        tests = rng.integers(len(TESTS), size=len(stay))
        results = lab_results(lab_numbers(*TESTS)[tests], rng.normal(usual[stay, tests], 0.9))
        return people.frame(stays.rows[stay], date=times(day)).hstack(results)

    def _doses(self, people: People, stays: _Stays, rng: np.random.Generator) -> pl.DataFrame:
        weights = self.drug_weights[stays.pathway]
        weights[:, -1] *= np.exp(0.7 * stays.severity - 0.5)  # norepinephrine
        stay, day = stays.events(self.events * DRUG_SHARE, rng)
        drugs = choose(weights[stay], rng)
        dying = np.flatnonzero(stays.died).repeat(2)
        stay = np.concatenate([stay, dying])
        day = np.concatenate([day, stays.end[dying] - rng.uniform(0, 0.25, len(dying))])
        drugs = np.concatenate([drugs, np.full(len(dying), len(DRUGS))])
        names = pl.Series([*DRUGS, COMFORT_DRUG])[drugs]
        return people.frame(stays.rows[stay], date=times(day), drug=names, end=times(day))
