"""The parts of the report that are about patients."""

import polars as pl

from phenoloom.report.charts.categories import heatmap
from phenoloom.report.charts.curves import lines
from phenoloom.report.page import Block, Figure, Section, Table
from phenoloom.report.wording import p_value
from phenoloom.results.data import ResultData
from phenoloom.studies.parts.subgroups import subgroups_section
from phenoloom.studies.parts.survival import survival_section
from phenoloom.studies.topics.course import MOST_PERIODS
from phenoloom.studies.topics.findings import persistence, span

_MOST_PANELS = 24
_MOST_FLOWS = 2


def subgroups(result: ResultData) -> Section | None:
    blocks: list[Block] = []
    if "subgroup_topics" in result.tables:
        table = result.tables["subgroup_topics"].with_columns(result.named("factor"))
        chart = heatmap(
            table, "factor", "subgroup", "share", "Average share", format=".0%", column_title="Subgroup"
        )
        caption = "Each column is a subgroup, and adds up to 100%. Its darkest cells are its dominant topics."
        blocks.append(Figure("subgroup_topics", "The topics of each subgroup", chart, caption))
    return subgroups_section(result, *blocks)


def landmark_text(result: ResultData) -> str:
    years = result.facts.get("landmark")
    return (
        "the day given in --at"
        if years is None
        else f"{span(years)} after the start of each patient's follow-up"
    )


def survival(result: ResultData) -> Section | None:
    section = survival_section(
        result,
        f"The landmark is {landmark_text(result)}. Those still followed then, with a diagnosis by then, were put in "
        "a subgroup from their earlier diagnoses alone, and survival counts from there. So the subgroups here hold "
        "fewer patients than those above, and not quite the same ones.",
    )
    if section is None or "log_rank_by_clustering" not in result.tables:
        return section
    names = {"landmark": "From the landmark", "whole_record": "The paper's way"}
    smallest = result.facts["smallest_p"]
    rows = result.tables["log_rank_by_clustering"].select(
        Method="method", Groups="k", **{names[name]: f"{name}_p" for name in smallest}
    )
    caption = (
        "The paper clusters whole records, counts survival from their start, and reports the smallest p-value. That "
        "leaks survival time into the subgroups, ignores age, and finds a difference a third of the time where there "
        "is none. These p-values chose nothing here. "
    ) + " ".join(
        f"{names[name]}, the smallest is {p_value(each['p'])}; allowing for the search, "
        + ("p ≤ 0.001." if each["adjusted"] <= 0.001 else f"{p_value(each['adjusted'])}.")
        for name, each in smallest.items()
    )
    table = Table(
        "Log-rank p-values of every clustering", rows, caption, "log_rank_by_clustering", folded=True
    )
    return Section(section.title, [*section.blocks, table])


def course(result: ResultData) -> Section | None:
    blocks: list[Block] = []
    if "rates_by_age" in result.tables:
        band = result.facts["age_band"]
        rates = result.tables["rates_by_age"].filter(pl.col("factor") <= _MOST_PANELS)
        rates = rates.with_columns(
            result.named("factor").str.replace(r" \+ .*", "").str.replace(r"^(.{31})..+", "${1}…"),
            pl.col("age") + band / 2,
        )
        per = "per year" if result.facts["counts"]["unit"] == "years" else "per encounter"
        chart = lines(
            rates,
            "age",
            "rate",
            "Age",
            f"Diagnoses {per}",
            band=("low", "high"),
            panel="factor",
            y_scale={"zero": True},
        )
        caption = (
            f"The diagnoses {per} that fall to each topic, in {band}-year bands of age, with 95% intervals. A rising "
            "line is a topic whose diseases come with age, even where belonging to the topic does not."
        )
        if result.metrics["factors"] > _MOST_PANELS:
            caption += f" These are the {_MOST_PANELS} largest topics."
        blocks.append(Figure("rates_by_age", "Each topic's rate by age", chart, caption))
    if "flow" in result.tables:
        blocks.append(
            f"Follow-up was cut into periods of {span(result.facts['periods']['years'])} from each patient's start "
            f"(the first {MOST_PERIODS} at most), and each period with a diagnosis was scored by itself. "
            "The scores are in patients/periods.parquet."
        )
        blocks += filter(None, [persistence(result)])
        flow = result.tables["flow"].with_columns(result.named("subgroup", "from"))
        shown = flow.filter(pl.col("patients").sum().over("period") > 0)
        for (period,), rows in list(shown.group_by("period", maintain_order=True))[:_MOST_FLOWS]:
            chart = heatmap(
                rows,
                "from",
                "to",
                "share",
                "Share of the row",
                format=".0%",
                column_title=f"Subgroup in period {period + 1}",
            )
            caption = (
                f"Each row is a subgroup in period {period}, and shows where its patients were in the next. The "
                "diagonal stayed. A period holds few diagnoses, so some moves are noise. "
                "An empty cell hides a small count."
            )
            blocks.append(
                Figure(f"flow_{period}", f"From period {period} to period {period + 1}", chart, caption)
            )
    return Section("Topics over time", blocks) if blocks else None
