"""How many subgroups there are and whether they are real: the tables, and their part of the report."""

import numpy as np
import polars as pl

from phenoloom.evaluate.stability import NULL_SAMPLES
from phenoloom.evaluate.subgroups import LEAST_JACCARD, NULL_LEVEL, RESAMPLES, Candidate, Subgroups
from phenoloom.report.page import Block, Finding, Section, Table
from phenoloom.report.wording import listing
from phenoloom.results.data import ResultData
from phenoloom.results.disclosure import Counts
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.studies.parts.wording import percent

METHOD_NAMES = {"kmeans": "K-means", "ward": "Ward", "birch": "Birch"}
SUBGROUP_METHODS = (
    f"Clusters were called stable only if each had a mean Jaccard index of at least {LEAST_JACCARD} over "
    f"{RESAMPLES} bootstrap samples (Hennig 2007), their inertia was lower than in {NULL_SAMPLES} samples "
    f"from one Gaussian of the same covariance (p < {NULL_LEVEL}; Tibshirani et al. 2001), and every two of "
    "them showed a valley in density or the shape of two overlapping groups. The stable clustering with the "
    "largest gap over that null was chosen or, if there was none, the one with the best silhouette. No "
    "outcome was used in this choice."
)
SUBGROUP_REFERENCES = (
    "Hennig C. Cluster-wise assessment of cluster stability. Comput Stat Data Anal 2007;52:258–271.",
    "Tibshirani R, Walther G, Hastie T. Estimating the number of clusters in a data set via the gap "
    "statistic. J R Stat Soc B 2001;63:411–423.",
)


def add_subgroups(
    draft: Draft, found: Subgroups, groups: Array | None = None, *, doubt: str | None = None
) -> None:
    """Publish the clusterings tried and the one chosen, with the metrics `subgroups` and `stable`.

    `groups` are everyone's subgroups, where more were assigned than were clustered. `doubt` is a study's own
    reason to call no clustering stable, as a clause: "the topics do not recur in separate halves".
    """
    best = found.best
    tried = [
        {
            **{"method": METHOD_NAMES[each.method], "k": each.k, "silhouette": each.silhouette},
            **{"jaccard": each.jaccard, "gap": each.gap, "gap_p": each.gap_p, "separation": each.separation},
            **{"stable": each.stable and not doubt, "chosen": each is best},
        }
        for each in found.candidates
    ]
    draft.table("subgroup_choice", pl.DataFrame(tried))
    add_subgroup_sizes(draft, best.sizes if groups is None else np.bincount(groups, minlength=best.k))
    doubts = [doubt] if doubt else _doubts(best)
    draft.metrics |= {"subgroups": best.k, "stable": not doubts}
    draft.facts["subgroups"] = {"doubts": doubts, "jaccard": best.jaccard, "separation": best.separation}
    draft.facts["subgroups"] |= {"of_shares": best.of_shares, "distinct": best.distinct}
    draft.names.setdefault("subgroup", dict.fromkeys(range(1, best.k + 1), ""))
    if doubts:
        draft.warn(f"The subgroups are not stable: {listing(doubts)}. They only slice a continuum.")


def add_subgroup_sizes(draft: Draft, sizes: Array) -> None:
    table = pl.DataFrame(
        {"subgroup": np.arange(len(sizes)) + 1, "patients": sizes, "share": sizes / sizes.sum()}
    )
    draft.table("subgroups", table, Counts("patients", sums=[[]], derived=["share"]))


def _doubts(best: Candidate) -> list[str]:
    checks = {"they change when the patients are resampled": best.recurs}
    if not best.of_shares:
        checks["they are no tighter than the slices of one cloud without groups"] = best.beats_null
        checks["nothing marks a border between some of them"] = best.distinct or not best.beats_null
    return [doubt for doubt, passed in checks.items() if not passed]


def subgroups_finding(result: ResultData) -> Finding:
    k, facts = result.metrics["subgroups"], result.facts["subgroups"]
    if facts["doubts"]:
        return Finding(
            f"No stable subgroups were found. The {k} shown only slice a continuum: "
            f"{listing(facts['doubts'])}.",
            "caution",
        )
    if facts["of_shares"]:
        borders = (
            " Patients mix the topics by degrees, so nothing marks a border between some of the subgroups."
        )
        return Finding(
            f"There are {k} stable subgroups: they recur when the patients are resampled (lowest Jaccard index "
            f"{facts['jaccard']:.2f}), and rest on topics that recur."
            + ("" if facts["distinct"] else borders),
            "good",
        )
    overlap = (
        " They overlap with no gap between them, so patients near a border could belong to either side, and an "
        "evenly filled continuum could look the same."
    )
    return Finding(
        f"There are {k} stable subgroups: they recur when the patients are resampled (lowest Jaccard "
        f"index {facts['jaccard']:.2f}), and are tighter than the slices of one cloud without groups."
        + (overlap if facts["separation"] == "overlapping" else ""),
        "good",
    )


def _sizes_table(result: ResultData) -> Table:
    rows = result.tables["subgroups"].select(
        result.named("subgroup").alias("Subgroup"),
        pl.col("patients").alias("Patients"),
        percent(pl.col("share")).alias("Share"),
    )
    return Table("Size of each subgroup", rows, file="subgroups")


def subgroups_section(result: ResultData, *more: Block | None) -> Section | None:
    """The sizes and a study's own blocks; where it made the subgroups, also the verdict and all that it tried."""
    if "subgroups" not in result.tables:
        return None
    blocks = [_sizes_table(result), *filter(None, more)]
    if not result.applied:
        blocks = [subgroups_finding(result), *blocks, _choice_table(result)]
    return Section("Subgroups", blocks)


def _choice_table(result: ResultData) -> Table:
    tried = result.tables["subgroup_choice"]
    rows = tried.select(
        pl.col("method").alias("Method"),
        pl.col("k").alias("Groups"),
        pl.col("silhouette").round(2).alias("Silhouette"),
        pl.col("jaccard").round(2).alias("Lowest Jaccard"),
        pl.col("gap").round(3).alias("Gap over the null"),
        _yes_or_no(pl.col("gap_p") < NULL_LEVEL).alias("Beats the null"),
        pl.col("separation").str.to_titlecase().alias("Shape"),
        _yes_or_no(pl.col("stable")).alias("Stable"),
        pl.when("chosen").then(pl.lit("Chosen")).otherwise(pl.lit("")).alias("Choice"),
    )
    caption = (
        "Any clustering returns clusters, so each is put to three tests. Does every cluster recur in "
        f"resampled data (Jaccard index {LEAST_JACCARD} or more, where 1 is perfect)? Are they tighter than "
        "in simulated data with the same correlations and no groups (the null)? And is their shape that of "
        "separate or overlapping groups, rather than of a continuum? The silhouette runs from 0 (no space "
        "between clusters) to 1."
    )
    if result.facts["subgroups"]["of_shares"]:
        caption += (
            " Shares of topics cluster by construction: here the topics must recur, in place of the last two."
        )
    return Table("Every clustering tried", rows, caption, "subgroup_choice", folded=tried.height > 8)


def _yes_or_no(test: pl.Expr) -> pl.Expr:
    return pl.when(test).then(pl.lit("Yes")).otherwise(pl.lit("No"))
