"""The paper's own analysis: each cluster takes its commoner class, and accuracy is counted."""

import numpy as np
import polars as pl

from phenoloom.evaluate.discrimination import Outcomes, at_threshold
from phenoloom.evaluate.intervals import UNKNOWN
from phenoloom.results.disclosure import is_small
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array


def add_majority_rule(draft: Draft, k: int, clusters: Array, label: Array, train: Array) -> None:
    """Add to `cluster_outcomes` and `paper_accuracy`. Cluster number `k` holds the patients without results."""
    splits = {split: rows for split, rows in (("train", train), ("test", ~train)) if rows.any()}
    counts = {split: outcome_counts(clusters[rows], label[rows], k) for split, rows in splits.items()}
    add_cluster_outcomes(draft, k, counts)
    positive = counts["train"][:, 1] > counts["train"][:, 0]
    table = [
        {
            "k": k,
            "split": split,
            **_accuracies(label[rows], positive[clusters[rows]], counts[split], draft.min_cell),
        }
        for split, rows in splits.items()
    ]
    draft.table("paper_accuracy", pl.DataFrame(table), append=True)


def outcome_counts(clusters: Array, label: Array, k: int) -> Array:
    """(k + 1) x 2: the others and the cases in each cluster."""
    return np.bincount(2 * clusters + label, minlength=2 * k + 2).reshape(-1, 2)


def add_cluster_outcomes(draft: Draft, k: int, counts: dict[str, Array], unlisted: Array | int = 0) -> None:
    """Where one count is small, all at this k are rounded down to multiples of the smallest count shown.

    Hiding cells would not do: the splits add up to the subgroups, and clusters may nest in those of a lower k.
    `unlisted` counts each subgroup's patients whose outcome is not known.
    """
    rounded = any(is_small(each, draft.min_cell).any() for each in (*counts.values(), unlisted))
    step = draft.min_cell if rounded else 1
    for split, each in counts.items():
        others, cases = (each // step * step).T
        table = pl.DataFrame({"cluster": [*range(1, k + 1), None], "cases": cases, "controls": others})
        total = pl.col("cases") + pl.col("controls")
        # From the middle of each band, and only where rounding leaves the rate within about ten points.
        rate = pl.when(total >= 4 * step - 3).then((pl.col("cases") + (step - 1) / 2) / (total + step - 1))
        table = table.filter(pl.col("cluster").is_not_null() | (total > 0))
        table = table.select(
            pl.lit(k).alias("k"), pl.lit(split).alias("split"), pl.all(), rate=rate, rounded=rounded
        )
        draft.table("cluster_outcomes", table, append=True)


def _accuracies(label: Array, flagged: Array, counts: Array, min_cell: int) -> dict[str, float]:
    """`purity` reads each cluster's class off the same patients, as the paper does; `accuracy` off training."""
    measures = at_threshold(Outcomes.of(label), flagged)
    pure = counts.max(axis=1).sum()
    # With the number of cases known, these figures give the four cells of the confusion table.
    cells = np.r_[np.bincount(2 * label + flagged), len(label) - pure]
    shown = not is_small(cells, min_cell).any()
    return {
        "purity": pure / len(label)
        if shown and not is_small(abs(pure - (label == flagged).sum()), min_cell)
        else np.nan,
        **(measures["accuracy"] if shown else UNKNOWN).columns("accuracy"),
        "majority_rate": max(label.mean(), 1 - label.mean()) if shown else np.nan,
        "sensitivity": measures["sensitivity"].value if shown else np.nan,
    }
