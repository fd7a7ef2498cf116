"""What factors and subgroups track: how much of each is explained by age, record length, site and so on."""

import re
from collections.abc import Mapping

import numpy as np
import polars as pl

from phenoloom.evaluate.group_table import merge_rare_levels
from phenoloom.features.splines import natural_spline
from phenoloom.records.schema import EXTRA, TimeKind, years_between
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator

# A number or a category for each row; or a matrix of rows x tests, such as which were ordered.
type Covariates = Mapping[str, pl.Series | Array]

TESTS_ORDERED = "Which tests were ordered"
_SAMPLE = 20_000
_MOST_COLUMNS, _ROWS_PER_COLUMN = 30, 20
_PLACE = re.compile(r"(care_?)?(site|unit)|hospital|ward|cent(re|er)|clinic|practice|facility|icu_?type")
_TABLE = {"number": pl.Int64, "covariate": pl.String, "r2": pl.Float64, "low": pl.Float64, "high": pl.Float64}


def usual_covariates(rows: pl.DataFrame, time_kind: TimeKind, at: pl.Expr) -> dict[str, pl.Series | Array]:
    """Age at a time, sex, record length, calendar time, and each of the user's columns that names a place.

    `rows` holds the columns of `Records.patients`. A study adds its own, such as `TESTS_ORDERED`.
    """
    columns = {"Age": years_between(pl.col("birth"), at), "Sex": pl.col("sex")}
    if time_kind != "none":
        columns["Record length"] = years_between(pl.col("start"), pl.col("end"))
    if time_kind == "calendar":
        columns["Calendar time"] = at.dt.epoch("d")
    for name in rows.columns:
        if name.startswith(EXTRA) and names_a_place(name.removeprefix(EXTRA)):
            columns[f"Site or unit ({name.removeprefix(EXTRA)})"] = pl.col(name).cast(pl.String)
    return {column.name: column for column in rows.select(**columns)}


def names_a_place(column: str) -> bool:
    return bool(_PLACE.fullmatch(re.sub(r"^(first|last)_|[_ ]?(id|name|code)$", "", column.lower())))


def tracking(values: Array, covariates: Covariates, seed: int = 0) -> pl.DataFrame:
    """The share of each column's variance that each covariate explains alone, with a 95% interval.

    It is the adjusted R² on a spline, on categories, or on a matrix's main components. Columns count from 1;
    `number` is null for all of them together. A covariate that does not vary is left out.
    """
    rows = np.sort(generator(seed, "tracking").permutation(len(values))[:_SAMPLE])
    sample = np.asarray(values[rows], dtype=float)
    centred = sample - sample.mean(axis=0)
    found = []
    for name, covariate in covariates.items():
        basis = _basis(_design(covariate[rows]))
        if basis.shape[1]:
            errors = (centred - basis @ (basis.T @ centred)) ** 2
            pairs = [
                (errors.sum(axis=1), (centred**2).sum(axis=1)),
                *zip(errors.T, centred.T**2, strict=True),
            ]
            found += [(i or None, name, *_explained(*pair, basis.shape[1])) for i, pair in enumerate(pairs)]
    return pl.DataFrame(found, schema=_TABLE, orient="row").fill_nan(None)


def memberships(groups: Array) -> Array:
    """A 0/1 column for each group, so that `tracking` serves subgroups as it does factors."""
    return np.asarray(groups[:, None] == np.arange(groups.max() + 1))


def _design(covariate: pl.Series | Array) -> Array:
    if not isinstance(covariate, pl.Series):
        if covariate.ndim == 2:
            return np.asarray(covariate, dtype=float)
        covariate = pl.Series(covariate)
    if not covariate.dtype.is_numeric():
        levels = merge_rare_levels(covariate, least=5, most=_MOST_COLUMNS).fill_null("")
        return memberships(levels.rank("dense").to_numpy()).astype(float)
    values = covariate.cast(pl.Float64).fill_nan(None)
    # Ranks, so that a few very long records do not decide the fit.
    ranks = (values.rank() / len(values)).fill_null(0.5).to_numpy()
    spline = natural_spline(ranks, np.linspace(0.05, 0.95, 5))
    return np.column_stack([spline, values.is_null().to_numpy()])


def _basis(design: Array) -> Array:
    """Orthonormal columns for the design's main directions, few enough not to fit noise."""
    centred = design - design.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    most = min(_MOST_COLUMNS, max(1, len(design) // _ROWS_PER_COLUMN))
    kept = np.flatnonzero(variances > 1e-9 * len(design))[-most:]
    return np.asarray(centred @ (axes[:, kept] / np.sqrt(variances[kept])))


def _explained(errors: Array, deviations: Array, columns: int) -> tuple[float, float, float]:
    """Adjusted R² from each row's squared error and deviation. Its interval is by the delta method."""
    n, variance = len(errors), deviations.mean()
    if variance < 1e-24 or n <= columns + 1:
        return np.nan, np.nan, np.nan
    unexplained = errors.mean() / variance
    r2 = 1 - unexplained * (n - 1) / (n - columns - 1)
    margin = 1.96 * ((unexplained * deviations - errors) / variance).std() / np.sqrt(n)
    r2, low, high = np.clip([r2, r2 - margin, max(r2, 0) + margin], 0, 1).round(3)
    return float(r2), float(low), float(high)
