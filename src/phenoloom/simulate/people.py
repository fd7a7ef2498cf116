"""Who the simulated patients are, how long they are followed, and the rows that their events become.

Inside the simulator a time is a number of days since 1970, and a patient is a row of `People`.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from phenoloom.runtime.arrays import Array
from phenoloom.simulate.catalogue import CONDITIONS

type Tables = dict[str, pl.DataFrame]

YEAR = 365.25
FIRST_DAY, ICD10_DAY, LAST_DAY = np.array(["2004-01-01", "2015-10-01", "2022-12-31"], "M8[D]").astype(float)
# Long enough for an admission and a stay in intensive care.
SHORTEST_FOLLOW_UP = 120
# Deaths a year among women of 65, and how the log of that rises with each year of age.
MORTALITY, AGEING = 0.006, 0.09


@dataclass(frozen=True)
class Planted:
    """One part's rows of the plain layout, and what is true of each of its patients or stays."""

    tables: Tables
    truth: Tables = field(default_factory=dict)


def times(days: Array) -> pl.Series:
    """Times to the minute."""
    return pl.Series(np.floor(days * 1440).astype(np.int64) * 60_000_000).cast(pl.Datetime("us"))


def dates(days: Array) -> pl.Series:
    """Calendar days; null for NaN."""
    return pl.Series(np.floor(days), nan_to_null=True).cast(pl.Int32).cast(pl.Date)


def repeated(counts: Array) -> tuple[Array, ...]:
    """The index of each cell of an array of counts, as many times as its count."""
    return np.unravel_index(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape)


def choose(weights: Array, rng: np.random.Generator) -> Array:
    """One column for each row, in proportion to the row's weights."""
    total = weights.cumsum(axis=1)
    chosen: Array = (total < rng.random((len(total), 1)) * total[:, -1:]).sum(axis=1)
    return chosen


def years_to_event(hazard: Array, slope: float, rng: np.random.Generator) -> Array:
    """Gompertz waiting times: the yearly hazard starts at `hazard`, and its log rises by `slope` a year."""
    years: Array = np.log1p(slope * rng.exponential(size=len(hazard)) / hazard) / slope
    return years


@dataclass(frozen=True)
class People:
    ids: pl.Series
    birth: Array
    female: Array
    race: Array
    start: Array
    end: Array
    died: Array  # at `end`
    icd10_from: float  # the day on which the site changed its coding

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def years(self) -> Array:
        years: Array = (self.end - self.start) / YEAR
        return years

    def age(self, day: Array) -> Array:
        age: Array = (day - self.birth) / YEAR
        return age

    def dying(self, day: Array) -> People:
        """The same people, with those dead whose day comes before their follow-up ends."""
        return replace(self, end=np.minimum(self.end, day), died=self.died | (day < self.end))

    def any_day(self, rows: Array, rng: np.random.Generator) -> Array:
        """A time within each row's follow-up."""
        return rng.uniform(self.start[rows], self.end[rows])

    def frame(self, rows: Array | slice = slice(None), **columns: Array | pl.Series | None) -> pl.DataFrame:
        return pl.DataFrame({"patient_id": self.ids[rows], **columns})

    def diagnoses(self, rows: Array, days: Array, conditions: Array) -> pl.DataFrame:
        """Conditions, by their numbers in the catalogue, as the site coded them on the day."""
        icd10 = (days >= self.icd10_from).astype(np.int64)
        codes = pl.concat([CONDITIONS["icd9"], CONDITIONS["icd10"]])[conditions + icd10 * len(CONDITIONS)]
        return self.frame(rows, date=dates(days), code=codes, system=pl.Series(["ICD9CM", "ICD10CM"])[icd10])

    def procedures(self, rows: Array, days: Array, codes: pl.Series) -> pl.DataFrame:
        return self.frame(rows, date=dates(days), code=codes).with_columns(system=pl.lit("CPT"))

    def table(self) -> pl.DataFrame:
        return self.frame(
            birth_date=dates(self.birth),
            sex=np.where(self.female, "F", "M"),
            race=self.race,
            death_date=times(self.end).scatter(np.flatnonzero(~self.died), None),
            start_date=dates(self.start),
            end_date=times(self.end),
        )


def enrol(ids: pl.Series, coding: str, rng: np.random.Generator) -> People:
    """People who enter at 40 to 80 in the data's first four years. One in a hundred moves away each year."""
    size = len(ids)
    start = np.floor(FIRST_DAY + rng.uniform(0, 4 * YEAR, size))
    moved = np.floor(start + SHORTEST_FOLLOW_UP + rng.exponential(100 * YEAR, size))
    return People(
        ids=ids,
        birth=np.floor(start - rng.uniform(40, 80, size) * YEAR),
        female=rng.random(size) < 0.52,
        race=rng.choice(["White", "Black", "Asian", "Other"], size, p=[0.62, 0.18, 0.12, 0.08]),
        start=start,
        end=np.minimum(moved, LAST_DAY),
        died=np.zeros(size, bool),
        icd10_from={"icd9": np.inf, "icd10": -np.inf, "by-date": ICD10_DAY}[coding],
    )


def with_deaths(people: People, hazard_ratio: Array, rng: np.random.Generator) -> People:
    """Death follows age and sex, times each patient's own hazard ratio."""
    hazard = MORTALITY * np.exp(AGEING * (people.age(people.start) - 65)) * np.where(people.female, 1, 1.5)
    years = years_to_event(hazard * hazard_ratio, AGEING, rng)
    return people.dying(np.floor(people.start + SHORTEST_FOLLOW_UP + years * YEAR))
