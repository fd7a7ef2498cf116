"""A cohort: the records of those still in it, and the count after each rule."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from typing import NamedTuple

import polars as pl

from phenoloom.cohorts.events import CLINICAL_TABLES, code_set, event_counts, occurrences
from phenoloom.records.schema import TIME, years_between
from phenoloom.records.store import Records
from phenoloom.runtime.errors import InputError, Unsupported
from phenoloom.settings.cohort import CohortSettings
from phenoloom.sources.side_table import read_side_table


class Step(NamedTuple):
    rule: str  # who is kept, such as "Has a diagnosis"
    patients: int


def among(rows: pl.DataFrame, column: str = "patient_id") -> pl.Expr:
    """Whether a patient has one of these rows."""
    return pl.col(column).is_in(rows[column].implode())


@dataclass(frozen=True)
class Cohort:
    records: Records
    attrition: tuple[Step, ...]

    @classmethod
    def of(cls, records: Records) -> Cohort:
        return cls(records, (Step("In the data", len(records)),))

    def require(self, rule: str, kept: pl.Expr | pl.Series) -> Cohort:
        """Keep those who meet a rule. Where no one does, say which rule emptied the cohort."""
        records = self.records.keep(kept)
        if not len(records):
            raise Unsupported(f'The cohort is empty: no patient is left after the rule "{rule}".')
        return Cohort(records, (*self.attrition, Step(rule, len(records))))

    def with_columns(self, *columns: pl.Expr | pl.Series) -> Cohort:
        return replace(self, records=self.records.with_columns(*columns))

    def narrowed_to(self, known: Cohort) -> Cohort:
        """The patients and attrition of a cohort that was selected on cut records, with nothing cut."""
        return Cohort(self.records.keep(among(known.records.patients)), known.attrition)

    def cut(self, cutoff: pl.Expr | pl.Series) -> Cohort:
        """See `Records.cut`. Require a cut-off first, so that the attrition shows those without one."""
        return replace(self, records=self.records.cut(cutoff))

    def by_description(self, settings: CohortSettings) -> Cohort:
        """The options that read no event: the list of patients, the calendar window, sex and age."""
        cohort = self
        if settings.patients is not None:
            listed = among(read_side_table(settings.patients, "patient_id"))
            cohort = cohort.require("In the list of patients", listed)
        if settings.from_ is not None:
            cohort = cohort._from(settings.from_)
        if settings.until is not None:
            cohort = cohort.until(settings.until, "--until")
        if settings.sex is not None:
            cohort = cohort.require(
                "Female" if settings.sex == "F" else "Male", pl.col("sex") == settings.sex
            )
        # Completed years: someone of 65.9 is 65. On a birthday, a 365.25-day year may fall just short.
        age = years_between(pl.col("birth"), pl.col("start"))
        birthday = pl.col("birth").dt.strftime("%m%d") == pl.col("start").dt.strftime("%m%d")
        age = pl.when(birthday).then(age.round()).otherwise(age + 1e-6)
        if settings.min_age is not None:
            cohort = cohort.require(
                f"Aged {settings.min_age:g} or more at the start", age >= settings.min_age
            )
        if settings.max_age is not None:
            cohort = cohort.require(
                f"Aged {settings.max_age:g} or less at the start", age.floor() <= settings.max_age
            )
        return cohort

    def by_events(self, settings: CohortSettings, counted: Sequence[str] = CLINICAL_TABLES) -> Cohort:
        """The options that read events. An outcome analysis cuts the records first.

        `counted` names the tables whose rows --min-events and --max-events count.
        """
        cohort = self
        if settings.include is not None:
            codes = code_set(settings.include)
            often = f" on at least {settings.min_count} days" if settings.min_count > 1 else ""
            days = occurrences(cohort.records, codes)["days"]
            cohort = cohort.require(f"Has {codes.description}{often}", days >= settings.min_count)
        if settings.exclude is not None:
            codes = code_set(settings.exclude)
            days = occurrences(cohort.records, codes)["days"]
            cohort = cohort.require(f"Does not have {codes.description}", days == 0)
        noun = counted[0] if len(counted) == 1 else "events"
        if settings.min_events is not None:
            enough = event_counts(cohort.records, counted) >= settings.min_events
            cohort = cohort.require(f"At least {settings.min_events:,} {noun}", enough)
        if settings.max_events is not None:
            few = event_counts(cohort.records, counted) <= settings.max_events
            cohort = cohort.require(f"At most {settings.max_events:,} {noun}", few)
        return cohort

    def until(self, day: date, option: str) -> Cohort:
        """Those whose follow-up had begun by the end of a day, as they were known then."""
        _need_calendar(self.records, option)
        last = pl.lit(datetime.combine(day, time.max), TIME)
        return self.require(f"Follow-up starts by {option}", pl.col("start") <= last).cut(last)

    def _from(self, day: date) -> Cohort:
        _need_calendar(self.records, "--from")
        first = pl.lit(datetime.combine(day, time.min), TIME)
        cohort = self.require("Still followed at --from", pl.col("end") >= first)
        return cohort.with_columns(pl.max_horizontal("start", first))


def select(records: Records, settings: CohortSettings, counted: Sequence[str] = CLINICAL_TABLES) -> Cohort:
    """All the cohort options, on whole records. That suits a description, and not an outcome analysis."""
    return Cohort.of(records).by_description(settings).by_events(settings, counted)


def _need_calendar(records: Records, option: str) -> None:
    if (kind := records.provenance.time_kind) != "calendar":
        times = {"none": "has no dates", "relative": "counts time from each patient's own day 0"}
        why = times.get(kind, "has dates that were shifted for each patient")
        raise InputError(f"{option} needs calendar dates, and this data {why}. Leave {option} out.")
