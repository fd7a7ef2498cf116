"""How much of a saved model's variables new data has, and how far they have moved."""

import polars as pl

from phenoloom.report.charts.curves import points
from phenoloom.report.page import Figure, Finding, Section, Table
from phenoloom.report.wording import listing
from phenoloom.results.data import ResultData
from phenoloom.results.disclosure import Counts
from phenoloom.results.draft import Draft
from phenoloom.runtime.errors import InputError

_LEAST_COVERAGE = 0.5
_LARGE_SHIFT = 0.5  # standard deviations


def add_drift(draft: Draft, variables: pl.DataFrame, patients: int) -> None:
    """Refuse data that shares too little with the model; otherwise publish coverage and drift.

    `variables` has a row for each of the model's: variable, label, saved_share (of training patients who had
    it; save it rounded, or it gives a count away) and patients (who have it here, of the given number).
    Measured variables also have saved_mean, saved_sd and mean, on one scale. Stays may stand for patients.
    """
    saved, share, seen = pl.col("saved_share"), pl.col("patients") / patients, pl.col("patients") > 0
    # Only a variable that this many patients would almost surely show can be called missing.
    lacking = ~seen & ((1 - saved) ** patients < 0.01)
    had, lacked = variables.select(had=saved.filter(seen).sum(), lacked=saved.filter(lacking).sum()).row(0)
    coverage = had / (had + lacked) if lacked else 1.0
    if not variables.select(seen.any()).item() or coverage < _LEAST_COVERAGE:
        missing = variables.filter(~seen).sort("saved_share", "variable", descending=[True, False])
        raise InputError(
            f"This data shares too little with the model: it lacks {missing.height:,} of the model's "
            f"{variables.height:,} variables, among them {listing(missing['variable'].head(8))}. Check that it "
            "has the same kinds of events, under the same names, code systems and units."
        )
    shift = (share - saved) / ((share * (1 - share) + saved * (1 - saved)) / 2).sqrt().clip(0.05)
    table = variables.with_columns(share=share, share_shift=shift)
    moved = _is_large("share_shift", pl.lit(patients), draft.min_cell)
    if "mean" in table.columns:
        table = table.with_columns(mean_shift=(pl.col("mean") - pl.col("saved_mean")) / pl.col("saved_sd"))
        moved |= _is_large("mean_shift", pl.col("patients"), draft.min_cell)
    derived = [name for name in ("share", "share_shift", "mean", "mean_shift") if name in table.columns]
    # `moved` stays where a count is hidden: a common variable that almost no one has here has moved most.
    draft.table("drift", table.with_columns(moved=moved), Counts("patients", of=patients, derived=derived))
    draft.metrics["coverage"] = coverage if patients >= draft.min_cell else None


def _is_large(shift: str, patients: pl.Expr, min_cell: int) -> pl.Expr:
    """Large, and over four standard errors: with few patients and many variables, chance gives large shifts."""
    size = pl.col(shift).fill_nan(None).abs()
    return ((size > _LARGE_SHIFT) & (size * patients.sqrt() > 4) & (patients >= min_cell)).fill_null(False)


def _by_shift(result: ResultData) -> pl.DataFrame:
    shift = pl.max_horizontal(pl.col("^.*_shift$").abs())
    table = result.tables["drift"].with_columns(shift=shift).filter(pl.col("moved") | shift.is_not_null())
    return table.sort("moved", "shift", "variable", descending=[True, True, False], nulls_last=True)


def drift_findings(result: ResultData) -> list[Finding]:
    if "drift" not in result.tables or (coverage := result.metrics["coverage"]) is None:
        return []
    moved = _by_shift(result).filter("moved")
    text = f"This data has {coverage:.0%} of the model's variables, weighted by how common each was."
    if moved.height:
        text += (
            f" {moved.height:,} of them moved by over half a standard deviation, most of all "
            f"{listing(moved['label'].head(3))}."
        )
    else:
        text += " None has clearly moved by more than half a standard deviation."
    return [Finding(text, "caution" if moved.height or coverage < 0.9 else "good")]


def drift_section(result: ResultData) -> Section | None:
    if "drift" not in result.tables or not (table := _by_shift(result))["share"].count():
        return None
    table = table.with_columns(pl.col("saved_share", "share") * 100)
    headings = {
        "label": "Variable",
        "saved_share": "Had it in the study, %",
        "share": "Have it here, %",
        "share_shift": "Shift in how common, SD",
        "mean_shift": "Shift in mean, SD",
    }
    rows = table.select(
        pl.col(name).alias(heading) for name, heading in headings.items() if name in table.columns
    )
    titles = headings["saved_share"], headings["share"]
    chart = points(
        table.drop_nulls("share").head(1000), "saved_share", "share", *titles, label="label", diagonal=True
    )
    caption = "Each dot is a variable. Dots far from the dashed line are recorded more, or less, often here."
    return Section(
        "Does this data resemble the study's?",
        [
            Figure("drift", "How common each variable is", chart, caption),
            Table(
                "Variables, by how far they moved",
                rows,
                "A shift over 0.5 is large. A dash hides a small count.",
                "drift",
            ),
        ],
    )
