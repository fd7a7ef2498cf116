from datetime import datetime

import polars as pl
import pytest

from phenoloom.audit.checks import audit
from tests.audit.clinic import clinic
from tests.extracts import read_with, sample

TABLES = ("diagnoses", "procedures", "labs")
date, value, test, code, row = *map(pl.col, ("date", "value", "test", "code")), pl.int_range(pl.len())


def warnings(records):
    return [concern for concern in audit(records).concerns if concern.warning]


def named(concerns, check):
    return {concern.variables for concern in concerns if concern.check == check}


@pytest.mark.parametrize(("seed", "patients"), [(0, 30), (1, 200), (2, 1500)])
def test_nothing_is_found_in_clean_data(seed, patients):
    assert warnings(read_with(clinic(seed, patients))) == []


def test_naflds_copied_labs_and_wild_pressures(shared):
    found = warnings(sample(shared / "nafld"))
    assert named(found, "copied variables") == {("chol", "hdl"), ("dbp", "sbp")}
    assert named(found, "impossible values") == {("dbp",), ("sbp",)}
    assert len(found) == 4


def test_a_measurement_that_a_word_turned_into_text_is_named():
    numbers = [f"{20 + n / 2}" for n in range(40)]
    people = pl.DataFrame(
        {
            "patient_id": range(42),
            "bmi": [*numbers, "unknown", None],
            "zip": [f"0{n}" for n in range(100, 142)],
        }
    )
    assert [
        (found.variables, found.rows, found.detail) for found in warnings(read_with({"patients": people}))
    ] == [(("bmi",), 1, "unknown")]


def test_a_test_with_two_spellings_is_named():
    labs = pl.DataFrame({"patient_id": 1, "date": "2020-01-01", "test": ["Urea", "urea", "sodium"]})
    assert named(warnings(read_with({"labs": labs})), "two spellings") == {("Urea", "urea")}


def test_physionets_impossible_values(shared):
    records = sample(shared / "physionet2012")
    found = {concern.variables[0]: concern for concern in warnings(records)}
    assert {concern.check for concern in found.values()} == {"impossible values"}
    assert {"pH", "Temp", "Height", "SysABP"} <= set(found)
    assert found["pH"].detail.endswith("735")
    # Liver enzymes in the ten thousands are real.
    assert not {"AST", "ALT", "Bilirubin", "TroponinI", "WBC"} & set(found)


@pytest.fixture(scope="module")
def spoiled():
    """One fault of each kind, planted in clean records."""
    tables = clinic(3, 1500)
    labs, diagnoses = tables["labs"], tables["diagnoses"]
    for name, where, wrong in [
        ("sodium", row % 50 == 0, 9999),
        ("ph", row % 2000 == 0, 735),
        ("base excess", row % 5000 == 0, 4321),
        ("glucose", row % 3 == 0, (value / 18).round(2)),
        ("pain score", date >= datetime(2016, 4, 1), value + 3),
    ]:
        labs = labs.with_columns(value=pl.when(test == name, where).then(wrong).otherwise(value))
    tables["labs"] = pl.concat(
        [labs, labs.filter(test="ferritin").with_columns(value * 2.247, test=pl.lit("f2"))]
    )
    diagnoses = diagnoses.filter((code != "F329") | (date < datetime(2017, 1, 1)))
    twins = diagnoses.filter(code="I509").with_columns(code=pl.lit("I4891"))
    tables["diagnoses"] = pl.concat([diagnoses, twins, twins.head(30).with_columns(patient_id=pl.lit("x"))])
    tables["procedures"] = pl.concat([diagnoses.filter(date.dt.year() != 2015)] * 2).drop("system")
    tables["patients"] = tables["patients"].with_columns(
        birth_date=pl.when(row < 20).then(datetime(2019, 1, 1)).otherwise("birth_date"),
        death_date=pl.when(row.is_between(20, 39)).then(datetime(2012, 1, 1)),
    )
    return read_with(tables)


def test_each_planted_fault_is_found_and_nothing_else(spoiled):
    found = warnings(spoiled)
    assert {(concern.check, concern.variables or concern.table) for concern in found} == {
        ("sentinel values", ("sodium",)),
        ("impossible values", ("ph",)),
        ("wild values", ("base excess",)),
        ("mixed units", ("glucose",)),
        ("copied variables", ("f2", "ferritin")),
        ("copied variables", ("Cardiac dysrhythmias", "Congestive heart failure, nonhypertensive")),
        ("jumps over time", ("pain score",)),
        ("jumps over time", ("Mood disorders",)),
        ("jumps over time", "procedures"),
        ("duplicates", "procedures"),
        ("rejected rows", "diagnoses"),
        ("impossible dates", "patients"),  # dead before their first event
        *((f"events {when}", table) for when in ("before birth", "after death") for table in TABLES),
    }
    said = " ".join(concern.message for concern in found)
    assert "about 18 times apart" in said
    assert '"Mood disorders" all but stop in quarter 1 of 2017' in said
    assert "procedures go missing from quarter 1 of 2015 to quarter 4 of 2015" in said
    assert "from 3 to 6 in quarter 2 of 2016" in said


def test_a_study_hears_only_of_its_own_tables(spoiled):
    assert {concern.table for concern in audit(spoiled, ["diagnoses"]).concerns} <= {"diagnoses", "patients"}


def test_a_cohort_is_audited_by_itself(spoiled):
    cohort = spoiled.keep(pl.col("death").is_null())
    assert named(warnings(spoiled), "events after death")
    assert not named(warnings(cohort), "events after death")


def test_an_admission_after_death_is_reported():
    patients = pl.DataFrame({"patient_id": ["a"], "death_date": ["2138-05-01"]})
    visits = pl.DataFrame({"patient_id": ["a"], "start": ["2140-01-01"]})
    assert named(warnings(read_with({"patients": patients, "visits": visits})), "events after death")
