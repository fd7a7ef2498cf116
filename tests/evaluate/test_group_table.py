import numpy as np
import polars as pl
import pytest
from scipy import stats

from phenoloom.evaluate.group_table import benjamini_hochberg, group_table

RNG = np.random.default_rng(0)
GROUPS = RNG.integers(3, size=600)


def test_numbers_agree_with_scipy_with_ties_and_gaps():
    values = (RNG.normal(size=600) + 0.3 * GROUPS).round(1)
    values[::7] = np.nan
    known = ~np.isnan(values)
    tests, cells = group_table(pl.DataFrame({"x": values}), GROUPS)
    expected = stats.kruskal(*(values[known & (group == GROUPS)] for group in range(3)))
    assert tests["p"][0] == pytest.approx(expected.pvalue)
    assert tests["effect"][0] ** 2 == pytest.approx(expected.statistic / (known.sum() - 1))
    assert cells["correlation"][2] == pytest.approx(stats.spearmanr(values[known], GROUPS[known] == 2)[0])
    assert cells["median"][0] == pytest.approx(np.nanmedian(values[GROUPS == 0]))


def test_categories_agree_with_scipy():
    flag = RNG.random(600) < 0.2 + 0.1 * GROUPS
    colour = RNG.choice(["red", "green", "blue"], 600)
    tests, cells = group_table(pl.DataFrame({"flag": flag.astype(int), "colour": colour}), GROUPS)
    for row, values in enumerate([flag, colour]):
        counts = stats.contingency.crosstab(values, GROUPS).count
        assert tests["p"][row] == pytest.approx(stats.chi2_contingency(counts).pvalue)
        assert tests["effect"][row] == pytest.approx(stats.contingency.association(counts))
    assert cells["correlation"][0] == pytest.approx(stats.spearmanr(flag, GROUPS == 0)[0])
    assert cells.filter(variable="flag")["level"].to_list() == ["Yes"] * 3


def test_an_empty_level_has_a_zero_count_and_a_finite_difference():
    _, cells = group_table(pl.DataFrame({"unit": ["a"] * 20 + ["b"] * 20}), np.repeat([0, 1], 20))
    assert cells["count"].to_list() == [20, 0, 0, 20]
    assert cells["smd"].to_list() == [2, -2, -2, 2]


def test_names_and_nearly_constant_columns_are_left_out():
    variables = pl.DataFrame(
        {
            "name": [f"patient {i}" for i in range(600)],
            "rare": [5.0] * 3 + [2.0] * 597,
            "empty": pl.Series([None] * 600, dtype=pl.String),
            "race": ["x"] * 300 + ["y"] * 290 + ["z"] * 4 + [None] * 6,
        }
    )
    tests, cells = group_table(variables, GROUPS, least=11)
    assert tests["variable"].to_list() == ["race"]
    assert set(cells["level"]) == {"x", "y", "Other", "Not known"}


def test_q_values_agree_with_scipy():
    p = RNG.random(40) ** 3
    q = benjamini_hochberg(np.append(p, np.nan))
    assert q[:-1] == pytest.approx(stats.false_discovery_control(p))
    assert np.isnan(q[-1])
