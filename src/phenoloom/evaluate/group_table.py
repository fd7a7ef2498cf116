"""What sets groups apart: each characteristic by group, with a test, an effect size and a q-value."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import chdtrc

from phenoloom.runtime.arrays import Array

MOST_LEVELS = 12
OTHER, NOT_KNOWN = "Other", "Not known"
_TESTS = {"variable": pl.String, "test": pl.String, "effect": pl.Float64, "p": pl.Float64}
_CELLS = {
    **{"variable": pl.String, "level": pl.String, "subgroup": pl.Int64, "size": pl.Int64, "count": pl.Int64},
    **dict.fromkeys(("share", "median", "q1", "q3", "smd", "correlation"), pl.Float64),
}


class GroupTable(NamedTuple):
    """`tests` has a row for each variable, and `cells` one for each variable, level and group.

    `effect` is Cramér's V or the root of epsilon squared; both run from 0 to 1. `smd` is the standardised
    difference between a group and everyone else, and `correlation` is Spearman's with being in the group.
    A number has no `level`; a yes/no variable has the one level "Yes".
    """

    tests: pl.DataFrame
    cells: pl.DataFrame


def group_table(variables: pl.DataFrame, groups: Array, least: int = 1) -> GroupTable:
    """Compare the columns between groups, which count from 0 here and from 1 in the tables.

    Numbers get a Kruskal-Wallis test; text, Booleans and 0/1 numbers a chi-squared test. Levels of fewer than
    `least` rows are merged, and a variable in which fewer than that differ from the rest is left out.
    """
    sizes = np.bincount(groups)
    tests, cells = [], []
    for variable, column in _informative(variables, least):
        name, compare = ("Kruskal-Wallis", _numbers) if column.dtype.is_float() else ("chi-squared", _levels)
        effect, p, rows = compare(column, groups, sizes, least)
        tests.append({"variable": variable, "test": name, "effect": effect, "p": p})
        cells += [{"variable": variable, **row} for row in rows if row["size"]]
    table = pl.DataFrame(tests, schema=_TESTS)
    table = table.with_columns(q=pl.Series(benjamini_hochberg(table["p"].to_numpy())))
    return GroupTable(table, pl.DataFrame(cells, schema=_CELLS).fill_nan(None))


def benjamini_hochberg(p: Array) -> Array:
    """The q-value of each p-value. NaN is no test, and stays NaN."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    scaled = p[order] * len(order) / np.arange(1, len(order) + 1)
    q = np.full(len(p), np.nan)
    q[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return q


def three_figures(values: Array) -> Array:
    return np.array([float(f"{value:.3g}") for value in values])


def merge_rare_levels(column: pl.Series, least: int, most: int = MOST_LEVELS) -> pl.Series:
    """Text in which all but the commonest levels are "Other". A rare level could name a patient."""
    text = column.cast(pl.String).rename("level")
    counts = text.drop_nulls().value_counts().sort("count", "level", descending=[True, False])
    kept = counts.filter(pl.col("count") >= least)["level"].head(most)
    merged = pl.when(text.is_in(kept.implode()) | text.is_null()).then(text).otherwise(pl.lit(OTHER))
    return pl.select(merged.alias(column.name)).to_series()


def _informative(variables: pl.DataFrame, least: int) -> Iterator[tuple[str, pl.Series]]:
    for named in variables:
        column = named.alias("value")  # Polars would take a name such as "*" for a pattern.
        if column.dtype.is_numeric():
            column = column.cast(pl.Float64).fill_nan(None)
            if column.drop_nulls().is_in([0.0, 1.0]).all():
                column = column.cast(pl.Boolean)
        elif column.dtype != pl.Boolean:
            column = merge_rare_levels(column, least)
        counts = column.drop_nulls().unique_counts().to_numpy()
        if counts.sum() - counts.max(initial=0) >= max(least, 1):
            yield named.name, column


def _numbers(
    column: pl.Series, groups: Array, sizes: Array, least: int
) -> tuple[float, float, list[dict[str, Any]]]:
    values, groups = column.drop_nulls().to_numpy(), groups[column.is_not_null().to_numpy()]
    ranks = column.drop_nulls().rank().to_numpy()
    known = np.bincount(groups, minlength=len(sizes))
    scores = (ranks - ranks.mean()) / ranks.std()
    totals = np.bincount(groups, scores, len(sizes))
    # Standardising the mid-ranks corrects for ties.
    explained = (totals[known > 0] ** 2 / known[known > 0]).sum() / len(values)
    p = chdtrc(np.count_nonzero(known) - 1, (len(values) - 1) * explained) if known.max() < len(values) else 1
    rows = []
    for group, size in enumerate(sizes):
        row: dict[str, Any] = {"subgroup": group + 1, "size": size}
        inside, outside = values[groups == group], values[groups != group]
        if len(inside) >= max(least, 1):
            row["q1"], row["median"], row["q3"] = three_figures(np.quantile(inside, [0.25, 0.5, 0.75]))
        if min(len(inside), len(outside)) >= max(least, 2):
            spread = np.sqrt((inside.var(ddof=1) + outside.var(ddof=1)) / 2) or values.std(ddof=1)
            row["smd"] = (inside.mean() - outside.mean()) / spread
            row["correlation"] = totals[group] / np.sqrt(len(inside) * len(outside))
        rows.append(row)
    return float(np.sqrt(explained)), float(p), rows


def _levels(
    column: pl.Series, groups: Array, sizes: Array, _least: int
) -> tuple[float, float, list[dict[str, Any]]]:
    if column.dtype == pl.Boolean:
        levels, codes = ["Yes", "No"], (~column).cast(pl.Int64)
    else:
        levels, codes = column.drop_nulls().unique().sort().to_list(), column.rank("dense").cast(pl.Int64) - 1
    cell = codes.fill_null(len(levels)).to_numpy() * len(sizes) + groups
    counts = np.bincount(cell, minlength=(len(levels) + 1) * len(sizes)).reshape(-1, len(sizes))
    effect, p = chi_squared(counts[:-1])
    if column.has_nulls():
        levels.append(NOT_KNOWN)
    elif column.dtype == pl.Boolean:
        levels.pop()
    rows = [
        {
            "level": level,
            "subgroup": group + 1,
            **_proportion(int(count), int(size), int(each.sum()), len(groups)),
        }
        for level, each in zip(levels, counts, strict=False)
        for group, (count, size) in enumerate(zip(each, sizes, strict=True))
    ]
    return effect, p, rows


def chi_squared(counts: Array) -> tuple[float, float]:
    """Cramér's V and Pearson's p-value for a table, without its empty rows and columns."""
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    if min(counts.shape) < 2:
        return 0.0, 1.0
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    statistic = ((counts - expected) ** 2 / expected).sum()
    p = chdtrc((counts.shape[0] - 1) * (counts.shape[1] - 1), statistic)
    return float(np.sqrt(statistic / (counts.sum() * (min(counts.shape) - 1)))), float(p)


def _proportion(count: int, size: int, total: int, everyone: int) -> dict[str, Any]:
    row: dict[str, Any] = {"size": size, "count": count, "share": count / size if size else None}
    if 0 < size < everyone and 0 < total < everyone:
        inside, outside, overall = count / size, (total - count) / (everyone - size), total / everyone
        variance = overall * (1 - overall)
        # Where a level is all or nothing on both sides, the overall variance keeps the difference finite.
        pooled = (inside * (1 - inside) + outside * (1 - outside)) / 2 or variance
        row["smd"] = (inside - outside) / np.sqrt(pooled)
        row["correlation"] = (inside - outside) * np.sqrt(size * (everyone - size) / variance) / everyone
    return row
