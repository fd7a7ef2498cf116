import gzip
import zipfile
from datetime import datetime

import duckdb
import polars as pl
import pytest

from phenoloom.features.variables import variable_table
from phenoloom.runtime.errors import InputError
from phenoloom.sources import omop_concepts
from phenoloom.vocab.grouping import Grouping
from tests.extracts import cells, read_with, reasons, written

PERSON = (
    "person_id,gender_concept_id,year_of_birth,month_of_birth,day_of_birth\n1,8532,1950,3,4\n2,8507,1961,,\n"
)
CONDITION = (
    "person_id,condition_start_date,condition_concept_id,condition_source_concept_id,condition_source_value\n"
)
CONCEPT = """concept_id,concept_name,vocabulary_id,concept_code
316139,Heart failure,SNOMED,84114007
35207793,"Heart failure, unspecified",ICD10CM,I50.9
45547763,History of stroke,ICD10CM,Z86.73
3016723,Creatinine,LOINC,2160-0
8840,milligram per deciliter,UCUM,mg/dL
8749,micromole per liter,UCUM,umol/L
1503297,metformin,RxNorm,6809
437663,Fever,SNOMED,386661006
"""
SOURCES = {
    "diagnoses": "condition_occurrence",
    "procedures": "procedure_occurrence",
    "labs": "measurement",
    "medications": "drug_exposure",
}


def omop(folder, **tables):
    return read_with(written(folder, person=PERSON, **tables))


def check_counts(records, patients, deaths, conditions, rows_in):
    assert (records.provenance.format, len(records)) == ("omop", patients)
    assert records.patients["death"].count() == deaths
    assert records.provenance.events["diagnoses"] == conditions
    for table, source in SOURCES.items():
        rejected = sum(count.rows for count in records.provenance.rejected if count.table == table)
        assert records.provenance.events[table] + rejected == rows_in(source), table


def test_the_mimic_demo(shared):
    folder = shared / "mimic4_demo_omop/1_omop_data_csv"

    def table(name):
        path = folder / f"{name}.csv.gz"
        return pl.read_csv(gzip.decompress(path.read_bytes()), infer_schema=False) if path.exists() else []

    records = read_with(folder.parent)
    check_counts(records, 100, 15, 16_441, lambda name: len(table(name)))
    assert set(records.patients["patient_id"]) == set(table("person")["person_id"])  # signed, of 64 bits
    assert records.provenance.time_kind == "shifted"
    # Its source codes are padded, and no concept table says that they are ICD.
    codes = variable_table(records, "diagnoses", Grouping("ccs"))
    assert codes.filter(code="4280").select("system", "variable").rows() == [("ICD9CM", "ccs:108")]
    assert codes.filter(pl.col("system").str.starts_with("ICD"))["match"].unique().to_list() == ["exact"]


def test_gibleed_in_duckdb(shared):
    path = shared / "omop_gibleed/eunomia.duckdb"
    with duckdb.connect(path, read_only=True) as database:
        rows = {name: len(database.table(name)) for name in SOURCES.values()}
    records = read_with(path.parent)
    check_counts(records, 2694, 0, 65_332, rows.get)
    assert reasons(records.provenance.rejected) == {
        "observation period of someone who is not in the person table": 2649
    }
    codes = variable_table(records, "diagnoses", Grouping("ccs"))
    assert codes.filter(variable="snomed:444814009")["label"].to_list() == ["Viral sinusitis"]


def test_synthea_in_a_zip(shared):
    with zipfile.ZipFile(shared / "omop_synthea27nj/Synthea27Nj_5.4.zip") as archive:
        members = {name.rpartition("/")[2].lower(): name for name in archive.namelist()}
        rows = {name: archive.read(members[f"{name}.csv"]).count(b"\n") - 1 for name in SOURCES.values()}
    check_counts(read_with(shared / "omop_synthea27nj"), 28, 3, 470, rows.get)


def test_unmapped_concepts_stay_two_variables_and_are_counted(tmp_path):
    records = omop(tmp_path, condition_occurrence=CONDITION + "1,2020-01-01,0,0,X1\n1,2020-01-02,0,0,X2\n")
    assert variable_table(records, "diagnoses", Grouping("ccs"))["variable"].to_list() == [
        "local:X1",
        "local:X2",
    ]
    assert reasons(records.provenance.noticed)["unmapped concept: read by its source code"] == 2


@pytest.mark.parametrize("case", [str.lower, str.upper])
@pytest.mark.parametrize("discharge", ["discharge_to_concept_id", "discharged_to_concept_id"])
def test_both_versions_in_either_case(tmp_path, case, discharge):
    visits = f"visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date,{discharge}\n"
    tables = {"person": PERSON, "visit_occurrence": visits + "7,1,9201,2020-01-01,2020-01-05,4216643\n"}
    records = read_with(written(tmp_path, **{case(name): case(text) for name, text in tables.items()}))
    assert cells(records, "visits", "visit_id", "code", "end", "died") == [
        ("7", "inpatient", datetime(2020, 1, 5), True)
    ]
    assert cells(records, "patients", "sex", "birth") == [
        ("F", datetime(1950, 3, 4)),
        ("M", datetime(1961, 1, 1)),
    ]


@pytest.mark.parametrize("most_concepts", [100_000, 2])
def test_an_icd_source_code_is_read_before_the_standard_concept(tmp_path, monkeypatch, most_concepts):
    monkeypatch.setattr(omop_concepts, "_MOST_CONCEPTS", most_concepts)
    records = omop(
        tmp_path,
        concept=CONCEPT,
        condition_occurrence=CONDITION
        + "1,2020-01-01,316139,35207793,hf\n1,2020-01-02,316139,0,hf\n1,2020-01-03,316139,0,I50.1\n"
        + "1,2020-01-04,99,0,\n",
        observation="person_id,observation_date,observation_source_concept_id\n"
        "2,2020-01-01,45547763\n2,2020-01-02,0\n",
    )
    assert cells(records, "diagnoses", "system", "code") == [
        ("ICD10CM", "I509"),
        ("SNOMED", "84114007"),
        ("ICD10CM", "I501"),
        ("OMOP", "99"),
        ("ICD10CM", "Z8673"),
    ]
    assert reasons(records.provenance.noticed)["observation without an ICD code: not read"] == 1


def test_measurements_keep_their_units_and_comparators(tmp_path):
    records = omop(
        tmp_path,
        concept=CONCEPT,
        measurement="person_id,measurement_date,measurement_datetime,measurement_concept_id,value_as_number,"
        "unit_concept_id,operator_concept_id,value_source_value\n"
        "1,2020-01-01,2020-01-01 08:30:00,3016723,0.2,8840,4171756,\n"
        "1,2020-01-02,,3016723,,8840,0,>15\n1,2020-01-03,,3016723,88.4,8749,0,\n",
        drug_exposure="person_id,drug_exposure_start_date,drug_concept_id\n1,2020-01-01,1503297\n",
    )
    assert cells(records, "labs", "code", "value", "comparator", "unit") == [
        ("2160-0", 0.2, "<", "mg/dL"),
        ("2160-0", 15, ">", "mg/dL"),
        ("2160-0", pytest.approx(1, rel=1e-3), None, "mg/dL"),
    ]
    assert cells(records, "labs", "time")[:2] == [datetime(2020, 1, 1, 8, 30), datetime(2020, 1, 2)]
    assert cells(records, "medications", "code") == ["metformin"]


def test_leaving_intensive_care_alive_is_not_surviving_the_stay(tmp_path):
    records = omop(
        tmp_path,
        visit_detail="visit_detail_id,person_id,visit_detail_concept_id,visit_detail_start_date,"
        "discharged_to_concept_id\n1,1,32037,2020-01-01,9201\n2,1,9201,2020-01-03,4216643\n"
        "3,2,32037,2020-01-01,4216643\n",
    )
    assert cells(records, "visits", "code", "died") == [("icu", None), ("icu", True)]


def test_notes_and_their_terms(tmp_path):
    records = omop(
        tmp_path,
        concept=CONCEPT,
        note='note_id,person_id,note_date,note_text\n5,2,2020-01-01,"No fever.\nMother had gout."\n',
        note_nlp="note_id,note_nlp_concept_id,lexical_variant,term_exists,term_modifiers\n"
        "5,437663,temp,N,\n5,0,Gout,N,subject=family\n5,0,cough,Y,\n5,0,abscess,N,certainty=possible\n",
    )
    assert cells(records, "notes", "text") == ["No fever.\nMother had gout."]
    assert sorted(cells(records, "terms", "code", "patient_id", "sentiment", "family_member")) == [
        ("abscess", "2", "possible", None),
        ("cough", "2", "present", None),
        ("fever", "2", "negative", None),
        ("gout", "2", "present", "family"),
    ]


def test_deaths_and_periods_make_no_patient(tmp_path):
    folder = written(
        tmp_path,
        person=PERSON,
        death="person_id,death_date\n1,2021-05-05\n9,2021-01-01\n",
        observation_period="person_id,observation_period_start_date,observation_period_end_date\n"
        "1,2010-01-01,2012-01-01\n1,2015-01-01,2022-01-01\n2,2011-01-01,2019-01-01\n8,2011-01-01,2019-01-01\n",
    )
    with pytest.raises(InputError, match="death of someone who is not in the person table"):
        read_with(folder)
    assert cells(read_with(folder, max_rejected=0.5), "patients", "start", "end", "death") == [
        (datetime(2010, 1, 1), datetime(2021, 5, 5), datetime(2021, 5, 5)),
        (datetime(2011, 1, 1), datetime(2019, 1, 1), None),
    ]


def test_an_export_from_r_with_na_in_its_empty_cells(tmp_path):
    folder = written(
        tmp_path,
        person="person_id,gender_concept_id,year_of_birth,month_of_birth,birth_datetime\n1,8532,1950,NA,NA\n",
        condition_occurrence="person_id,condition_start_date,condition_start_datetime,condition_concept_id,"
        "condition_source_value\n1,2020-01-02,NA,4e+06,NA\n",
        measurement="person_id,measurement_date,measurement_concept_id,measurement_source_value,"
        "value_as_number,value_source_value\n1,2020-01-02,3016723,NA,NA,<5\n1,2020-01-03,0,NA,140,NA\n",
    )
    records = read_with(folder)
    assert cells(records, "patients", "birth") == [datetime(1950, 1, 1)]
    assert cells(records, "diagnoses", "time", "code") == [(datetime(2020, 1, 2), "4000000")]
    assert cells(records, "labs", "code", "value") == [("omop-3016723", 5), ("NA", 140)]


def test_the_date_wins_over_a_datetime_on_another_day(tmp_path):
    rows = "person_id,drug_exposure_start_date,drug_exposure_start_datetime,drug_source_value\n"
    records = omop(tmp_path, drug_exposure=rows + "1,2020-01-02,1970-01-01 00:00:00,aspirin\n")
    assert cells(records, "medications", "time") == [datetime(2020, 1, 2)]


def test_a_missing_column_is_named(tmp_path):
    with pytest.raises(InputError, match=r"condition_occurrence\.csv.*condition_start_date"):
        omop(tmp_path, condition_occurrence="person_id,condition_concept_id\n1,316139\n")
