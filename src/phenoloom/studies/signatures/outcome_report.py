"""The report's parts on the outcome: attribution, and the six models."""

import polars as pl

from phenoloom.report.charts.categories import intervals
from phenoloom.report.charts.curves import lines
from phenoloom.report.page import Block, Figure, Finding, Section, Table
from phenoloom.report.wording import counted, estimate, estimates, listing
from phenoloom.results.data import ResultData
from phenoloom.studies.signatures.model import RAW, SOURCES

_TOP = 20
_ASSUMPTION = (
    "Attribution is what the forest does with a source. It is a cause only if the sources are independent, act "
    "linearly on the records, and are complete, which this study assumes and cannot test."
)


def _in_points(result: ResultData) -> pl.DataFrame:
    """Attribution in percentage points, with names, and what more of each source does."""
    direction = pl.col("direction")
    return result.tables["attribution"].with_columns(
        pl.col("^mean_.*$") * 100,
        source=result.named("factor"),
        more=pl.when(direction > 0.3)
        .then(pl.lit("raises risk"))
        .when(direction < -0.3)
        .then(pl.lit("lowers risk"))
        .otherwise(pl.lit("acts both ways")),
    )


def attribution_finding(result: ResultData) -> Finding | None:
    if "attribution" not in result.tables:
        return None
    if not result.applied and not (result.metrics.get("auc_low") or 0) > 0.5:
        return Finding(
            "As no prediction was shown to beat chance, do not interpret the attributions.", "caution"
        )
    table = _in_points(result).sort("mean_positive", "factor", descending=[True, False])
    leading = table.filter(pl.col("mean_positive") >= pl.col("mean_positive").max() / 3).head(3)
    claims = [
        f"“{row['source']}”, which {row['more']}: "
        f"{estimate(row['mean_positive'], row['mean_positive_low'], row['mean_positive_high'], '.1f')} "
        "percentage points"
        for row in leading.iter_rows(named=True)
    ]
    return Finding(
        f"Averaged over patients, the most risk is attributed to {'; then '.join(claims)}. "
        "Attribution is not proof of cause."
    )


def attribution_section(result: ResultData) -> Section | None:
    if "attribution" not in result.tables:
        return None
    table = _in_points(result)
    blocks: list[Block] = [_ASSUMPTION, _top(table, "positive"), _top(table, "negative")]
    columns = [
        pl.col("source").alias("Source"),
        ("It " + pl.col("more")).alias("With more of it"),
        estimates("mean_positive", "mean_positive_low", "mean_positive_high").alias("Adds, points"),
        estimates("mean_negative", "mean_negative_low", "mean_negative_high").alias("Takes away, points"),
    ]
    if "reference" in result.tables:
        listed = result.tables["reference"]["factor"].drop_nulls().implode()
        columns.append(pl.col("factor").is_in(listed).alias("On your list"))
    rows = table.sort("mean_positive", "factor", descending=[True, False]).select(columns)
    caption = (
        "Intervals are over patients, for this forest. patients/attributions.parquet has each one's values."
    )
    blocks.append(Table("Attribution of every source", rows, caption, "attribution", folded=True))
    if "attribution_bins" in result.tables:
        blocks += _binned(result)
    if (later := result.tables.get("later_diagnoses", pl.DataFrame())).height:
        blocks.append(_later(result, later))
    return Section("What each source does to the outcome", blocks)


def _top(table: pl.DataFrame, polarity: str) -> Figure:
    mean = f"mean_{polarity}"
    top = table.sort(pl.col(mean).abs(), "factor", descending=[True, False]).head(_TOP)
    chart = intervals(
        top, "source", mean, "Percentage points of risk", low=f"{mean}_low", high=f"{mean}_high", reference=0
    )
    title, verb = ("add most to", "raises") if polarity == "positive" else ("take most from", "lowers")
    caption = (
        f"The sum over the patients whose risk a source {verb}, divided by the number of all patients. A source "
        "that raises the risk of those who express it lowers that of the rest, so it can stand in both lists."
    )
    return Figure(f"attribution_{polarity}", f"The sources that {title} the risk", chart, caption)


def _binned(result: ResultData) -> list[Block]:
    bins = result.tables["attribution_bins"].with_columns(
        source=result.named("factor").str.replace(r"^(.{30}).{2,}$", "${1}…"),
        attribution=100 * pl.col("attribution"),
        low=100 * (pl.col("attribution") - pl.col("attribution_sd")),
        high=100 * (pl.col("attribution") + pl.col("attribution_sd")),
    )
    attributed = lines(
        bins, "expression", "attribution", "Expression", "Attribution, points",
        band=("low", "high"), panel="source", reference=0,
    )  # fmt: skip
    observed = lines(
        bins, "expression", "observed", "Expression", "Later had the outcome",
        band=("observed_low", "observed_high"), panel="source", y_format="~%",
    )  # fmt: skip
    return [
        Figure(
            "attribution_by_expression",
            "Attribution against expression",
            attributed,
            "Each point is a bin of patients, and the band their standard deviation. Above the dashed line, the "
            "source adds to their risk.",
        ),
        Figure(
            "outcome_by_expression",
            "What happened to the patients in those bins",
            observed,
            "The share who went on to have the outcome, with its interval. It should rise where attribution does. "
            "Training patients are included.",
        ),
    ]


def _later(result: ResultData, later: pl.DataFrame) -> Table:
    rows = later.select(
        result.named("factor").alias("Source"),
        pl.col("label").alias("Later diagnosis"),
        (100 * pl.col("share")).alias("Where it adds to risk, %"),
        (100 * pl.col("share_elsewhere")).alias("Elsewhere, %"),
        pl.col("ratio").alias("Ratio"),
        pl.col("q").clip(1e-300),
    )
    caption = (
        "Diagnoses first made after the index date that are commoner where a source is above its mean and adds to "
        "the risk, at a false discovery rate of 5%. They may be disease that was there already, but not yet found."
    )
    return Table("Later diagnoses that fall there", rows, caption, "later_diagnoses")


def models_section(result: ResultData) -> Section | None:
    if "models" not in result.tables:
        return None
    models = result.tables["models"]
    rows = models.select(
        pl.format("{} on {}", "learner", "inputs").alias("Model"),
        pl.col("setting").alias("Setting chosen"),
        pl.col("cv_auc").alias("AUC in cross-validation"),
        estimates("auc", "auc_low", "auc_high", ".3f").alias("AUC on test patients"),
        pl.format("{} to {}", pl.col("seed_low").round(3), pl.col("seed_high").round(3)).alias("Over seeds"),
        estimates("gain", "gain_low", "gain_high", "+.3f").alias("Lead over raw variables"),
        pl.col("p").alias("DeLong's p"),
    )
    agreement = result.tables["ranking_agreement"]
    top = agreement["top"][0]
    pairs = agreement.select(
        pl.format("{} and {}", "first", pl.col("second").str.to_lowercase()).alias("Models"),
        pl.col("spearman").alias("Rank correlation"),
        pl.col("shared").alias(f"Shared among the top {top}"),
    )
    return Section(
        "Sources against raw variables",
        [
            Table(
                "The six models",
                rows,
                "Sources should predict about as well as the variables that they were made from. Where they do "
                "much worse, they are not complete: raise --sources.",
                "models",
            ),
            Table(
                "Do the three models rank the sources alike?",
                pairs,
                "Sources are ranked by their mean absolute attribution. Trust those that all three put first.",
                "ranking_agreement",
            ),
        ],
    )


def outcome_methods(result: ResultData) -> list[str]:
    if "models" not in result.tables:
        return []
    settings, best = result.settings, result.facts["best"]
    design = "Index dates and outcomes were given in a file."
    if settings["index"] is not None:
        design = (
            f"The index date was the first index code, and {result.facts['outcome']} counted on days "
            f"{settings['days'].replace('-', ' to ')} after it. Death without the outcome counted as no outcome; "
            "other losses were weighted by the inverse probability of censoring."
        )
    chosen = listing(f"{best[inputs].lower()} on {inputs}" for inputs in (SOURCES, RAW))
    return [
        f"{design} The sources came from the whole records of all training patients, with or without an index "
        "date; for prediction, each record was cut at its index date before its curves were drawn. A random "
        f"forest, gradient boosting and an elastic net were tuned by {settings['folds']}-fold cross-validation, "
        f"on the sources and on the raw variables, and averaged over {counted(settings['repeats'], 'seed')}. "
        f"The best ({chosen}) were calibrated on their cross-validated scores. Attribution is the forest's "
        "path-dependent SHAP value; positive and negative values were summed apart, and divided by the number "
        "of all patients in the outcome analysis."
    ]
