"""The report of screen, and of its model on new patients."""

import polars as pl

from phenoloom.report.charts.categories import heatmap
from phenoloom.report.charts.maps import density_map
from phenoloom.report.charts.spec import Chart
from phenoloom.report.page import Block, Figure, Page, Section, Table
from phenoloom.report.wording import DASH, estimates
from phenoloom.results.data import ResultData
from phenoloom.studies.parts.density import HOW_TO_READ, map_figure
from phenoloom.studies.parts.drift import drift_section
from phenoloom.studies.parts.groups import characteristics_table
from phenoloom.studies.parts.prediction_report import prediction_section
from phenoloom.studies.parts.subgroups import subgroups_section
from phenoloom.studies.parts.tracking import tracking_section
from phenoloom.studies.parts.wording import percent, some
from phenoloom.studies.screen.features import with_unit
from phenoloom.studies.screen.findings import findings
from phenoloom.studies.screen.methods import PAPER, methods

_SPLITS = {"train": "Training", "test": "Test", "new": "New"}
_MOST_DRAWN, _MOST_CLUSTERS = 20, 8
_CENTRES = (
    "How far each centre lies above (orange) or below (blue) the average patient. The features that differ most "
    f"come first, up to {_MOST_DRAWN}."
)


def page(result: ResultData) -> Page:
    detection = result.facts.get("detection")
    title = f"Detecting {detection['outcome']} from routine labs" if detection else "Clusters of routine labs"
    members = [
        characteristics_table(result, "lab_values", "Each subgroup's results, in their own units"),
        characteristics_table(result, title="Who is in each subgroup"),
    ]
    detecting = prediction_section(result, "How well the outcome is detected")
    if result.applied:
        subgroups = subgroups_section(result, _cluster_outcomes(result), *members)
        sections = [detecting, drift_section(result), subgroups, tracking_section(result)]
        return Page(f"{title}, in new patients", findings(result), sections, methods(result), [PAPER])
    caption = "The axes are the two directions in which the patients' results differ most."
    chart = map_figure(result, "Where the subgroups lie", *_axes(result), caption)
    sections = [
        detecting,
        _risk_clusters(result),
        _paper(result),
        subgroups_section(result, _profiles(result), *members, chart),
        tracking_section(result),
        _features(result),
    ]
    return Page(title, findings(result), sections, methods(result), [PAPER])


def _split() -> pl.Expr:
    return pl.col("split").replace(_SPLITS)


def _axes(result: ResultData) -> tuple[str, str]:
    shares = enumerate(result.facts["components"], 1)
    first, second = (f"Principal component {n} ({share:.0%} of the variance)" for n, share in shares)
    return first, second


def _paper(result: ResultData) -> Section | None:
    if "paper_accuracy" not in result.tables:
        return None
    rows = result.tables["paper_accuracy"].select(
        pl.col("k").alias("Clusters"),
        _split().alias("Patients"),
        percent(pl.col("purity")).alias("The paper's accuracy"),
        estimates("accuracy", "accuracy_low", "accuracy_high", ".1%").alias("With labels from training"),
        percent(pl.col("majority_rate")).alias("Commoner answer for all"),
        percent(pl.col("sensitivity")).alias("Cases found"),
    )
    caption = (
        "The paper gives each cluster its commoner class, read off the very patients that it scores, and calls the "
        "share that is right accuracy. That can never fall below the accuracy of giving everyone the commoner "
        "answer, so it is high for any rare disease, even when no case is found. A dash hides a figure that would "
        "give a small count away."
    )
    accuracy = Table("The paper's accuracy, and what it is worth", rows, caption, "paper_accuracy")
    blocks: list[Block | None] = [accuracy, _cluster_outcomes(result), _density(result)]
    return Section("The paper's analysis: one answer for each cluster", list(filter(None, blocks)))


def _cluster_outcomes(result: ResultData) -> Table | None:
    if "cluster_outcomes" not in result.tables:
        return None
    table, step = result.tables["cluster_outcomes"], result.settings["min_cell"]

    def count(cell: dict[str, int], name: str) -> str:
        return f"{cell[name]:,} to {cell[name] + step - 1:,}" if cell["rounded"] else f"{cell[name]:,}"

    rows = []
    for (k, cluster), cells in table.group_by("k", "cluster", maintain_order=True):
        row = {"Clusters": k, "Cluster": str(cluster or "No results")}
        for cell in cells.iter_rows(named=True):
            split, style = _SPLITS[cell["split"]], "about {:.0%}" if cell["rounded"] else "{:.1%}"
            row[f"{split} cases"], row[f"{split} others"] = count(cell, "cases"), count(cell, "controls")
            row[f"{split} rate"] = DASH if cell["rate"] is None else style.format(cell["rate"])
        rows.append(row)
    caption = (
        "Clusters detect the outcome only if their rates differ, in patients whom the model never saw as well. "
        "Where one count would be small, all beside it are given as ranges."
    )
    return Table("The outcome in each cluster", pl.DataFrame(rows), caption, "cluster_outcomes")


def _density(result: ResultData) -> Figure | None:
    if (cells := result.tables["density"]).is_empty():
        return None
    cells = cells.sort("split", "group", descending=True, maintain_order=True)
    chart = density_map(
        cells.with_columns(_split() + " patients"), *_axes(result), series="group", panel="split"
    )
    caption = (
        "The further apart the two colours lie, the more of the labs' main variation follows the outcome."
    )
    return Figure(
        "density", "Cases and others on the first two components", chart, f"{caption} {HOW_TO_READ}"
    )


def _centres(table: pl.DataFrame, column: str) -> Chart:
    """A column for each cluster, and a row for each of the features that differ most between them."""
    table = table.with_columns(spread=pl.col("value").std().over("variable"))
    table = table.sort("spread", "variable", descending=[True, False], maintain_order=True)
    drawn = table.head(_MOST_DRAWN * table[column].n_unique())
    title = column.capitalize()
    return heatmap(
        drawn, "label", column, "value", "Standard deviations", centre=0, format=".1f", column_title=title
    )


def _profiles(result: ResultData) -> Figure:
    return Figure(
        "profiles", "What sets the subgroups apart", _centres(result.tables["profiles"], "subgroup"), _CENTRES
    )


def _risk_clusters(result: ResultData) -> Section | None:
    if "risk_clusters" not in result.tables or (result.metrics.get("auc_low") or 1) <= 0.5:
        return None
    table = result.tables["risk_clusters"].sort("risk", descending=True, maintain_order=True)
    table = table.with_columns(
        cluster=pl.format("{} ({}%)", "cluster", (100 * pl.col("risk")).round().cast(pl.Int64))
    )
    clusters = table["cluster"].unique(maintain_order=True).to_list()
    text = (
        f"A patient's risk comes from their nearness to {len(clusters)} clusters, which "
        "cross-validation in the training patients preferred to the others tried. They need not be distinct groups."
    )
    if result.facts["detection"]["decorrelated"]:
        text += (
            " They were found after removing the correlations between the features, and are not the ones in "
            "the paper's analysis below."
        )
    if len(clusters) > _MOST_CLUSTERS:
        half = _MOST_CLUSTERS // 2
        table = table.filter(~pl.col("cluster").is_in(clusters[half:-half]))
        text += f" The {half} with the highest risk and the {half} with the lowest are shown."
    risks = " Beside each cluster's number is the risk of a patient at its centre."
    typical = table.with_columns(Feature=with_unit()).pivot("cluster", index="Feature", values="typical")
    return Section(
        "Where the risk comes from",
        [
            text,
            Figure(
                "risk_clusters", "The clusters, by falling risk", _centres(table, "cluster"), _CENTRES + risks
            ),
            Table(
                "The clusters' centres, in the features' own units",
                typical,
                risks.strip(),
                "risk_clusters",
                True,
            ),
        ],
    )


def _features(result: ResultData) -> Section:
    table = result.tables["missingness"].join(
        result.tables["features"].select("variable", "transformation"),
        on="variable",
        how="left",
        maintain_order="left",
    )
    rows = table.select(
        Feature="label",
        Unit="unit",
        Measured="patients",
        Missing=percent(pl.col("missing")),
        Status="status",
        Transformation="transformation",
    )
    imputation = result.facts["imputation"]
    text = (
        f"About {imputation['missing']:.0%} of the values used were missing, and were imputed. On average "
        f"{imputation['agreement']:.0%} of a patient's imputations lead to the same subgroup."
    )
    if names := result.facts["passed_over"]:
        text += (
            f" These columns were not taken for tests, and --features can add any of numbers: {some(names)}."
        )
    caption = (
        "Counts are of training patients. Skewed features are transformed, or a few extreme values would take "
        "clusters for themselves."
    )
    rows = rows if table["unit"].count() else rows.drop("Unit")
    return Section(
        "Features and missing values", [text, Table("Every feature", rows, caption, "missingness")]
    )
