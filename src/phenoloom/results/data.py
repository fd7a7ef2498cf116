"""A result as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from phenoloom.results.model import SavedModel


@dataclass(frozen=True, repr=False)
class ResultData:
    """All but `patients` has passed disclosure control."""

    summary: Mapping[str, Any]
    tables: Mapping[str, pl.DataFrame]
    # What to call each factor and subgroup: {"factor": {1: "Heart failure"}, "subgroup": {...}}.
    names: Mapping[str, Mapping[int, str]]
    model: SavedModel | None
    patients: Mapping[str, pl.DataFrame]

    @property
    def study(self) -> str:
        return str(self.summary["study"])

    @property
    def applied(self) -> bool:
        """Whether this is a saved model's result on new patients, and not the study that made it."""
        return bool(self.summary["command"] == "apply")

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.summary["settings"])

    @property
    def metrics(self) -> dict[str, Any]:
        return dict(self.summary["metrics"])

    @property
    def facts(self) -> dict[str, Any]:
        """The details that the report's sentences are made from."""
        return dict(self.summary["facts"])

    @property
    def warnings(self) -> list[str]:
        return list(self.summary["warnings"])

    @property
    def scores(self) -> pl.DataFrame | None:
        """The patients' scores, unless the result came without its patients folder."""
        return self.patients.get("scores")

    def name(self, kind: str, number: int) -> str:
        """A factor's or subgroup's name behind its number, which keeps two of the same name apart."""
        name = self.names.get(kind, {}).get(number)
        return f"{number}. {name}" if name else f"{kind.capitalize()} {number}"

    def named(self, kind: str, column: str | None = None) -> pl.Expr:
        """A column of factor or subgroup numbers, as their names."""
        numbers = pl.col(column or kind)
        names = {number: self.name(kind, number) for number in self.names.get(kind, {})}
        unnamed = pl.format(f"{kind.capitalize()} {{}}", numbers)
        return numbers.replace_strict(names, default=unnamed, return_dtype=pl.String).alias(column or kind)
