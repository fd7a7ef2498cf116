from datetime import date

import numpy as np
import polars as pl
import pytest

import phenoloom as ph
from phenoloom.cohorts.care import care_days, described
from phenoloom.cohorts.cohort import Cohort
from phenoloom.cohorts.entry import by_earlier_events
from phenoloom.cohorts.events import code_set
from phenoloom.cohorts.incident import IncidentDesign, Losses
from phenoloom.cohorts.outcome_window import data_end
from phenoloom.settings.cohort import CohortSettings
from tests.extracts import read_with, written
from tests.planted_onsets import planted_onsets

DESIGN = IncidentDesign(code_set("@dementia"), confirmations=2, washout=2, window=2)
PATIENTS = """patient_id,birth_date,start_date,end_date,death_date
case,1940-01-01,2010-01-01,2016-12-31,
once,1940-01-01,2010-01-01,2016-12-31,
early,1940-01-01,2010-01-01,2016-12-31,
well,1940-01-01,2010-01-01,2016-12-31,
dies,1940-01-01,2010-01-01,2013-06-01,2013-06-01
lost,1940-01-01,2010-01-01,2013-06-01,
short,1940-01-01,2010-01-01,2011-06-01,
"""
DIAGNOSES = """patient_id,date,code,system
case,2015-03-10,G30.9,ICD10CM
case,2015-04-10,G30.9,ICD10CM
once,2015-03-10,G30.9,ICD10CM
once,2015-03-10,F03.90,ICD10CM
early,2011-03-10,331.0,ICD9CM
early,2015-03-10,G30.9,ICD10CM
well,2014-05-05,I10,ICD10CM
"""
NOTES = """patient_id,date,text
case,2011-01-01,a
case,2011-01-31,b
well,2011-01-01,a
well,2011-02-01,b
"""


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    return read_with(
        written(tmp_path_factory.mktemp("data"), patients=PATIENTS, diagnoses=DIAGNOSES, notes=NOTES)
    )


def eligible(records, **options):
    cohort = DESIGN.past_washout(DESIGN.with_onsets(Cohort.of(records)))
    return by_earlier_events(cohort, CohortSettings(**options)).records


def yearly(records, lead, **options):
    cohort = eligible(records, **options)
    rows = DESIGN.yearly(cohort.patients, [lead], data_end(records))
    losses = Losses.of(rows[:3]) + Losses.of(rows[3:])
    return described(cohort.patients, cohort.gather(care_days), losses.weighted(rows), DESIGN.window_days)


def case_control(records, leads):
    cohort = eligible(records).with_columns(pl.lit("train").alias("split"))
    care = cohort.gather(care_days)
    rows = DESIGN.case_control(cohort.patients, care, leads, DESIGN.raking(cohort, seed=0), seed=0)
    return described(cohort.patients, care, rows, DESIGN.window_days)


def labels(rows):
    years = rows.group_by("patient_id").agg(pl.col("index_date").dt.year(), "label")
    return {patient: dict(zip(year, label, strict=True)) for patient, year, label in years.rows()}


def test_each_year_asks_those_undiagnosed_and_followed(records):
    rows = yearly(records, 0)
    assert labels(rows) == {
        "case": {2012: 0, 2013: 0, 2014: 0, 2015: 1},
        "once": {2012: 0, 2013: 0, 2014: 0, 2015: 0},  # two codes on one day confirm nothing
        "well": {2012: 0, 2013: 0, 2014: 0, 2015: 0, 2016: 0},
        "dies": {2012: 0, 2013: 0},
        "lost": {2012: 0},
    }
    assert rows["weight"].sum() == pytest.approx(rows.height + 1)  # The others make up for the lost year.


def test_a_lead_moves_the_features_back(records):
    rows = yearly(records, 3)
    assert labels(rows) == {"case": {2015: 1}, "once": {2015: 0}, "well": {2015: 0, 2016: 0}}
    assert rows.filter(label=1).select("date", "index_date").rows() == [
        (date(2011, 12, 31), date(2015, 1, 1))
    ]


def test_notes_must_be_31_days_apart_in_the_window(records):
    assert yearly(records, 0).filter("notes").select("patient_id", "date").rows() == [
        ("well", date(2011, 12, 31))
    ]


def test_cohort_options_read_only_earlier_events(records):
    assert labels(yearly(records, 0, include="icd10:I10")) == {"well": {2015: 0, 2016: 0}}
    assert list(labels(yearly(records, 0, exclude="icd10:I10"))["well"]) == [2012, 2013, 2014]
    assert list(labels(yearly(records, 0, max_events=2))["well"]) == [2012, 2013, 2014]
    assert set(labels(yearly(records, 0, min_events=2))) == {"case", "well"}


def test_a_case_is_seen_until_the_eve_of_onset_and_a_control_at_an_encounter(records):
    rows = case_control(records, [0, 3])
    assert rows.select("patient_id", "lead", "date", "label").sort("patient_id", "lead").rows() == [
        ("case", 0, date(2015, 3, 9), 1),
        ("case", 3, date(2012, 3, 9), 1),
        ("well", 0, date(2014, 5, 4), 0),
    ]


def test_controls_index_dates_follow_the_cases():
    rows = case_control(ph.read(planted_onsets(800, seed=0)), [0]).with_columns(
        year=pl.col("index_date").dt.year()
    )
    cases, controls = (np.quantile(rows.filter(label=label)["year"], [0.25, 0.5, 0.75]) for label in (1, 0))
    assert np.abs(cases - controls).max() <= 1


def test_controls_index_dates_fall_in_busy_years_as_often_as_their_encounters_do():
    ids = pl.Series("patient_id", [f"p{number}" for number in range(400)]).to_frame()
    days = pl.Series("start", [date(2013, 6, 1), *(date(2014, month, 1) for month in range(1, 10))])
    people = ids.with_columns(start_date=date(2010, 1, 1), end_date=date(2016, 1, 1))
    records = ph.read({"patients": people, "visits": ids.join(days.to_frame(), how="cross")})
    rows = case_control(records, [0])
    assert (rows["index_date"].dt.year() == 2014).mean() == pytest.approx(0.9, abs=0.05)
