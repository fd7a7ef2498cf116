"""Which patterns of different studies pick out the same patients."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import polars as pl
from scipy.special import ndtr

from phenoloom.cohorts.cohort import among
from phenoloom.evaluate.group_table import benjamini_hochberg
from phenoloom.evaluate.intervals import Z
from phenoloom.evaluate.matching import correlations
from phenoloom.features.demographics import age_sex_terms, demographics
from phenoloom.records.store import Records
from phenoloom.results.data import ResultData
from phenoloom.results.patients import parts
from phenoloom.runtime.arrays import Array

_FEWEST_PATIENTS = 30
_MOST_PATIENTS = 20_000  # enough to fix a correlation within 0.015
_MOST_PAIRS = 500
_SCHEMA = pl.Schema({
    **{f"{side}_{part}": pl.Int64 if part == "number" else pl.String
       for side in ("first", "second") for part in ("study", "kind", "number")},
    **dict.fromkeys(("correlation", "low", "high", "p"), pl.Float64),
})  # fmt: skip


def _patterns(result: ResultData, people: pl.DataFrame) -> pl.DataFrame:
    """One row for each of them, and a column such as `factor 3`, `subgroup 2` or `risk 0` for each pattern."""
    scores = pl.concat(part.filter(among(people)) for part in parts(result.patients, "scores"))
    if "lead" in scores.columns:
        scores = scores.filter(pl.col("lead") == pl.col("lead").min())
    columns = [
        pl.col(f"factor_{number}").alias(f"factor {number}")
        for number in result.names.get("factor", {})
        if f"factor_{number}" in scores.columns
    ]
    if "subgroup" in scores.columns:
        numbers = scores["subgroup"].drop_nulls().unique().sort()
        columns += [(pl.col("subgroup") == number).alias(f"subgroup {number}") for number in numbers]
    if "risk" in scores.columns:
        columns.append(pl.col("risk").alias("risk 0"))
    return scores.group_by("patient_id").agg(
        column.cast(pl.Float64).fill_nan(None).mean() for column in columns
    )


def _beyond_age_and_sex(
    people: pl.DataFrame, patterns: pl.DataFrame, min_cell: int
) -> tuple[list[str], Array]:
    """The names, and the residuals (patterns x people), of the patterns that vary in enough of these people."""
    values = (
        people.select("patient_id")
        .join(patterns, on="patient_id", how="left", maintain_order="left")
        .drop("patient_id")
    )
    values = values.fill_null(strategy="mean").fill_null(0)
    names = [column.name for column in values if (column != column.median()).sum() >= min_cell]
    matrix = values.select(names).to_numpy().reshape(len(people), len(names))
    design = np.column_stack([np.ones(len(people)), age_sex_terms(people)])
    return names, (matrix - design @ np.linalg.lstsq(design, matrix)[0]).T


def overlap(studies: Mapping[str, ResultData], records: Records, min_cell: int) -> pl.DataFrame:
    """The strongest correlations between two studies' patterns, over the patients in both, at equal age and sex."""
    scored = {
        name: pl.concat(part.select("patient_id").unique() for part in parts(result.patients, "scores"))
        for name, result in studies.items()
        if "scores" in result.patients
    }
    everyone = demographics(records.patients, pl.col("start"))
    pairs = [pl.DataFrame(schema=_SCHEMA)]
    for both in combinations(scored, 2):
        people = everyone.filter(among(scored[name]) for name in both).head(_MOST_PATIENTS)
        if len(people) < max(_FEWEST_PATIENTS, min_cell):
            continue
        (rows, first), (columns, second) = (
            _beyond_age_and_sex(people, _patterns(studies[name], people), min_cell) for name in both
        )
        if rows and columns:
            names = pl.DataFrame(
                [(both[0], *row.split(), both[1], *column.split()) for row in rows for column in columns],
                list(_SCHEMA)[:6],
                orient="row",
            )
            pairs.append(
                names.hstack(_fisher(correlations(first, second).ravel(), len(people))).cast(_SCHEMA)
            )
    table = pl.concat(pairs)
    table = table.with_columns(q=benjamini_hochberg(table["p"].to_numpy()))
    table = table.sort(pl.col("correlation").abs(), descending=True, maintain_order=True).head(_MOST_PAIRS)
    # Rounded, so that the intervals and p-values do not give the number of patients in both.
    return table.with_columns(
        pl.col("correlation", "low", "high").round(2), pl.col("p", "q").round_sig_figs(1)
    )


def _fisher(correlation: Array, patients: int) -> pl.DataFrame:
    z = np.arctanh(correlation.clip(-0.999999, 0.999999))
    error = 1 / np.sqrt(patients - 3 - 5)  # Age and sex take five degrees of freedom.
    limits = {"low": np.tanh(z - Z * error), "high": np.tanh(z + Z * error)}
    return pl.DataFrame({"correlation": correlation, **limits, "p": 2 * ndtr(-np.abs(z) / error)})
