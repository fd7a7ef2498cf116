"""Survival by subgroup: Kaplan-Meier curves, log-rank tests and the adjusted Cox model."""

import numpy as np
import polars as pl

from phenoloom.evaluate.cox import adjusted_hazards
from phenoloom.evaluate.group_table import benjamini_hochberg
from phenoloom.evaluate.intervals import UNKNOWN
from phenoloom.evaluate.survival import binned_kaplan_meier, log_rank, pairwise_log_rank, round_step
from phenoloom.report.charts.categories import intervals
from phenoloom.report.charts.curves import survival_curves
from phenoloom.report.page import Block, Figure, Finding, Section, Table
from phenoloom.report.wording import estimate, estimates, p_value
from phenoloom.results.data import ResultData
from phenoloom.results.disclosure import Counts, is_small
from phenoloom.results.draft import Draft
from phenoloom.runtime.errors import Unsupported

_FEWEST_DEATHS = 5


def add_survival(draft: Draft, people: pl.DataFrame) -> None:
    """`people` are those still followed at the landmark: subgroup (from 1), years, died, age and sex."""
    years, died, groups = (people[name].to_numpy() for name in ("years", "died", "subgroup"))
    groups = groups.astype(np.int64)
    if died.sum() < _FEWEST_DEATHS:
        raise Unsupported("Too few deaths follow the landmark to compare survival.")
    if len(np.unique(groups)) < 2:
        raise Unsupported("All those still followed at the landmark are in one subgroup.")
    hazards = adjusted_hazards(people)
    draft.metrics |= {"survival_p": hazards.test.p, "log_rank_p": log_rank(years, died, groups).p}
    deaths = np.bincount(groups, died).astype(np.int64)
    # An interval's width gives the deaths: the variance of a log ratio is near 1 / deaths + 1 / the reference's.
    few = is_small(deaths, draft.min_cell) | is_small(np.bincount(groups), draft.min_cell)
    ratios = {
        group: ratio for group, ratio in hazards.ratios.items() if not few[[group, hazards.reference]].any()
    }
    rows = [
        {
            "subgroup": group,
            "patients": int((groups == group).sum()),
            "deaths": int(deaths[group]),
            "reference": group == hazards.reference,
            **ratios.get(group, UNKNOWN).columns("hazard_ratio"),
        }
        for group in np.unique(groups).tolist()
    ]
    published = draft.table(
        "hazard_ratios", pl.DataFrame(rows), Counts("patients", sums=[[]]), Counts("deaths", of="patients")
    )
    if any(np.isnan(ratio.value) for ratio in hazards.ratios.values()):
        draft.warn(
            "A subgroup has no finite hazard ratio: none of it died, its deaths all came before or after the "
            "others', or age and sex alone decide who is in it. The overall test still holds."
        )
    pairs = pl.DataFrame(
        [{"first": a, "second": b, **test._asdict()} for a, b, test in pairwise_log_rank(years, died, groups)]
    )
    pairs = pairs.with_columns(q=benjamini_hochberg(pairs["p"].to_numpy()))
    shown = pl.Series(~(few[pairs["first"].to_numpy()] | few[pairs["second"].to_numpy()]))
    draft.table(
        "log_rank", pairs.with_columns(pl.when(shown).then(pl.col("statistic", "p", "q")).name.keep())
    )
    step = round_step(years.max())
    curves = [
        binned_kaplan_meier(years[groups == group], died[groups == group], draft.min_cell, step).select(
            pl.lit(group).alias("subgroup"), pl.all()
        )
        for group in published.drop_nulls("deaths")["subgroup"]
    ]
    if curves := [curve for curve in curves if curve.height > 1]:
        draft.table("survival_curves", pl.concat(curves))


def survival_findings(result: ResultData) -> list[Finding]:
    if "hazard_ratios" not in result.tables:
        return []
    p, table = result.metrics["survival_p"], result.tables["hazard_ratios"]
    if p is None or p >= 0.05:
        text = f"The subgroups show no clear difference in survival beyond age and sex (Cox model, {p_value(p)})."
        return [Finding(text)]
    text = (
        f"Survival differs between the subgroups beyond what age and sex explain (Cox model, {p_value(p)})."
    )
    for row in table.drop_nulls("hazard_ratio").top_k(1, by=pl.col("hazard_ratio").log().abs()).to_dicts():
        ratio = estimate(row["hazard_ratio"], row["hazard_ratio_low"], row["hazard_ratio_high"])
        reference = result.name("subgroup", table.filter("reference")["subgroup"].item())
        text += (
            f" “{result.name('subgroup', row['subgroup'])}” has {ratio} times the hazard of “{reference}”."
        )
    return [Finding(text, "good")]


def survival_section(result: ResultData, *before: Block) -> Section | None:
    """`before` opens the section: say there where the landmark lies."""
    if "hazard_ratios" not in result.tables:
        return None
    hazards = result.tables["hazard_ratios"].with_columns(
        result.named("subgroup"),
        *(
            pl.when("reference").then(1.0).otherwise(name).alias(name)
            for name in ("hazard_ratio", "hazard_ratio_low", "hazard_ratio_high")
        ),
    )
    blocks = list(before)
    if "survival_curves" in result.tables:
        curves = result.tables["survival_curves"].with_columns(result.named("subgroup"))
        caption = (
            f"Kaplan-Meier estimates, not adjusted for age or sex (log-rank {p_value(result.metrics['log_rank_p'])}). "
            "Each curve is read only at times far enough apart to show no small group, and ends early where few "
            "patients are left. A subgroup with very few deaths or survivors has no curve."
        )
        # Numbers at risk stand at the round times that the curves share.
        steps = pl.col("years") / round_step(curves.select(pl.col("years").max()).item() * (1 - 1e-9))
        curves = curves.with_columns(pl.when((steps - steps.round()).abs() < 1e-6).then("at_risk"))
        chart = survival_curves(curves, "subgroup", "Years after the landmark")
        blocks.append(Figure("survival", "Survival of each subgroup", chart, caption))
    low, high = "hazard_ratio_low", "hazard_ratio_high"
    forest = intervals(
        hazards, "subgroup", "hazard_ratio", "Hazard ratio", low=low, high=high, reference=1, log=True
    )
    caption = (
        "Right of the dashed line, a subgroup dies sooner than the reference (the point without an interval) at "
        f"the same age and sex. Likelihood-ratio test of all subgroups: {p_value(result.metrics['survival_p'])}."
    )
    rows = hazards.select(
        pl.col("subgroup").alias("Subgroup"),
        pl.col("patients").alias("Patients"),
        pl.col("deaths").alias("Deaths"),
        pl.when("reference")
        .then(pl.lit("reference"))
        .otherwise(estimates("hazard_ratio", low, high))
        .alias("Adjusted hazard ratio"),
    )
    pairs = result.tables["log_rank"].select(
        result.named("subgroup", "first").alias("Subgroup"),
        result.named("subgroup", "second").alias("Against"),
        pl.col("statistic").alias("Chi-squared"),
        "p",
        "q",
    )
    if hazards["hazard_ratio"].count() > 1:
        blocks.append(Figure("hazard_ratios", "Hazard of death, adjusted for age and sex", forest, caption))
    blocks += [
        Table(
            "Deaths after the landmark",
            rows,
            "A ratio that rests on very few deaths is hidden.",
            "hazard_ratios",
        ),
        Table("Pairwise log-rank tests", pairs, "Not adjusted for age or sex.", "log_rank", folded=True),
    ]
    return Section("Survival", blocks)
