"""The findings and the section for a prediction, from the tables that `prediction` published."""

import polars as pl

from phenoloom.report.charts.categories import intervals
from phenoloom.report.charts.curves import lines
from phenoloom.report.page import Block, Figure, Finding, Section, Table
from phenoloom.report.wording import estimate, estimates, p_value
from phenoloom.results.data import ResultData

PREDICTION_METHODS = (
    "Discrimination was measured by the area under the ROC curve (AUC), with DeLong's interval and paired test, "
    "taking the patient as the unit. Calibration and net benefit were read from bins of predicted risk."
)
PREDICTION_REFERENCES = (
    "DeLong ER, DeLong DM, Clarke-Pearson DL. Comparing the areas under two or more correlated receiver "
    "operating characteristic curves. Biometrics 1988;44:837-845.",
    "Vickers AJ, Elkin EB. Decision curve analysis. Medical Decision Making 2006;26:565-574.",
)
_USEFUL = 0.8  # An interval that reaches this AUC has not ruled a good model out.
_MEASURES = {
    "sensitivity": "Sensitivity: cases that are flagged",
    "specificity": "Specificity: others who are not flagged",
    "ppv": "PPV: flagged patients who are cases",
    "npv": "NPV: unflagged patients who are not cases",
    "accuracy": "Accuracy",
    "majority_rate": "Accuracy of giving everyone the commoner answer",
    "lift": "Lift: PPV over prevalence",
}


def _table(result: ResultData, name: str) -> pl.DataFrame:
    return result.tables.get(name, pl.DataFrame())


def prediction_findings(result: ResultData, outcome: str) -> list[Finding]:
    """`outcome` completes "predicts ...", as in "death in hospital"."""
    performance = _table(result, "performance")
    if performance.is_empty():
        return []
    own, *others = performance.iter_rows(named=True)
    who = "new patients" if result.applied else "held-out patients"
    area = estimate(own["auc"], own["auc_low"], own["auc_high"])
    if own["auc_low"] <= 0.5 and own["auc_high"] > _USEFUL:
        text = (
            f"Nothing was found, but the {who} are too few to rule out a good model of {outcome}: AUC {area}."
        )
        findings = [Finding(text, "caution")]
    elif own["auc_low"] <= 0.5:
        text = f"Nothing was found: on {who}, the model predicts {outcome} no better than chance, AUC {area}."
        findings = [Finding(text, "caution")]
    else:
        findings = [Finding(f"On {who}, the model predicts {outcome} with an AUC of {area}; chance is 0.5.")]
    for other in others:
        informative = max(own["auc_low"], other["auc_low"]) > 0.5
        if other["role"] != "other" and other["gain_low"] is not None and informative:
            gain = estimate(other["gain"], other["gain_low"], other["gain_high"], "+.3f")
            versus = f"“{other['model']}” (AUC {other['auc']:.2f})"
            detail = f"difference {gain}, {p_value(other['p'])}"
            if other["gain_low"] > 0:
                findings.append(Finding(f"It does better than {versus}: {detail}.", "good"))
            elif other["gain_high"] < 0:
                findings.append(Finding(f"It does worse than {versus}: {detail}.", "caution"))
            elif other["role"] == "ceiling":
                findings.append(Finding(f"It cannot be told apart from {versus}: {detail}."))
            else:
                findings.append(Finding(f"It is not clearly better than {versus}: {detail}.", "caution"))
    test = _table(result, "test_set").row(0, named=True)
    if (
        test["observed"] is not None
        and not test["observed_low"] <= test["mean_risk"] <= test["observed_high"]
    ):
        observed = estimate(test["observed"], test["observed_low"], test["observed_high"], ".1%")
        text = f"Its risks are off for these patients: they average {test['mean_risk']:.1%}, and {observed} are cases."
        findings.append(Finding(text, "caution"))
    return findings


def prediction_section(result: ResultData, title: str) -> Section | None:
    performance = _table(result, "performance")
    if performance.is_empty():
        return None
    blocks: list[Block] = [_test_set(_table(result, "test_set")), *_comparison(performance)]
    if (point := _table(result, "operating_point")).height:
        blocks.append(_operating_point(point))
    curves = _table(result, "risk_curves")
    if curves.height and curves.filter(role="study").height > 1:
        blocks += [_roc(curves), _calibration(curves), _decision_curve(curves)]
    if (groups := _table(result, "performance_by_group")).height:
        blocks.append(_by_group(groups))
    for line in _table(result, "recalibration").head(1).to_dicts():
        intercept, slope = line["intercept"], line["slope"]
        at = f" at lead {line['lead']:g}" if "lead" in line else ""
        blocks.append(
            f"Recalibrated to this data, the log-odds of risk{at} are {intercept:.3f} + {slope:.3f} × the model's. "
            "The patients' scores hold both; the figures above are for the model as it was saved."
        )
    return Section(title, blocks)


def _test_set(table: pl.DataFrame) -> str:
    test = table.row(0, named=True)
    if test["cases"] is None:
        return "The test patients are too few, or have too few cases, for their counts to be shown."
    unit = "predictions (some patients have several)" if test["repeated"] else "patients"
    observed = estimate(test["observed"], test["observed_low"], test["observed_high"], ".1%")
    return (
        f"Every figure here is from {test['rows']:,} {unit} that the model never saw, with {test['cases']:,} "
        f"cases. The observed rate is {observed} and the mean predicted risk {test['mean_risk']:.1%}. "
        f"The calibration slope is {test['calibration_slope']:.2f} (1 is ideal; less means risks too extreme)."
    )


def _comparison(performance: pl.DataFrame) -> list[Block]:
    chart = intervals(
        performance, "model", "auc", "AUC", low="auc_low", high="auc_high", reference=0.5, format=".2f"
    )
    rows = performance.select(
        pl.col("model").alias("Model"),
        estimates("auc", "auc_low", "auc_high", ".3f").alias("AUC"),
        estimates("gain", "gain_low", "gain_high", "+.3f").alias("First model's lead"),
        pl.col("p").alias("DeLong's p"),
        estimates("pr_auc", "pr_auc_low", "pr_auc_high", ".3f").alias("PR-AUC"),
        pl.col("brier").alias("Brier score"),
    )
    return [
        Figure(
            "auc",
            "How well each model tells cases from the rest",
            chart,
            "The AUC is the chance that a case gets a higher risk than someone who is not one. The dashed line "
            "is chance. The study's own model is on top; all are tested on the same patients.",
        ),
        Table(
            "The models compared",
            rows,
            "Differences are paired, so they are sharper than the overlap of the intervals suggests. Chance for "
            "the PR-AUC is the rate of the outcome. A lower Brier score is better.",
            "performance",
        ),
    ]


def _operating_point(point: pl.DataFrame) -> Table:
    lift = pl.col("measure") == "lift"
    rows = point.sort(lift, maintain_order=True).select(
        pl.col("measure").replace(_MEASURES).alias("Measure"),
        pl.when(lift)
        .then(estimates("value", style=".1f"))
        .otherwise(estimates("value", style=".1%"))
        .alias("Value"),
    )
    caption = (
        "The threshold was fixed before the test. Accuracy means little unless it beats the row below it."
    )
    return Table("At the threshold for flagging a patient", rows, caption, "operating_point")


def _roc(curves: pl.DataFrame) -> Figure:
    points = curves.select("model", "false_positive_rate", "sensitivity")
    origin = points.unique("model", maintain_order=True).with_columns(
        false_positive_rate=0.0, sensitivity=0.0
    )
    chart = lines(
        pl.concat([origin, points]),
        "false_positive_rate",
        "sensitivity",
        "Others flagged (1 − specificity)",
        "Cases flagged (sensitivity)",
        series="model",
        diagonal=True,
        x_format=".0%",
        y_format=".0%",
    )
    caption = (
        "A curve nearer the top left finds more cases for fewer false alarms. Points are binned so that none "
        "shows a small group, which makes the area look a little smaller than the AUC."
    )
    return Figure("roc", "ROC curves", chart, caption)


def _calibration(curves: pl.DataFrame) -> Figure:
    chart = lines(
        curves.filter(role="study"),
        "risk",
        "observed",
        "Predicted risk",
        "Observed rate",
        band=("observed_low", "observed_high"),
        diagonal=True,
        x_format="~%",
        y_format="~%",
    )
    caption = "Each point is a bin of patients. Where the band covers the dashed line, risks can be taken as stated."
    return Figure("calibration", "Do the predicted risks come true?", chart, caption)


def _decision_curve(curves: pl.DataFrame) -> Figure:
    curves = curves.filter(pl.col("threshold") <= 0.8)
    everyone = curves.select("threshold", model=pl.lit("Act on everyone"), net_benefit="net_benefit_all")
    table = pl.concat([curves.select(everyone.columns), everyone.unique("threshold").sort("threshold")])
    top = curves.select(pl.col("net_benefit").max()).item()
    chart = lines(
        table.filter(pl.col("net_benefit") >= -top / 2),
        "threshold",
        "net_benefit",
        "Risk at which one would act",
        "Net benefit (cases found per patient)",
        series="model",
        reference=0,
        x_format="~%",
    )
    caption = (
        "Pick the risk at which acting would be worth its harm. A model is useful there only if it lies above "
        "both acting on everyone and acting on no one (the line at zero)."
    )
    return Figure("decision_curve", "Would acting on it help?", chart, caption)


def _by_group(groups: pl.DataFrame) -> Table:
    rows = groups.select(
        pl.format("{}: {}", "by", "group").alias("Group"),
        pl.col("rows").alias("Tested"),
        pl.col("cases").alias("Cases"),
        estimates("auc", "auc_low", "auc_high").alias("AUC"),
        estimates("observed", "observed_low", "observed_high", ".1%").alias("Observed rate"),
        (100 * pl.col("mean_risk")).alias("Mean risk, %"),
    )
    caption = "A mean risk outside the observed interval means that the model misjudges that group."
    return Table("Does it work as well for everyone?", rows, caption, "performance_by_group")
