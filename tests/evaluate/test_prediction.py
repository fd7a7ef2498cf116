import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from statsmodels.stats.proportion import proportion_confint

from phenoloom.evaluate.baselines import Ceiling, Floor
from phenoloom.evaluate.calibration import Logistic, calibrate, risk_bins
from phenoloom.evaluate.discrimination import Outcomes, at_threshold, auc, auc_difference, average_precision
from phenoloom.evaluate.intervals import Z
from phenoloom.runtime.seeds import text_keys


def scores(seed, size=800):
    random = np.random.default_rng(seed)
    signal = random.normal(size=size)
    label = random.random(size) < expit(1.2 * signal - 1)
    return label, signal.round(1), signal + random.normal(size=size), random.uniform(0.5, 3, size)


def test_weighted_areas_agree_with_scikit_learn():
    label, score, _, weight = scores(0)
    outcomes = Outcomes.of(label, weight)
    assert auc(outcomes, score).value == pytest.approx(roc_auc_score(label, score, sample_weight=weight))
    expected = average_precision_score(label, score, sample_weight=weight)
    assert average_precision(outcomes, score).value == pytest.approx(expected)


def test_the_paired_interval_is_delongs():
    label, first, second, _ = scores(1)
    wins = [np.sign(s[label, None] - s[~label]) / 2 + 0.5 for s in (first, second)]
    gap = wins[0] - wins[1]
    error = np.sqrt(gap.mean(1).var(ddof=1) / label.sum() + gap.mean(0).var(ddof=1) / (~label).sum())
    found, _ = auc_difference(Outcomes.of(label), first, second)
    assert found == pytest.approx((gap.mean(), gap.mean() - Z * error, gap.mean() + Z * error))


def test_repeating_each_patients_row_does_not_narrow_the_intervals():
    label, score, *_ = scores(2)
    once, patient = Outcomes.of(label), np.tile(np.arange(len(label)), 5)
    repeated = Outcomes.of(np.tile(label, 5), patient=patient)
    assert auc(repeated, np.tile(score, 5)) == pytest.approx(auc(once, score), abs=1e-3)
    assert repeated.share(repeated.label) == pytest.approx(once.share(label))
    assert once.share(label)[1:] == pytest.approx(
        proportion_confint(label.sum(), len(label), method="wilson")
    )


def test_measures_at_a_threshold_worked_by_hand():
    label, flagged = np.array([1, 1, 1, 0, 0, 0, 0, 0]), np.array([1, 1, 0, 1, 0, 0, 0, 0], dtype=bool)
    found = {name: each.value for name, each in at_threshold(Outcomes.of(label), flagged).items()}
    assert found == pytest.approx(
        {"sensitivity": 2 / 3, "specificity": 0.8, "ppv": 2 / 3, "npv": 0.8, "accuracy": 0.75, "lift": 16 / 9}
    )


def test_logistic_regression_agrees_with_scikit_learn():
    label, first, second, weight = scores(3)
    x = np.column_stack([100 + 10 * first, second])
    theirs = LogisticRegression(alpha=1e-9, solver="newton-cholesky", tol=1e-10).fit(x, label, weight)
    ours = Logistic.fit(x, label, weight, ridge=1e-9)
    np.testing.assert_allclose(ours.risk(x), theirs.predict_proba(x)[:, 1], atol=1e-5)


def test_calibration_never_turns_a_bad_score_into_a_good_one():
    label, score, *_ = scores(4)
    risk = calibrate(-score, label).risk(-score)
    assert roc_auc_score(label, risk) < 0.5
    assert risk == pytest.approx(label.mean(), abs=0.01)


@pytest.mark.parametrize(("seed", "size"), [(5, 120), (6, 800), (7, 20_000)])
def test_no_risk_bin_holds_a_small_count(seed, size):
    label, _, score, _ = scores(seed, size)
    bins = risk_bins(Outcomes.of(label), expit(score), 11)
    assert bins.height > 1
    for column, total in (("sensitivity", label.sum()), ("false_positive_rate", (~label).sum())):
        counts = np.diff(np.r_[0, bins[column]] * total).round()
        assert counts.sum() == total
        assert not ((counts > 0) & (counts < 11)).any()


def test_the_floor_learns_age_and_the_ceiling_an_interaction():
    random = np.random.default_rng(8)
    x, age = random.normal(size=(3000, 4)), random.uniform(30, 90, 3000)
    label = random.random(3000) < expit(2 * x[:, 0] * x[:, 1] + (age - 60) / 20)
    train, keys = np.arange(3000) < 2400, text_keys(map(str, range(3000)))
    people = pl.DataFrame({"age": age, "sex": None})
    floor = Floor.from_json(Floor.fit(people[:2400], label[:2400]).to_json())
    assert 0.6 < roc_auc_score(label[2400:], floor.risk(people[2400:])) < 0.75
    x = np.column_stack([x, age])
    ceiling = Ceiling.fit(x[train], label[train], keys[train], 0).risk(x)
    assert roc_auc_score(label[2400:], ceiling[2400:]) > 0.77
    assert ceiling[2400:].mean() == pytest.approx(label[2400:].mean(), abs=0.04)
