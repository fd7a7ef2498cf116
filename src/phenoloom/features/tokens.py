"""The events of a stay as tokens, such as `lab:creatinine:high` and `drug:heparin`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from phenoloom.cohorts.stays import Stays, StayShard, stay_keys
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import Unsupported
from phenoloom.runtime.kernels import kernel
from phenoloom.runtime.seeds import keyed_uniform, mix, text_keys
from phenoloom.vocab.grouping import Grouping
from phenoloom.vocab.units import conversion

TOKEN_TABLES = ("labs", "medications")
LEAST_PATIENTS = 5
MOST_TOKENS = 2_000
GIVEN = "given"  # the level of every drug
QUINTILES = {
    f"q{number}": f"{rank} fifth"
    for number, rank in enumerate(("lowest", "second", "middle", "fourth", "highest"), 1)
}
_CUTS = [f"cut_{number}" for number in range(1, len(QUINTILES))]
_TOKENS = pl.Schema(dict.fromkeys(("token", "label", "variable", "level"), pl.String))
_RANGES = pl.Schema({"variable": pl.String, "unit": pl.String, **dict.fromkeys(_CUTS, pl.Float64)})
_REPEAT_HOURS = 1 - 1e-9
_value, _level = pl.col("value"), pl.col("level")


def stay_events(part: StayShard) -> pl.DataFrame:
    """stay, hours, variable, level, value and unit. The level is null where a result needs its quintile."""
    labs = part.events("labs", "code", "value", "text", "comparator", "unit", "low", "high", "flag")
    labs = labs.select("stay", "hours", "code", "value", "unit", level=_lab_level())
    drugs = part.events("medications", "code").with_columns(level=pl.lit(GIVEN))
    return pl.concat([_named(labs, "labs"), _named(drugs, "medications")], how="diagonal")


def _named(events: pl.DataFrame, table: str) -> pl.DataFrame:
    variables = Grouping("none").variables(table, events.select("code").unique())
    return events.join(variables.select("code", "variable"), on="code").drop("code")


def _lab_level() -> pl.Expr:
    """By the reference range, else the flag. A result that is only a bound has a level if all beyond it do."""
    low, high, comparator = pl.col("low"), pl.col("high"), pl.col("comparator").fill_null("")
    below, above = comparator.str.starts_with("<"), comparator.str.starts_with(">")
    by_range = (
        pl.when(_value.is_null() | (low.is_null() & high.is_null()) | (low > high))
        .then(None)
        .when(~above & ((_value < low) | ((comparator == "<") & (_value == low) & (low > 0))))
        .then(pl.lit("low"))
        .when(~below & ((_value > high) | ((comparator == ">") & (_value == high))))
        .then(pl.lit("high"))
        .when((above & (_value < low)) | (below & (_value > high)))
        .then(None)
        .otherwise(pl.lit("normal"))
    )
    # Only a short word, such as "positive" or "2+", is a category; a comment could hold anything.
    word = pl.col("text").str.to_lowercase().str.extract(r"^(\p{L}[\p{L} -]{0,19}|\d\+)$")
    return pl.coalesce(by_range, "flag", pl.when(_value.is_null()).then(word.fill_null("done")))


def all_events(stays: Stays) -> pl.DataFrame:
    """`stay_events` of all the shards, with `stay` a row of `stays.table`."""
    parts = stays.map(stay_events, "Reading events")
    firsts = np.cumsum([0, *(part.stays.height for part in stays.parts())])[:-1].tolist()
    return pl.concat(
        part.with_columns(pl.col("stay") + first) for part, first in zip(parts, firsts, strict=True)
    )


@dataclass(frozen=True)
class Tokens:
    """Each token's stay, hours since that began, and row in the vocabulary; by stay and then by time."""

    stays: int
    stay: Array
    hours: Array
    code: Array

    @property
    def lengths(self) -> Array:
        return np.bincount(self.stay, minlength=self.stays)

    def totals(self, tokens: int, weights: Array | None = None) -> Array:
        """Stays x tokens: how often each occurs, or the sum of its weights."""
        cells = np.bincount(self.stay * tokens + self.code, weights, self.stays * tokens)
        return cells.reshape(self.stays, tokens).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The known tokens, those of one variable side by side; and the quintiles of tests that have no range."""

    tokens: pl.DataFrame
    ranges: pl.DataFrame

    @classmethod
    def learn(cls, events: pl.DataFrame, stays: Stays, min_cell: int) -> Vocabulary:
        """From the `all_events` of training stays. A token that few patients have is left out."""
        least, patients = max(min_cell, LEAST_PATIENTS), pl.col("patient").n_unique()
        events = events.with_columns(patient=stays.table["key"].gather(events["stay"]))
        # Rounded, so that a cut is no one patient's exact value.
        cuts = {
            name: _value.quantile(i / len(QUINTILES), "lower").round_sig_figs(4)
            for i, name in enumerate(_CUTS, 1)
        }
        ranges = (
            events.filter(_level.is_null()).group_by("variable").agg(patients, pl.col("unit").max(), **cuts)
        )
        ranges = ranges.filter(pl.col("patient") >= least).select(_RANGES.names()).sort("variable")
        levels = _with_quintiles(events, ranges).drop_nulls("level").group_by("variable", "level")
        seen = levels.agg(patients).filter(pl.col("patient") >= least).collect()
        seen = seen.sort("patient", "variable", "level", descending=[True, False, False]).head(MOST_TOKENS)
        if seen.height < 2:
            raise Unsupported(
                f"The stays have too few lab results and drugs: vectors need two or more kinds that {least} "
                "training patients share."
            )
        tokens = _described(seen.sort("variable", "level"), stays.records.labels)
        return cls(tokens, ranges.join(tokens, on="variable", how="semi", maintain_order="left"))

    def __len__(self) -> int:
        return self.tokens.height

    @cached_property
    def variable(self) -> Array:
        """Each token's test or drug, numbered from 0."""
        return self.tokens["variable"].rle_id().to_numpy().astype(np.int64)

    @cached_property
    def is_drug(self) -> Array:
        return self.tokens["variable"].str.starts_with("drug:").to_numpy()

    def by_variable(self, totals: Array) -> Array:
        """Add up the columns of each test's levels."""
        return np.add.reduceat(totals, np.flatnonzero(np.diff(self.variable, prepend=-1)), axis=-1)

    def encode(self, events: pl.DataFrame, stays: int) -> Tokens:
        """Leave out unknown tokens, and any that recurs within an hour of its last kept copy."""
        known = self.tokens.select("variable", "level").with_row_index("code").lazy()
        # Another site may give a reference range where the training data had none.
        by_quintile = self.tokens.filter(_level.is_in(list(QUINTILES)).all().over("variable"))["variable"]
        own_level = _value.is_null() | ~pl.col("variable").is_in(by_quintile.implode())
        events = events.with_columns(level=pl.when(own_level).then(_level))
        coded = _with_quintiles(events, self.ranges).join(known, on=["variable", "level"])
        events = coded.select("stay", "hours", "code").sort("stay", "hours").collect()
        stay, code = (events[name].to_numpy().astype(np.int64) for name in ("stay", "code"))
        hours = events["hours"].to_numpy(writable=True)
        kept = np.empty(len(code), bool)
        _mark_first_in_hour(stay, hours, code, np.full(len(self), -1), kept)
        return Tokens(stays, stay[kept], hours[kept], code[kept])

    def in_order(self, tokens: Tokens, stays: pl.DataFrame, seed: int) -> Array:
        """The codes, with those of one instant ordered by a hash of the stay, the time and the token."""
        keys = mix(stay_keys(stays)[tokens.stay] ^ mix(tokens.hours.view(np.uint64)))
        draws = keyed_uniform(keys ^ text_keys(self.tokens["token"])[tokens.code], seed, "ties")
        later = (np.diff(tokens.stay, prepend=-1) != 0) | (np.diff(tokens.hours, prepend=-1) != 0)
        return np.take(tokens.code, np.argsort(np.cumsum(later) + 0.5 * draws, kind="stable"))

    def to_json(self) -> dict[str, Any]:
        return {
            "tokens": self.tokens.to_dict(as_series=False),
            "ranges": self.ranges.to_dict(as_series=False),
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Vocabulary:
        return cls(pl.DataFrame(saved["tokens"], _TOKENS), pl.DataFrame(saved["ranges"], _RANGES))


def _described(tokens: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    variable, is_drug = pl.col("variable"), pl.col("variable").str.starts_with("drug:")
    tests = labels.filter(pl.col("table") == "labs").group_by(variable="lab:" + pl.col("code"))
    tokens = tokens.join(tests.agg(pl.col("label").min()), on="variable", how="left", maintain_order="left")
    name = pl.coalesce("label", variable.str.replace("^[a-z]+:", ""))
    return tokens.with_columns(
        token=pl.when(is_drug).then(variable).otherwise(variable + ":" + _level),
        label=pl.when(is_drug).then(name).otherwise(name + ": " + _level.replace(QUINTILES)),
    ).select(_TOKENS.names())


def _with_quintiles(events: pl.DataFrame, ranges: pl.DataFrame) -> pl.LazyFrame:
    """Fill in the missing levels. A test in a unit that cannot be converted to the quintiles' gets none."""
    waiting = events.lazy().filter(_level.is_null())
    tests = waiting.select("variable", "unit").unique().collect()
    tests = tests.join(ranges.rename({"unit": "wanted"}), on="variable")
    changes = [
        conversion(variable.removeprefix("lab:"), unit or wanted, wanted or unit) or (None, None)
        for variable, unit, wanted in tests.select("variable", "unit", "wanted").iter_rows()
    ]
    tests = tests.hstack(pl.DataFrame(changes, dict.fromkeys(("factor", "offset"), pl.Float64), orient="row"))
    value = _value * pl.col("factor") + pl.col("offset")
    # A value that equals several cuts, as 15 does on the coma scale, takes the middle of the fifths that it fills.
    passed = pl.sum_horizontal(
        (value > pl.col(cut), value >= pl.col(cut))[side] for cut in _CUTS for side in (0, 1)
    )
    filled = waiting.join(tests.lazy().drop_nulls("factor"), on=["variable", "unit"], nulls_equal=True)
    filled = filled.with_columns(level=pl.lit(pl.Series(list(QUINTILES))).gather(passed // 2))
    return pl.concat([events.lazy().drop_nulls("level"), filled.select(events.columns)])


@kernel
def _mark_first_in_hour(stay: Array, hours: Array, code: Array, last_kept: Array, kept: Array) -> None:
    for event in range(len(code)):
        last = last_kept[code[event]]
        kept[event] = last < 0 or stay[last] != stay[event] or hours[event] - hours[last] >= _REPEAT_HOURS
        if kept[event]:
            last_kept[code[event]] = event
