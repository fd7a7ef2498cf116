"""Who is screened, with their results. The study and `apply` find them alike."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from phenoloom.cohorts.admissions import DAY, admission_rule, first_admissions
from phenoloom.cohorts.cohort import Cohort
from phenoloom.evaluate.tracking import names_a_place
from phenoloom.features.demographics import demographics
from phenoloom.features.panel import Panel, admission_panel, column_panel
from phenoloom.records.schema import DAY_ZERO, EXTRA, TIME
from phenoloom.records.store import Records
from phenoloom.runtime.errors import InputError
from phenoloom.settings.reading import ReadSettings
from phenoloom.settings.study import DataSettings
from phenoloom.sources import wide
from phenoloom.sources.extract import squashed
from phenoloom.sources.read import read as read_dataset
from phenoloom.sources.spelling import Spelling

_BOOKKEEPING = re.compile(
    r"(.*[_ .])?id|(row|index|record|encounter)[_ ]?(id|no|number)?|unnamed: ?\d+|\.\.\.\d+"
    r"|(.*[_ .])?(date|datetime|dob|year|admitted|discharged)|date[_ .].*"
    # How long a patient was followed, or their age at an event, gives the outcome away.
    r"|((fu|surv|survival|event)[_ .]?)?time|follow[_ .-]?up.*|survival([_ .].*)?"
    r"|(time|days|months|years)[_ .]to[_ .].*|los|length[_ .]of[_ .]stay.*|age[_ .]at[_ .].*"
)
# 1990 to 2040, as a spreadsheet counts days.
_SERIAL_DATES = 32_874, 51_136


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

    def require(self, rule: str, kept: pl.Series) -> "Screened":
        if kept.all():
            return self
        return Screened(self.cohort.require(rule, kept), self.panel.keep(kept.to_numpy()), self.rule)

    def with_columns(self, *columns: pl.Series) -> "Screened":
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
    results = _described(records, wanted or ()) | _result_columns(records, settings, wanted, reserved)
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


def _described(records: Records, wanted: Sequence[str]) -> dict[str, pl.Series]:
    """Age and sex (1 for male), where the user names them as features."""
    people = demographics(records.patients, pl.col("admitted"))
    columns = {"age": people["age"].round(2), "sex": (people["sex"] == "M").cast(pl.Float64)}
    return {
        name: column
        for name in wanted
        for ours, column in columns.items()
        if squashed(name) in wide.NAMES[ours] and column.count()
    }


def _result_columns(
    records: Records, settings: ReadSettings, wanted: Sequence[str] | None, reserved: Sequence[str | None]
) -> dict[str, pl.Series]:
    taken = {column_named(records, name) for name in reserved if name}
    columns = {name: records.patients[own] for name, own in records.extras().items() if own not in taken}
    if wanted is None:
        columns = {name: column for name, column in columns.items() if _may_be_a_test(column)}
    else:
        named = {squashed(name.removeprefix("lab:")) for name in wanted}
        columns = {name: column for name, column in columns.items() if squashed(name) in named}
    for column in columns.values():
        if column.dtype == pl.String:
            _refuse_text(records, column.name, settings, named=wanted is not None)
    return {name: column for name, column in columns.items() if column.dtype.is_float()}


def passed_over(found: Screened, *reserved: str | None) -> list[str]:
    """The patients' columns that were taken for text, ids, times or places, where the others are the results."""
    taken = {column_named(found.records, name) for name in reserved if name}
    unused = {name for name, own in found.records.extras().items() if own not in taken}
    return [] if found.rule else sorted(unused - set(found.panel.tests["test"]))


def _may_be_a_test(column: pl.Series) -> bool:
    name = column.name.removeprefix(EXTRA)
    describes = any(squashed(name) in names for names in wide.NAMES.values())
    if describes or names_a_place(name) or _BOOKKEEPING.fullmatch(name.lower()):
        return False
    if column.dtype.is_float() and column.count() and column.is_between(*_SERIAL_DATES).all():
        return False
    if not column.dtype.is_float() or column.n_unique() < len(column) or len(column) < 100:
        return True
    return not (column == column.round()).all()  # Whole numbers that never repeat are serial numbers.


def _refuse_text(records: Records, column: str, settings: ReadSettings, named: bool) -> None:
    """A column that is mostly numbers, or that the user named, cannot just be passed over as text."""
    name, cells = column.removeprefix(EXTRA), records.patients[column]
    source = records.provenance.source or "The table"
    numbers = wide.results_in(cells, Spelling(settings), f"{source}, column {name}")
    faulty = records.patients.filter(numbers.is_null() & cells.is_not_null())
    if not named and (2 * numbers.count() < cells.count() or faulty.is_empty()):
        return
    faulty = faulty if faulty.height else records.patients.drop_nulls(column)
    place = wide.FILE_ROW if wide.FILE_ROW in faulty.columns else "patient_id"
    first = faulty.sort(place).row(0, named=True)
    where = f"row {first[place]}" if place == wide.FILE_ROW else f"patient {first[place]}"
    raise InputError(
        f"{source}, column {name}, {where}: {first[column]!r:.60} is not a plain number. Mend such cells, name "
        "them in --missing if they mean no result, or choose other columns with --features."
    )


def column_named(records: Records, name: str) -> str | None:
    """The column of `patients` that the user means: one of their own, or whether they died in the admission."""
    columns = records.extras() | ({"died": "died"} if "died" in records.patients.columns else {})
    alike = [column for own, column in sorted(columns.items()) if squashed(own) == squashed(name)]
    return columns.get(name) or next(iter(alike), None)


def sex_codes(records: Records) -> pl.Series | None:
    """Sex where it is given as numbers of unknown meaning."""
    columns = [column for name, column in records.extras().items() if squashed(name) in wide.NAMES["sex"]]
    if records.patients["sex"].count() or not columns or not records.patients[columns[0]].dtype.is_float():
        return None
    return records.patients[columns[0]]


def with_coded_sex(people: pl.DataFrame, codes: pl.Series | None) -> pl.DataFrame:
    """For the baselines alone, which need to tell two sexes apart, and not to know which is which."""
    if codes is None:
        return people
    return people.with_columns(sex=(codes == 1).replace_strict({True: "M", False: "F"}, default=None))


def in_users_terms(records: Records, scores: pl.DataFrame) -> pl.DataFrame:
    """`scores` behind each patient's id. In a table without ids, that is their place in it, from 1."""
    patients = records.patients
    if wide.POSITION not in patients.columns:
        return scores.select(patients["patient_id"], pl.all()).sort("patient_id")
    scores = scores.select(patients[wide.POSITION].alias("patient_id"), pl.all()).sort("patient_id")
    return scores.with_columns(pl.col("patient_id").cast(pl.String))
