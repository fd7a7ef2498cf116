"""The conditions and lab tests that simulated patients have.

Each condition has an ICD-9-CM and an ICD-10-CM code that fall in one CCS group, which no other condition
shares. Rates and ranges are plausible, not measured.
"""

from collections.abc import Iterable
from importlib.resources import files

import numpy as np
import polars as pl

from phenoloom.runtime.arrays import Array


def read_data(name: str) -> pl.DataFrame:
    """One of the simulator's own tables."""
    content = (files("phenoloom.simulate") / "data" / name).read_bytes()
    return pl.read_csv(content, infer_schema_length=None)


# `frequency` is relative, at age 65; it is 0 for a condition that only another planted part writes.
# `per_decade` is the rate ratio for ten more years of age.
CONDITIONS = read_data("conditions.csv").with_columns(variable=pl.format("ccs:{}", "ccs"))
LABS = read_data("labs.csv")


def _numbers(known: pl.Series, names: Iterable[str]) -> Array:
    order = known.to_list()
    return np.array([order.index(name) for name in names], dtype=np.int64)


def condition_numbers(*names: str) -> Array:
    return _numbers(CONDITIONS["condition"], names)


def lab_numbers(*names: str) -> Array:
    return _numbers(LABS["test"], names)


def lab_results(tests: Array, z: Array) -> pl.DataFrame:
    """Results that lie `z` standard deviations from normal, on the log scale for a skewed test."""
    skewed = LABS["skewed"].to_numpy()
    low, high = (np.where(skewed, np.log(LABS[end]), LABS[end]) for end in ("low", "high"))
    # The reference range holds 90% of healthy results.
    scaled = ((low + high) / 2)[tests] + z * ((high - low) / 3.29)[tests]
    value = np.exp(scaled, out=np.abs(scaled), where=skewed[tests])
    results = LABS[tests].with_columns(value=pl.Series(value).round_sig_figs(3))
    return results.select("test", "value", "unit", "low", "high")
