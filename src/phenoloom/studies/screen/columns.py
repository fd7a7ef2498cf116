"""The patients' own columns: which hold results, which one the user names, and which holds sex."""

import re
from collections.abc import Sequence

import polars as pl

from phenoloom.evaluate.tracking import names_a_place
from phenoloom.features.demographics import demographics
from phenoloom.records.schema import EXTRA
from phenoloom.records.store import Records
from phenoloom.runtime.errors import InputError
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources import wide
from phenoloom.sources.extract import squashed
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


def column_named(records: Records, name: str) -> str | None:
    """The column of `patients` that the user means: one of their own, or whether they died in the admission."""
    columns = records.extras() | ({"died": "died"} if "died" in records.patients.columns else {})
    alike = [column for own, column in sorted(columns.items()) if squashed(own) == squashed(name)]
    return columns.get(name) or next(iter(alike), None)


def unreserved(records: Records, reserved: Sequence[str | None]) -> dict[str, str]:
    """`Records.extras`, less those that have another use, such as the outcome's."""
    taken = {column_named(records, name) for name in reserved if name}
    return {name: own for name, own in records.extras().items() if own not in taken}


def age_and_sex_columns(records: Records, wanted: Sequence[str]) -> dict[str, pl.Series]:
    """Age and sex (1 for male), where the user names them as features."""
    people = demographics(records.patients, pl.col("admitted"))
    columns = {"age": people["age"].round(2), "sex": (people["sex"] == "M").cast(pl.Float64)}
    return {
        name: column
        for name in wanted
        for ours, column in columns.items()
        if squashed(name) in wide.NAMES[ours] and column.count()
    }


def result_columns(
    records: Records, settings: ReadSettings, wanted: Sequence[str] | None, reserved: Sequence[str | None]
) -> dict[str, pl.Series]:
    columns = {name: records.patients[own] for name, own in unreserved(records, reserved).items()}
    if wanted is None:
        columns = {name: column for name, column in columns.items() if _may_be_a_test(column)}
    else:
        named = {squashed(name.removeprefix("lab:")) for name in wanted}
        columns = {name: column for name, column in columns.items() if squashed(name) in named}
    for column in columns.values():
        if column.dtype == pl.String:
            _refuse_text(records, column.name, settings, named=wanted is not None)
    return {name: column for name, column in columns.items() if column.dtype.is_float()}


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
