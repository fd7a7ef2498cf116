import numpy as np
import polars as pl
import pytest

from phenoloom.evaluate.tracking import memberships, names_a_place, tracking


def test_planted_shares_are_found_and_noise_explains_nothing():
    rng = np.random.default_rng(0)
    age, site = rng.uniform(20, 90, 5000), rng.choice(["a", "b", "c"], 5000)
    bowl = (age - 55) ** 2
    signal = np.column_stack([bowl / bowl.std(), (site == "a") / (site == "a").std()])
    ordered = rng.random((5000, 60)) < 0.5
    covariates = {
        "age": pl.Series(age),
        "site": pl.Series(site),
        "tests": ordered,
        "sex": pl.Series(["F"] * 5000),
    }
    table = tracking(signal + rng.normal(size=(5000, 2)), covariates)
    r2 = {(number, name): value for number, name, value in table.select("number", "covariate", "r2").rows()}
    assert r2[1, "age"] == pytest.approx(0.5, abs=0.03)
    assert r2[2, "site"] == pytest.approx(0.5, abs=0.03)
    assert r2[None, "age"] == pytest.approx(0.25, abs=0.03)
    assert max(r2[1, "site"], r2[2, "age"], r2[None, "tests"]) < 0.01
    assert "sex" not in table["covariate"]


def test_intervals_cover_the_truth_about_95_times_in_100():
    rng = np.random.default_rng(1)
    male = rng.random(800) < 0.5
    table = tracking(2.0 * male[:, None] + rng.normal(size=(800, 300)), {"sex": male}).drop_nulls("number")
    assert 0.9 < ((table["low"] < 0.5) & (table["high"] > 0.5)).mean() < 0.995


def test_subgroups_that_are_the_units_track_them_wholly():
    units = np.arange(300) % 3
    assert tracking(memberships(units), {"unit": pl.Series(units.astype(str))})["r2"].to_list() == [1.0] * 4


def test_columns_that_name_a_place():
    assert all(map(names_a_place, ["site", "Hospital_ID", "first_careunit", "ICUType", "care_site_id"]))
    assert not any(map(names_a_place, ["parasite", "hospital_expire_flag", "units_of_blood"]))
