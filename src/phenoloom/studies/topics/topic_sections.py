"""The parts of the report that are about diseases."""

from typing import Any

import polars as pl

from phenoloom.report.charts.categories import intervals
from phenoloom.report.charts.curves import lines, points
from phenoloom.report.charts.spec import side_by_side
from phenoloom.report.page import Block, Catalogue, Entry, Figure, Section, Table
from phenoloom.report.wording import estimate, estimates, figure
from phenoloom.results.data import ResultData
from phenoloom.studies.parts.wording import percent
from phenoloom.studies.topics.content import MIXED, RAISED
from phenoloom.studies.topics.findings import MODEL_NAMES, age_and_sex, recurrence
from phenoloom.studies.topics.recurrence import RECURS
from phenoloom.studies.topics.rival import MOST_MAPPED, MOST_SHUFFLED

_TOP_CODES = 10


def topics(result: ResultData) -> Section:
    table, lda = result.tables["topics"], result.facts["model"] == "lda"
    loadings = result.tables["loadings"].sort("weight", descending=True, maintain_order=True)
    # A disease that is high in every topic, as the cohort's index disease is, tells none of them apart.
    leading = (
        (loadings if lda else loadings.filter(pl.col("lift") >= RAISED))
        .group_by("factor", maintain_order=True)
        .head(_TOP_CODES)
    )
    entries = [
        _entry(result, topic, leading.filter(factor=topic["factor"]), lda) for topic in table.to_dicts()
    ]
    caption = (
        "Each card is a topic, with its leading diseases. A bar is the disease's share of the topic's diagnoses."
        if lda
        else "Each card is a topic, with the diseases that it raises above the other topics. 3× is three times the "
        + (
            "chance of having it that is expected from a patient's age, sex and number of diseases. Each disease "
            "counts once, however often it was coded."
            if result.facts["counts"]["once"]
            else "rate expected from a patient's age, sex and follow-up, for a patient with the cohort's usual "
            "amount of care."
        )
    ) + " Recurrence is explained in the next section. Change the names in names.toml."
    chart = intervals(
        table.with_columns(result.named("factor")),
        "factor",
        "share",
        "Average share of a patient",
        format=".0%",
        reference=0,
    )
    blocks: list[Block] = [
        Catalogue(entries, caption),
        Figure(
            "shares",
            "How large each topic is",
            chart,
            "A patient's shares of the topics add up to 100%. Each point is a topic's average share, "
            "with its 95% interval.",
        ),
    ]
    if "r_hat" in loadings.columns:
        rows = leading.sort("factor", maintain_order=True).select(
            result.named("factor").alias("Topic"),
            pl.col("label").alias("Disease"),
            estimates("posterior_mean", "credible_low", "credible_high", ".3f" if lda else ".2f").alias(
                "Weight (95% credible interval)"
            ),
            pl.col("r_hat").alias("R-hat"),
        )
        caption = (
            "From the Gibbs sampler, whose posterior means need not equal the weights on "
            f"the cards. Chains agree where R-hat is at most {MIXED}, as they do on "
            f"{result.facts['gibbs']['mixed']:.0%} of all weights."
        )
        blocks.append(Table("How certain the leading weights are", rows, caption, "loadings"))
    if "index_comorbidities" in result.tables:
        rows = result.tables["index_comorbidities"].select(
            pl.col("index_label").alias("Index disease"),
            result.named("factor").alias("Its topic"),
            pl.col("label").alias("Comorbidity"),
            pl.col("lift").alias("Times its rate in other topics"),
        )
        caption = "The diseases that are raised most by the same topic as the one that defines the cohort."
        blocks.append(Table("Comorbidities of the index disease", rows, caption, "index_comorbidities"))
    return Section("The topics", blocks)


def _entry(result: ResultData, topic: dict[str, Any], leading: pl.DataFrame, lda: bool) -> Entry:
    note = f"Average share {estimate(topic['share'], topic['low'], topic['high'], '.1%')}."
    if (agreement := topic.get("recurrence")) is not None:
        note += f" Recurrence {agreement:.2f}."
    bars = [
        (label, weight, f"{weight:.1%}" if lda else f"{figure(weight)}×")
        for label, weight in leading.select("label", "weight").iter_rows()
    ]
    flags = [] if topic["stable"] else ["May be chance"]
    return Entry(result.name("factor", topic["factor"]), note, bars, flags=flags)


def reality(result: ResultData) -> Section:
    blocks: list[Block] = [recurrence(result)]
    checks = {"recurrence": "Two random halves", "recurrence_held_out": "Training and held-out patients"}
    table = result.tables["topics"].with_columns(result.named("factor"))
    if made := [name for name in checks if name in table.columns]:
        rows = table.unpivot(made, index="factor").with_columns(
            pl.col("variable").replace(checks), low="value", high="value"
        )
        chart = intervals(
            rows,
            "factor",
            "value",
            "Correlation between the two fits",
            series="variable" if len(made) > 1 else None,
            reference=RECURS,
        )
        caption = (
            "The model was fitted from scratch to two sets of patients that share no one, and their topics were "
            "paired. Right of the dashed line, a topic turns up in both. Noise usually scores under 0.5."
        )
        blocks.append(Figure("recurrence", "Whether each topic recurs", chart, caption))
    if "topic_choice" in result.tables and (choice := result.tables["topic_choice"]).height > 1:
        charts = [
            lines(
                choice,
                "topics",
                "gain",
                "Topics",
                "Gain in held-out log-likelihood a patient",
                band=("low", "high"),
                reference=0,
            ),
            lines(choice, "topics", "agreement", "Topics", "Agreement of restarts", reference=RECURS),
        ]
        caption = (
            "Left: how much better each number of topics predicts hidden counts than one topic does. Right: how alike "
            f"its topics are from one start to the next. The choice, {result.metrics['factors']}, is the fewest that "
            "predict about as well as the best, with preference for any that restarts agree on. No outcome was used."
        )
        small = side_by_side(*({**chart, "width": 290, "height": 230} for chart in charts))
        blocks.append(Figure("topic_choice", "How many topics", small, caption))
    return Section("Are the topics real?", blocks)


def rivals(result: ResultData) -> Section:
    model = pl.col("model").replace(MODEL_NAMES)
    blocks: list[Block] = [
        "LDA sorts raw counts into topics, so it tends to rediscover age and sex. The PDM and the additive model "
        "sort only what exceeds the counts expected from age and sex. Both kinds were fitted with as many topics."
    ]
    rows = result.tables["hopkins"].select(
        "model", Hopkins="hopkins", **{"Hopkins on shuffled data": "shuffled"}
    )
    if finding := age_and_sex(result):
        blocks.append(finding)
        explained = (
            result.tables["age_and_sex"]
            .group_by("model")
            .agg(
                estimates("r2", style=".1%")
                .filter(pl.col("factor").is_null())
                .first()
                .alias("Age and sex explain"),
                percent(pl.col("r2").max()).alias("At most, of one topic"),
            )
        )
        rows = rows.join(explained, on="model", how="left", maintain_order="left")
    caption = (
        "Hopkins' statistic is 0.5 where diseases are spread evenly over the topics, and near 1 where they clump. It "
        f"is high on noise too, so read it against a fit to shuffled diagnoses (of up to {MOST_SHUFFLED:,} patients)."
    )
    if "survival_by_model" in result.tables:
        tests = result.tables["survival_by_model"].select(
            "model", **{"Log-rank p": "log_rank_p", "p beyond age and sex": "survival_p"}
        )
        rows = rows.join(tests, on="model", how="left", maintain_order="left")
        caption += " Subgroups that differ in age differ in survival: only the last column allows for that."
    blocks.append(
        Table("The two models", rows.with_columns(model).rename({"model": "Model"}), caption, "age_and_sex")
    )

    own = result.facts["model"]
    places = result.tables["disease_map"].sort("factor", nulls_last=True, maintain_order=True)
    for kind in result.tables["hopkins"]["model"]:
        topic = result.named("factor") if kind == own else pl.format("Topic {}", "factor")
        drawn = places.filter(model=kind).with_columns(
            topic=pl.when(pl.col("factor").is_null()).then(pl.lit("None")).otherwise(topic)
        )
        caption = (
            f"Each dot is one of the {MOST_MAPPED} or fewer commonest disease groups, marked by the topic that "
            "raises it most. Diseases that are spread alike over the topics lie together (t-SNE). The distances "
            "between clumps mean nothing, and noise makes clumps too."
        )
        chart = points(drawn, "x", "y", None, None, label="label", series="topic")
        blocks.append(Figure(f"map_{kind}", f"Map of diseases: {MODEL_NAMES[kind]}", chart, caption))
    return Section("With and without age and sex", blocks)


def shares_here(result: ResultData) -> Section | None:
    if "topics" not in result.tables:
        return None
    table = result.tables["topics"].with_columns(result.named("factor"))
    rows = pl.concat(
        [
            table.select("factor", share="study_share", place=pl.lit("In the study")),
            table.select("factor", "share", "low", "high", place=pl.lit("Here")),
        ],
        how="diagonal",
    )
    chart = intervals(
        rows, "factor", "share", "Average share of a patient", series="place", format=".0%", reference=0
    )
    caption = (
        "A topic that is much larger or smaller here points to other patients, or to other habits of coding. The "
        "topics were taken as given: to see whether they arise here too, run topics on this data, then compare."
    )
    return Section("The topics here", [Figure("shares", "How large each topic is", chart, caption)])
