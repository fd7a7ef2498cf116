"""dataset.toml, its draft, and the public datasets that it maps."""

import contextlib
import tomllib
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from phenoloom.records.schema import DAY_ZERO, years_between
from phenoloom.runtime.errors import InputError
from phenoloom.sources.draft import draft_mapping
from phenoloom.sources.feed import COLUMNS
from phenoloom.sources.mapping_file import Field, Selection
from tests.extracts import cells, read_with, reasons, written

EXAMPLES = Path(__file__).parents[2] / "examples"
FILES = {
    "people": "id,age,male,futime,status\n1,57,0,600,0\n2,> 89,1,30,1\n3,?,1,10,0\n",
    "events": "id,days,dx1,dx2,dx3,hdl,ldl\n1,-20,428.0,?,8,50,<30\n2,5,250.01,,,?,100\n3,1,,,,,\n",
}
MAPPING = """
missing = ["?"]

[patients]
file = "people.csv"
patient_id = "id"
age = "age"
sex = { column = "male", values = { 1 = "M", 0 = "F" } }
end_date = { column = "futime", unit = "days" }
died = "status"
start_date = { value = -3650, unit = "days" }

[[diagnoses]]
file = "ev*.csv"
patient_id = "id"
date = { column = "days", unit = "days" }
code = ["dx1", "dx2", "dx3"]
system = { value = "ICD9CM" }

[[labs]]
file = "events.csv"
patient_id = "id"
date = { column = "days", unit = "hours" }
test.headers = { hdl = "HDL", ldl = "LDL" }
unit.values = { hdl = "mg/dL" }
"""


def day(number):
    return DAY_ZERO + timedelta(number)


def test_relative_times_ages_value_maps_and_wide_tables(tmp_path):
    records = read_with(written(tmp_path, dataset=MAPPING, **FILES))
    assert (records.provenance.format, records.provenance.time_kind) == ("mapped", "relative")
    assert cells(records, "patients", "sex", "start", "end", "death") == [
        ("F", day(-3650), day(600), None),
        ("M", day(-3650), day(30), day(30)),
        ("M", day(-3650), day(10), None),
    ]
    ages = records.patients.sort("patient_id").select(years_between(pl.col("birth"), pl.lit(DAY_ZERO)))
    assert ages.to_series().round(9).to_list() == [57, 90, None]
    assert cells(records, "diagnoses", "code", "time") == [
        ("008", day(-20)),
        ("4280", day(-20)),
        ("25001", day(5)),
    ]
    assert cells(records, "labs", "code", "value", "comparator", "unit", "time") == [
        ("HDL", 50, None, "mg/dL", day(-20 / 24)),
        ("LDL", 30, "<", None, day(-20 / 24)),
        ("LDL", 100, None, None, day(5 / 24)),
    ]
    assert not records.provenance.rejected


@pytest.mark.parametrize("wide", ['value = ["hdl", "ldl"]', 'test = ["hdl", "ldl"]'])
def test_a_mapping_may_lie_apart_from_its_data(tmp_path, wide):
    data = written(tmp_path / "data", **FILES)
    mapping = f'missing = "?"\n[labs]\nfile = "{{}}events.csv"\npatient_id = "id"\n{wide}'
    by_option = read_with(data, mapping=written(tmp_path / "a", dataset=mapping.format("")) / "dataset.toml")
    by_path = read_with(written(tmp_path / "b", dataset=mapping.format("../data/")))
    assert cells(by_option, "labs", "code", "value") == [("hdl", 50), ("ldl", 30), ("ldl", 100)]
    assert (len(by_path), by_path.provenance) == (3, by_option.provenance)
    assert by_path.provenance.time_kind == "none"


def test_formats_filters_flags_and_ids_from_file_names(tmp_path):
    rows = "when,state,gout,asthma\n03/04/21,final,1,0\n03/04/21,final,1,0\n05/04/21,void,1,1\n"
    mapping = """[diagnoses]
        file = "p*.csv"
        unless = { state = "void" }
        distinct = true
        patient_id = { file_name = 'p(\\d+)' }
        date = { column = "when", format = "%d/%m/%y" }
        code = { headers = ["gout", "asthma"] }"""
    records = read_with(written(tmp_path, dataset=mapping, p1=rows, p2=rows))
    assert cells(records, "diagnoses", "patient_id", "code", "time") == [
        (patient, "gout", datetime(2021, 4, 3)) for patient in "12"
    ]


def test_settings_alone_apply_to_the_plain_layout_and_an_option_wins(tmp_path):
    written(tmp_path, dataset='date_order = "dmy"', visits="patient_id,start\n1,03/04/2020")
    assert cells(read_with(tmp_path), "visits", "time") == [datetime(2020, 4, 3)]
    assert cells(read_with(tmp_path, date_order="mdy"), "visits", "time") == [datetime(2020, 3, 4)]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("[[diagnoses]]", "[[diagnosis]]", "Did you mean 'diagnoses'"),
        ('"people.csv"', "people.csv", "not valid TOML.*line 5"),
        ("people.csv", "peeple.csv", "matches 'peeple.csv'.*'people.csv'"),
        ('"futime"', '"fu_days"', "people.csv has no column 'fu_days'"),
        ("end_date", "enddate", "Did you mean 'end_date'"),
        ('unit = "hours"', 'unit = "hrs"', r"\[labs\] date, unit.*'hours'"),
        (', unit = "hours"', "", "cannot be put in order"),
        ('code = ["dx1", "dx2", "dx3"]', "", "needs `code`"),
        ('missing = ["?"]', 'decimal = ","', "dataset.toml: --decimal cannot be"),
    ],
)
def test_a_slip_in_the_mapping_is_named(tmp_path, right, wrong, message):
    with pytest.raises(InputError, match=message):
        read_with(written(tmp_path, dataset=MAPPING.replace(right, wrong), **FILES))


WORDS = st.sampled_from(
    ["id", "age", "days", "dx1", "events.csv", "*", "%Y", "%", "(", "(.)", "", "^.*$", "#row"]
)
KEYS = st.sampled_from([*Field.model_fields, "id", "1"])
VALUES = st.recursive(
    WORDS | st.integers(-9, 10**18) | st.booleans() | st.floats() | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=120)
@given(st.sampled_from(["patients", "diagnoses", "labs"]), st.data(), VALUES)
def test_any_mapping_gives_records_or_a_message(tmp_path_factory, table, data, value):
    mapping = {table: tomllib.loads(MAPPING)[table]}
    section = mapping[table] if table == "patients" else mapping[table][0]
    section[data.draw(st.sampled_from([*COLUMNS[table], *Selection.model_fields, "site"]))] = value
    folder = written(tmp_path_factory.mktemp("fuzz"), dataset=tomli_w.dumps(mapping), **FILES)
    with contextlib.suppress(InputError):
        assert len(read_with(folder, max_rejected=1)) > 0


def test_a_draft_marks_its_guesses_and_loads(tmp_path):
    written(
        tmp_path,
        demographics="MRN,DOB,Gender,Postcode\n1,1950-01-13,F,N1\n2,1960-01-13,M,N2",
        admissions="MRN,EncounterID,AdmitDate,DischargeDate\n1,7,2020-01-01,2020-01-05",
        dx_2019="MRN,DxDate,ICD10\n1,2019-01-01,I10",
        dx_2020="MRN,DxDate,ICD10\n2,2020-01-01,F32.9",
        chemistry="MRN,Collected,Analyte,Result,Units\n1,13/01/2020,sodium,140,mmol/L",
        pharmacy="MRN,StartDate,Medication\n2,2020-01-01,metformin",
        wards="ward,beds\nA,12",
    )
    text = draft_mapping(tmp_path).read_text(encoding="utf-8")
    assert all(
        "# guess" in line for line in text.splitlines() if " = " in line and not line.startswith("file")
    )
    assert "Not mapped: wards.csv" in text
    records = read_with(tmp_path)
    loaded = {table: rows for table, rows in records.provenance.events.items() if rows}
    assert loaded == {"visits": 1, "diagnoses": 2, "labs": 1, "medications": 1}
    assert cells(records, "patients", "sex", "birth") == [
        ("F", datetime(1950, 1, 13)),
        ("M", datetime(1960, 1, 13)),
    ]
    assert cells(records, "labs", "time", "unit") == [(datetime(2020, 1, 13), "mmol/L")]
    with pytest.raises(InputError, match="--overwrite"):
        draft_mapping(tmp_path)


@pytest.mark.parametrize(
    ("folder", "patients", "deaths", "events"),
    [
        ("mimic4_demo", 100, 31, {"visits": 275 + 140, "diagnoses": 4_506, "labs": 107_727}),
        ("synthea_csv_small", 27, 2, {"diagnoses": 438}),
        ("nafld", 17_549, 1_364, {"diagnoses": 34_345 - 6, "labs": 400_123}),
        ("uci_diabetes130", 71_518, 0, {"visits": 101_766}),
        ("physionet2012", 4_000, 554, {"visits": 4_000}),
        ("nhanes", 10_175 + 9_971, 0, {}),
        ("paquid", 500, 0, {"visits": 2_250, "diagnoses": 128}),
    ],
)
def test_public_datasets_load_with_their_published_counts(shared, folder, patients, deaths, events):
    mapping = EXAMPLES / f"{folder}.toml"
    records = read_with(shared / folder, mapping=mapping if mapping.exists() else None)
    assert (len(records), records.patients["death"].count()) == (patients, deaths)
    assert events.items() <= records.provenance.events.items()
    if folder == "nafld":
        assert reasons(records.provenance.rejected) == {"patient is not in the patients table": 6}
