"""What factors and subgroups track: the table, and its part of the report."""

import math
from typing import Literal

import polars as pl

from phenoloom.evaluate.tracking import Covariates, memberships, tracking
from phenoloom.report.charts.categories import heatmap
from phenoloom.report.page import Block, Figure, Finding, Section, Table
from phenoloom.report.wording import estimate, estimates, listing
from phenoloom.results.data import ResultData
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array

type Kind = Literal["factor", "subgroup"]

# From this share of its variance, a factor or subgroup is said to track a covariate.
TRACKS = 0.25
_MOST_NAMED, _MOST_DRAWN = 4, 30


def add_tracking(
    draft: Draft, kind: Kind, values: Array, covariates: Covariates, seed: int = 0
) -> pl.DataFrame:
    """Add to the table `tracking`, and return the rows added: kind, number, covariate, r2, low and high.

    `values` is rows x factors, or each row's subgroup from 0. A null `number` is all of them together.
    """
    table = tracking(memberships(values) if kind == "subgroup" else values, covariates, seed)
    return draft.table("tracking", table.select(pl.lit(kind).alias("kind"), pl.all()), append=True)


def tracking_finding(result: ResultData, kind: Kind, noun: str | None = None) -> Finding | None:
    """`noun` is what a study calls its factors, in the plural: "topics"."""
    table = _rows(result, kind).drop_nulls("number").sort("r2", descending=True, maintain_order=True)
    if table.is_empty():
        return None
    noun, tracked = noun or f"{kind}s", table.filter(pl.col("r2") >= TRACKS)
    if tracked.is_empty():
        return Finding(
            f"The {noun} do not merely restate {listing(map(_in_a_sentence, _covariates(result, kind)))}: "
            f"none of these explains more than {max(math.ceil(100 * table['r2'][0]), 1)}% of any of them."
        )
    claims = [
        f"{_in_a_sentence(row['covariate'])} explains {estimate(row['r2'], row['low'], row['high'], '.0%')} "
        f"of “{result.name(kind, row['number'])}”"
        for row in tracked.unique("covariate", keep="first", maintain_order=True).head(_MOST_NAMED).to_dicts()
    ]
    return Finding(f"Some {noun} may track something other than disease: {listing(claims)}.", "caution")


def tracking_section(result: ResultData, factors: str = "factors") -> Section | None:
    """`factors` is what the study calls its factors, in the plural."""
    nouns: dict[Kind, str] = {"factor": factors, "subgroup": "subgroups"}
    present = {kind: noun for kind, noun in nouns.items() if not _rows(result, kind).is_empty()}
    blocks = [block for kind, noun in present.items() for block in _blocks(result, kind, noun)]
    return Section(f"What the {listing(present.values())} track", blocks) if blocks else None


def _blocks(result: ResultData, kind: Kind, noun: str) -> list[Block]:
    table = _rows(result, kind)
    each = table.drop_nulls("number")
    strongest = each.group_by("number").agg(pl.col("r2").max()).sort("r2", "number", descending=[True, False])
    drawn = each.join(strongest.head(_MOST_DRAWN), on="number", how="semi").sort(
        "number", maintain_order=True
    )
    caption = (
        "The share of each one's variance that each characteristic explains alone (adjusted R²). Near 0%, "
        f"the two are unrelated. From about {TRACKS:.0%}, it may describe who the patients are or how they "
        "were cared for, as much as their disease."
    )
    if strongest.height > _MOST_DRAWN:
        caption += f" These are the {_MOST_DRAWN} that track most closely."
    named = drawn.with_columns(result.named(kind, "number"))
    chart = heatmap(named, "number", "covariate", "r2", "Variance explained", format=".0%")
    # A fixed scale, or the largest of several trifles would look dark.
    chart["layer"][0]["encoding"]["color"]["scale"]["domain"] = [0, 1]
    overall = table.filter(pl.col("number").is_null()).select(
        pl.col("covariate").alias("Characteristic"),
        estimates("r2", style=".0%").alias("Variance explained (95% interval)"),
    )
    finding = tracking_finding(result, kind, noun)
    return [
        *([finding] if finding else []),
        Figure(f"tracking_{kind}s", f"How much of the {noun} is explained by other things", chart, caption),
        Table(f"All {noun} together", overall, file="tracking", folded=True),
    ]


def _rows(result: ResultData, kind: Kind) -> pl.DataFrame:
    empty = pl.DataFrame(schema={"kind": pl.String, "number": pl.Int64, "r2": pl.Float64})
    return result.tables.get("tracking", empty).filter(pl.col("kind") == kind).drop_nulls("r2")


def _covariates(result: ResultData, kind: Kind) -> list[str]:
    return _rows(result, kind)["covariate"].unique(maintain_order=True).to_list()


def _in_a_sentence(covariate: str) -> str:
    return covariate[:1].lower() + covariate[1:]
