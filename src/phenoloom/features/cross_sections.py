"""All of a patient's curves, read at one time: a row of a sparse matrix.

A row holds departures from the value of someone in whom nothing was ever seen, so most of it is zero. A
lab that was measured has a stored cell, also where it is 0.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from phenoloom.features.curves import code_rates, drug_use, lab_levels
from phenoloom.features.plausible import Bounds
from phenoloom.features.series import KINDS, SeriesReader, days_since_start, differs
from phenoloom.records.schema import DAYS_PER_YEAR, MASKED_AGE, years_between
from phenoloom.records.store import Records, Shard
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import keyed_uniform, mix
from phenoloom.vocab.grouping import Grouping

# `kind` is lab, code, drug, age or trait. `usual` is the never-seen value of a lab or of age.
VARIABLES = pl.Schema(
    dict.fromkeys(("variable", "label", "kind", "table", "unit"), pl.String()) | {"usual": pl.Float64()}
)
AGE, FEMALE = "patient:age", "patient:female"
# A code that was never seen has the rate of one event in this many windows.
UNSEEN_WINDOWS = 20
LENGTH = days_since_start("cutoff")
_MOST_SAMPLES = 30  # of one patient


class Times(NamedTuple):
    """Where to read the curves: rows of the patients, ascending, and days from each record's start."""

    row: Array
    day: Array


type Timing = Callable[[pl.DataFrame], Times]
# By table: row, column, day, value and the variable's usual value, a series after another.
type Events = Mapping[str, pl.DataFrame]


def at_cutoff(patients: pl.DataFrame) -> Times:
    return Times(np.arange(patients.height), patients.select(LENGTH).to_series().to_numpy())


@dataclass(frozen=True)
class AtRandom:
    """A time in every `spacing` days of a record on average, and one in any record that is shorter."""

    spacing: float
    seed: int

    def __call__(self, patients: pl.DataFrame) -> Times:
        keys, length = patients["key"].to_numpy(), at_cutoff(patients).day
        counts = np.floor(length / self.spacing + keyed_uniform(keys, self.seed, "cross-sections"))
        row, number = _expand(counts.clip(1, _MOST_SAMPLES).astype(np.int64))
        return Times(row, length[row] * keyed_uniform(keys[row] ^ mix(number), self.seed, "times"))


def _expand(counts: Array) -> tuple[Array, Array]:
    """Each position `counts` times, and 0, 1, ... for its copies."""
    position = np.repeat(np.arange(len(counts)), counts)
    return position, np.arange(len(position)) - (np.cumsum(counts) - counts)[position]


def traits(patients: pl.DataFrame) -> pl.DataFrame:
    """row and variable of each patient's sex and race."""
    named = patients.with_row_index("row").select(
        "row", sex=pl.when(sex="F").then(pl.lit(FEMALE)), race="race:" + pl.col("race")
    )
    return pl.concat(named.select("row", variable=name) for name in ("sex", "race")).drop_nulls()


@dataclass(frozen=True)
class Curves:
    variables: pl.DataFrame  # VARIABLES: the matrix's columns
    reader: SeriesReader
    codes: pl.DataFrame  # of the records to be read, as `reader.codes` gives them. They are not saved.
    window: float  # days
    # Whether a drug without an end is still being taken, as where most courses have one. Else it is a mention,
    # which holds for a window.
    open_courses: bool

    def read(self, records: Records, timing: Timing = at_cutoff) -> sparse.csr_array:
        """The cross-sections of cut records, patient after patient."""
        return sparse.vstack(records.map(partial(self.of_shard, timing=timing), "Curves"), format="csr")

    def of_shard(self, shard: Shard, timing: Timing = at_cutoff) -> sparse.csr_array:
        return self.sections(shard.patients, self.events(shard), timing)

    @cached_property
    def _columns(self) -> dict[str, pl.DataFrame]:
        known = self.codes.join(self.variables.with_row_index("column"), on=["table", "variable"])
        return {table: known.filter(table=table) for table in KINDS if table in known["table"]}

    def events(self, shard: Shard) -> Events:
        usual = pl.lit(self.variables["usual"]).gather(pl.col("column"))
        return {
            table: self.reader.read(shard, table, columns).with_columns(usual)
            for table, columns in self._columns.items()
        }

    def sections(
        self, patients: pl.DataFrame, events: Events, timing: Timing = at_cutoff
    ) -> sparse.csr_array:
        times = timing(patients)
        parts = [self._table(patients, series, table, times) for table, series in events.items()]
        rows, columns, values = map(np.concatenate, zip(*parts, *self._people(patients, times), strict=True))
        where = rows.astype(np.int32), columns.astype(np.int32)
        return sparse.csr_array((values.astype(np.float32), where), (len(times.row), self.variables.height))

    def _numbered(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows of known variables, with each one's `column` and `usual` value."""
        known = self.variables.with_row_index("column").select("variable", "column", "usual")
        return rows.join(known, on="variable", maintain_order="left")

    def _table(
        self, patients: pl.DataFrame, events: pl.DataFrame, table: str, times: Times
    ) -> tuple[Array, Array, Array]:
        runs = events.select("row", "column").with_row_index("first").filter(differs("row", "column"))
        edges = np.r_[runs["first"].to_numpy(), events.height].astype(np.int64)
        run, section = _pairs(runs["row"].to_numpy(), times)
        day, at = events["day"].to_numpy(writable=True), times.day[section]
        first, stop = edges[run], edges[run + 1]
        if KINDS[table] == "lab":
            results = (events["value"] - events["usual"]).to_numpy(writable=True)
            values = lab_levels(day, results, first, stop, at, self.window)
        elif KINDS[table] == "code":
            length = at_cutoff(patients).day[times.row[section]]
            rates = code_rates(day, first, stop, at, length, self.window)
            values = np.log10(1 + rates * UNSEEN_WINDOWS * self.window)
        else:
            unknown = pl.lit(np.inf) if self.open_courses else pl.col("day") + self.window
            until = events.select(pl.col("value").fill_null(unknown).cum_max().over("row", "column"))
            values = drug_use(day, until.to_series().to_numpy(writable=True), first, stop, at)
        stored = (values != 0) | (KINDS[table] == "lab")
        return section[stored], runs["column"].to_numpy()[run[stored]], values[stored]

    def _people(self, patients: pl.DataFrame, times: Times) -> list[tuple[Array, Array, Array]]:
        had = self._numbered(traits(patients))
        trait, section = _pairs(had["row"].to_numpy(), times)
        parts = [(section, had["column"].to_numpy()[trait], np.ones(len(trait)))]
        ages = self._numbered(pl.DataFrame({"variable": [AGE]}))
        for column, usual in ages.select("column", "usual").rows():
            at_start = patients.select(years_between(pl.col("birth"), pl.col("start"))).to_series()
            age = (at_start.to_numpy()[times.row] + times.day / DAYS_PER_YEAR).clip(0, MASKED_AGE)
            parts.append((np.arange(len(age)), np.full(len(age), column), np.nan_to_num(age - usual)))
        return parts

    def in_own_units(self, departures: Array) -> Array:
        """Dense rows as lab values, events a year, 0/1 and years of age."""
        values = departures + self.variables["usual"].fill_null(0).to_numpy()
        codes = (self.variables["kind"] == "code").to_numpy()
        values[:, codes] = (10 ** values[:, codes] - 1) / (UNSEEN_WINDOWS * self.window) * DAYS_PER_YEAR
        return np.asarray(values)

    def to_json(self) -> dict[str, Any]:
        return {
            "variables": self.variables.to_dict(as_series=False),
            "grouping": self.reader.grouping.to_json(),
            "bounds": self.reader.bounds.to_json(),
            "units": self.reader.units,
            "window": self.window,
            "open_courses": self.open_courses,
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], records: Records) -> Curves:
        grouping, bounds = Grouping.from_json(saved["grouping"]), Bounds.from_json(saved["bounds"])
        variables = pl.DataFrame(saved["variables"], schema=VARIABLES)
        reader = SeriesReader(grouping, bounds, saved["units"])
        return cls(variables, reader, reader.codes(records), float(saved["window"]), saved["open_courses"])


def _pairs(rows: Array, times: Times) -> tuple[Array, Array]:
    """Every position in `rows`, with every cross-section of that patient."""
    first, stop = (np.searchsorted(times.row, rows, side) for side in ("left", "right"))
    position, number = _expand(stop - first)
    return position, first[position] + number
