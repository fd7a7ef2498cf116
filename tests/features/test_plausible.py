import json

import numpy as np
import polars as pl

from phenoloom.features.plausible import Bounds, bounds_and_units
from tests.audit.clinic import clinic
from tests.extracts import read_with


def test_wild_values_become_missing_and_real_extremes_stay():
    random = np.random.default_rng(0)
    clean = np.column_stack(
        [random.normal(7.4, 0.05, 2000), random.normal(50, 5, 2000), random.lognormal(3, 1.2, 2000)]
    )
    spoiled = clean.copy()
    spoiled[:3] = [[735, 1e300, -1], [0, -400, 1e9], [np.nan, 9999, -1]]
    names = ["pH", "marker", "enzyme"]
    saved = json.dumps(Bounds.of_columns(spoiled, names, 11).to_json(), allow_nan=False)
    cleaned = Bounds.from_json(json.loads(saved)).clean_columns(spoiled, names)
    assert np.isnan(cleaned[:3]).all()
    assert not np.isnan(cleaned[3:]).any()
    assert (cleaned[3:] != clean[3:]).sum() <= 2


def test_no_limit_is_set_by_one_patient():
    values = np.random.default_rng(1).lognormal(0, 0.5, (500, 1))
    before = Bounds.of_columns(values, ["x"], 11)
    values[values.argmax()] *= 1.5
    assert Bounds.of_columns(values, ["x"], 11) == before
    assert Bounds.of_columns(values[:10], ["x"], 11).ranges == {}


def test_labs_are_cleaned_as_columns_are():
    bounds, _ = bounds_and_units(read_with(clinic(0, 200)), 11)
    values = np.array([[7.3, 140, 5], [735, 9999, 1e9], [6.1, 90, np.nan]])
    names = ["ph", "sodium", "unknown"]
    labs = pl.DataFrame({"code": names * 3, "value": values.ravel()})
    cleaned = bounds.clean(labs)["value"].to_numpy().reshape(3, 3)
    np.testing.assert_array_equal(cleaned, bounds.clean_columns(values, names))
    np.testing.assert_array_equal(cleaned[:2], [[7.3, 140, 5], [np.nan, np.nan, 1e9]])
