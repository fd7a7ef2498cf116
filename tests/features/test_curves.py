from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy.interpolate import PchipInterpolator

import phenoloom as ph
from phenoloom.features.curve_fitting import fit_curves
from phenoloom.features.curves import code_rates, drug_use, lab_levels
from phenoloom.features.series import cut_at_end
from phenoloom.features.summaries import plain_summaries
from phenoloom.settings.signatures import SignaturesSettings

START = datetime(2000, 1, 1)


def whole_series(times, at):
    return np.zeros(len(at), np.int64), np.full(len(at), len(times)), at


@pytest.mark.parametrize("points", [2, 3, 12])
def test_a_lab_is_the_trailing_mean_of_scipys_pchip(points):
    random = np.random.default_rng(points)
    times, values, at = (
        np.sort(random.uniform(0, 100, points)),
        random.normal(size=points),
        np.arange(-5.0, 150, 7),
    )
    curve = PchipInterpolator(times, values)
    naive = [curve((end - 20 * (np.arange(4000) + 0.5) / 4000).clip(*times[[0, -1]])).mean() for end in at]
    np.testing.assert_allclose(lab_levels(times, values, *whole_series(times, at), 20.0), naive, atol=1e-5)


def test_a_codes_rate_is_local_only_where_events_are_many():
    at, length = np.array([50.0, 600.0]), np.full(2, 1000.0)
    few, many = np.array([10.0, 20, 30]), np.r_[np.arange(1.0, 100), np.arange(100.0, 1000, 20)]
    np.testing.assert_allclose(code_rates(few, *whole_series(few, at), length, 365.0), 0.003)
    np.testing.assert_allclose(code_rates(many, *whole_series(many, at), length, 365.0), [1, 0.05])


def test_a_drug_is_taken_during_its_courses():
    times, at = np.array([10.0, 50]), np.array([5.0, 10, 20, 21, 55, 99])
    assert drug_use(times, np.array([20.0, 60]), *whole_series(times, at)).tolist() == [0, 1, 1, 0, 1, 0]


def records(span):
    """Patient n has two sodium results of 130 + n, and a rising potassium; the odd ones have a code twice."""
    ids = np.arange(40)

    def rows(who, share, **columns):
        return pl.DataFrame({"patient_id": who, "date": START + share * span, **columns})

    return ph.read(
        patients=pl.DataFrame({"patient_id": ids, "start_date": START, "end_date": START + span}),
        labs=pl.concat(
            [rows(ids[:31], share, test="sodium", value=130.0 + ids[:31]) for share in (0.1, 0.5)]
            + [rows(ids, share, test="potassium", value=3 + share + ids / 40) for share in (0.2, 0.4)]
            + [rows(ids, 0.3, test="flat", value=7.0)]
        ),
        diagnoses=pl.concat(rows(ids[1::2], share, code="x1", system="local") for share in (0.1, 0.1, 0.9)),
    )


@pytest.mark.parametrize(
    ("span", "window", "spacing"), [(timedelta(hours=48), 0.33, 0.67), (timedelta(days=7305), 365, 1095.75)]
)
def test_windows_and_sampling_follow_the_length_of_the_records(span, window, spacing):
    known = cut_at_end(records(span))
    found = fit_curves(known, known, SignaturesSettings())
    assert (found.curves.window, found.spacing) == (window, spacing)
    assert found.matrix.shape[0] == pytest.approx(40 * span / timedelta(days=spacing), rel=0.05)
    assert found.constant == ["flat"]


def test_cross_sections_and_summaries_worked_out_by_hand():
    known = cut_at_end(records(timedelta(days=7305)))
    curves = fit_curves(known, known, SignaturesSettings()).curves
    assert curves.variables["variable"].to_list() == ["lab:potassium", "lab:sodium", "local:x1"]
    rows = curves.in_own_units(curves.read(known).toarray().astype(float))
    by_id = dict(zip(known.patients["patient_id"], rows, strict=True))
    np.testing.assert_allclose(by_id["1"], [3.425, 131, 2 / 20], rtol=1e-5)
    np.testing.assert_allclose(by_id["38"], [4.35, 145, 0], rtol=1e-5)  # never measured: the median

    [shard] = known.keep(pl.col("patient_id") == "1").shards()
    summaries = plain_summaries(curves, curves.events(shard), 1).toarray().reshape(5, 3)
    assert summaries[0].tolist() == [2, 2, 2]
    np.testing.assert_allclose(summaries[1:, 0] + curves.variables["usual"][0], [3.325, 3.225, 3.425, 3.425])
