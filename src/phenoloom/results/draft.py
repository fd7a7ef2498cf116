"""A result being written. Every table enters through disclosure control."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from phenoloom.records.store import Records
from phenoloom.results.data import ResultData
from phenoloom.results.disclosure import Counts, attrition_table, count_text, hide_small
from phenoloom.results.formats import plain, with_plain_types
from phenoloom.results.model import SavedModel
from phenoloom.results.patients import PatientTables
from phenoloom.runtime.errors import Unsupported
from phenoloom.runtime.frames import Frames
from phenoloom.runtime.version import __version__
from phenoloom.settings.study import DisclosureSettings
from phenoloom.settings.study_file import recorded

RESULT_FORMAT = 1
# Integer columns with these names are counts, whether or not they were declared.
COUNT_COLUMNS = frozenset(
    {
        "patients",
        "stays",
        "deaths",
        "cases",
        "controls",
        "at_risk",
        "censored",
        "events",
        "rows",
        "count",
        "n",
    }
)


def cohort_summary(tables: Mapping[str, pl.DataFrame]) -> dict[str, Any]:
    attrition = tables["attrition"].to_dicts() if "attrition" in tables else []
    return {"patients": attrition[-1]["patients"] if attrition else None, "attrition": attrition}


class Draft:
    def __init__(self, study: str, settings: DisclosureSettings, records: Records | None = None) -> None:
        self.study = study
        self.settings = settings
        self.min_cell = settings.min_cell
        self.records = records
        self.model: SavedModel | None = None
        self.tables: dict[str, pl.DataFrame] = {}
        # These go to summary.json as they are, so they hold no small count, id or date.
        self.metrics: dict[str, Any] = {}
        self.facts: dict[str, Any] = {}
        self.names: dict[str, Mapping[int, str]] = {}
        # Patient-level frames, by file name under patients/.
        self.patients: dict[str, pl.DataFrame | Frames] = {}
        self._warnings: list[str] = []
        self._left_out: dict[str, str] = {}

    def attrition(self, steps: Sequence[tuple[str, int]]) -> None:
        """Record how the cohort came about. Its last step is the cohort's size."""
        self.table("attrition", attrition_table(steps, self.min_cell))

    def table(self, name: str, table: pl.DataFrame, *declared: Counts, append: bool = False) -> pl.DataFrame:
        """Publish a table, and return it as published. Declare its counts, each whole before its parts."""
        if {"patient_id", "visit_id", "key"} & set(table.columns):
            raise TypeError(f"The table {name!r} is patient-level, and belongs in `patients`.")
        table = with_plain_types(table)
        undeclared = COUNT_COLUMNS.intersection(table.select(pl.col(pl.Int64)).columns).difference(
            counts.column for counts in declared
        )
        table = hide_small(table, self.min_cell, *map(Counts, sorted(undeclared)), *declared)
        earlier = [self.tables[name]] if append and name in self.tables else []
        self.tables[name] = pl.concat([*earlier, table], how="diagonal_relaxed")
        return table

    def count(self, count: int) -> str:
        """A count as a warning may state it."""
        return count_text(count, self.min_cell)

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)

    @contextmanager
    def part(self, title: str) -> Iterator[None]:
        """A part that the data may not support: `Unsupported` leaves it out with its reason."""
        try:
            yield
        except Unsupported as reason:
            self.leave_out(title, str(reason))

    def leave_out(self, title: str, reason: str) -> None:
        self._left_out[title] = reason

    def finish(self, command: str, versions: Mapping[str, str], **inputs: Path | None) -> ResultData:
        """`inputs` are what the study file needs beside the settings, such as the result that was applied."""
        data = self.records.provenance if self.records is not None else None
        summary = {
            "format": RESULT_FORMAT,
            "study": self.study,
            "command": command,
            "version": __version__,
            "versions": versions,
            "inputs": {"data": data and data.source}
            | {name: path and str(path) for name, path in inputs.items()},
            "data": data and {"format": data.format, "time": data.time_kind, "fingerprint": data.fingerprint},
            # Records that were read beforehand bring the options that they were read with.
            "settings": {**recorded(self.settings), **(self.records.read_with if self.records else {})},
            "cohort": cohort_summary(self.tables),
            "metrics": self.metrics,
            "warnings": [
                *self._warnings,
                *(f"{part} left out. {why}" for part, why in self._left_out.items()),
            ],
            "left_out": self._left_out,
            "facts": self.facts,
        }
        return ResultData(plain(summary), self.tables, self.names, self.model, PatientTables(self.patients))
