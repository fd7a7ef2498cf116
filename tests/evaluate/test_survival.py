from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.statistics import logrank_test, multivariate_logrank_test

from phenoloom.evaluate.cox import adjusted_hazards, compare_hazards, fit_cox
from phenoloom.evaluate.survival import (
    binned_kaplan_meier,
    kaplan_meier,
    log_rank,
    pairwise_log_rank,
    survival_from,
)

pytestmark = pytest.mark.filterwarnings("ignore:::lifelines", "ignore::DeprecationWarning")


def cohort(seed, size=600, effect=0.5):
    """Times are rounded, so that many deaths are tied."""
    random = np.random.default_rng(seed)
    age, groups = random.normal(70, 10, size), random.integers(0, 3, size)
    death = random.exponential(8 / np.exp(0.06 * (age - 70) + effect * (groups == 2)))
    lost = random.uniform(0, 12, size)
    return np.minimum(death, lost).round(1) + 0.1, death < lost, groups, age


@pytest.mark.parametrize("seed", range(3))
def test_kaplan_meier_agrees_with_lifelines(seed):
    years, died, *_ = cohort(seed)
    ours, theirs = kaplan_meier(years, died), KaplanMeierFitter().fit(years, died)
    np.testing.assert_allclose(ours["survival"], theirs.survival_function_.to_numpy()[1:, 0], atol=1e-12)
    np.testing.assert_allclose(
        ours.select("low", "high"), theirs.confidence_interval_.to_numpy()[1:], atol=1e-9
    )


@pytest.mark.parametrize("seed", range(3))
def test_log_rank_agrees_with_lifelines(seed):
    years, died, groups, _ = cohort(seed)
    theirs = multivariate_logrank_test(years, groups, died)
    assert log_rank(years, died, groups) == pytest.approx((theirs.test_statistic, 2, theirs.p_value))
    for first, second, test in pairwise_log_rank(years, died, groups):
        a, b = groups == first, groups == second
        assert test.p == pytest.approx(logrank_test(years[a], years[b], died[a], died[b]).p_value)


@pytest.mark.parametrize("seed", range(3))
def test_cox_agrees_with_lifelines(seed):
    years, died, groups, age = cohort(seed)
    x = np.column_stack([age, groups == 1, groups == 2])
    theirs = CoxPHFitter().fit(pd.DataFrame(x, columns=list("abc")).assign(t=years, d=died), "t", "d")
    ours = fit_cox(years, died, x)
    np.testing.assert_allclose(ours.coefficients, theirs.params_, atol=1e-4)
    np.testing.assert_allclose(ours.errors, theirs.standard_errors_, rtol=1e-4)
    assert ours.log_likelihood == pytest.approx(theirs.log_likelihood_)


def test_a_subgroup_without_deaths_has_no_hazard_ratio_and_the_test_stands():
    years, died, groups, age = cohort(0)
    hazards = compare_hazards(years, died & (groups != 1), groups, np.column_stack([age, np.ones(len(age))]))
    assert np.isnan(hazards.ratios[1].value)
    assert hazards.test.df == 2
    assert hazards.test.p < 1e-10


def test_subgroups_that_only_mark_age_are_rarely_significant_once_adjusted():
    crude, adjusted = [], []
    for seed in range(100):
        years, died, _, age = cohort(seed, 300, effect=0)
        groups = (age + np.random.default_rng([1, seed]).normal(0, 5, 300) > 70).astype(int)
        people = pl.DataFrame({"years": years, "died": died, "subgroup": groups, "age": age, "sex": "F"})
        crude.append(log_rank(years, died, groups).p < 0.05)
        adjusted.append(adjusted_hazards(people).test.p < 0.05)
    assert sum(crude) > 90
    assert sum(adjusted) <= 11


@pytest.mark.parametrize(("seed", "size"), [(0, 40), (1, 150), (2, 3000)])
def test_binned_curves_are_exact_and_hide_small_steps(seed, size):
    years, died, *_ = cohort(seed, size)
    years = years + 0.013
    curve = binned_kaplan_meier(years, died, 11)
    exact = KaplanMeierFitter().fit(years, died).survival_function_at_times(curve["years"].to_numpy())
    np.testing.assert_allclose(curve["survival"], exact)
    assert curve["at_risk"].to_list() == [(years > time).sum() for time in curve["years"]]
    for kind in (died, ~died):
        steps = np.histogram(years[kind], [*curve["years"], 1e9])[0]
        assert not ((steps > 0) & (steps < 11)).any()


def test_a_death_after_the_end_of_vital_follow_up_does_not_count():
    patients = pl.DataFrame(
        {
            "death": [datetime(2011, 1, 1, 15), datetime(2015, 1, 1), None],
            "vital_end": [datetime(2011, 1, 1), datetime(2012, 1, 1), datetime(2012, 1, 1)],
        }
    )
    found = survival_from(patients, pl.lit(datetime(2010, 1, 1)))
    assert found["died"].to_list() == [True, False, False]
    assert found["years"].to_list() == pytest.approx([1, 2, 2], abs=0.01)
