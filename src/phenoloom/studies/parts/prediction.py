"""Judging a prediction on held-out patients, beside its comparators. `prediction_report` draws it."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from phenoloom.evaluate.calibration import calibrate, calibration_slope, log_odds, overall_rates, risk_bins
from phenoloom.evaluate.discrimination import Outcomes, at_threshold, auc, auc_difference, average_precision
from phenoloom.evaluate.intervals import UNKNOWN, Estimate, wilson
from phenoloom.results.disclosure import Counts, is_small
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import Unsupported
from phenoloom.studies.parts.wording import SEX_IN_WORDS

FLOOR, CEILING = "Age and sex alone", "LightGBM on plain summaries"
_HANDFUL = 5  # of cases, or of others


class Predictor(NamedTuple):
    """The study's own model comes first. A floor that is also the baseline needs no second entry."""

    name: str
    role: Literal["study", "baseline", "floor", "ceiling", "other"]
    risk: Array  # calibrated, one for each row


def require_training_cases(label: Array, least: int) -> None:
    if np.bincount(label, minlength=2).min() < least:
        raise Unsupported(
            f"It needs at least {least} training patients with the outcome, and as many without."
        )


def add_prediction(
    draft: Draft,
    rows: pl.DataFrame,
    predictors: Sequence[Predictor],
    *,
    threshold: float | None = None,
    flagged: Array | None = None,
) -> None:
    """Publish the figures for held-out rows: patient_id, label, age, sex, race and, if any, weight.

    Those at or above `threshold` are flagged, or those that `flagged` marks.
    """
    weight = rows["weight"].to_numpy() if "weight" in rows.columns else None
    outcomes = Outcomes.of(rows["label"].to_numpy(), weight, rows["patient_id"].rank("dense").to_numpy())
    draft.metrics |= {"auc": None, "auc_baseline": None}
    if not outcomes.has_both_classes:
        lack = "every one of them has" if outcomes.label.any() else "none of them has"
        reason = f"It needs test patients with and without the outcome, and {lack} it."
        draft.leave_out("AUC", reason if rows.height else "No test patient's outcome is known.")
        return

    risk = predictors[0].risk
    open_counts = _rarer_class(outcomes) >= draft.min_cell
    performance = _performance(outcomes, predictors, draft.min_cell)
    draft.table("performance", performance)
    draft.table("test_set", _test_set(outcomes, risk, draft.min_cell), Counts("rows"), _CASES)
    draft.metrics |= _headline(performance)
    if not open_counts:
        draft.warn(
            f"Fewer than {draft.min_cell} of the test patients have the outcome, or lack it. The AUC is very "
            "uncertain, and the curves and rates that would show the count are hidden."
        )
        return
    if threshold is not None:
        flagged = risk >= threshold
    if flagged is not None:
        point, whole = _operating_point(outcomes, flagged, draft.min_cell)
        draft.table("operating_point", point)
        threshold = threshold if whole else None
        draft.metrics["accuracy"] = point.filter(measure="accuracy")["value"].item()
    draft.table("risk_curves", _curves(outcomes, predictors, draft.min_cell, threshold))
    by_group = _by_group(rows, outcomes, risk, draft.min_cell)
    draft.table("performance_by_group", by_group, Counts("rows", sums=[["by"]]), _GROUP_CASES)


_COUNTS = {"rows": pl.Int64, "cases": pl.Int64}
_OBSERVED = ("observed", "observed_low", "observed_high", "mean_risk")
_CASES = Counts("cases", of="rows", derived=(*_OBSERVED, "calibration_slope"))
_GROUP_CASES = Counts("cases", of="rows", sums=[["by"]], derived=(*_OBSERVED, "auc", "auc_low", "auc_high"))


def _rarer_class(outcomes: Outcomes) -> int:
    """How many patients have a row with the outcome, or how many have one without it if they are fewer."""
    return min(len(np.unique(outcomes.patient[kind])) for kind in (outcomes.label, ~outcomes.label))


def _rounded_outwards(estimate: Estimate) -> Estimate:
    return Estimate(
        round(estimate.value, 2), np.floor(20 * estimate.low) / 20, np.ceil(20 * estimate.high) / 20
    )


def public_auc(outcomes: Outcomes, score: Array, min_cell: int) -> Estimate:
    """The AUC, coarsened where it rests on a small count: its exact fraction, or its interval, would give it."""
    area, fewest = auc(outcomes, score), _rarer_class(outcomes)
    if not is_small(fewest, min_cell):
        return area
    # These intervals are functions of the count alone, so they are taken at the least that it could be.
    if fewest < _HANDFUL or round(area.value, 6) in (0, 1):
        area = wilson(area.value, 1 if fewest < _HANDFUL else _HANDFUL)
    return _rounded_outwards(area)


def public_gain(outcomes: Outcomes, score: Array, other: Array, min_cell: int) -> tuple[Estimate, float]:
    """The paired difference in AUC and its p-value, coarsened where they rest on a small count."""
    gain, p = auc_difference(outcomes, score, other)
    return (gain, p) if _rarer_class(outcomes) >= min_cell else (_rounded_outwards(gain), float(f"{p:.1g}"))


def _performance(outcomes: Outcomes, predictors: Sequence[Predictor], min_cell: int) -> pl.DataFrame:
    """`gain` is the study's AUC less this model's, on the same rows."""
    rows, open_counts = [], _rarer_class(outcomes) >= min_cell
    for name, role, risk in predictors:
        own = role == "study"
        gain, p = (UNKNOWN, np.nan) if own else public_gain(outcomes, predictors[0].risk, risk, min_cell)
        brier = np.average((risk - outcomes.label) ** 2, weights=outcomes.weight)
        rows.append(
            {
                "model": name,
                "role": role,
                **public_auc(outcomes, risk, min_cell).columns("auc"),
                **gain.columns("gain"),
                "p": p,
                **(average_precision(outcomes, risk) if open_counts else UNKNOWN).columns("pr_auc"),
                "brier": brier if open_counts else np.nan,
            }
        )
    return pl.DataFrame(rows)


def _headline(performance: pl.DataFrame) -> dict[str, float]:
    by_role = {row["role"]: row for row in performance.iter_rows(named=True)}
    names = {
        "auc": by_role["study"],
        "auc_baseline": by_role.get("baseline") or by_role.get("floor"),
        "auc_floor": by_role.get("floor"),
        "auc_ceiling": by_role.get("ceiling"),
    }
    return {
        name + end: row["auc" + end] for name, row in names.items() if row for end in ("", "_low", "_high")
    }


def _counts_and_rates(outcomes: Outcomes, risk: Array, min_cell: int) -> dict[str, float | None]:
    """Counts that are large only because a few patients have many rows are null, which hides their rates."""
    few_patients = len(np.unique(outcomes.patient)) < min_cell <= len(risk)
    few_cases = 0 < _rarer_class(outcomes) < min_cell <= np.bincount(outcomes.label).min()
    return {
        "rows": None if few_patients else len(risk),
        "cases": None if few_cases else int(outcomes.label.sum()),
        **overall_rates(outcomes, risk),
    }


def _test_set(outcomes: Outcomes, risk: Array, min_cell: int) -> pl.DataFrame:
    slope = calibration_slope(outcomes, risk)
    repeated = bool(outcomes.patient.max() + 1 < len(risk))
    return pl.DataFrame(
        [{**_counts_and_rates(outcomes, risk, min_cell), "calibration_slope": slope, "repeated": repeated}],
        schema_overrides=_COUNTS,
    )


def _operating_point(outcomes: Outcomes, flagged: Array, min_cell: int) -> tuple[pl.DataFrame, bool]:
    """The measures, and whether all can be shown: with the cases known, any two give all four cells."""
    measures = at_threshold(outcomes, flagged)
    whole = not is_small(np.bincount(2 * outcomes.label + flagged), min_cell).any()
    if not whole:
        errors_hidden = is_small(np.bincount(flagged != outcomes.label), min_cell).any()
        measures = dict.fromkeys(measures, UNKNOWN) | (
            {} if errors_hidden else {"accuracy": measures["accuracy"]}
        )
    prevalence = outcomes.share(outcomes.label).value
    measures["majority_rate"] = outcomes.share(outcomes.label == (prevalence > 0.5))
    return pl.DataFrame([{"measure": name, **each._asdict()} for name, each in measures.items()]), whole


def _curves(
    outcomes: Outcomes, predictors: Sequence[Predictor], min_cell: int, threshold: float | None
) -> pl.DataFrame:
    return pl.concat(
        risk_bins(outcomes, risk, min_cell, threshold if role == "study" else None).select(
            pl.lit(name).alias("model"), pl.lit(role).alias("role"), pl.all()
        )
        for name, role, risk in predictors
        if role != "other"
    )


def _by_group(rows: pl.DataFrame, outcomes: Outcomes, risk: Array, min_cell: int) -> pl.DataFrame:
    age, race = pl.col("age"), pl.col("race").cast(pl.String)
    groups = rows.select(
        SEX_IN_WORDS.alias("Sex"),
        pl.coalesce(
            pl.when(age >= start).then(pl.lit(band))
            for start, band in ((80, "80 and over"), (65, "65 to 79"), (45, "45 to 64"), (0, "0 to 44"))
        ).alias("Age"),
        # The name of a rare group is itself a disclosure.
        pl.when(race.is_null() | (pl.col("patient_id").n_unique().over(race) >= min_cell))
        .then(race)
        .otherwise(pl.lit("Smaller groups"))
        .alias("Race"),
    ).fill_null("Not known")
    table = []
    for by in groups:
        for level in by.unique().sort():
            inside = (by == level).to_numpy()
            figures = _counts_and_rates(outcomes.rows(inside), risk[inside], min_cell)
            area = auc(outcomes.rows(inside), risk[inside]).columns("auc")
            table.append({"by": by.name, "group": level, **figures, **area})
    return pl.DataFrame(table, schema_overrides=_COUNTS).filter(pl.len().over("by") > 1)


def recalibration(
    draft: Draft, known: pl.DataFrame, lead: float | None = None
) -> Callable[[pl.DataFrame], pl.DataFrame]:
    """What adds `risk_recalibrated` to scores, fitted to the rows of `known`: label, risk and, if any, weight.

    Where those cannot support it, the scores stay as they were and the result says why.
    """
    known = known.drop_nulls(["label", "risk"])
    label = known["label"].cast(pl.Int64).to_numpy()
    counts = np.bincount(label, minlength=2)
    if counts.min() < _HANDFUL:
        reason = (
            "Too few patients here are known to have the outcome, or to lack it. --labels gives outcomes."
        )
        draft.leave_out("Recalibration" if lead is None else f"Recalibration at lead {lead:g}", reason)
        return lambda scores: scores
    weight = known["weight"].to_numpy() if "weight" in known.columns else None
    fitted = calibrate(log_odds(known["risk"].to_numpy()), label, weight)
    if counts.min() >= draft.min_cell:
        line = dict(zip(("intercept", "slope"), fitted.coefficients, strict=True))
        draft.table(
            "recalibration", pl.DataFrame([line if lead is None else {"lead": lead, **line}]), append=True
        )
    return lambda scores: scores.with_columns(
        risk_recalibrated=pl.Series(fitted.risk(log_odds(scores["risk"].to_numpy())), nan_to_null=True)
    )
