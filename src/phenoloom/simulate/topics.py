"""Diagnoses that follow age and sex, with planted topics on top.

A patient's mean count of a condition is `expected x frailty x (shares @ rate ratios)`, and the count is
negative binomial. A patient's subgroup is their largest topic, and subgroups differ in survival.
"""

import numpy as np
import polars as pl

from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate.catalogue import CONDITIONS
from phenoloom.simulate.people import YEAR, People, Planted, Tables, repeated

CONCENTRATION = 0.1  # of the Dirichlet shares: most patients have one or two topics
FRAILTY_SHAPE = 5.0  # how much care patients seek varies by a factor of about 1.5 either way
DISPERSION_SHAPE = 4.0  # the variance of a count is mean + mean² / shape
RATE_RATIOS = (14.0, 26.0)
HAZARD_RATIOS = (0.5, 3.0, 1.0, 2.0, 0.7, 1.4)  # of subgroups 1, 2, ..., over and over

_SLOPE = np.log(CONDITIONS["per_decade"].to_numpy()) / 10 + 1e-9  # a year; never 0, as it divides


class Topics:
    def __init__(self, settings: SimulateSettings) -> None:
        # Every theme is drawn whatever the number of topics, so that a site with one more shares the rest.
        rng = generator(settings.structure_seed, "topics")
        themes = rng.permutation(CONDITIONS["theme"].drop_nulls().unique(maintain_order=True).to_list())
        ratios = rng.uniform(*RATE_RATIOS, len(CONDITIONS)) ** settings.topic_strength
        self.planted = themes[: settings.topics, None] == CONDITIONS["theme"].to_numpy()
        self.rate_ratios = np.where(self.planted, ratios, 1.0)
        self.log_hazards = np.log(np.resize(HAZARD_RATIOS, settings.topics)) * settings.survival_strength
        self.diagnoses = settings.diagnoses

    def truth(self) -> Tables:
        topics, conditions = np.nonzero(self.planted)
        codes = CONDITIONS[conditions].select(
            pl.Series("topic", topics + 1),
            *("theme", "variable", "condition", "icd9", "icd10"),
            rate_ratio=self.rate_ratios[topics, conditions],
            hazard_ratio=np.exp(self.log_hazards[topics]),
        )
        return {"topic_codes": codes}

    def draw_shares(self, size: int, rng: np.random.Generator) -> Array:
        topics = len(self.planted)
        return rng.dirichlet(np.full(topics, CONCENTRATION), size) if topics else np.empty((size, 0))

    def hazard_ratios(self, shares: Array) -> Array:
        return np.exp(self.log_hazards[shares.argmax(axis=1)]) if shares.size else np.ones(len(shares))

    def draw(self, people: People, shares: Array, rng: np.random.Generator) -> Planted:
        mean = _expected(people) * rng.gamma(FRAILTY_SHAPE, size=(len(people), 1))
        mean *= 1 + shares @ (self.rate_ratios - 1)
        mean *= self.diagnoses * len(people) / mean.sum()
        counts = rng.poisson(mean * rng.gamma(DISPERSION_SHAPE, 1 / DISPERSION_SHAPE, mean.shape))
        rows, conditions = repeated(counts)
        # A condition's rate is exponential in age, so invert that distribution for the day.
        slope = _SLOPE[conditions]
        years = np.log1p(rng.random(len(rows)) * np.expm1(slope * people.years[rows])) / slope
        tables = {"diagnoses": people.diagnoses(rows, people.start[rows] + years * YEAR, conditions)}
        if not shares.size:
            return Planted(tables)
        columns = {f"topic_{number}": share for number, share in enumerate(shares.T, 1)}
        return Planted(tables, {"topic_shares": people.frame(subgroup=shares.argmax(axis=1) + 1, **columns)})


def _expected(people: People) -> Array:
    """Each condition's rate, integrated over each patient's own ages."""
    female_share = CONDITIONS["female_share"].to_numpy()
    at_start = np.exp(np.outer(people.age(people.start) - 65, _SLOPE)) * CONDITIONS["frequency"].to_numpy()
    by_sex = np.where(people.female[:, None], female_share, 1 - female_share)
    expected: Array = at_start * by_sex * np.expm1(np.outer(people.years, _SLOPE)) / _SLOPE
    return expected
