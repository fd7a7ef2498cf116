"""Characteristics by subgroup: the tables, and their part of the report."""

from typing import Any

import numpy as np
import polars as pl

from phenoloom.evaluate.group_table import group_table
from phenoloom.report.page import Section, Table
from phenoloom.report.wording import DASH
from phenoloom.results.data import ResultData
from phenoloom.results.disclosure import Counts, hide_small
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array

_MOST_ROWS = 60


def add_characteristics(
    draft: Draft,
    variables: pl.DataFrame,
    groups: Array,
    name: str = "characteristics",
    threshold: float = 1e-4,
) -> None:
    """Publish `name` and `name`_tests. Columns are headed as readers should see them; groups count from 0.

    `threshold` is the fixed level of significance that stands beside the q-values.
    """
    tests, cells = group_table(variables, groups, draft.min_cell)
    parts = [_hidden(part, draft.min_cell) for part in cells.partition_by("variable", maintain_order=True)]
    cells = pl.concat([cells.clear(), *parts])
    # A contrast with everyone else, or an exact test, would be an equation for the hidden counts.
    gone = pl.col("size").is_null() | (pl.col("level").is_not_null() & pl.col("count").is_null())
    coarse = pl.col("variable").is_in(cells.filter(gone)["variable"].implode())
    contrasts = pl.col("smd", "correlation")
    rounded = pl.when(~coarse).then(contrasts.round(3)).when(~gone).then(contrasts.round(1)).name.keep()
    draft.table(name, cells.with_columns(rounded))
    chances = pl.col("p", "q")
    tests = tests.with_columns(
        pl.when(coarse).then(pl.col("effect").round(1)).otherwise(pl.col("effect").round(3)),
        pl.when(coarse)
        .then(10 ** chances.log10().ceil().clip(-6))
        .otherwise(chances.round_sig_figs(2))
        .name.keep(),
        below_threshold=pl.col("p") < threshold,
        rounded_up=coarse,
    )
    draft.table(f"{name}_tests", tests)
    draft.facts[name] = {"threshold": threshold}


def _hidden(cells: pl.DataFrame, min_cell: int) -> pl.DataFrame:
    """One variable's cells. A level adds up over the subgroups, and several levels add up to a subgroup."""
    sums = [["level"], ["subgroup"]] if cells["level"].n_unique() > 1 else [["level"]]
    sizes = Counts("size", sums=[["level"]], derived=["median", "q1", "q3"])
    return hide_small(cells, min_cell, sizes, Counts("count", of="size", sums=sums, derived=["share"]))


def characteristics_table(
    result: ResultData, name: str = "characteristics", title: str = "Characteristics of each subgroup"
) -> Table | None:
    """A row for each variable and level, and a column for each subgroup. Of many, the largest effects."""
    if name not in result.tables or result.tables[name].is_empty():
        return None
    tests, cells = result.tables[f"{name}_tests"], result.tables[name]
    shown = (
        tests
        if tests.height <= _MOST_ROWS
        else tests.sort("effect", descending=True, maintain_order=True).head(_MOST_ROWS)
    )
    by_variable = cells.join(shown, on="variable", how="semi").partition_by("variable", as_dict=True)
    rows = [
        {
            "Characteristic": test["variable"] if level in (None, "Yes") else f"{test['variable']}: {level}",
            **{result.name("subgroup", cell["subgroup"]): _cell(cell) for cell in part.iter_rows(named=True)},
            "Effect size": test["effect"],
            "q": _q_value(test),
        }
        for test in shown.iter_rows(named=True)
        for (level,), part in by_variable[(test["variable"],)].group_by("level", maintain_order=True)
    ]
    caption = (
        "Numbers are medians with quartiles; the rest are counts with percentages. The effect size runs "
        "from 0 (no difference between subgroups) to 1, and about 0.1, 0.3 and 0.5 are small, medium and "
        "large. q is the p-value of a Kruskal-Wallis or chi-squared test, corrected for the number of "
        f"tests; a star marks p < {np.format_float_positional(result.facts[name]['threshold'])}. A dash "
        "hides a small count, or one that would give it away. What went into the clustering differs between "
        "subgroups by construction."
    )
    if shown.height < tests.height:
        caption += f" These are the {shown.height} largest effects of {tests.height:,}."
    return Table(title, pl.DataFrame(rows, infer_schema_length=None), caption, file=name)


def characteristics_section(result: ResultData) -> Section | None:
    table = characteristics_table(result)
    return Section("Who is in each subgroup", [table]) if table else None


def _cell(cell: dict[str, Any]) -> str:
    if cell["median"] is not None:
        return "{median:,g} ({q1:,g} to {q3:,g})".format(**cell)
    return DASH if cell["count"] is None else f"{cell['count']:,} ({cell['share']:.0%})"


def _q_value(test: dict[str, Any]) -> str:
    q = "< 0.001" if test["q"] < 0.001 else f"≤ {test['q']:g}" if test["rounded_up"] else f"{test['q']:g}"
    return f"{q} *" if test["below_threshold"] else q
