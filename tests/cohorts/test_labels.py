from dataclasses import replace
from datetime import datetime

import polars as pl
import pytest

import phenoloom as ph
from phenoloom.cohorts.cohort import Cohort
from phenoloom.cohorts.labels import read_labels, with_labels
from phenoloom.runtime.errors import InputError
from phenoloom.settings.reading import ReadSettings


@pytest.fixture(scope="module")
def records():
    return ph.read(labs=pl.DataFrame({"patient_id": ["01", "02", "03"], "date": "2020-01-01", "test": "x"}))


@pytest.fixture
def file(tmp_path):
    def write(rows, header="patient_id,date,label"):
        (tmp_path / "labels.csv").write_text("\n".join([header, *rows.split()]))
        return tmp_path / "labels.csv"

    return write


def test_labels_reach_their_patients_and_the_unlabelled_stay(records, file):
    path = file("02,2020-03-01,yes 01,2020-02-01,no 01,2020-02-01,no 03,2020-02-01, 9,2020-02-01,yes")
    patients = with_labels(Cohort.of(records), path, ReadSettings()).records.patients
    assert sorted(patients.select("patient_id", "date", "label").rows()) == [
        ("01", datetime(2020, 2, 1), 0),
        ("02", datetime(2020, 3, 1), 1),
        ("03", None, None),
    ]


def test_relative_time_takes_days_or_hours_and_a_date_may_be_optional(records, file):
    relative = replace(records, provenance=replace(records.provenance, time_kind="relative"))
    dates = read_labels(file("01,-1.5,0 02,48:00,1"), relative, ReadSettings())["date"]
    assert dates.to_list() == [datetime(1999, 12, 30, 12), datetime(2000, 1, 3)]
    undated = read_labels(file("01,1", "patient_id,label"), records, ReadSettings(), dated=False)
    assert undated.rows() == [("01", None, 1)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,2020-02-01,1", "leading zeros"),
        ("01,2020-02-01,1 02,2020-02-01,2", "--event-value"),
        ("01,,1 02,2020-02-01,0", "no date"),
        ("01,soon,1", "not a date"),
        ("01,2020-02-01,1 01,2020-02-01,0", "both labels"),
        ("01,2020-02-01,1 01,2020-03-01,0", "several rows"),
    ],
)
def test_unclear_labels_are_refused(records, file, rows, message):
    with pytest.raises(InputError, match=message):
        with_labels(Cohort.of(records), file(rows), ReadSettings())
