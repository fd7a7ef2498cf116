import numpy as np
import polars as pl
import pytest

from phenoloom.evaluate.subgroups import find_subgroups
from phenoloom.results.draft import Draft
from phenoloom.settings.study import DisclosureSettings
from phenoloom.studies.parts.density import add_map, map_figure
from phenoloom.studies.parts.groups import add_characteristics, characteristics_table
from phenoloom.studies.parts.subgroups import add_subgroups, subgroups_finding, subgroups_section
from phenoloom.studies.parts.tracking import add_tracking, tracking_finding, tracking_section

GROUPS = np.repeat([0, 1, 2], [200, 150, 100])
POINTS = np.random.default_rng(0).normal(size=(450, 2)) + np.array([[0, 0], [8, 0], [0, 8]])[GROUPS]


@pytest.fixture
def draft():
    return Draft("topics", DisclosureSettings())


def finished(draft):
    return draft.finish("topics", {})


def test_the_verdict_reaches_the_metrics_and_the_page(draft):
    add_subgroups(draft, find_subgroups(POINTS, [2, 3, 4]))
    add_map(draft, POINTS, GROUPS)
    result = finished(draft)
    assert result.metrics == {"subgroups": 3, "stable": True}
    assert result.tables["subgroups"]["patients"].to_list() == [200, 150, 100]
    assert subgroups_finding(result).tone == "good"
    assert len(subgroups_section(result, map_figure(result, "Map", "x", "y")).blocks) == 4


def test_a_study_can_overrule_stability(draft):
    add_subgroups(draft, find_subgroups(POINTS, [3]), doubt="the topics do not recur")
    result = finished(draft)
    assert result.metrics["stable"] is False
    assert not result.tables["subgroup_choice"]["stable"].any()
    assert "only slice a continuum: the topics do not recur" in subgroups_finding(result).text


def test_a_small_count_is_hidden_with_all_that_would_give_it_away(draft):
    rare, common = np.zeros(450, bool), np.arange(450) % 3 == 0
    rare[:90] = rare[200:204] = rare[350:380] = True
    add_characteristics(draft, pl.DataFrame({"rare": rare, "common": common, "x": POINTS[:, 0]}), GROUPS)
    result = finished(draft)
    cells, tests = result.tables["characteristics"], result.tables["characteristics_tests"]
    assert cells.filter(variable="rare").select("count", "share", "smd").rows() == [
        (90, 0.45, 0.7),
        (None, None, None),
        (None, None, None),
    ]
    assert tests.row(0, named=True) | {"effect": 0.4, "p": 1e-6, "rounded_up": True} == tests.row(
        0, named=True
    )
    assert tests["rounded_up"].to_list() == [True, False, False]
    assert cells.filter(variable="x")["median"].to_list() == pytest.approx([0, 8, 0], abs=0.4)
    rows = characteristics_table(result).rows
    assert rows.row(0)[:4] == ("rare", "90 (45%)", "–", "–")


def test_a_bound_on_what_is_explained_is_rounded_up(draft):
    rows = {"kind": "factor", "number": 1, "covariate": "Age", "r2": 0.044, "low": 0.03, "high": 0.06}
    draft.table("tracking", pl.DataFrame([rows]))
    assert "more than 5%" in tracking_finding(finished(draft), "factor").text


def test_subgroups_that_restate_age_are_called_out(draft):
    covariates = {"Age": pl.Series(50 + POINTS[:, 0]), "Sex": pl.Series(["F", "M"] * 225)}
    add_tracking(draft, "subgroup", GROUPS, covariates)
    add_tracking(draft, "factor", POINTS[:, 1:] % 1, covariates)
    result = finished(draft)
    assert "age explains" in tracking_finding(result, "subgroup").text
    assert tracking_finding(result, "factor", "topics").tone == "plain"
    assert tracking_section(result, "topics").title == "What the topics and subgroups track"
