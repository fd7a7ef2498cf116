import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import phenoloom as ph
from phenoloom.cohorts.cohort import Cohort
from phenoloom.cohorts.events import code_set
from phenoloom.cohorts.outcome_window import IndexDesign, Window, censoring_weights, data_end

DESIGN = IndexDesign(
    code_set("local:nodule"), code_set("local:cancer"), code_set("local:prior"), Window(4, 1095)
)


def day(number):
    return None if number is None else datetime(2010, 1, 1) + timedelta(days=number)


def test_the_design_on_patients_worked_out_by_hand():
    # Days of the index code, the outcome, the prior code, death and the end of follow-up.
    people = {
        "opens": (0, 4, None, None, 2000),
        "closes": (0, 1095, None, None, 2000),
        "later": (0, 1096, None, None, 2000),
        "too soon": (0, 3, None, None, 2000),
        "prior": (0, 100, -50, None, 2000),
        "prior afterwards": (0, None, 50, None, 2000),
        "died": (0, None, None, 200, 200),
        "lost": (0, None, None, None, 500),
        "late case": (1500, 1510, None, None, 2000),
        "no index": (None, 100, None, None, 2000),
    }
    records = ph.read(
        patients=pl.DataFrame(
            [(name, day(-400), day(days[3]), day(days[4])) for name, days in people.items()],
            ["patient_id", "start_date", "death_date", "end_date"],
            orient="row",
        ),
        diagnoses=pl.DataFrame(
            {"patient_id": name, "date": day(at), "code": code, "system": "local"}
            for name, days in people.items()
            for code, at in zip(("nodule", "cancer", "prior"), days, strict=False)
            if at is not None
        ),
    )
    cohort = DESIGN.at_risk(DESIGN.with_dates(Cohort.of(records)), data_end(records))
    assert [step.patients for step in cohort.attrition] == [10, 9, 9, 8, 7, 6]
    patients = cohort.records.patients
    assert dict(zip(patients["patient_id"], DESIGN.labelled(patients).rows(), strict=True)) == {
        "opens": (1, 1),
        "died": (0, 1),
        "lost": (None, 0),
        "closes": (1, pytest.approx(4 / 3)),
        "later": (0, pytest.approx(4 / 3)),
        "prior afterwards": (0, pytest.approx(4 / 3)),
    }


def test_weights_restore_the_true_risk_that_dropping_the_lost_inflates():
    random = np.random.default_rng(0)
    onset, lost = random.exponential(12_000, 100_000).round(), random.exponential(1200, 100_000).round()
    settled = np.minimum(onset, 1095)
    known, case = settled <= lost, onset <= 1095
    weights = censoring_weights(np.minimum(settled, lost), known)
    assert case[known].mean() > 1.4 * case.mean()
    assert np.average(case, weights=weights) == pytest.approx(case.mean(), abs=0.002)


def test_a_design_is_saved_with_its_codes():
    assert IndexDesign.from_json(json.loads(json.dumps(DESIGN.to_json()))) == DESIGN
