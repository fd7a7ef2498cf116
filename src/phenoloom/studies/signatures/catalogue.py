"""The tables that describe each signature: its weights, its leading variables, its name and its spread."""

import numpy as np
import polars as pl

from phenoloom.results.disclosure import Counts
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.studies.signatures.model import Sources

PLOTTED = 0.975  # of a signature's length
MOST_PLOTTED = 40
_NAMED, _WORTH_NAMING = 3, 0.4  # of the leading weight
_LONGEST_LABEL = 32
_BIN = 0.2  # of expression


def add_catalogue(draft: Draft, sources: Sources, expressions: Array) -> Array:
    """Publish the tables and names, and return how many variables each plot needs.

    `expressions` has one row for each patient.
    """
    variables, weights = sources.curves.variables, sources.mixing.T.astype(np.float64)
    factor, column = np.indices(weights.shape, np.int32).reshape(2, -1)
    loadings = variables.select("variable", "label")[column]
    draft.table(
        "loadings",
        loadings.select(
            pl.Series("factor", factor + 1), pl.all(), weight=pl.Series(weights.ravel()).round(5)
        ),
    )
    order = np.argsort(-np.abs(weights), axis=1, kind="stable")
    held = np.square(np.take_along_axis(weights, order, axis=1)).cumsum(axis=1)
    needed = 1 + (held < PLOTTED**2 * held[:, -1:]).sum(axis=1)
    row, rank = np.nonzero(np.arange(MOST_PLOTTED) < needed[:, None])
    leading = _in_own_units(sources, row, order[row, rank])
    draft.names["factor"] = _names(leading)
    draft.table("signatures", leading.drop("kind"))
    bins = [
        (number, *each)
        for number, column in enumerate(expressions.T, 1)
        for each in _bins(column, draft.min_cell)
    ]
    draft.table(
        "expression",
        pl.DataFrame(bins, ["factor", "low", "high", "patients"], orient="row"),
        Counts("patients"),
    )
    return np.asarray(needed)


def _in_own_units(sources: Sources, factor: Array, column: Array) -> pl.DataFrame:
    """What one unit of expression does to each variable."""
    weight, kind = sources.mixing[column, factor].astype(np.float64), pl.col("kind")
    change = pl.lit(pl.Series(weight * sources.scale[column]))
    is_share = kind.is_in(["drug", "trait"])
    return sources.curves.variables[column].select(
        pl.Series("factor", factor + 1),
        "variable",
        "label",
        "kind",
        weight=pl.Series(weight).round(5),
        change=pl.when(kind == "code")
        .then(10**change)
        .when(is_share)
        .then(100 * change)
        .otherwise(change)
        .round_sig_figs(3),
        unit=pl.when(kind == "code")
        .then(pl.lit("×"))
        .when(is_share)
        .then(pl.lit("points"))
        .otherwise("unit"),
    )


def _names(leading: pl.DataFrame) -> dict[int, str]:
    size = pl.col("weight").abs()
    named = leading.filter(size >= _WORTH_NAMING * size.max().over("factor"))
    # A bare code means little to a reader, so words come first.
    named = named.sort("factor", pl.col("label") == pl.col("variable"), maintain_order=True)
    words: dict[int, list[str]] = {}
    for factor, label, kind, weight in named.select("factor", "label", "kind", "weight").rows():
        words.setdefault(factor, []).append(_phrase(label, kind, weight > 0))
    return {factor: "; ".join(phrases[:_NAMED]) for factor, phrases in words.items()}


def _phrase(label: str, kind: str, raised: bool) -> str:
    if kind == "age":
        return "older" if raised else "younger"
    if (kind, label) == ("trait", "Female"):
        return "female" if raised else "male"
    if len(label) > _LONGEST_LABEL:
        label = label[:_LONGEST_LABEL].rsplit(" ", 1)[0].rstrip(",;") + "…"
    lowered = {"lab": "low ", "trait": "not "}.get(kind, "less ")
    return ("high " if kind == "lab" else "") + label if raised else lowered + label


def _bins(values: Array, min_cell: int) -> list[tuple[float, float, int]]:
    """Steps of a fixed grid, joined until none is small. The outermost patients count in the end bins."""
    ordered = np.sort(values)
    outer = min(min_cell - 1, (len(values) - 1) // 2)
    steps = np.floor(ordered.clip(ordered[outer], ordered[-1 - outer]) / _BIN).astype(np.int64)
    bins, low, held, left = [], steps[0], 0, len(values)
    for step, count in zip(*np.unique(steps, return_counts=True), strict=True):
        held, left = held + count, left - count
        if not left or min(held, left) >= min_cell:
            bins.append((round(low * _BIN, 1), round((step + 1) * _BIN, 1), int(held)))
            low, held = step + 1, 0
    return bins
