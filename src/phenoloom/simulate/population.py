"""A simulated population in the plain layout, with its truth beside it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path

import polars as pl

from phenoloom.runtime.progress import track
from phenoloom.runtime.seeds import generator
from phenoloom.runtime.shards import blocks, working
from phenoloom.runtime.staging import staged_folder
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.settings.study import RunSettings
from phenoloom.simulate.lab_pattern import LabPattern
from phenoloom.simulate.pathways import Pathways
from phenoloom.simulate.people import Planted, Tables, enrol, with_deaths
from phenoloom.simulate.prodrome import Prodrome
from phenoloom.simulate.sources import Sources
from phenoloom.simulate.topics import Topics

# The planted outcomes, as code sets.
SIGNATURES_INDEX = "icd9:793.11,icd10:R91.1"  # a lung nodule
SIGNATURES_OUTCOME = "icd9:162,icd10:C34"  # lung cancer
SCREEN_OUTCOME = "@cvd"
ONSET_OUTCOME = "@dementia"

TRUTH_FOLDER = "truth"
_SETTINGS_FILE = Path(TRUTH_FOLDER, "simulation.json")
# Patients are drawn this many at a time, so that memory does not follow the population.
CHUNK = 4000


class Population:
    """Patients drawn on demand: the same settings always give the same ones."""

    def __init__(self, settings: SimulateSettings) -> None:
        self.settings = settings
        self._topics, self._pathways = Topics(settings), Pathways(settings)
        # These change nobody's follow-up, so their order does not matter.
        self._independent: dict[str, Sources | LabPattern | Prodrome] = {
            "signatures": Sources(settings),
            "screen": LabPattern(settings),
            "onset": Prodrome(settings),
        }

    @property
    def tables(self) -> Tables:
        """The plain layout's tables, in memory."""
        return self._whole.tables

    @property
    def truth(self) -> Tables:
        """What was planted. docs/simulate.md describes each table."""
        return self._structure() | self._whole.truth

    def write(self, folder: Path | str, overwrite: bool = False) -> Path:
        """Write CSV files, a chunk of patients at a time, with the truth in a subfolder."""
        out = Path(folder)
        with working(self.settings), staged_folder(out, overwrite, _is_simulation) as stage:
            truth = stage / TRUTH_FOLDER
            truth.mkdir()
            settings = self.settings.model_dump_json(indent=2, exclude=set(RunSettings.model_fields))
            (stage / _SETTINGS_FILE).write_text(settings, encoding="utf-8")
            _append(self._structure(), truth)
            for chunk in self._chunks():
                _append(chunk.tables, stage)
                _append(chunk.truth, truth)
        return out

    @cached_property
    def _whole(self) -> Planted:
        return _stacked(self._chunks())

    def _structure(self) -> Tables:
        parts = {"topics": self._topics, "journeys": self._pathways, **self._independent}
        return {name: table for part in self.settings.parts for name, table in parts[part].truth().items()}

    def _chunks(self) -> Iterator[Planted]:
        chunks = blocks(self.settings.patients, CHUNK)
        return map(self._draw, track(chunks, "Simulating patients", len(chunks)))

    def _draw(self, chunk: slice) -> Planted:
        settings = self.settings
        rng = partial(generator, settings.seed, "simulate", chunk.start)
        # The seed is part of the id, so that two sites share no patient.
        ids = pl.Series([f"S{settings.seed}P{number + 1:07d}" for number in range(chunk.start, chunk.stop)])
        people = enrol(ids, settings.coding, rng("people"))
        shares = self._topics.draw_shares(len(people), rng("shares"))
        people = with_deaths(people, self._topics.hazard_ratios(shares), rng("deaths"))
        parts = []
        if "journeys" in settings.parts:
            people, stays = self._pathways.draw(people, rng("journeys"))
            parts.append(stays)
        if "topics" in settings.parts:
            parts.append(self._topics.draw(people, shares, rng("topics")))
        parts += [
            part.draw(people, rng(name)) for name, part in self._independent.items() if name in settings.parts
        ]
        drawn = _stacked([Planted({"patients": people.table()}), *parts])
        return Planted({name: _in_order(table) for name, table in drawn.tables.items()}, drawn.truth)


def simulate(settings: SimulateSettings) -> Population:
    return Population(settings)


def _is_simulation(folder: Path) -> bool:
    return (folder / _SETTINGS_FILE).is_file()


def _append(tables: Tables, folder: Path) -> None:
    for name, table in tables.items():
        with (folder / f"{name}.csv").open("ab") as file:
            table.write_csv(file, include_header=file.tell() == 0, datetime_format="%Y-%m-%dT%H:%M:%S")


def _in_order(table: pl.DataFrame) -> pl.DataFrame:
    """By patient and time, so that the order of rows does not tell which part wrote them."""
    return table.sort(
        pl.selectors.by_name("patient_id", "date", "start", require_all=False), maintain_order=True
    )


def _stacked(parts: Iterable[Planted]) -> Planted:
    tables, truth = defaultdict(list), defaultdict(list)
    for part in parts:
        for name, table in part.tables.items():
            tables[name].append(table)
        for name, table in part.truth.items():
            truth[name].append(table)
    return Planted(
        {name: pl.concat(pieces, how="diagonal") for name, pieces in tables.items()},
        {name: pl.concat(pieces) for name, pieces in truth.items()},
    )
