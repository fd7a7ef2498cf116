"""Rates as a table: the user's own, such as a national one, or ours for another site to use."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from phenoloom.features.counts import AGES, SEXES, STRATA, Unit
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError
from phenoloom.sources.side_table import read_side_table

_RATE_COLUMNS: dict[Unit, str] = {"years": "rate", "encounters": "rate_per_encounter"}
_SEX_NAMES = {"f": "F", "female": "F", "m": "M", "male": "M", "": "", "all": "", "both": ""}


@dataclass(frozen=True)
class RateTable:
    """variable, sex ("" for both), age and rate. A row holds from its age up to the next row's."""

    rows: pl.DataFrame
    unit: Unit

    @staticmethod
    def read(path: Path, grouping: str) -> RateTable:
        """A bare variable, such as 206, belongs to the grouping."""
        rows = read_side_table(
            path, "variable", optional=("sex", "age"), numbers=tuple(_RATE_COLUMNS.values())
        )
        units = [unit for unit, name in _RATE_COLUMNS.items() if name in rows.columns]
        if len(units) != 1:
            raise InputError(f"{path} needs a column rate (per person-year), or else rate_per_encounter.")
        rate, name = _RATE_COLUMNS[units[0]], pl.col("variable")
        sex, age = (
            pl.col(each).fill_null(blank) if each in rows.columns else pl.lit(blank)
            for each, blank in (("sex", ""), ("age", "0"))
        )
        typed = rows.select(
            variable=pl.when(name.str.contains(":")).then(name).otherwise(f"{grouping}:" + name),
            sex=sex.str.to_lowercase().replace_strict(_SEX_NAMES, default=None),
            age=age.str.extract(r"^(\d{1,3})(?:\.0*)?\s*(?:\+|[-–]\s*\d+)?$").cast(pl.Int64),
            rate=pl.when(pl.col(rate) >= 0).then(rate),
        )
        wanted = {
            "variable": "a name such as ccs:206",
            "sex": "F, M or blank",
            "rate": "a number of 0 or more",
        }
        for column, remedy in {**wanted, "age": "whole years, such as 50, 50-54 or 85+"}.items():
            for row in typed[column].is_null().arg_true().head(1):
                raise InputError(f"{path}, column {column}, data row {row + 1}: write {remedy}.")
        for row in typed.drop("rate").is_duplicated().arg_true().tail(1):
            raise InputError(f"{path}, data row {row + 1}: an earlier row has this variable, sex and age.")
        return RateTable(typed.sort("variable", "sex", "age"), units[0])

    @property
    def variables(self) -> set[str]:
        return set(self.rows["variable"])

    def rates(self, variables: list[str]) -> Array:
        """Strata x variables. A sex without rows has rate 0; an unknown sex or age has the average."""
        rates, column = np.zeros((*STRATA, len(variables))), {name: i for i, name in enumerate(variables)}
        wanted = self.rows.filter(pl.col("variable").is_in(variables))
        # Rows for both sexes sort first, so those for one sex replace them.
        for (name, sex), bands in wanted.group_by("variable", "sex", maintain_order=True):
            band = np.maximum(np.searchsorted(bands["age"], np.arange(AGES), side="right") - 1, 0)
            given = bands["rate"].to_numpy()
            sexes = SEXES.index(sex) if sex else slice(len(SEXES))
            rates[sexes, :, column[name]] = [*given[band], given.mean()]
        rates[len(SEXES)] = rates[: len(SEXES)].mean(axis=0)
        return np.asarray(rates.reshape(STRATA[0] * STRATA[1], -1), np.float32)


def as_table(rates: Array, variables: list[str], unit: Unit) -> pl.DataFrame:
    """The form that `RateTable.read` takes, less the rows that repeat the age before."""
    by_age = rates.reshape(*STRATA, -1)[: len(SEXES), :AGES].transpose(2, 0, 1)
    variable, sex, age = np.nonzero(np.diff(by_age, axis=2, prepend=-1))
    rate = pl.Series(_RATE_COLUMNS[unit], by_age[variable, sex, age], pl.Float64).round_sig_figs(4)
    names = {
        "variable": pl.Series(variables).gather(variable),
        "sex": pl.Series(SEXES).gather(sex),
        "age": age,
    }
    return pl.DataFrame(names).with_columns(rate)
