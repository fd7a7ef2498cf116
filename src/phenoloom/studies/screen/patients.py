"""Who is screened, with their results. The study and `apply` find them alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from phenoloom.cohorts.admissions import DAY, admission_rule, first_admissions
from phenoloom.cohorts.cohort import Cohort
from phenoloom.features.demographics import demographics
from phenoloom.features.panel import Panel, admission_panel, column_panel
from phenoloom.records.schema import DAY_ZERO, TIME
from phenoloom.records.store import Records
from phenoloom.settings.reading import ReadSettings
from phenoloom.settings.study import DataSettings
from phenoloom.sources import wide
from phenoloom.sources.extract import squashed
from phenoloom.sources.read import read as read_dataset
from phenoloom.studies.screen.columns import age_and_sex_columns, result_columns, unreserved


@dataclass(frozen=True)
class Screened:
    """`cohort.records.patients` holds `admitted`, and what `first_admissions` adds."""

    cohort: Cohort
    panel: Panel
    rule: str | None  # what stood for an admission; None where the results are the patients' own columns

    @property
    def records(self) -> Records:
        return self.cohort.records

    def people(self) -> pl.DataFrame:
        return demographics(self.records.patients, pl.col("admitted"))

    def require(self, rule: str, kept: pl.Series) -> Screened:
        if kept.all():
            return self
        return Screened(self.cohort.require(rule, kept), self.panel.keep(kept.to_numpy()), self.rule)

    def with_columns(self, *columns: pl.Series) -> Screened:
        return replace(self, cohort=self.cohort.with_columns(*columns))


def read(data: Any, settings: ReadSettings) -> Records:
    """One wide table, as a file or a frame, or any dataset."""
    return wide.read_wide(data, settings) if wide.is_wide(data, settings) else read_dataset(data, settings)


def screened(
    cohort: Cohort,
    settings: DataSettings,
    wanted: Sequence[str] | None,
    *,
    reserved: Sequence[str | None] = (),
    rule: str | None = None,
) -> Screened:
    """Results come from the labs, unless there are none or all that is `wanted` is a column of the patients.

    `reserved` names the columns that are no results, such as the outcome's. `rule` is a saved model's.
    """
    cohort = cohort.by_description(settings)
    columns = set(map(squashed, cohort.records.extras()))
    if cohort.records.has("labs") and not (wanted and columns.issuperset(map(squashed, wanted))):
        return _at_admission(cohort, settings, admission_rule(cohort.records, rule))
    cohort = cohort.by_events(settings)
    undated = cohort.records.provenance.time_kind in ("none", "relative")
    day = pl.coalesce("start", pl.lit(DAY_ZERO if undated else None, TIME))
    cohort = cohort.with_columns(day.alias("admitted"))
    records = cohort.records
    results = age_and_sex_columns(records, wanted or ()) | result_columns(records, settings, wanted, reserved)
    return Screened(cohort, column_panel(results, len(records)), None)


def _at_admission(cohort: Cohort, settings: DataSettings, rule: str) -> Screened:
    admissions = first_admissions(cohort.records, rule)
    new = [column for column in admissions if column.name not in cohort.records.patients.columns]
    cohort = cohort.with_columns(*new).require(f"Has a dated {rule}", pl.col("admitted").is_not_null())
    # Who is eligible depends on nothing after the last result; the outcome is read from the whole record.
    known = cohort.cut(pl.col("admitted") + DAY).by_events(settings)
    found = Screened(cohort.narrowed_to(known), admission_panel(known.records), rule)
    return found.require(
        f"Has a lab value within a day of the first {rule}", pl.Series(found.panel.has_results())
    )


def passed_over(found: Screened, *reserved: str | None) -> list[str]:
    """The patients' columns that were taken for text, ids, times or places, where the others are the results."""
    unused = unreserved(found.records, reserved).keys() - set(found.panel.tests["test"])
    return [] if found.rule else sorted(unused)


def in_users_terms(records: Records, scores: pl.DataFrame) -> pl.DataFrame:
    """`scores` behind each patient's id. In a table without ids, that is their place in it, from 1."""
    patients = records.patients
    if wide.POSITION not in patients.columns:
        return scores.select(patients["patient_id"], pl.all()).sort("patient_id")
    scores = scores.select(patients[wide.POSITION].alias("patient_id"), pl.all()).sort("patient_id")
    return scores.with_columns(pl.col("patient_id").cast(pl.String))
