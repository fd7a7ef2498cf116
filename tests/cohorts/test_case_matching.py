import numpy as np
import polars as pl
import pytest
from scipy.spatial import KDTree

from phenoloom.cohorts import matching
from phenoloom.cohorts.matching import balance, match_controls


def test_each_case_gets_a_control_before_any_gets_a_second():
    points = np.array([[0.0], [0.2], [9.0], [0.0], [0.01], [0.05], [0.0], [5.0]])
    stratum = np.array([0, 0, 0, 0, 0, 0, 1, 0])
    weight = match_controls(points, stratum, np.arange(8) < 3, ratio=4)
    # The third case has no control in reach; the last two controls are of the other stratum, and too far.
    assert weight[[0, 1, 2, 6, 7]].tolist() == [1, 1, 0, 0, 0]
    assert sorted(weight[3:6]) == [2, 2, 4]


def test_matching_balances_also_where_controls_run_short():
    rng = np.random.default_rng(0)
    is_case = rng.random(3000) < 0.2
    age = rng.normal(65 + 8 * is_case, 8)
    weight = match_controls(age[:, None] / 3, np.zeros(3000), is_case, ratio=4)
    assert weight[~is_case].sum() == pytest.approx(4 * weight[is_case].sum())
    assert weight[is_case].mean() > 0.9
    (_, before, after), constant = balance(pl.DataFrame({"age": age, "one": 1}), is_case, weight).rows()
    assert before == pytest.approx(1, abs=0.1)
    assert abs(after) < 0.1
    assert constant == ("one", 0, 0)


def test_patients_who_are_all_alike_need_few_searches(monkeypatch):
    searches = []
    monkeypatch.setattr(matching, "KDTree", lambda points: searches.append(1) or KDTree(points))
    is_case = np.arange(10_000) < 1000
    weight = match_controls(np.zeros((10_000, 2)), np.zeros(10_000), is_case, ratio=4)
    assert weight[is_case].all() and np.count_nonzero(weight[~is_case]) == 4000
    assert len(searches) < 20
