from datetime import datetime

import polars as pl
import pytest

from phenoloom.runtime.errors import InputError
from phenoloom.sources import limits
from phenoloom.sources.meds_codes import meaning_of
from tests.extracts import cells, read_with, reasons, sample

SCHEMA = {
    "subject_id": pl.Int64,
    "time": pl.Datetime("us"),
    "code": pl.String,
    "numeric_value": pl.Float32,
    "text_value": pl.String,
}


def day(number):
    return datetime(2020, 1, number)


def meds(folder, *rows):
    (folder / "data").mkdir(parents=True)
    padded = [(*row, None, None)[:5] for row in rows]
    pl.DataFrame(padded, SCHEMA, orient="row").write_parquet(folder / "data/0.parquet")
    return folder


@pytest.fixture(scope="module")
def demo(shared):
    return sample(shared / "mimic4_demo_meds")


def test_every_row_of_the_mimic_demo_is_accounted_for(demo, shared):
    rows = pl.read_parquet(shared / "mimic4_demo_meds/data/*/*.parquet", columns=["code"])
    assert (demo.provenance.format, len(demo), demo.patients["death"].count()) == ("meds", 100, 31)
    assert rows.height == 916_166
    # Birth, death and sex go to the patient, and a visit's end to its start.
    merged = rows["code"].str.contains(r"^(MEDS_|GENDER|\w+_DISCHARGE|ED_OUT)").sum()
    unread = sum(count.rows for count in demo.provenance.noticed if count.table == "other")
    left_out = sum(count.rows for count in demo.provenance.rejected)
    assert sum(demo.provenance.events.values()) + merged + unread + left_out == rows.height


def test_the_mimic_demo_is_the_same_through_csv_and_meds(demo, shared):
    csv = sample(shared / "mimic4_demo")

    def both(table, *columns, where=True):
        return [each.table(table).filter(where).select(columns).sort(columns) for each in (csv, demo)]

    first, second = both("diagnoses", "patient_id", "visit_id", "time", "system", "code")
    assert first.height == 4506
    assert first.equals(second)
    first, second = both("visits", "patient_id", "time", "end", where=pl.col("code") == "icu")
    assert first.height == 140
    assert first.equals(second)
    assert cells(csv, "patients", "patient_id", "sex") == cells(demo, "patients", "patient_id", "sex")


def test_a_birth_row_is_no_clinical_event(tmp_path):
    records = read_with(
        meds(
            tmp_path,
            (1, None, "GENDER//F"),
            (1, datetime(1950, 1, 1), "MEDS_BIRTH"),
            (1, day(1), "DIAGNOSIS//ICD//9//4280"),
            (1, day(2), "ICD10CM/I50.9"),
            (2, datetime(1960, 1, 1), "MEDS_BIRTH"),
        )
    )
    assert sum(records.provenance.events.values()) == 2
    assert cells(records, "diagnoses", "system", "code") == [("ICD9CM", "4280"), ("ICD10CM", "I509")]
    assert cells(records, "patients", "sex", "birth", "start") == [
        ("F", datetime(1950, 1, 1), day(1)),
        (None, datetime(1960, 1, 1), None),
    ]


@pytest.mark.parametrize(
    ("code", "meaning"),
    [
        ("DIAGNOSIS//ICD10CM//I509", ("diagnoses", "I509", "ICD10CM", None)),
        ("DX//I509", ("diagnoses", "I509", None, None)),
        ("ICD//9//4280", ("diagnoses", "4280", "ICD9CM", None)),
        ("SNOMED/44054006", ("diagnoses", "44054006", "SNOMED", None)),
        ("PROCEDURE//ICD//10//5A09557", ("procedures", "5A09557", "ICD10PCS", None)),
        ("CPT4/93000", ("procedures", "93000", "CPT", None)),
        ("LAB//50912//mg/dL", ("labs", "50912", None, "mg/dL")),
        ("LAB//LOINC//2160-0", ("labs", "2160-0", None, None)),
        ("LOINC/2160-0", ("labs", "2160-0", None, None)),
        ("MEDICATION//START//Heparin", ("medications", "Heparin", None, None)),
        ("MEDICATION//STOP//Heparin", ("unread", None, None, None)),
        ("DEMOGRAPHICS//SEX//F", ("sex", "F", None, None)),
        ("Gender/M", ("sex", "M", None, None)),
    ],
)
def test_codes_as_the_usual_etls_write_them(code, meaning):
    assert meaning_of(code)[:4] == meaning


def test_values_keep_their_digits_and_comparators(tmp_path):
    rows = [(1, day(1), "LAB//troponin//ng/mL", 0.01, "<0.01"), (1, day(2), "HR", 71.3)]
    assert cells(read_with(meds(tmp_path, *rows)), "labs", "code", "value", "comparator") == [
        ("troponin", 0.01, "<"),
        ("HR", 71.3, None),
    ]


def test_admissions_are_paired_with_their_discharges(tmp_path):
    codes = ["HOSPITAL_ADMISSION", "HOSPITAL_ADMISSION", "HOSPITAL_DISCHARGE//DIED"]
    records = read_with(meds(tmp_path, *((1, day(number), code) for number, code in enumerate(codes, 1))))
    assert cells(records, "visits", "time", "end", "died") == [(day(1), None, None), (day(2), day(3), True)]


def test_visits_as_the_omop_etl_writes_them(tmp_path):
    records = read_with(meds(tmp_path, (1, day(1), "Visit/IP"), (1, day(5), "Visit/OP")))
    assert cells(records, "visits", "time", "code") == [(day(1), "inpatient"), (day(5), "outpatient")]


def test_a_dose_that_was_not_given_is_counted_and_left_out(tmp_path):
    rows = [(1, day(1), f"MEDICATION//Heparin//{state}") for state in ("Administered", "Not Given")]
    records = read_with(meds(tmp_path, *rows))
    assert records.provenance.events["medications"] == 1
    assert reasons(records.provenance.rejected) == {"dose was not given": 1}


def test_a_sites_own_code_takes_its_one_public_equivalent(tmp_path):
    meds(tmp_path, (1, day(1), "hf"))
    (tmp_path / "metadata").mkdir()
    codes = pl.DataFrame({"code": ["hf"], "parent_codes": [["ICD10CM/I50.9"]]})
    codes.write_parquet(tmp_path / "metadata/codes.parquet")
    assert cells(read_with(tmp_path), "diagnoses", "system", "code") == [("ICD10CM", "I509")]


def test_codes_of_no_known_kind_are_diagnoses_only_where_there_are_no_others(tmp_path):
    rows = [(1, day(1), "x1"), (1, day(2), "DX//I509")]
    alone, beside = (read_with(meds(tmp_path / str(size), *rows[:size])) for size in (1, 2))
    assert [cells(records, "diagnoses", "code") for records in (alone, beside)] == [["x1"], ["I509"]]
    assert [count.rows for count in beside.provenance.noticed if count.table == "other"] == [1]


def test_too_many_codes_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DISTINCT_CODES", 5)
    with pytest.raises(InputError, match="limit of 5 distinct codes"):
        read_with(meds(tmp_path, *((1, day(1), f"x{number}") for number in range(6))))


def test_a_truncated_file_exits_2(tmp_path, cli):
    path = meds(tmp_path, (1, day(1), "DX//I509")) / "data/0.parquet"
    path.write_bytes(path.read_bytes()[:-20])
    run = cli("inspect", tmp_path)
    assert run.status == 2
    assert "data/0.parquet" in run.err
