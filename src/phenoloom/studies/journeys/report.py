"""The report of journeys, and of its model on new stays."""

import polars as pl

from phenoloom.report.charts.categories import heatmap
from phenoloom.report.charts.curves import lines
from phenoloom.report.page import Block, Figure, Page, Section, Table
from phenoloom.report.wording import estimates
from phenoloom.results.data import ResultData
from phenoloom.studies.journeys.choice import ELBOW
from phenoloom.studies.journeys.wording import PAPER, findings, methods
from phenoloom.studies.parts.density import map_figure
from phenoloom.studies.parts.drift import drift_section
from phenoloom.studies.parts.groups import characteristics_table
from phenoloom.studies.parts.prediction_report import prediction_section
from phenoloom.studies.parts.subgroups import subgroups_section
from phenoloom.studies.parts.tracking import tracking_section

_QUARTERS = {1: "First", 2: "Second", 3: "Third", 4: "Last"}
_MOST_CORRELATIONS = 6


def page(result: ResultData) -> Page:
    prediction = prediction_section(result, f"Predicting death at {result.facts['horizon']:g} hours")
    sections = [
        drift_section(result),
        _clusters(result),
        _patients(result),
        tracking_section(result),
        prediction,
        _vectors(result),
        _stays(result),
    ]
    title = "Kinds of hospital stay" + (", in new patients" if result.applied else "")
    return Page(title, findings(result), sections, methods(result), [PAPER])


def _clusters(result: ResultData) -> Section | None:
    where = map_figure(
        result,
        "A map of the stays",
        "First principal axis",
        "Second principal axis",
        "Stays that lie close had like results and drugs. Subgroups that overlap here may differ on other axes.",
    )
    return subgroups_section(result, where, _course(result))


def _course(result: ResultData) -> Figure | None:
    if "course" not in result.tables or not (result.tables["course"]["at_least"] > 0).any():
        return None
    course = result.tables["course"].with_columns(row=pl.format("{} · {}", "subgroup", "label"))
    course = course.filter(pl.col("at_least").max().over("row") > 0)
    own = course.select("row", when=pl.col("quarter").replace_strict(_QUARTERS), share="at_least")
    others = course.group_by("row", maintain_order=True).agg(share=pl.col("elsewhere_at_least").mean())
    cells = pl.concat([own, others.with_columns(when=pl.lit("Other patients"))], how="diagonal")
    cells = cells.with_columns(
        pl.when(pl.col("share") > 0).then("share")
    )  # "At least 0%" would read as none.
    title = "Patients with it"
    chart = heatmap(cells, "row", "when", "share", title, format=".0%", column_title="Quarter of the stay")
    caption = (
        "Each row is a result or drug that sets a subgroup apart, behind the subgroup's number. At least this "
        "share of its patients had it in each quarter of their stay, up to its last event. The last column gives "
        "all other patients, averaged over the quarters. Shares are rounded down, and further where very few had "
        "it, or very few did not. A blank is under 5%, or too few to show, and a small subgroup may have no rows."
    )
    return Figure("course", "What is typical of each subgroup, over the course of a stay", chart, caption)


def _patients(result: ResultData) -> Section | None:
    blocks = [characteristics_table(result), _correlations(result)]
    for name in ("diagnoses", "procedures"):
        table = characteristics_table(result, name, f"{name.capitalize()} in each subgroup")
        blocks.append(
            table and Table(table.title, table.rows, table.caption, table.file, table.rows.height > 15)
        )
    return Section("Who is in each subgroup", list(filter(None, blocks))) if any(blocks) else None


def _correlations(result: ResultData) -> Table | None:
    if "diagnoses" not in result.tables:
        return None
    skewed = result.tables["diagnoses_tests"].filter("below_threshold")
    cells = (
        result.tables["diagnoses"].join(skewed, on="variable", how="semi").filter(pl.col("correlation") > 0)
    )
    cells = cells.sort("subgroup", -pl.col("correlation"), "variable")
    rows = cells.filter(pl.int_range(pl.len()).over("subgroup") < _MOST_CORRELATIONS).select(
        result.named("subgroup").alias("Subgroup"),
        pl.col("variable").alias("Diagnosis"),
        pl.col("correlation").alias("Spearman's correlation"),
    )
    caption = (
        "Diagnoses that are spread unevenly over the subgroups (p < 0.0001), by their correlation with being in "
        "each. No diagnosis went into the vectors, so these are a check from outside."
    )
    return Table("Diagnoses that go with each subgroup", rows, caption, "diagnoses") if rows.height else None


def _vectors(result: ResultData) -> Section | None:
    if result.applied:
        return None
    blocks: list[Block | None] = [_probes(result.tables["probes"]), *_choice(result.tables["vector_choice"])]
    tokens = result.tables["tokens"].sort("share", descending=True, maintain_order=True)
    rows = tokens.select(
        pl.col("label").alias("Token"),
        (100 * pl.col("share")).round().cast(int).alias("Stays with it, about %"),
        pl.col("nearest").alias("Nearest tokens"),
    )
    caption = (
        "The nearest tokens are those that the model takes to be most alike. They should make clinical sense."
    )
    blocks.append(Table("The tokens", rows, caption, "tokens", folded=True))
    return Section("What the vectors hold", list(filter(None, blocks)))


def _probes(probes: pl.DataFrame) -> Table | None:
    rows = probes.select(
        pl.col("target").alias("Read from the vector"),
        pl.col("probe").alias("By"),
        pl.col("measure").alias("Measure"),
        estimates("value").alias("Score (95% interval)"),
        pl.col("chance").alias("Chance"),
    )
    caption = (
        "Mean scores on held-out fifths of the training patients. These vectors cover whole stays, which give "
        "their own outcome away, as by the drugs of the last hours. So the score for death is a description, "
        "and no prediction."
    )
    return Table("What a whole stay's vector says about it", rows, caption, "probes") if rows.height else None


def _choice(tried: pl.DataFrame) -> list[Block]:
    named = tried.with_columns(design=pl.coalesce(pl.format("{}, window {}", "mode", "window"), "mode"))
    rows = named.select(
        pl.col("design").alias("Mode"),
        pl.col("size", "conformity", "informativeness").name.map(str.capitalize),
        pl.when("chosen").then(pl.lit("Chosen")).otherwise(pl.lit("")).alias("Choice"),
    )
    meaning = (
        "Conformity says whether the levels of one lab test get like vectors. Informativeness says how well "
        "age, length of stay and death can be read from a stay's vector. Both run from 0 (chance) to 1."
    )
    table = Table("Every setting tried", rows, meaning, "vector_choice", folded=rows.height > 3)
    scores = named.unpivot(list(ELBOW), index=["design", "size"]).drop_nulls("value")
    if scores["size"].n_unique() < 2:
        return [table]
    chosen = named.filter("chosen").row(0, named=True)
    scores = scores.with_columns(pl.col("variable").str.to_titlecase())
    chart = lines(scores, "size", "value", "Numbers in a vector", "Score", series="design", panel="variable")
    caption = (
        f"{meaning} Of the settings within {ELBOW['informativeness']} of the best informativeness, the shortest "
        f"vector within {ELBOW['conformity']} of their best conformity was taken: {chosen['design']}, with "
        f"{chosen['size']} numbers."
    )
    return [Figure("elbow", "Choosing the mode, window and size", chart, caption), table]


def _stays(result: ResultData) -> Section:
    rows = result.tables["stay_attrition"].select(Rule="step", Stays="stays", Removed="removed")
    caption = (
        "Every stay with a lab result or a drug is scored. Subgroups are described by one stay of each "
        "patient, drawn at random, so that no one counts twice."
    )
    return Section("The stays", [Table("Stays left after each rule", rows, caption, "stay_attrition")])
