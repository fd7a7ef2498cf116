from datetime import datetime

import numpy as np
import polars as pl
import pytest

from phenoloom.features.counts import STRATA, Counted, exposure_unit
from phenoloom.vocab.grouping import Grouping
from tests.extracts import read_with, written

PATIENTS = """patient_id,birth_date,sex,start_date,end_date
A,1950-07-01,F,2010-01-01,2011-12-31
B,1940-01-01,M,2010-01-01,2010-12-31
"""


def counted(records, unit="years"):
    counts = Counted.of(records, Grouping("ccs"), unit).first(len(records))
    rows = [dict(zip(counts.variables, row, strict=True)) for row in counts.observed.toarray().tolist()]
    ids = records.patients["patient_id"]
    exposure = counts.exposure.toarray().reshape(-1, *STRATA)
    return dict(zip(ids, rows, strict=True)), dict(zip(ids, exposure, strict=True))


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    diagnoses = """patient_id,date,code,system
A,2009-12-31,4280,ICD9CM
A,2010-01-01 08:00,4280,ICD9CM
A,2010-01-01 20:00,I509,ICD10CM
A,2011-12-31 23:00,I509,ICD10CM
A,2010-05-05,F329,ICD10CM
A,2010-05-05,F329,ICD10CM
A,2010-05-05,F331,ICD10CM
A,2012-01-01,F331,ICD10CM
"""
    return read_with(written(tmp_path_factory.mktemp("data"), patients=PATIENTS, diagnoses=diagnoses))


def test_a_group_counts_once_a_day_within_follow_up_and_a_patient_without_codes_has_zeros(records):
    observed, _ = counted(records)
    assert observed == {"A": {"ccs:108": 2, "ccs:657": 1}, "B": {"ccs:108": 0, "ccs:657": 0}}


def test_follow_up_is_cut_at_each_birthday(records):
    _, exposure = counted(records)
    assert exposure["A"][0, 59:62] == pytest.approx([0.5, 1, 0.5], abs=0.01)
    assert exposure["A"].sum() == pytest.approx(730 / 365.25)
    assert exposure["B"][1, 70] == pytest.approx(1, abs=0.01)


def test_a_cut_takes_away_later_counts_and_later_exposure(records):
    observed, exposure = counted(records.cut(pl.lit(datetime(2010, 3, 31))))
    assert observed["A"] == {"ccs:108": 1}
    assert exposure["A"].sum() == pytest.approx(90 / 365.25)


def test_exposure_before_a_cut_does_not_tell_whether_a_later_event_follows(tmp_path):
    diagnoses = (
        "patient_id,date,code,system\nA,2010-01-01,311,ICD9\nB,2010-01-01,311,ICD9\nB,2015-01-01,311,ICD9"
    )
    records = read_with(written(tmp_path, diagnoses=diagnoses))
    _, exposure = counted(records.cut(pl.lit(datetime(2012, 1, 1))))
    assert np.array_equal(exposure["A"], exposure["B"])
    assert exposure["A"].sum() > 0


def test_without_dates_counts_and_exposure_are_encounters(tmp_path):
    diagnoses = (
        "patient_id,visit_id,code,system\nA,1,4280,ICD9CM\nA,1,4281,ICD9CM\nA,2,4280,ICD9CM\nA,3,311,ICD9CM"
    )
    records = read_with(written(tmp_path, patients="patient_id,age,sex\nA,70,F", diagnoses=diagnoses))
    assert exposure_unit(records) == "encounters"
    observed, exposure = counted(records, "encounters")
    assert observed["A"] == {"ccs:108": 2, "ccs:657": 1}
    assert exposure["A"][0, 70] == exposure["A"].sum() == 3


def test_exposure_is_encounters_for_hospital_stays_with_no_stated_follow_up(tmp_path, records):
    visits = "patient_id,visit_id,start,end,kind\nA,1,2010-01-01,2010-01-05,inpatient"
    stays = read_with(
        written(tmp_path, visits=visits, diagnoses="patient_id,visit_id,code,system\nA,1,4280,ICD9CM")
    )
    assert (exposure_unit(stays), exposure_unit(records)) == ("encounters", "years")
