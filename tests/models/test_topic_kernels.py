"""Each fast loop of the topic models beside a plain version."""

import numpy as np
import pytest
from scipy.special import gammaln, logsumexp
from scipy.stats import nbinom

from phenoloom.models.topics.additive_kernel import update_additive
from phenoloom.models.topics.pdm_kernels import draw_topics
from phenoloom.models.topics.sweeps import Topics, fold_in, kernel_parameters, pdm_scores, shares_of, widened
from phenoloom.models.topics.table import CountTable
from phenoloom.models.topics.vector_math import fast_exp, fast_log
from tests.planted_counts import plant


@pytest.fixture(scope="module")
def case():
    planted = plant(30, 45, 3, total=300, dispersion=0.3)
    topics = Topics("pdm", planted.ratios, np.linspace(0.01, 2, 45))
    return planted, CountTable.of(planted.counts, planted.expected.astype("f4")), topics


def joint(planted, topics, amounts):
    """Rows x topics x variables: the log-probability of a cell's topic and count."""
    mean = amounts.sum(axis=1)[:, None, None] * topics.weights * planted.expected[:, None]
    cell = nbinom.logpmf(planted.counts[:, None], 1 / topics.dispersion, 1 / (1 + topics.dispersion * mean))
    return cell + np.log(shares_of(amounts))[:, :, None]


def test_exp_and_log_agree_with_numpy():
    x = np.geomspace(1e-20, 1e20, 500, dtype="f4")
    np.testing.assert_allclose([fast_log(each) for each in x], np.log(x), rtol=1e-6, atol=1e-6)
    x = np.linspace(-39, 0, 500, dtype="f4")
    np.testing.assert_allclose([fast_exp(each) for each in x], np.exp(x), rtol=1e-5)


def test_a_row_is_scored_as_a_mixture_of_scipys_negative_binomials(case):
    planted, table, topics = case
    amounts = np.random.default_rng(0).gamma(1, 1, (30, 3)).astype("f4")
    naive = logsumexp(joint(planted, topics, amounts), axis=1) + gammaln(planted.counts + 1)
    np.testing.assert_allclose(pdm_scores(table, topics, amounts), naive.sum(axis=1), rtol=1e-4, atol=0.01)


def test_folded_in_shares_are_the_fixed_point_of_plain_em(case):
    planted, table, topics = case
    amounts = fold_in(table, topics)
    scores = joint(planted, topics, amounts)
    cells = np.exp(scores - logsumexp(scores, axis=1, keepdims=True)).sum(axis=2)
    np.testing.assert_allclose(shares_of(amounts), shares_of(cells + topics.alpha), atol=0.003)


def test_topics_are_drawn_by_inverting_their_conditional_distribution(case):
    planted, _, topics = case
    shares, uniform = np.full((30, 3), 1 / 3, "f4"), np.random.default_rng(0).random((30, 45))
    cells = widened(planted.counts, 0), widened(planted.expected, 0)
    drawn = draw_topics(*cells, *kernel_parameters(topics), shares, widened(uniform, 0))[:, :45]
    scores = joint(planted, topics, shares)
    edges = np.exp(scores - logsumexp(scores, axis=1, keepdims=True)).cumsum(axis=1)
    assert (drawn == (uniform[:, None] > edges[:, :-1]).sum(axis=1)).mean() > 0.998


@pytest.mark.parametrize("topics", [1, 5, 16, 37])
@pytest.mark.parametrize("variational", [False, True])
def test_additive_steps_are_those_of_dense_algebra(topics, variational):
    rng = np.random.default_rng(topics)
    y = rng.poisson(0.6, (20, 23)) * (np.arange(20) > 0)[:, None]
    weights, cost = rng.gamma(1, 1, (topics, 23)), rng.uniform(1, 2, (20, topics)).astype("f4")
    naive = rng.gamma(2, 1, (20, topics))
    amounts = naive.astype("f4")
    counts, score = update_additive(
        CountTable.of(y).cells(slice(0, 20)), weights, cost, 0.1, 2, variational, amounts
    )
    for _ in range(2):
        own = np.maximum(naive - 0.1, 0)
        used = (
            0.05 + own**2 / (own + 0.75 + 30 / (1 + y.sum(axis=1, keepdims=True))) if variational else naive
        )
        fitted = used @ weights
        naive = (0.1 + used * (y / fitted @ weights.T)) / cost
    np.testing.assert_allclose(amounts, naive, rtol=1e-4)
    np.testing.assert_allclose(counts, used.T @ (y / fitted) * weights, rtol=1e-4)
    assert score == pytest.approx((y * np.log(fitted)).sum(), rel=1e-4)
