"""Testing the models: at yearly dates, as they would be used, and in the paper's case-control design.

A longer lead's patients are among a shorter one's, so exact counts at two leads would give a small one by
subtraction. Only the shortest lead has exact counts; tables by lead are rounded.
"""

from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from phenoloom.cohorts.windows import map_rows
from phenoloom.evaluate.baselines import Ceiling
from phenoloom.evaluate.calibration import calibration_slope, overall_rates, risk_bins
from phenoloom.evaluate.discrimination import Outcomes, at_threshold
from phenoloom.evaluate.intervals import UNKNOWN
from phenoloom.features.timelines import Timelines
from phenoloom.records.store import Records, Shard
from phenoloom.results.disclosure import is_small
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import keyed_uniform, mix
from phenoloom.studies.onset.model import CODES, FLAG, NOTES, RISK, OnsetModel
from phenoloom.studies.onset.rows import Rows
from phenoloom.studies.onset.thresholds import AgeThresholds
from phenoloom.studies.parts.prediction import (
    CEILING,
    FLOOR,
    Predictor,
    add_prediction,
    public_auc,
    public_gain,
)

NAMES = {NOTES: "With notes", CODES: "Without notes"}
# The ceiling learns from at most so many yearly cases, and from so many other rows for each.
_CEILING_CASES, _CEILING_CONTROLS = 10_000, 5


def rounded(count: int, min_cell: int) -> int | None:
    """A count to the nearest multiple of `min_cell` less one, unless it is small."""
    base = max(1, min_cell - 1)
    return None if is_small(count, min_cell) else max(round(count / base), 2 * (0 < count < 2 * base)) * base


def patient_scores(scored: pl.DataFrame) -> pl.DataFrame:
    names = "patient_id lead date index_date split label weight risk risk_baseline risk_floor".split()
    names += ["risk_recalibrated", *FLAG.values(), "notes", "short_record"]
    scores = scored.select(name for name in names if name in scored.columns)
    return scores.sort("patient_id", "lead", "date")


def ceiling(
    model: OnsetModel, records: Records, timelines: Timelines, known: Rows, test: Rows, seed: int
) -> Array:
    """The ceiling's risk for the test rows at the shortest lead: LightGBM on the known ones, without matching."""
    known, test = (rows.where(lead=min(model.leads)) for rows in (known, test))
    others, cases = (known.where(label=label).count() for label in (0, 1))
    taken = min(_CEILING_CASES, cases)
    chances = np.array([_CEILING_CONTROLS * taken / others, taken / cases]).clip(max=1)
    plain, which = (model.features.columns["kind"] != "cluster").arg_true().to_numpy(), known.which
    columns = "key", "date", "age", "sex", "encounters"

    def sampled(rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.filter(which).select(*columns, "label", "weight")
        draw = keyed_uniform(
            rows["key"].to_numpy() ^ mix(rows["date"].to_physical().to_numpy()), seed, "ceiling"
        )
        return rows.filter(draw < chances[rows["label"].to_numpy()])

    def inputs(shard: Shard, rows: pl.DataFrame) -> sparse.csr_matrix:
        people = (
            rows.select("age", pl.col("sex") == "M", "encounters").cast(pl.Float32).fill_null(0).to_numpy()
        )
        features = model.features.of_rows(shard, rows, timelines)[:, plain]
        return sparse.csr_matrix(sparse.hstack([features, sparse.csr_array(people)], format="csr"))

    rows = pl.concat(known.frames.map(sampled))
    label, keys, weight = (rows[name].to_numpy() for name in ("label", "key", "weight"))
    fitted = Ceiling.fit(
        sparse.vstack(map_rows(records, rows, inputs), format="csr"), label, keys, seed, weight
    )
    risk = np.concatenate(map_rows(records, test.select(*columns), lambda *task: fitted.risk(inputs(*task))))
    # Sampling multiplied the odds by the ratio of the two chances.
    return np.asarray(risk / (risk + (1 - risk) * chances[1] / chances[0]))


def _outcomes(rows: pl.DataFrame) -> Outcomes:
    return Outcomes.of(*(rows[name].to_numpy() for name in ("label", "weight", "key")))


def _figures(rows: pl.DataFrame, score: str, flagged: str | None, min_cell: int) -> dict[str, Any]:
    outcomes = _outcomes(rows)
    figures = {
        "cases_rounded": rounded(int(outcomes.label.sum()), min_cell),
        **public_auc(outcomes, rows[score].to_numpy(), min_cell).columns("auc"),
    }
    measures = {}
    if flagged and outcomes.has_both_classes:
        flags = rows[flagged].to_numpy()
        if not is_small(np.bincount(2 * outcomes.label + flags), min_cell).any():
            measures = at_threshold(outcomes, flags)
    return (
        figures | measures.get("ppv", UNKNOWN).columns("ppv") | measures.get("lift", UNKNOWN).columns("lift")
    )


def _has_enough(rows: pl.DataFrame, min_cell: int) -> bool:
    """Of cases and of others, for a rate to be shown."""
    return bool(np.bincount(rows["label"].to_numpy(), minlength=2).min() >= max(1, min_cell))


def _calibration_bins(rows: pl.DataFrame, risk: str, min_cell: int) -> list[dict[str, float]]:
    if not _has_enough(rows, min_cell):
        return []
    bins = risk_bins(_outcomes(rows), rows[risk].to_numpy(), min_cell)
    return bins.select(pl.col("risk").alias("mean_risk"), "^observed.*$").to_dicts()


def _calibration(rows: pl.DataFrame, risk: str, min_cell: int) -> dict[str, float]:
    outcomes, risks = _outcomes(rows), rows[risk].to_numpy()
    if not _has_enough(rows, min_cell):
        return UNKNOWN.columns("observed") | dict.fromkeys(("mean_risk", "calibration_slope"), np.nan)
    return overall_rates(outcomes, risks) | {"calibration_slope": calibration_slope(outcomes, risks)}


def _gain(rows: pl.DataFrame, score: str, other: str, min_cell: int) -> dict[str, float]:
    gain, p = public_gain(_outcomes(rows), rows[score].to_numpy(), rows[other].to_numpy(), min_cell)
    return {**gain.columns("gain"), "p": p}


def _publish(draft: Draft, name: str, rows: list[dict[str, Any]]) -> None:
    if not rows:
        return
    table = pl.DataFrame(rows, infer_schema_length=None).with_columns(pl.col("^cases.*$").cast(pl.Int64))
    rates = pl.selectors.matches("^(ppv|lift|observed|mean_risk|calibration_slope|p$)")
    draft.table(
        name, table.with_columns(rates.round_sig_figs(2), pl.selectors.matches("^(auc|gain)").round(4))
    )


def add_yearly(draft: Draft, model: OnsetModel, test: Rows, ceiling: Array | None = None) -> None:
    """Each model at each lead. A model's `gain` in AUC is over the next simpler one, on the same rows."""
    table, with_notes, bins = [], [], []
    for lead in model.leads:
        rows = test.where(lead=lead).select("key", "label", "weight", "notes", "^(risk|flagged).*$")
        if rows.is_empty():
            continue
        names = [NOTES, CODES] if NOTES in model.leads[lead].scorers and rows["notes"].any() else [CODES]
        models = [*((NAMES[name], RISK[name], FLAG[name]) for name in names), (FLOOR, "risk_floor", None)]
        for at, (name, risk, flagged) in enumerate(models):
            gain = _gain(rows, risk, models[at + 1][1], draft.min_cell) if flagged else {}
            figures = (
                _figures(rows, risk, flagged, draft.min_cell)
                | gain
                | _calibration(rows, risk, draft.min_cell)
            )
            heading = {"lead": lead, "model": name}
            table.append(heading | figures)
            if flagged:
                bins += [heading | each for each in _calibration_bins(rows, risk, draft.min_cell)]
        if NOTES in names:
            noted = rows.filter("notes")
            share = {"lead": lead, "share_with_notes": round(20 * noted.height / rows.height) / 20}
            cases = rounded(int(noted["label"].sum()), draft.min_cell)
            with_notes.append(
                share | {"cases_rounded": cases} | _gain(noted, "risk", "risk_baseline", draft.min_cell)
            )
        if "auc" not in draft.metrics:
            draft.facts["lead"] = lead
            people = test.where(lead=lead).select(pl.col("key").alias("patient_id"), "age", "sex", "race")
            _headline(draft, rows.hstack(people), NOTES in names, ceiling)
    _publish(draft, "leads", table)
    _publish(draft, "gain_with_notes", with_notes)
    _publish(draft, "calibration_by_lead", bins)
    if not table:
        draft.metrics |= {"auc": None, "auc_baseline": None}


def _headline(draft: Draft, rows: pl.DataFrame, notes: bool, ceiling: Array | None) -> None:
    predictors = [Predictor(NAMES[NOTES if notes else CODES], "study", rows["risk"].to_numpy())]
    if notes:
        predictors.append(Predictor(NAMES[CODES], "baseline", rows["risk_baseline"].to_numpy()))
    predictors.append(Predictor(FLOOR, "floor", rows["risk_floor"].to_numpy()))
    if ceiling is not None and len(ceiling):
        predictors.append(Predictor(CEILING, "ceiling", ceiling))
    add_prediction(draft, rows, predictors, flagged=rows[FLAG[NOTES if notes else CODES]].to_numpy())
    if not notes:  # The model is its own baseline.
        draft.metrics |= {
            f"auc_baseline{end}": draft.metrics.get(f"auc{end}") for end in ("", "_low", "_high")
        }


def add_case_control(draft: Draft, model: OnsetModel, held_out: Rows) -> None:
    """The paper's figures: raw scores, on unmatched cases and controls who meet the note rule."""
    table = []
    for lead, fitted in model.leads.items():
        names = [name for name in (NOTES, CODES) if name in fitted.scorers]
        chosen = held_out.where(pl.col("notes") | (NOTES not in names), lead=lead)
        rows = chosen.select("key", "split", "age", "label", "weight", "^score_.*$")
        test = rows.filter(split="test")
        for name in names:
            score = f"score_{name}"
            limits = AgeThresholds.fit(rows.filter(split="validation"), score, draft.min_cell)
            test = test.with_columns(flagged=limits.flags(test["age"].to_numpy(), test[score].to_numpy()))
            gain = _gain(test, score, "score_codes", draft.min_cell) if name == NOTES else {}
            table.append(
                {"lead": lead, "model": NAMES[name]} | _figures(test, score, "flagged", draft.min_cell) | gain
            )
    _publish(draft, "case_control", table)
