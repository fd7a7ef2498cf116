"""The onset report."""

import polars as pl

from phenoloom.report.charts.categories import bars
from phenoloom.report.charts.curves import lines
from phenoloom.report.page import Block, Catalogue, Entry, Figure, Page, Section, Table
from phenoloom.report.wording import counted, estimates
from phenoloom.results.data import ResultData
from phenoloom.studies.onset.wording import PAPER, findings, methods, outcome_name, when
from phenoloom.studies.parts.drift import drift_section
from phenoloom.studies.parts.prediction_report import prediction_section

_LEAD = pl.col("lead").alias("Lead, years")
_MODEL = pl.col("model").alias("Model")
_ROUNDED = "Counts and rates are rounded, so that two leads give no small count by subtraction."


def page(result: ResultData) -> Page:
    first = result.facts.get("lead", result.facts["leads"][0])
    sections = [
        _by_lead(result),
        prediction_section(result, f"Onset {when(first)}, in detail"),
        drift_section(result),
    ]
    if not result.applied:
        sections += [_features(result), _relative_risks(result), _clusters(result), _design(result)]
    title = f"Predicting {outcome_name(result)}{' in new patients' if result.applied else ' years ahead'}"
    return Page(title, findings(result), [*sections, _patients(result)], methods(result), [PAPER])


def _percent(share: str) -> pl.Expr:
    """A share that was rounded for disclosure control, with no digit added."""
    return pl.col(share).map_elements(lambda value: f"{100 * value:.3g}%", pl.String)


def _gain() -> pl.Expr:
    same = (pl.col("gain_low") == 0) & (pl.col("gain_high") == 0)
    return pl.when(same).then(pl.lit("none")).otherwise(estimates("gain", "gain_low", "gain_high", "+.3f"))


def _discrimination(table: pl.DataFrame) -> list[pl.Expr]:
    columns = [
        _LEAD,
        _MODEL,
        pl.col("cases_rounded").alias("Cases, rounded"),
        estimates("auc", "auc_low", "auc_high").alias("AUC"),
        estimates("ppv", "ppv_low", "ppv_high", ".0%").alias("PPV"),
        estimates("lift", "lift_low", "lift_high", ".3g").alias("Lift"),
    ]
    if "gain" in table.columns:
        columns.insert(4, _gain().alias("Gain in AUC"))
    return columns


def _by_lead(result: ResultData) -> Section | None:
    if "leads" not in result.tables:
        return None
    leads = result.tables["leads"]
    blocks: list[Block] = []
    if leads.drop_nulls("auc")["lead"].n_unique() > 1:
        chart = lines(
            leads,
            "lead",
            "auc",
            "Lead, years",
            "AUC",
            series="model",
            band=("auc_low", "auc_high"),
            reference=0.5,
        )
        caption = (
            "Each point is a model that predicts onset in the year that starts so many years ahead, and the "
            "bands are 95% intervals. The dashed line is chance. Lines coincide where a model adds nothing."
        )
        blocks.append(Figure("auc_by_lead", "How far ahead can it be seen?", chart, caption))
    caption = (
        "A gain is over the row below, on the same patients. Each age group flags as many patients as it had "
        "cases among the validation patients; PPV is the share of those flagged who then have the onset, and "
        f"lift is that over the rate among all. Both are hidden where few cases are flagged. {_ROUNDED}"
    )
    blocks.append(Table("Each model at each lead", leads.select(_discrimination(leads)), caption, "leads"))
    rows = leads.select(
        _LEAD,
        _MODEL,
        estimates("observed", "observed_low", "observed_high", ".1%").alias("Onsets a year"),
        _percent("mean_risk").alias("Mean risk"),
        pl.col("calibration_slope").alias("Calibration slope"),
    )
    caption = (
        "The mean risk should lie within the observed interval. Under a slope of 1, risks are too extreme."
    )
    blocks.append(Table("Calibration at each lead", rows, caption, "leads", folded=True))
    if (bins := result.tables.get("calibration_by_lead")) is not None and bins["lead"].n_unique() > 1:
        chart = lines(
            bins.with_columns(pl.format("Lead {}", "lead").alias("lead")), "mean_risk", "observed",
            "Predicted risk", "Observed rate", series="model", band=("observed_low", "observed_high"),
            panel="lead", diagonal=True, x_format="~%", y_format="~%",
        )  # fmt: skip
        caption = "Each point is a bin of predictions. Where a band covers the diagonal, risks can be taken as stated."
        blocks.append(Figure("calibration_by_lead", "Do the risks come true at each lead?", chart, caption))
    if "gain_with_notes" in result.tables:
        rows = result.tables["gain_with_notes"].select(
            _LEAD,
            _percent("share_with_notes").alias("Predictions with enough notes"),
            _gain().alias("Gain in AUC among them"),
        )
        caption = "Without two notes 31 days apart in its window, a prediction is made without notes."
        blocks.append(Table("Where there are notes", rows, caption, "gain_with_notes", folded=True))
    if "case_control" in result.tables:
        paper = result.tables["case_control"]
        caption = (
            "Raw scores, without age, for cases at their onset and for controls who are never diagnosed. Cases "
            "are far commoner here than in any one year, so this PPV is not what a screening would find."
        )
        title = "The paper's case-control figures"
        blocks.append(
            Table(title, paper.select(_discrimination(paper)), caption, "case_control", folded=True)
        )
    return Section("Each lead", blocks)


def _features(result: ResultData) -> Section | None:
    if "important_features" not in result.tables:
        return None
    table = result.tables["important_features"]
    nearest = table.filter(pl.col("lead") == pl.col("lead").min())
    nearest = nearest.filter(pl.col("model") == pl.col("model").last()).head(15)
    lead, model = nearest.select("lead", "model").row(0)
    chart = bars(
        nearest, "label", "share_of_gain", "Share of the gain", series="kind", stack=True, format="~%"
    )
    caption = (
        "A longer bar is a feature whose splits improved the trees more. That shows what predicts the diagnosis, "
        "and not what causes it, nor in which direction."
    )
    rows = table.select(
        _LEAD, _MODEL, Feature="label", Kind="kind", **{"Share of the gain, %": 100 * pl.col("share_of_gain")}
    )
    note = "A model whose score said nothing on the validation patients is not used, and is not listed."
    return Section(
        "What the models use",
        [
            Figure(
                "important_features", f"The leading features at lead {lead}, {model.lower()}", chart, caption
            ),
            Table("The features that make up 80% of the gain", rows, note, "important_features", folded=True),
        ],
    )


def _relative_risks(result: ResultData) -> Section | None:
    if (table := result.tables["relative_risks"]).is_empty():
        return None
    first = table.filter(pl.col("lead") == pl.col("lead").min()).sort(
        "low", descending=True, maintain_order=True
    )
    rows = first.head(20).select(
        pl.col("label").alias("Variable"),
        pl.col("kind").alias("Kind"),
        _percent("share_of_cases").alias("Cases"),
        _percent("share_of_controls").alias("Controls"),
        estimates("relative_risk", style=".3g").alias("Relative risk"),
        "q",
    )
    caption = (
        "How many times as common each is in cases as in their matched controls. The top of a long list is high "
        "by chance too: trust a row whose q is under 0.05. What few controls have cannot be shown."
    )
    blocks: list[Block] = [Table(f"The clearest at lead {first['lead'][0]}", rows, caption, "relative_risks")]
    repeated = table.filter(pl.len().over("variable") > 1)["variable"].implode()
    leading = first.filter(pl.col("q") < 0.05, pl.col("variable").is_in(repeated), kind="term").head(6)[
        "variable"
    ]
    shares = leading.to_frame().join(table, on="variable", maintain_order="left_right")
    if shares.height:
        shares = shares.select("lead", "label", Cases="share_of_cases", Controls="share_of_controls")
        chart = lines(
            shares.unpivot(index=["lead", "label"]), "lead", "value", "Years before the index date",
            "Have the term", series="variable", panel="label", y_format="~%", y_scale={"zero": True},
        )  # fmt: skip
        caption = "Where the lines part, future cases already have the term in their notes more often than controls."
        blocks.append(Figure("term_prevalence", "How early the leading terms appear", chart, caption))
    return Section("What comes before the diagnosis", blocks)


def _clusters(result: ResultData) -> Section | None:
    if "term_clusters" not in result.tables:
        return None
    risks = result.tables["relative_risks"].filter(pl.col("q") < 0.05, pl.col("low") > 1, kind="cluster")
    risks = risks.unique("variable", keep="first", maintain_order=True).select(
        cluster=pl.col("variable").str.extract(r"(\d+)").cast(pl.Int64),
        strength="low",
        risk=pl.format("; relative risk at lead {}: {}", "lead", estimates("relative_risk", style=".3g")),
    )
    clusters = (
        result.tables["term_clusters"].group_by("cluster").agg("term").join(risks, on="cluster", how="left")
    )
    clusters = clusters.sort("strength", "cluster", descending=[True, False], nulls_last=True)
    entries = [
        Entry(f"{number}. {', '.join(terms[:3])}", counted(len(terms), "term") + (risk or ""), words=terms)
        for number, terms, risk in clusters.select("cluster", "term", "risk").iter_rows()
    ]
    caption = (
        "Terms that are written in the same company, commonest first. A cluster counts as one feature, so a rare "
        "synonym still counts. Clusters that are commoner in future cases come first."
    )
    return Section("Clusters of terms", [Catalogue(entries, caption)])


def _design(result: ResultData) -> Section:
    attrition = result.tables["attrition_by_lead"].select(
        _LEAD, Rule="step", Cases="cases_rounded", Controls="controls_rounded"
    )
    balance = result.tables["balance"].select(
        _LEAD, _MODEL, Variable="variable", Before="before", After="after"
    )
    limits = result.tables["thresholds"].select(
        _LEAD,
        _MODEL,
        pl.col("age").alias("Age"),
        (100 * pl.col("threshold")).alias("Flagged from a risk of, %"),
    )
    models = result.tables["models"].select(
        _LEAD, _MODEL, Supported="features_supported", Kept="features_kept", Trees="trees",
        **{"Feature fraction": "feature_fraction", "Learning rate": "learning_rate"},
        **{"Smallest leaf": "min_data_in_leaf", "Leaves": "num_leaves", "Used": "used"},
    )  # fmt: skip
    differences = (
        "Standardised differences between training cases and controls. Within 0.1 of zero is balanced."
    )
    filters = "Features with support, those kept by the odds-ratio filter, and the setting that won."
    return Section(
        "How the models were built",
        [
            Table("Cases and controls at each lead", attrition, _ROUNDED, "attrition_by_lead"),
            Table("Balance, before and after matching", balance, differences, "balance", folded=True),
            Table("The search", models, filters, "models", folded=True),
            Table(
                "Thresholds",
                limits,
                "Set on validation patients, and then frozen.",
                "thresholds",
                folded=True,
            ),
        ],
    )


def _patients(result: ResultData) -> Section | None:
    if result.settings.get("labels"):
        return None
    text = (
        "patients/recruitment.parquet ranks those who are alive, still followed and undiagnosed by their risk "
        f"{when(result.facts['leads'][0])}, with each one's leading reasons. It identifies patients, so it stays in "
        "the hospital. A high rank is a reason to assess someone, and no diagnosis."
    )
    return Section("A list for trial recruitment", [text])
