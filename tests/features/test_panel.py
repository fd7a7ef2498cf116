import polars as pl

from phenoloom.cohorts.cohort import Cohort
from phenoloom.settings.screen import ScreenSettings
from phenoloom.studies.screen.outcome import Outcome
from phenoloom.studies.screen.patients import screened
from tests.extracts import read_with, written

VISITS = """patient_id,visit_id,start,end,kind
A,2,2020-03-01 08:00,2020-03-05 12:00,inpatient
A,9,2020-01-10 08:00,2020-01-14 12:00,inpatient
A,1,2020-01-02 08:00,2020-01-02 09:00,outpatient
B,3,2020-01-10 08:00,2020-01-14 12:00,inpatient
C,4,2020-01-10 08:00,2020-01-14 12:00,inpatient
D,5,2020-01-10 08:00,2020-01-10 09:00,outpatient
"""
LABS = """patient_id,date,test,value
A,2020-01-02 08:30,glucose,70
A,2020-01-10 06:00,glucose,80
A,2020-01-10 20:00,glucose,90
A,2020-03-01 09:00,sodium,140
B,2020-01-10 09:00,glucose,100
B,2020-01-10 09:00,glucose,110
B,2020-01-11 07:00,sodium,135
C,2020-01-11 09:00,glucose,120
D,2020-01-10 08:30,glucose,130
"""
DIAGNOSES = """patient_id,date,code,system
A,2020-03-05,I21.4,ICD10CM
B,2020-01-14,414.01,ICD9CM
"""


def test_results_are_the_first_within_a_day_of_the_first_admission_and_codes_count_until_its_end(tmp_path):
    records = read_with(written(tmp_path, visits=VISITS, labs=LABS, diagnoses=DIAGNOSES))
    settings = ScreenSettings()
    found = screened(Cohort.of(records), settings, None)
    values = pl.DataFrame(found.panel.matrix(found.panel.find(["Glucose", "sodium"])), orient="row").fill_nan(
        None
    )
    labels = Outcome.named("@cvd", found.records, settings).labels(found, settings)
    rows = values.select(found.records.patients["patient_id"], pl.all(), labels).rows()
    assert sorted(rows) == [("A", 80, None, False), ("B", 105, 135, True)]
    assert [step.patients for step in found.cohort.attrition] == [4, 3, 2]
