"""What each source adds to the forest's prediction: on average, by expression, and beside what came later."""

from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl
from scipy.special import ndtr

from phenoloom.cohorts.outcome_window import days_from
from phenoloom.evaluate.calibration import safe_edges
from phenoloom.evaluate.discrimination import Outcomes
from phenoloom.evaluate.group_table import benjamini_hochberg
from phenoloom.evaluate.intervals import Z
from phenoloom.features.cross_sections import Curves
from phenoloom.records.store import Records, Shard
from phenoloom.results.disclosure import Counts
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.frames import Frames
from phenoloom.studies.signatures.learners import RiskModel
from phenoloom.studies.signatures.model import factor_columns, factor_values

PLOTTED = 6  # sources, those with the most attribution
_BINS = 12
_LISTED = 5  # later diagnoses for each


def _attributed(forest: RiskModel, scores: pl.DataFrame) -> tuple[pl.DataFrame, Array]:
    """Some patients' attributions, and the sums that their means, deviations and correlations are made of."""
    values = forest.fit.attributions(factor_values(scores)).astype(np.float32)
    a, x = values.astype(np.float64), factor_values(scores).astype(np.float64)
    sums = [(term**power).sum(axis=0) for term in (a.clip(0), a.clip(None, 0), a, x) for power in (1, 2)]
    table = scores.select("patient_id", "date").hstack(factor_columns(values))
    return table, np.array([np.full(a.shape[1], len(a)), (a * x).sum(axis=0), *sums])


def add_attribution(draft: Draft, forest: RiskModel, scores: Frames) -> tuple[Frames, Array]:
    """Publish the polarity-specific means. Returns the attributions, and the sources (from 0) by their size.

    `direction` is the correlation of attribution with expression: above 0, more of the source raises risk.
    """
    attributions, parts = Frames.beside(
        lambda place: _attributed(forest, scores[place]), range(len(scores)), "Attribution"
    )
    draft.patients["attributions"] = attributions
    sums = np.sum(parts, axis=0)
    patients = sums[0, 0]
    product, means, squares = (each / max(patients, 1) for each in (sums[1], sums[2::2], sums[3::2]))
    deviations = np.sqrt((squares - means**2).clip(0))
    columns: dict[str, Array] = {"factor": np.arange(1, sums.shape[1] + 1)}
    columns |= {"mean_positive": means[0], "mean_negative": means[1]}
    for at, name in enumerate(("mean_positive", "mean_negative")):
        margin = Z * deviations[at] / np.sqrt(max(patients, 1))
        columns |= {f"{name}_low": means[at] - margin, f"{name}_high": means[at] + margin}
    spread, together = deviations[2] * deviations[3], product - means[2] * means[3]
    varies = (deviations[2:] ** 2 > 1e-12 * squares[2:]).all(axis=0)  # by more than rounding
    columns["direction"] = np.divide(together, spread, out=np.zeros_like(spread), where=varies)
    if patients >= draft.min_cell:
        draft.table("attribution", pl.DataFrame(columns))
    return attributions, np.argsort(means[1] - means[0], kind="stable")[:PLOTTED]


def add_binned(draft: Draft, evaluated: Frames, attributions: Frames, factors: Array) -> dict[int, Array]:
    """Publish bins of each source's expression. Return, by source, who is in those where more of it adds risk."""
    plotted = [f"factor_{factor + 1}" for factor in factors]
    scores = evaluated.gather(lambda rows: rows.select("label", "weight", *plotted))
    attributed = attributions.gather(lambda rows: rows.select(plotted))
    labelled = np.flatnonzero(scores["label"].is_not_null().to_numpy())
    outcomes = Outcomes.of(scores["label"].fill_null(0).to_numpy(), scores["weight"].to_numpy())
    rows, raising = [], {}
    for factor in (factors + 1).tolist():
        expression, attribution = (each[f"factor_{factor}"].to_numpy() for each in (scores, attributed))
        order = labelled[np.argsort(-expression[labelled], kind="stable")]
        size = max(draft.min_cell, len(order) // _BINS)
        raising[factor] = np.zeros(scores.height, bool)
        for first, stop in pairwise(
            safe_edges(outcomes.label[order], expression[order], size, draft.min_cell)
        ):
            who = order[first:stop]
            raising[factor][who] = min(attribution[who].mean(), expression[who].mean()) > 0
            rows.append(
                {
                    "factor": factor,
                    "expression": expression[who].mean(),
                    "attribution": attribution[who].mean(),
                }
                | {"attribution_sd": attribution[who].std(), "patients": len(who)}
                | outcomes.rows(who).share(outcomes.label[who]).columns("observed")
            )
    draft.table("attribution_bins", pl.DataFrame(rows))
    return raising


def _new_diagnoses(shard: Shard, codes: pl.DataFrame, last_day: int, groups: list[str]) -> pl.DataFrame:
    events = shard.numbered("diagnoses").collect().join(codes, on=["system", "code"], nulls_equal=True)
    first = events.group_by("row", "variable").agg(pl.col("time").min())
    first = first.join(shard.patients.select("date", *groups).with_row_index("row"), on="row")
    new = first.filter(pl.col("time") > pl.col("date"), days_from(pl.col("date"), pl.col("time")) <= last_day)
    return new.group_by("variable").agg(
        pl.len().cast(pl.Int64).alias("all"), pl.col(groups).cast(pl.Int64).sum()
    )


def add_later_diagnoses(
    draft: Draft, evaluation: Records, raising: dict[int, Array], curves: Curves, last_day: int
) -> None:
    """Diagnoses first made after the index date that gather where a source adds to the risk."""
    records = evaluation.with_columns(*(pl.Series(f"factor_{k}", inside) for k, inside in raising.items()))
    records = records.keep(pl.col("label").is_not_null())
    groups = [f"factor_{factor}" for factor in raising]
    codes = curves.codes.filter(table="diagnoses").select("system", "code", "variable")
    count = partial(_new_diagnoses, codes=codes, last_day=last_day, groups=groups)
    counts = records.tally(count, ["variable"])
    counts = counts.join(curves.variables.select("variable", "label"), on="variable")
    size, total, cases, others = (
        pl.col("patients"),
        len(records),
        pl.col("cases"),
        pl.col("all") - pl.col("cases"),
    )
    table = pl.concat(
        counts.select(
            pl.lit(factor).alias("factor"), "variable", "label", "all",
            patients=pl.lit(int(inside.sum())), cases=f"factor_{factor}",
        )
        for factor, inside in raising.items()
    ).filter(size.is_between(1, total - 1), pl.col("all").is_between(draft.min_cell, total - 1))  # fmt: skip
    if table.is_empty():
        return
    share, elsewhere, overall = cases / size, others / (total - size), pl.col("all") / total
    z = (share - elsewhere) / (overall * (1 - overall) * (1 / size + 1 / (total - size))).sqrt()
    p = 2 * ndtr(-np.abs(table.select(z).to_series().to_numpy()))
    table = table.with_columns(
        share=share, share_elsewhere=elsewhere, ratio=share / elsewhere, q=benjamini_hochberg(p)
    )
    cells = (cases, size - cases, others, total - size - others)
    shown = pl.all_horizontal((cell == 0) | (cell >= draft.min_cell) for cell in cells)
    table = table.filter(shown, share > elsewhere, pl.col("q") < 0.05).sort("q", "variable")
    table = table.filter(pl.int_range(pl.len()).over("factor") < _LISTED).drop("all")
    draft.table("later_diagnoses", table.sort("factor", maintain_order=True), Counts("cases", of="patients"))
