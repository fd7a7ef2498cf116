"""MIMIC, Synthea and the example mappings, on the public datasets and on small extracts."""

from datetime import datetime

import polars as pl
import pytest

from tests.extracts import cells, read_with, reasons, sample, written


@pytest.mark.parametrize(
    ("folder", "patients", "deaths", "events"),
    [
        ("nafld", 17_549, 1_364, {"diagnoses": 34_345 - 6, "labs": 400_123}),
        ("uci_diabetes130", 71_518, 0, {"visits": 101_766}),
        ("physionet2012", 4_000, 554, {"visits": 4_000}),
        ("nhanes", 10_175 + 9_971, 0, {}),
        ("paquid", 500, 0, {"visits": 2_250, "diagnoses": 128}),
    ],
)
def test_the_examples_load_their_published_counts(shared, folder, patients, deaths, events):
    records = sample(shared / folder)
    assert (len(records), records.patients["death"].count()) == (patients, deaths)
    assert events.items() <= records.provenance.events.items()
    faults = reasons(count for count in records.provenance.rejected if not count.sound)
    assert faults == ({"patient is not in the patients table": 6} if folder == "nafld" else {})


@pytest.mark.parametrize(
    ("folder", "patients", "deaths", "files"),
    [
        (
            "mimic4_demo",
            100,
            31,
            {"visits": "admissions icustays", "diagnoses": "diagnoses_icd", "procedures": "procedures_icd"}
            | {"labs": "labevents", "medications": "prescriptions"},
        ),
        (
            "synthea_csv_small",
            27,
            2,
            {"visits": "encounters", "diagnoses": "conditions", "procedures": "procedures"}
            | {"labs": "observations", "medications": "medications"},
        ),
    ],
)
def test_each_row_of_a_known_layout_is_loaded_or_counted(shared, folder, patients, deaths, files):
    records = sample(shared / folder)
    assert (len(records), records.patients["death"].count()) == (patients, deaths)
    for table, names in files.items():
        paths = [path for name in names.split() for path in (shared / folder).rglob(f"{name}.csv*")]
        left_out = sum(count.rows for count in records.provenance.rejected if count.table == table)
        assert records.table(table).height + left_out == sum(
            pl.read_csv(path, infer_schema=False).height for path in paths
        )


def test_syntheas_names_and_addresses_are_not_stored(shared):
    people = pl.read_csv(shared / "synthea_csv_small" / "patients.csv", infer_schema=False)
    records = sample(shared / "synthea_csv_small")
    stored = pl.read_parquet(records.files).write_csv() + records.patients.write_csv()
    assert not [
        cell for name in ("FIRST", "LAST", "SSN", "ADDRESS") for cell in people[name] if cell in stored
    ]


def test_mimic_joins_its_tables_after_their_ids_were_written_as_quantities(tmp_path):
    written(
        tmp_path,
        patients="subject_id,gender,anchor_age,anchor_year,dod\n1,M,91,2130,2131-04-19",
        admissions="subject_id,hadm_id,admittime,deathtime,race,hospital_expire_flag\n"
        "1.0,20.0,2131-04-13 22:10:00,2131-04-19 03:45:00,ASIAN,1.0",
        icustays="subject_id,hadm_id,stay_id,intime,outtime\n1,20,30,2131-04-14 01:00:00,",
        d_labitems="itemid,label,fluid\n7,Troponin T,Blood\n51478,Glucose,Urine",
        labevents="subject_id,itemid,charttime,value,valuenum\n1,7.0,2131-04-14,<0.01,\n"
        '1,"51,478",2131-04-15,___,100',
    )
    records = read_with(tmp_path)
    assert cells(records, "patients", "race", "death", "age_masked") == [
        ("ASIAN", datetime(2131, 4, 19, 3, 45), True)
    ]
    assert cells(records, "visits", "code", "died") == [("inpatient", True), ("icu", True)]
    assert cells(records, "labs", "code", "comparator", "value") == [
        ("Troponin T", "<", 0.01),
        ("Glucose (urine)", None, 100),
    ]
