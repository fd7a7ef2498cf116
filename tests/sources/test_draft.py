"""`init` drafts a mapping that loads, and marks each guess."""

import tomllib
from datetime import datetime, timedelta

import pytest

from phenoloom.records.schema import DAY_ZERO
from phenoloom.runtime.errors import InputError
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.draft import draft_mapping
from tests.extracts import cells, read_with, written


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


def test_columns_with_strange_names_are_known_by_their_cells(tmp_path):
    written(
        tmp_path,
        a="Fall;Geschl\nx1;F\nx2;M",
        b="Fall;Tag;Befund;Tage_days\nx1;03.04.2020;I10;3\nx1;05.06.2020;F32.9;4",
    )
    draft_mapping(tmp_path, settings=ReadSettings(date_order="dmy"))
    records = read_with(tmp_path)
    assert cells(records, "patients", "sex") == ["F", "M"]
    assert cells(records, "diagnoses", "code", "time") == [
        ("I10", datetime(2020, 4, 3)),
        ("F329", datetime(2020, 6, 5)),
    ]


def test_a_file_for_each_stay_gives_ids_and_elapsed_times(tmp_path):
    written(tmp_path / "stays", **{f"{100 + n}": f"Time,Parameter,Value\n47:30,HR,{n}\n" for n in range(20)})
    draft_mapping(tmp_path)
    first = cells(read_with(tmp_path), "labs", "patient_id", "time", "value")[0]
    assert first == ("100", DAY_ZERO + timedelta(hours=47.5), 0)


def test_a_wide_table_gives_tests_but_not_from_what_never_changes_in_a_patient(tmp_path):
    rows = (f"{n // 2},F,{n},{n // 2},2020-01-{n + 1:02}" for n in range(28))
    written(tmp_path, waves="\n".join(["id,patient_gender,mmse,age_at_onset,seen", *rows]))
    [labs] = tomllib.loads(draft_mapping(tmp_path).read_text(encoding="utf-8"))["labs"]
    assert labs == {"file": "waves.csv", "patient_id": "id", "value": ["mmse"], "date": "seen"}


@pytest.mark.parametrize(
    ("folder", "patients", "deaths", "table"),
    [("nafld", 17_549, 1_364, "diagnoses"), ("paquid", 500, 0, "labs")],
)
def test_a_draft_of_a_public_dataset_loads_as_it_is(shared, tmp_path, folder, patients, deaths, table):
    for path in (shared / folder).iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    draft_mapping(tmp_path)
    records = read_with(tmp_path)
    assert (len(records), records.patients["death"].count(), records.has(table)) == (patients, deaths, True)
