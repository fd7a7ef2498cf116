"""The mapped layout: what dataset.toml can say, and what a slip in it gives."""

import contextlib
import tomllib
from datetime import datetime, timedelta

import polars as pl
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from phenoloom.records.schema import DAY_ZERO, years_between
from phenoloom.runtime.errors import InputError
from phenoloom.sources.feed import COLUMNS
from phenoloom.sources.mapping_file import Field, Selection
from tests.extracts import cells, read_with, written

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
    rows = "when,state,gout,asthma\n03/04/21,final,1,0\n03/04/21,final,1,0\n05/04/21,void,1,1\n06/04/21,VOID,1,1\n"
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


@settings(max_examples=80)
@given(st.sampled_from(["patients", "diagnoses", "labs"]), st.data(), VALUES)
def test_any_mapping_gives_records_or_a_message(tmp_path_factory, table, data, value):
    mapping = {table: tomllib.loads(MAPPING)[table]}
    section = mapping[table] if table == "patients" else mapping[table][0]
    section[data.draw(st.sampled_from([*COLUMNS[table], *Selection.model_fields, "site"]))] = value
    folder = written(tmp_path_factory.mktemp("fuzz"), dataset=tomli_w.dumps(mapping), **FILES)
    with contextlib.suppress(InputError):
        assert len(read_with(folder, max_rejected=1)) > 0


def test_a_pattern_takes_several_folders_only_when_it_says_so(tmp_path):
    for site, patient in (("north", 1), ("south", 2)):
        written(tmp_path / site, people=f"id\n{patient}")
    mapping = '[patients]\nfile = "{}people.csv"\npatient_id = "id"'
    with pytest.raises(InputError, match=r"Both north/people\.csv and south"):
        read_with(written(tmp_path, dataset=mapping.format("")))
    assert len(read_with(written(tmp_path, dataset=mapping.format("**/")))) == 2


def test_a_birth_with_a_two_digit_year_does_not_fall_in_the_future(tmp_path):
    mapping = (
        '[patients]\nfile = "p.csv"\npatient_id = "id"\nbirth_date = { column = "b", format = "%d%m%y" }'
    )
    written(tmp_path, dataset=mapping, p="id,b\n1,230150\n2,290204")
    with pytest.raises(InputError, match="--latest-year"):
        read_with(tmp_path)
    births = cells(read_with(tmp_path, latest_year=2024), "patients", "birth")
    assert births == [datetime(1950, 1, 23), datetime(2004, 2, 29)]
