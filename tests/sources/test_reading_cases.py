"""Inputs that trip tools of this kind, and what each must give."""

from datetime import datetime, timedelta

import pandas as pd
import polars as pl
import pytest

from phenoloom.records.schema import years_between
from phenoloom.runtime.errors import InputError
from tests.extracts import cells, read_with, reasons, written


@pytest.fixture
def load(tmp_path):
    return lambda options=None, **files: read_with(written(tmp_path, **files), **options or {})


def coded(*codes, system=None):
    header, tail = ("patient_id,code,system", f",{system}") if system else ("patient_id,code", "")
    return "\n".join([header, *(f"{number},{code}{tail}" for number, code in enumerate(codes))])


def test_an_unknown_system_is_settled_by_the_column_or_refused_by_name(load):
    assert set(cells(load(diagnoses=coded("E8801", "V700", "4280", "25000")), "diagnoses", "system")) == {
        "ICD9CM"
    }
    assert set(cells(load(diagnoses=coded("E8801", "V700", "I509", "F329")), "diagnoses", "system")) == {
        "ICD10CM"
    }
    with pytest.raises(InputError, match=r"(?s)diagnoses\.csv.*system"):
        load(diagnoses=coded("E8801", "V700"))
    assert cells(load({"code_system": "icd9"}, diagnoses=coded("V700")), "diagnoses", "system") == ["ICD9CM"]


def test_a_declared_system_wins_row_by_row(load):
    records = load(
        {"code_system": "icd9"}, diagnoses="patient_id,code,system\n1,V700,ICD-10-CM\n2,V700,9\n3,V700,"
    )
    assert cells(records, "diagnoses", "system") == ["ICD10CM", "ICD9CM", "ICD9CM"]


def test_zeros_are_kept_and_dots_case_and_padding_are_not(load):
    records = load(
        diagnoses=coded("04280", "4280", "428.0", '"4280 "', system="ICD9CM") + "\n9,i50.9,ICD10CM"
    )
    assert cells(records, "diagnoses", "code") == ["04280", "4280", "4280", "4280", "I509"]


def test_lost_zeros_come_back(load):
    records = load(diagnoses=coded("8", "38", "250.8", system="ICD9CM"))
    assert cells(records, "diagnoses", "code") == ["008", "038", "2508"]


def test_the_same_digits_in_another_table_stay_apart(load):
    records = load(diagnoses=coded("389.3", system="ICD9CM"), procedures=coded("38.93", system="ICD9CM"))
    assert cells(records, "diagnoses", "code") == cells(records, "procedures", "code") == ["3893"]


def test_a_patient_without_events_stays_and_ids_are_text(load):
    records = load(patients="patient_id\n007\n7\n7.0\n1e3", diagnoses="patient_id,code\n7.0,I10\n007,F329")
    assert cells(records, "patients", "patient_id") == ["007", "1e3", "7", "7.0"]
    assert cells(records, "diagnoses", "patient_id", "code") == [("007", "F329"), ("7.0", "I10")]


@pytest.mark.parametrize(("people", "events"), [("12", "12.0"), ("12.0", "12"), ("12.0", "12.0")])
def test_integer_ids_that_pandas_wrote_as_decimals_still_match(load, people, events):
    records = load(patients=f"patient_id\n{people}", diagnoses=f"patient_id,code\n{events},I10")
    assert cells(records, "diagnoses", "patient_id") == ["12"]


def test_ids_that_a_spreadsheet_rounded_are_not_merged(load):
    with pytest.raises(InputError, match="rounded by a spreadsheet"):
        load(diagnoses="patient_id,code\n1.23457E+11,I10\n1.23457E+11,F329")


def age_at(records, when):
    return (
        records.patients.sort("patient_id").select(years_between(pl.col("birth"), pl.lit(when))).to_series()
    )


def test_a_masked_age_in_mimic_iii_is_over_89_and_not_300(load):
    records = load(
        PATIENTS="SUBJECT_ID,GENDER,DOB,DOD\n1,F,1850-06-01 00:00:00,\n2,M,2100-06-01 00:00:00,2151-01-01 00:00:00",
        ADMISSIONS="SUBJECT_ID,HADM_ID,ADMITTIME,DISCHTIME,ETHNICITY\n"
        "1,5,2150-06-01 00:00:00,2150-06-09 10:00:00,ASIAN",
        DIAGNOSES_ICD='SUBJECT_ID,HADM_ID,ICD9_CODE\n1,5,"0389"',
        NOTEEVENTS="SUBJECT_ID,CHARTDATE,ISERROR,TEXT\n1,2150-06-02,,Well.\n1,2150-06-02,1,Wrong chart.",
    )
    assert records.provenance.format == "mimic-iii"
    assert age_at(records, datetime(2150, 6, 1)).round(1).to_list() == [90, 50]
    assert cells(records, "patients", "age_masked", "race") == [(True, "ASIAN"), (False, None)]
    assert cells(records, "diagnoses", "code", "time") == [("0389", datetime(2150, 6, 9, 10))]
    assert cells(records, "notes", "text") == ["Well."]


def test_an_anchored_age_moves_with_the_years(load):
    records = load(patients="subject_id,gender,anchor_age,anchor_year\n1,F,50,2160")
    assert int(age_at(records, datetime(2164, 7, 1))[0]) == 54


def test_an_anchored_age_that_is_no_number_is_refused_and_an_empty_one_is_unknown(load):
    header = "subject_id,gender,anchor_age,anchor_year\n"
    assert cells(load(patients=header + "1,F,,2160"), "patients", "birth") == [None]
    with pytest.raises(InputError, match="anchor_age"):
        load(patients=header + "1,F,5o,2160")


def test_ages_may_be_masked_or_banded(load):
    rows = "\n".join(
        f"{n},{age},2020-01-01" for n, age in enumerate(["> 89", "90+", "[70-80)", "70-79", "41.5"])
    )
    records = load(patients="patient_id,age,start_date\n" + rows)
    assert age_at(records, datetime(2020, 1, 1)).round(9).to_list() == [90, 90, 75, 75, 41.5]
    assert cells(records, "patients", "age_masked") == [True, True, False, False, False]


def test_a_death_before_admission_gives_no_negative_time(load):
    records = load(patients="patient_id,death_date\n1,2138-01-01", visits="patient_id,start\n1,2140-01-01")
    [(start, end, vital_end)] = cells(records, "patients", "start", "end", "vital_end")
    assert start <= end <= vital_end
    assert records.provenance.time_kind == "shifted"


def test_far_dates_load_and_the_last_is_open_ended(load):
    records = load(
        medications="patient_id,date,drug,end\n1,2020-01-01,a,2300-01-01\n2,2020-01-01,a,9999-12-31"
    )
    assert cells(records, "medications", "end") == [datetime(2300, 1, 1), None]


def test_a_placeholder_death_is_no_death(load):
    records = load(
        patients="patient_id,death_date\n1,1900-01-01\n2,9999-12-31\n3,0000-00-00\n4,NULL\n5,2020-01-01"
    )
    assert records.patients["death"].count() == 1


def test_partial_dates_are_kept(load):
    records = load(diagnoses="patient_id,date,code\n1,2014,I10\n2,2014-07,I10\n3,Jul 2014,I10\n4,07/2014,I10")
    assert cells(records, "diagnoses", "time") == [datetime(2014, 1, 1), *[datetime(2014, 7, 1)] * 3]
    assert sum(reasons(records.provenance.noticed).values()) == 4


def test_order_is_by_time_and_an_undated_code_has_its_visits_end(load):
    records = load(
        visits="patient_id,visit_id,start,end\nA,2,2020-03-01,2020-03-05\nA,9,2020-01-01,2020-01-02\nB,9,2021-01-01,",
        diagnoses="patient_id,visit_id,code\nA,2,F329\nA,9.0,I10\nB,2,I10",
    )
    assert cells(records, "visits", "visit_id") == ["9", "2", "9"]
    assert cells(records, "diagnoses", "time") == [datetime(2020, 1, 2), datetime(2020, 3, 5), None]


def labs(*results):
    return "patient_id;date;test;value;unit\n" + "\n".join(
        f"{n};2020-01-01;{r}" for n, r in enumerate(results)
    )


def test_a_result_keeps_its_comparator_or_its_words(load):
    records = load(
        labs=labs("t;<0.01;", "t;≥ 60;", "t;positive;", "t;2+;", "t;120/80;", "NA;NA;", "k;4.1 mmol/L;")
    )
    assert cells(records, "labs", "code", "value", "comparator", "text", "unit") == [
        ("t", 0.01, "<", None, None),
        ("t", 60, ">=", None, None),
        ("t", None, None, "positive", None),
        ("t", None, None, "2+", None),
        ("t", None, None, "120/80", None),
        ("NA", None, None, None, None),
        ("k", 4.1, None, None, "mmol/L"),
    ]


def test_mixed_units_are_converted_or_kept_apart(load):
    records = load(
        labs=labs(*["creatinine;1.0;mg/dL"] * 2, "creatinine;88.4;umol/L", "x;1;mg/dL", "x;88;umol/L")
    )
    assert cells(records, "labs", "value") == pytest.approx([1, 1, 1, 1, 88], abs=0.01)
    assert len(set(cells(records, "labs", "code"))) == 3


def test_a_status_coded_1_2_is_refused_until_the_event_is_named(load):
    files = {
        "patients": "patient_id,end_date,died\nA,2020-01-01,1\nB,2020-01-01,2",
        "visits": "patient_id,start,died\nA,2019-01-01,0\nB,2019-12-30,1",
    }
    with pytest.raises(InputError, match=r"column died holds '1', '2'.*--event-value"):
        load(**files)
    records = load({"event_value": 2}, **files)
    assert cells(records, "patients", "death") == [None, datetime(2020, 1, 1)]
    assert cells(records, "visits", "died") == [False, True]


def test_sex_coded_as_numbers_is_refused(load):
    with pytest.raises(InputError, match=r"row 2, column sex.*values"):
        load(patients="patient_id,sex\nA,1\nB,2")


def test_awkward_names_stay_as_typed(load):
    names = ["Sodium [Moles/volume]", "<b>x</b>", "=1+1", "血糖", "^a.*$"]
    assert cells(load(labs=labs(*(f"{name};1;" for name in names))), "labs", "code") == names


def test_a_patient_on_several_rows_is_one_patient(load):
    records = load(
        patients="patient_id,gender,age,start_date,end_date,site,zip,bmi\n"
        "A,,60,2015-01-01,2016-01-01,south,02155,30\nA,female,55,2010-01-01,2011-01-01,north,02155,"
    )
    assert cells(records, "patients", "sex", "start", "end", "extra:site", "extra:zip", "extra:bmi") == [
        ("F", datetime(2010, 1, 1), datetime(2016, 1, 1), "north", "02155", 30.0)
    ]
    assert age_at(records, datetime(2010, 1, 1))[0] == pytest.approx(55)


def test_every_row_is_loaded_or_counted_and_too_many_stop_the_run(load):
    files = {
        "patients": "patient_id\nA",
        "diagnoses": "patient_id,date,code\n"
        + "A,2020-01-01,I10\n" * 6
        + "A,2020-02-30,I10\nB,,I10\nA,,\nA,,I10,x",
    }
    with pytest.raises(
        InputError, match=r"4 of the 10 rows.*diagnoses.csv, row 10, column code.*rejected 0.4"
    ):
        load(**files)
    provenance = load({"max_rejected": 0.4}, **files).provenance
    assert provenance.events["diagnoses"] == 6
    assert sorted(reasons(provenance.rejected).values()) == [1, 1, 1, 1]


def test_a_date_under_another_name_does_not_leave_a_table_undated(load):
    with pytest.raises(InputError, match="no column 'date', but it has 'dx_date'"):
        load(diagnoses="patient_id,dx_date,code\n1,2020-01-01,I10")


def test_the_living_and_the_dead_are_censored_by_one_rule(load):
    records = load(
        patients="patient_id,birth_date,death_date\nA,1950-01-01,\nB,1950-01-01,2015-01-01\nC,1950-01-01,",
        diagnoses="patient_id,date,code\nA,1900-01-01,I10\nA,2010-01-01,I10\nB,2010-01-01,I10\nC,2020-01-01,I10",
    )
    first = datetime(2010, 1, 1)
    assert cells(records, "patients", "start", "end", "vital_end", "follow_up_stated") == [
        *[(first, first, first + timedelta(365), False)] * 2,
        (*[datetime(2020, 1, 1)] * 3, False),
    ]


def test_stated_follow_up_ends_at_death_and_an_open_one_with_the_data(load):
    records = load(
        patients="patient_id,start_date,end_date,death_date\nA,2010-01-01,2018-01-01,2012-01-01\n"
        "B,2010-01-01,,2016-01-01\nC,2010-01-01,9999-12-31,\nD,2010-01-01,2013-01-01,"
    )
    years = [(end.year, vital_end.year) for end, vital_end in cells(records, "patients", "end", "vital_end")]
    assert years == [(2012, 2018), (2016, 2016), (2018, 2018), (2013, 2013)]


def test_frames_read_like_files(load):
    files = load(diagnoses="patient_id,date,code,system\n1,2020-01-01 23:30,4280,9\n2,,25000,9")
    times = pd.to_datetime(["2020-01-01 23:30", None]).tz_localize("America/New_York")
    frame = pd.DataFrame({"Patient ID": [1.0, 2.0], "date": times, "code": [4280, "25000"], "system": 9})
    assert read_with({"diagnoses": frame}).provenance == files.provenance
    with pytest.raises(InputError, match="Did you mean 'diagnoses'"):
        read_with({"diagnosis": frame})


def test_a_death_without_a_date_counts_beside_those_that_have_one(load):
    records = load(
        patients="patient_id,end_date,death_date,died\nA,2020-01-01,2019-01-01,1\nB,2020-01-01,,1\nC,2020-01-01,,0"
    )
    assert cells(records, "patients", "death") == [datetime(2019, 1, 1), datetime(2020, 1, 1), None]


def test_an_id_that_r_wrote_with_an_exponent_still_matches(load):
    records = load(patients="patient_id\n100000\n7", diagnoses="patient_id,code\n1e+05,I10\n7,I10")
    assert cells(records, "diagnoses", "patient_id") == ["100000", "7"]


def test_ids_too_long_for_a_decimal_are_not_merged():
    with pytest.raises(InputError, match="rounded"):
        read_with({"diagnoses": pl.DataFrame({"patient_id": [float(10**17 + 1), 10.0**17], "code": "I10"})})


def test_between_semicolons_a_point_before_three_digits_needs_a_clue(load):
    with pytest.raises(InputError, match=r"1\.205.*--decimal"):
        load(labs=labs("t;1.205;", "t;800;"))
    assert cells(load(labs=labs("t;1.205;", "t;0,5;")), "labs", "value") == [1205, 0.5]
    assert cells(load(labs=labs("t;1.205;", "t;0.5;")), "labs", "value") == [1.205, 0.5]


def test_a_column_of_words_says_nothing_about_the_decimal_mark(load):
    records = load(patients='patient_id,wards,gravity\nA,"1,5",1.020\nB,none,1.005')
    assert cells(records, "patients", "extra:gravity") == [1.02, 1.005]


def test_keywords_read_in_any_case_and_an_unknown_one_is_counted(load):
    records = load(
        labs="patient_id,date,test,value,comparator,flag\n1,2020-01-01,t,1,Less than,High.\n2,2020-01-01,t,1,~,",
        terms="patient_id,date,term,sentiment\n1,2020-01-01,fever,Negated",
    )
    assert cells(records, "labs", "comparator", "flag") == [("<", "high"), (None, None)]
    assert cells(records, "terms", "sentiment") == ["negative"]
    assert reasons(records.provenance.noticed) == {"comparator is not understood: left blank": 1}


def test_pandas_indexes_categories_and_bands_are_read():
    people = pd.DataFrame(
        {
            "sex": pd.Categorical(["F", None]),
            "age": pd.cut([45, 72], [40, 50, 70, 80]),
            "start_date": pd.Period("2020-03"),
        },
        index=pd.Index([7, 8], name="patient_id"),
    )
    records = read_with({"patients": people})
    assert cells(records, "patients", "patient_id", "sex") == [("7", "F"), ("8", None)]
    assert age_at(records, datetime(2020, 3, 1)).to_list() == [45, 75]
    with pytest.raises(InputError, match="'sex' is twice"):
        read_with({"patients": pd.concat([people, people["sex"]], axis=1)})


def test_what_a_sql_client_prints_around_the_rows_is_no_patient(load):
    assert cells(
        load(patients="patient_id\n----------\n1\n\n(1 row affected)"), "patients", "patient_id"
    ) == ["1"]
