"""Today's undiagnosed patients, ranked by risk, with each one's leading reasons."""

from collections.abc import Iterable
from datetime import datetime
from functools import partial

import numpy as np
import polars as pl

from phenoloom.cohorts.entry import is_in_cohort
from phenoloom.cohorts.incident import IncidentDesign, at_leads, is_undiagnosed
from phenoloom.cohorts.outcome_window import days_from
from phenoloom.cohorts.windows import map_rows
from phenoloom.evaluate.calibration import log_odds
from phenoloom.features.timelines import Timelines
from phenoloom.features.windows import dense
from phenoloom.models.treeshap import tree_shap
from phenoloom.records.schema import TIME
from phenoloom.records.store import Records, Shard
from phenoloom.runtime.shards import blocks
from phenoloom.studies.onset.model import CODES, NOTES, OnsetModel
from phenoloom.studies.onset.rows import Rows

RECENT_DAYS = 365  # within which someone must have been followed to count as a patient today
_REASONS = 3
_LEAST_REASON = 0.05  # log-odds
_BLOCK_ROWS = 1024

_date = pl.col("date")


def last_days(patients: pl.DataFrame, end_of_data: datetime | None) -> pl.DataFrame:
    """The patients, with the `date` on which each record ends. The `current` are alive, and not long gone."""
    end = pl.lit(end_of_data, TIME)
    seen = (days_from(pl.col("vital_end"), end) <= RECENT_DAYS).fill_null(True)
    return patients.with_columns(
        pl.min_horizontal("end", end).dt.date().alias("date"),
        (pl.col("death").is_null() & seen).alias("current"),
    )


def today(
    patients: pl.DataFrame, design: IncidentDesign, leads: Iterable[int], end_of_data: datetime | None
) -> pl.DataFrame:
    """Rows for those who could be asked into a trial now."""
    eligible = last_days(patients, end_of_data).filter(
        "current", is_undiagnosed(_date), is_in_cohort(_date), design.has_history(_date)
    )
    return at_leads(eligible.select("key", "date"), leads)


def recruitment_list(model: OnsetModel, records: Records, timelines: Timelines, scored: Rows) -> pl.DataFrame:
    """One row for each patient, ranked at the shortest lead, with the other leads' risks beside it."""
    first, *later = model.leads
    columns = "key", "patient_id", "date", "^split$", "age", "sex", "notes", "risk", "risk_floor", "flagged"
    rows = scored.where(lead=first).select(*columns)
    # SHAP values are departures from the matched training patients, and age's is from the listed ones.
    odds = log_odds(rows["risk_floor"].to_numpy())
    rows = rows.with_columns(age_and_sex=odds - odds.sum() / max(1, len(odds)))
    explain = partial(_reasons, model=model, timelines=timelines)
    reasons = pl.concat(
        map_rows(records, rows.select("key", "date", "notes", "age_and_sex"), explain, "Explaining")
    )
    listed = rows.select(
        "patient_id", "date", "^split$", pl.col("age").floor().cast(pl.Int16) - first, "sex", "risk", "flagged",
        *reasons, *(scored.where(lead=lead).select("risk")["risk"].alias(f"risk_at_lead_{lead}") for lead in later),
    )  # fmt: skip
    return listed.sort("risk", "patient_id", descending=[True, False]).with_row_index("rank", offset=1)


def _reasons(shard: Shard, rows: pl.DataFrame, model: OnsetModel, timelines: Timelines) -> pl.DataFrame:
    """What raises each row's log-odds most. They are a sum of age and sex and of each feature's SHAP values."""
    fitted = model.leads[min(model.leads)]
    matrix, window = model.features.of_windows(shard, rows, timelines)
    used = np.unique(np.concatenate([scorer.columns for scorer in fitted.scorers.values()]))
    names = [*model.features.columns.select("label", "summary")[used].rows(), ("Age and sex", None)]
    calibrations = [fitted.calibrations.get(name, fitted.calibrations[CODES]) for name in (CODES, NOTES)]
    slopes = np.array([each.coefficients[1:] for each in calibrations])[rows["notes"].to_numpy().astype(int)]
    found: list[list[str | None]] = []
    for block in blocks(rows.height, _BLOCK_ROWS):
        features = matrix[window[block]]
        shares = np.zeros((features.shape[0], len(names)))
        shares[:, -1] = slopes[block, 0] * rows["age_and_sex"].to_numpy()[block]
        for at, scorer in enumerate(fitted.scorers.values(), start=1):
            if len(scorer.columns):
                values = tree_shap(scorer.trees, dense(features[:, scorer.columns]))
                shares[:, np.searchsorted(used, scorer.columns)] += slopes[block, at, None] * values
        measured = np.pad(features[:, used].toarray(), ((0, 0), (0, 1)))
        for row, leading in enumerate(np.argsort(-shares, axis=1, kind="stable")[:, :_REASONS]):
            found.append(
                _padded(
                    _reason(names[at][0], names[at][1], measured[row, at])
                    for at in leading
                    if shares[row, at] >= _LEAST_REASON
                )
            )
    return pl.DataFrame(found, {f"reason_{n + 1}": pl.String for n in range(_REASONS)}, orient="row")


def _padded(reasons: Iterable[str]) -> list[str | None]:
    return [*reasons, *[None] * _REASONS][:_REASONS]


def _reason(label: str, summary: str | None, value: float) -> str:
    if summary is None:
        return label
    if not value:
        return f"{label}: not recorded"
    if summary == "days":
        return f"{label}: on {value:.0f} day{'s' * int(value > 1)}"
    return f"{label}: {round(float(value), 12):.4g}"
