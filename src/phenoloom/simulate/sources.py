"""Independent sources of disease, each seen in two labs, a diagnosis, a procedure and two drugs.

A source is absent in most patients, and constant in the rest. The first two sources raise the odds that a
lung nodule is followed by lung cancer within three years.
"""

import numpy as np
import polars as pl
from scipy.special import expit

from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate.catalogue import CONDITIONS, condition_numbers, lab_numbers, lab_results, read_data
from phenoloom.simulate.people import YEAR, People, Planted, Tables, dates, repeated, times

SOURCES = read_data("sources.csv").cast({"procedure": pl.String})
PREVALENCE = 0.25
LAB_SHIFTS = (2.5, 3.5)  # standard deviations, at expression 1
LABS_A_YEAR = 0.35
# Events a year without the source, and how many more at expression 1.
DIAGNOSIS_RATES, PROCEDURE_RATES = (0.04, 0.25), (0.02, 0.6)
NODULE_SHARE = 0.6
_NODULE, _CANCER = condition_numbers("lung nodule", "lung cancer")


class Sources:
    def __init__(self, settings: SimulateSettings) -> None:
        # Labs and drugs are numbered in pairs: source k has 2k and 2k + 1.
        sources = self.sources = SOURCES[: settings.sources]
        self.tests = sources.select("raises", "moves").to_numpy().ravel()
        self.drugs = pl.Series(sources.select("drug", "second_drug").to_numpy().ravel(), dtype=pl.String)
        sizes = generator(settings.structure_seed, "sources").uniform(*LAB_SHIFTS, len(self.tests))
        self.shifts = sizes * np.column_stack([np.ones(len(sources)), sources["direction"]]).ravel()
        self.conditions = condition_numbers(*sources["condition"])
        self.strength = settings.source_strength
        self.log_odds = sources["log_odds"].to_numpy() * settings.outcome_strength

    def truth(self) -> Tables:
        singles = np.arange(len(self.sources))
        pairs = singles.repeat(2)
        kinds = [
            (pairs, "lab:" + pl.Series(self.tests, dtype=pl.String), np.sign(self.shifts)),
            (singles, CONDITIONS["variable"][self.conditions], np.ones(len(singles))),
            (singles, "cpt:" + self.sources["procedure"], np.ones(len(singles))),
            (pairs, "drug:" + self.drugs, np.ones(len(pairs))),
        ]
        variables = pl.concat(
            self.sources[source].select(
                source=source + 1,
                name="source",
                variable=names,
                direction=direction.astype(int),
                log_odds=self.log_odds[source],
            )
            for source, names, direction in kinds
        )
        return {"source_variables": variables.sort("source", maintain_order=True)}

    def draw(self, people: People, rng: np.random.Generator) -> Planted:
        shape = (len(people), len(self.sources))
        expression = (rng.random(shape) < PREVALENCE) * rng.gamma(6, 1 / 6, shape)
        seen = expression * self.strength
        rows, days, sources = _coded(people, seen, DIAGNOSIS_RATES, rng)
        diagnoses = people.diagnoses(rows, days, self.conditions[sources])
        rows, days, sources = _coded(people, seen, PROCEDURE_RATES, rng)
        procedures = people.procedures(rows, days, self.sources["procedure"][sources])
        nodules, truth = self._nodules(people, expression, rng)
        tables = {
            "diagnoses": pl.concat([diagnoses, nodules]),
            "procedures": procedures,
            "labs": self._labs(people, seen.repeat(2, axis=1), rng),
            "medications": self._prescriptions(people, seen.repeat(2, axis=1), rng),
        }
        columns = {f"source_{number}": column for number, column in enumerate(expression.T, 1)}
        return Planted(tables, {"source_expression": truth.with_columns(**columns)})

    def _labs(self, people: People, seen: Array, rng: np.random.Generator) -> pl.DataFrame:
        usual = seen * self.shifts + rng.normal(0, 0.6, seen.shape)
        rows, tests = repeated(rng.poisson(LABS_A_YEAR * people.years[:, None], seen.shape))
        results = lab_results(lab_numbers(*self.tests)[tests], rng.normal(usual[rows, tests], 0.8))
        return people.frame(rows, date=times(people.any_day(rows, rng))).hstack(results)

    def _prescriptions(self, people: People, seen: Array, rng: np.random.Generator) -> pl.DataFrame:
        """Those who take a drug renew it every year, from a day in their first."""
        takes = rng.random(seen.shape) > 0.97 * np.exp(-2 * seen)
        rows, drugs = np.nonzero(takes)
        first = np.floor(people.start[rows] + rng.uniform(0, 100, len(rows)))
        course, year = np.nonzero(first[:, None] + 365 * np.arange(20) < people.end[rows, None])
        rows, day = rows[course], first[course] + 365 * year
        until = np.minimum(day + 365, people.end[rows])
        return people.frame(rows, date=times(day), drug=self.drugs[drugs[course]], end=times(until))

    def _nodules(
        self, people: People, expression: Array, rng: np.random.Generator
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The index and outcome codes, and the truth. A cancer goes uncoded where follow-up ends first."""
        size = len(people)
        found = np.floor(people.start + YEAR * rng.uniform(3, 12, size))
        indexed = (rng.random(size) < NODULE_SHARE) & (found < people.end)
        risk = expit(-2.8 + 0.02 * (people.age(found) - 65) + expression @ self.log_odds)
        cancer = indexed & (rng.random(size) < risk)
        diagnosed = found + rng.integers(30, 1000, size)
        codes = [
            people.diagnoses(rows, day[rows], np.full(len(rows), condition))
            for rows, day, condition in (
                (np.flatnonzero(indexed), found, _NODULE),
                (np.flatnonzero(cancer & (diagnosed < people.end)), diagnosed, _CANCER),
            )
        ]
        truth = people.frame(index_date=dates(np.where(indexed, found, np.nan)), label=cancer, risk=risk)
        return pl.concat(codes), truth.with_columns(pl.when(pl.Series(indexed)).then(pl.col("label", "risk")))


def _coded(
    people: People, seen: Array, rates: tuple[float, float], rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """The patient, day and source of each event."""
    rows, sources = repeated(rng.poisson((rates[0] + rates[1] * seen) * people.years[:, None]))
    return rows, people.any_day(rows, rng), sources
