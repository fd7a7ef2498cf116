"""The data audit: what the records hold, and what looks wrong in them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from phenoloom.audit.concerns import Concern
from phenoloom.audit.copies import copied_diagnoses, copied_values, lab_sample, respelled
from phenoloom.audit.coverage import coverage, coverage_concerns
from phenoloom.audit.jumps import frequency_jumps, level_jumps, volume_jumps
from phenoloom.audit.ranges import each_tally, tally_column
from phenoloom.audit.survey import Survey, survey
from phenoloom.audit.values import Test, split_tests, stray_words, value_concerns
from phenoloom.records.schema import TABLES, Provenance, years_between
from phenoloom.records.store import Records
from phenoloom.vocab.grouping import Grouping

# A fault in fewer than this share of a table's rows is worth knowing, but changes no result.
_NEGLIGIBLE = 0.001
_FAULTS = {
    "duplicates": ("duplicates", "Rows of {} repeat the patient, time and content of another.", 0.2),
    "before_birth": ("events before birth", "Rows of {} are dated before the patient's birth.", _NEGLIGIBLE),
    "after_death": ("events after death", "Rows of {} are dated over a day after death.", _NEGLIGIBLE),
    "reversed": ("ends before starts", "Rows of {} end before they start.", _NEGLIGIBLE),
}
_OLDEST = 115
_NOTICED = "noticed in reading"


@dataclass(frozen=True)
class Audit:
    """It hides nothing. A frame is None where the data has nothing to put in it."""

    concerns: tuple[Concern, ...]  # warnings first
    tables: pl.DataFrame | None  # table, rows, patients
    variables: pl.DataFrame | None  # table, variable, label, rows, patients
    coverage: pl.DataFrame | None  # see coverage.coverage
    activity: pl.DataFrame | None  # table, quarter (from year 0), rows, patients
    tests: tuple[Test, ...]


def audit(records: Records, tables: Collection[str] = tuple(TABLES)) -> Audit:
    """Check the patients and the named tables. Labs bring the patients' own numeric columns with them."""
    sums = survey(records, [table for table in TABLES if table in tables and records.has(table)])
    variables = _labelled(sums, records) if "variables" in sums else None
    names = {} if variables is None else dict(variables.select("variable", "label").iter_rows())
    patients = {} if variables is None else dict(variables.select("variable", "patients").iter_rows())
    grouped = coverage(sums["codes"]) if "codes" in sums else None
    tests = tuple(_lab_tests(sums, names)) if "values" in sums else ()
    concerns = [*_reading_concerns(records.provenance, tables), *_patient_concerns(records)]
    if "tables" in sums:
        concerns += _row_concerns(sums["tables"])
    if grouped is not None and variables is not None:
        concerns += [*coverage_concerns(grouped), *copied_diagnoses(variables, names)]
    if variables is not None:
        concerns += respelled(variables, names)
    if tests:
        concerns += [concern for test in tests for concern in value_concerns(test)]
        concerns += split_tests(tests)
        concerns += copied_values("labs", lab_sample(records), names, patients)
    if "labs" in tables:
        concerns += _column_concerns(records)
    concerns += _jumps(sums, names, patients)
    return Audit(
        tuple(sorted(concerns, key=lambda concern: not concern.warning)),
        sums["tables"].select("table", "rows", "patients").sort("table") if "tables" in sums else None,
        None if variables is None else variables.drop("fingerprint"),
        grouped,
        sums["activity"].sort("table", "quarter") if "activity" in sums else None,
        tests,
    )


def _labelled(sums: Survey, records: Records) -> pl.DataFrame:
    """The variables, commonest first. Those that have no other label go by their code."""
    labels: dict[str, str] = {}
    for table, codes in (("diagnoses", "codes"), ("labs", "units")):
        if codes in sums:
            named = Grouping("ccs").variables(table, sums[codes], records.labels)
            labels |= dict(named.select("variable", "label").iter_rows())
    variable = pl.col("variable")
    label = variable.replace_strict(
        labels, default=variable.str.replace("^(drug|term):", ""), return_dtype=pl.String
    )
    return sums["variables"].with_columns(label=label).sort("table", -pl.col("patients"), "variable")


def _lab_tests(sums: Survey, names: Mapping[str, str]) -> Iterator[Test]:
    units = dict(sums["units"].drop_nulls("unit").select("code", "unit").iter_rows())
    for code, tally in each_tally(sums["values"]):
        yield Test("labs", names[f"lab:{code}"], units.get(code), tally)


def _reading_concerns(provenance: Provenance, tables: Collection[str]) -> Iterator[Concern]:
    """These describe the whole dataset, also in the audit of a cohort."""
    read = (*tables, "patients")
    for count in provenance.rejected:
        if (table := count.table) in read:
            many = not count.sound and count.rows > _NEGLIGIBLE * provenance.events.get(table, 0)
            message = f"Rows of {table} were left out: {count.reason}."
            yield Concern("rejected rows", table, message, count.rows, many)
    for count in provenance.noticed:
        if count.table in read:
            yield Concern(_NOTICED, count.table, f"In {count.table}: {count.reason}.", count.rows, False)
        elif count.table not in TABLES:  # rows that no table holds may be just what a study lacks
            yield Concern(_NOTICED, count.table, f"In the source: {count.reason}.", count.rows, False)


def _patient_concerns(records: Records) -> Iterator[Concern]:
    birth, death = pl.col("birth"), pl.col("death")
    age = years_between(birth, pl.col("end"))
    faults = {
        "Patients die before they are born.": death.dt.date() < birth.dt.date(),
        "Patients die before their follow-up starts.": death.dt.date() < pl.col("start").dt.date(),
        f"Patients are followed past the age of {_OLDEST}.": (age > _OLDEST) & ~pl.col("age_masked"),
    }
    for message, fault in faults.items():
        if rows := records.patients.select(fault.sum()).item():
            yield Concern("impossible dates", "patients", message, rows, rows > _NEGLIGIBLE * len(records))


def _row_concerns(tables: pl.DataFrame) -> Iterator[Concern]:
    for fault, (check, message, share) in _FAULTS.items():
        for table, rows, faulty in tables.sort("table").select("table", "rows", fault).iter_rows():
            if faulty:
                yield Concern(check, table, message.format(table), faulty, faulty > share * rows)


def _column_concerns(records: Records) -> Iterator[Concern]:
    columns = {name: records.patients[stored] for name, stored in records.extras().items()}
    numbers = {name: column for name, column in columns.items() if column.dtype.is_float()}
    for name, column in numbers.items():
        if (tally := tally_column(column.to_numpy())).rows.size:
            yield from value_concerns(Test("patients", name, None, tally))
    for name, column in columns.items():
        if column.dtype == pl.String and (concern := stray_words(name, column)):
            yield concern
    # Under their stored names, since Polars would take a bare "*" for a pattern.
    names = {column.name: name for name, column in numbers.items()}
    counts = {column.name: column.count() for column in numbers.values()}
    yield from copied_values("patients", pl.DataFrame(list(numbers.values())), names, counts)


def _jumps(sums: Survey, names: Mapping[str, str], patients: Mapping[str, int]) -> Iterator[Concern]:
    if "activity" in sums:
        yield from volume_jumps(sums["activity"])
    if "frequencies" in sums:
        yield from frequency_jumps(sums["frequencies"], sums["activity"], names, patients)
    if "levels" in sums:
        yield from level_jumps(sums["levels"], names, patients)
