"""Clinic visits with raw notes, and dementia that a prodrome in those notes foretells.

A note is about one theme, which it names in common and rare synonyms. It also denies symptoms and mentions
relatives, whatever the patient's future. Notes written after the diagnosis date memory loss back to years
before it, with or without a prodrome: a study that believes them finds a signal that is not there.
"""

import numpy as np
import polars as pl

from phenoloom.runtime.arrays import Array
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate.catalogue import condition_numbers, read_data
from phenoloom.simulate.people import (
    YEAR,
    People,
    Planted,
    Tables,
    choose,
    dates,
    repeated,
    times,
    years_to_event,
)

PRODROME_THEMES = ("memory", "gait")
# Each further synonym of a concept is a third as common as the one before it.
PHRASES = read_data("phrases.csv").with_columns(
    weight=3.0 ** -pl.int_range(pl.len()).over("concept"), prodrome=pl.col("theme").is_in(PRODROME_THEMES)
)
VISITS_A_YEAR = 1.8
# Onsets a year at 65, and how the log of that rises with each year of age.
INCIDENCE, AGEING = 0.009, 0.07
PRODROME_SHARE = 0.85  # of those who will have dementia
PRODROME_YEARS = 11
PRODROME_PEAK = 0.75  # the chance that a note just before the diagnosis is about it
BACKGROUND = 0.25  # how often others' notes are about a prodrome's theme, beside any other theme

OPENINGS = ("Routine visit.", "Seen in clinic today.", "Follow-up appointment.", "Annual review.")
AFFIRMED = ("Reports {}.", "Complains of {}.", "Presents with {}.", "Has had {} this month.", "Ongoing {}.")
DENIED = ("Denies {}.", "No {}.", "Negative for {}.", "There is no history of {}.")
RELATIVES = (
    "Mother had {}.",
    "Father has {}.",
    "A sister has {}.",
    "An aunt had {}.",
    "Family history of {}.",
)
BACKDATED = "Memory loss began five years ago."

_THEMES = PHRASES["theme"].unique(maintain_order=True).to_numpy()
_PHRASE_WEIGHTS = (_THEMES[:, None] == PHRASES["theme"].to_numpy()) * PHRASES["weight"].to_numpy()


class Prodrome:
    def __init__(self, settings: SimulateSettings) -> None:
        self.strength = settings.prodrome_strength

    def truth(self) -> Tables:
        return {"phrases": PHRASES.with_columns(pl.col("prodrome") & (self.strength > 0))}

    def draw(self, people: People, rng: np.random.Generator) -> Planted:
        hazard = INCIDENCE * np.exp(AGEING * (people.age(people.start) - 65))
        onset = np.floor(people.start + YEAR * years_to_event(hazard, AGEING, rng))
        foretold = rng.random(len(people)) < PRODROME_SHARE

        (rows,) = repeated(rng.poisson(VISITS_A_YEAR * people.years * rng.gamma(10, 0.1, len(people))))
        days = np.floor(people.any_day(rows, rng))
        nearness = np.clip(1 - (onset[rows] - days) / YEAR / PRODROME_YEARS, 0, 1)
        themes = _usual_themes(len(people), rows, rng)
        early_sign = rng.random(len(rows)) < self.strength * PRODROME_PEAK * nearness * foretold[rows]
        # The prodrome's themes come first in the table.
        themes[early_sign] = rng.integers(len(PRODROME_THEMES), size=early_sign.sum())
        text = _notes(themes, backdated=days > onset[rows], rng=rng)

        visit_id = (
            people.ids[rows] + "-" + pl.Series(np.arange(len(rows)) - rows.searchsorted(rows)).cast(str)
        )
        visits = people.frame(rows, visit_id=visit_id, start=times(days), end=times(days))
        tables = {
            "visits": visits.with_columns(kind=pl.lit("outpatient")),
            "notes": people.frame(rows, date=dates(days), text=text),
            "diagnoses": _diagnoses(people, onset, rng),
        }
        truth = people.frame(onset=dates(onset), diagnosed=onset < people.end, prodrome=foretold)
        return Planted(tables, {"onsets": truth.with_columns(pl.col("prodrome") & (self.strength > 0))})


def _usual_themes(patients: int, rows: Array, rng: np.random.Generator) -> Array:
    """Each patient returns with the same few complaints."""
    concentration = 0.5 * np.where(np.isin(_THEMES, PRODROME_THEMES), BACKGROUND, 1)
    return choose(rng.dirichlet(concentration, patients)[rows], rng)


def _sentences(templates: tuple[str, ...], phrases: Array, rng: np.random.Generator) -> pl.Series:
    every = pl.Series([template.format(term) for term in PHRASES["term"] for template in templates])
    return every.gather(phrases * len(templates) + rng.integers(len(templates), size=len(phrases)))


def _phrases_of(themes: Array, rng: np.random.Generator) -> Array:
    # Each theme's cumulative weights take up one unit of a single axis, so that one search serves all.
    axis = (_PHRASE_WEIGHTS / _PHRASE_WEIGHTS.sum(axis=1, keepdims=True)).sum(axis=0).cumsum()
    phrases: Array = axis[:-1].searchsorted(themes + rng.random(len(themes)))
    return phrases


def _notes(themes: Array, backdated: Array, rng: np.random.Generator) -> pl.Series:
    size = len(themes)

    def sometimes(share: float, templates: tuple[str, ...], phrases: Array) -> pl.Expr:
        return pl.when(pl.Series(rng.random(size) < share)).then(_sentences(templates, phrases, rng))

    sentences = [
        pl.lit(pl.Series(OPENINGS)[rng.integers(len(OPENINGS), size=size)]),
        *(sometimes(share, AFFIRMED, _phrases_of(themes, rng)) for share in (1, 0.9, 0.7, 0.4)),
        sometimes(0.7, DENIED, rng.integers(len(PHRASES), size=size)),
        pl.when(pl.Series(backdated)).then(pl.lit(BACKDATED)),
        sometimes(0.15, RELATIVES, rng.integers(len(PHRASES), size=size)),
    ]
    return pl.select(pl.concat_str(sentences, separator=" ", ignore_nulls=True)).to_series()


def _diagnoses(people: People, onset: Array, rng: np.random.Generator) -> pl.DataFrame:
    """Dementia is coded at its onset, again within three months, and then in two later years."""
    delays = rng.integers([0, 14, 300, 700], [1, 90, 400, 800], (len(people), 4))
    rows, visit = np.nonzero(onset[:, None] + delays < people.end[:, None])
    conditions = condition_numbers("Alzheimer's disease").repeat(len(rows))
    return people.diagnoses(rows, onset[rows] + delays[rows, visit], conditions)
