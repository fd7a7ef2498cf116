import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.exceptions import ConvergenceWarning

from phenoloom.evaluate.matching import match_factors
from phenoloom.models import LDA, PoissonDirichlet
from phenoloom.models.poisson_dirichlet import AdditivePoisson
from phenoloom.models.topics.fitting import fit_topics
from phenoloom.models.topics.gibbs import sample_topics, split_r_hat
from phenoloom.models.topics.presence import events_behind, presence_table
from phenoloom.models.topics.sweeps import Topics
from phenoloom.models.topics.table import CountTable
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.shards import workers
from phenoloom.studies.topics.choice import choose_topics
from phenoloom.studies.topics.recurrence import RECURS, contrasts, recurrence, refitted
from tests.planted_counts import SIMULATORS, completion, plant, plant_documents, plant_illnesses, recovery

ESTIMATORS = [PoissonDirichlet, AdditivePoisson, LDA]


def table_of(planted):
    return CountTable.of(planted.counts, planted.expected.astype("f4"))


def fitted(kind, topics, counts, expected):
    model, given = kind(topics, random_state=0), {} if kind is LDA else {"expected": expected}
    return model, model.fit(counts, **given).transform(counts, **given)


@pytest.mark.parametrize(
    ("kind", "simulator", "topics"),
    [
        *((PoissonDirichlet, name, 6) for name in SIMULATORS),
        (PoissonDirichlet, "cell by cell, overdispersed", 20),
        (AdditivePoisson, "additive", 20),
        (AdditivePoisson, "illnesses", 6),
    ],
)
def test_planted_topics_are_recovered_free_of_age_and_sex(kind, simulator, topics):
    planted = SIMULATORS[simulator](3000 if simulator == "illnesses" else 1000, 285, topics, seed=5)
    model, shares = fitted(kind, topics, planted.counts, planted.expected)
    codes, correlation, age_and_sex = recovery(planted, model.components_, shares)
    assert codes >= 0.95 and correlation >= 0.85 and age_and_sex < 0.02


def test_lda_finds_age_and_sex_where_nothing_is_planted_and_pdm_does_not():
    planted = plant(500, 100, 3, lift=1.0)
    explained = {}
    for kind in (LDA, PoissonDirichlet):
        model, shares = fitted(kind, 3, planted.counts, planted.expected)
        explained[kind] = recovery(planted, model.components_, shares)[2]
    assert explained[LDA] > 0.5 and explained[PoissonDirichlet] < 0.02


@pytest.mark.parametrize("dispersion", [0.0, 0.5])
def test_weights_are_rate_ratios_and_the_dispersion_is_estimated(dispersion):
    planted = plant(1000, 60, 3, dispersion=dispersion)
    model, _ = fitted(PoissonDirichlet, 3, planted.counts, planted.expected)
    ratios = model.components_[match_factors(planted.ratios, model.components_).second] / planted.ratios
    assert np.abs(np.log(ratios)).mean() < 0.1
    assert np.median(model.dispersion_) == pytest.approx(dispersion, abs=0.08)


@pytest.mark.parametrize("simulator", SIMULATORS)
def test_the_number_of_topics_is_found(simulator):
    count, evidence = choose_topics(table_of(SIMULATORS[simulator](500, 120, 6, seed=3)), seed=0)
    assert abs(count - 6) <= 2
    assert evidence.filter("chosen")["topics"].to_list() == [count]


@pytest.mark.parametrize(("lift", "recurs"), [(8.0, True), (1.0, False)])
def test_only_planted_topics_recur_in_disjoint_halves(lift, recurs):
    table = table_of(plant(600, 100, 4, lift=lift, dispersion=0.3))
    topics = fit_topics(table, Topics.blank("pdm", 4), 0).topics
    halves = (refitted(table.view(rows), topics, 0, 1) for rows in np.split(np.arange(600), 2))
    assert (recurrence(contrasts(topics.weights), *halves) >= RECURS).tolist() == [recurs] * 4


@pytest.mark.parametrize("length", [15, 100])
def test_lda_predicts_as_well_as_scikit_learn_and_finds_every_topic(length):
    counts, truth = plant_documents(700, 80, 5, length=length, seed=2)
    ours = LDA(5, random_state=0).fit(counts[300:]).components_
    theirs = LatentDirichletAllocation(
        5, doc_topic_prior=0.1, topic_word_prior=0.1, max_iter=6, random_state=0
    )
    assert (
        completion(ours, counts[:300])
        >= completion(theirs.fit(counts[300:]).components_, counts[:300]) - 0.005
    )
    assert match_factors(truth, ours).correlation.min() > 0.95
    np.testing.assert_allclose(ours.sum(axis=1), 1)


@pytest.mark.parametrize("kind", ["pdm", "additive", "lda"])
def test_credible_intervals_cover_the_truth_and_chains_agree(kind):
    if kind == "lda":
        counts, truth = plant_documents(250, 40, 3, length=40)
        table, template = CountTable.of(counts), Topics.blank(kind, 3, alpha=0.15)
    else:
        planted = plant(250, 40, 3, total=60, additive=kind == "additive")
        table, truth, template = table_of(planted), planted.ratios, Topics.blank(kind, 3)
    fit = fit_topics(table, template, 0)
    weights = sample_topics(table, fit.topics, fit.amounts, 0, chains=2, burn_in=100, draws=400).weights
    truth = truth[match_factors(weights.mean, truth).second]
    assert ((weights.low <= truth) & (truth <= weights.high))[truth > 1e-3].mean() >= 0.85
    errors = (weights.mean - truth) / (weights.high - weights.low) * 2 * 1.96
    assert 0.7 < errors[truth > 1e-3].std() < 1.4
    assert np.median(weights.r_hat) < 1.1


def test_r_hat_sees_chains_that_differ_or_drift():
    draws = np.random.default_rng(0).normal(size=(2, 1000))
    assert split_r_hat(draws) == pytest.approx(1, abs=0.01)
    assert split_r_hat(draws + np.array([[0], [2]])) > 1.3
    assert split_r_hat(draws + np.linspace(0, 4, 1000)) > 1.3


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("rows", [300, 2500])
def test_threads_row_order_sparsity_and_company_change_nothing(kind, rows):
    planted = plant(rows, 40, 3, total=60)
    with workers(1):
        model, shares = fitted(kind, 3, planted.counts, planted.expected)
    order = np.random.default_rng(0).permutation(rows)
    with workers(3):
        other, shuffled = fitted(kind, 3, sparse.csr_matrix(planted.counts[order]), planted.expected[order])
    np.testing.assert_allclose(other.components_, model.components_, rtol=2e-3)
    np.testing.assert_allclose(shuffled, shares[order], atol=3e-3)
    given = {} if kind is LDA else {"expected": planted.expected[7:8]}
    np.testing.assert_allclose(model.transform(planted.counts[7:8], **given), shares[7:8], atol=1e-3)


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize(
    "counts",
    [[[3]], [[0, 1, 2]], [[1], [0], [4]], np.ones((30, 4)), np.eye(5), [[0, 0, 0], [1e6, 0, 1], [0.5, 0, 2]]],
)
def test_degenerate_tables_give_finite_shares(kind, counts):
    model, shares = fitted(kind, 4, counts, None)
    assert np.isfinite(model.components_).all()
    np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-6)


def test_a_cell_that_expects_nothing_says_nothing():
    planted = plant(200, 30, 2)
    planted.expected[:100, 4] = 0
    before = fitted(PoissonDirichlet, 2, planted.counts, planted.expected)[1]
    planted.counts[:100, 4] = 99
    np.testing.assert_array_equal(fitted(PoissonDirichlet, 2, planted.counts, planted.expected)[1], before)


@pytest.mark.parametrize(
    ("counts", "expected", "message"),
    [
        (-np.eye(3), None, "Negative"),
        (np.eye(3) * np.nan, None, "NaN"),
        (np.zeros((3, 3)), None, "Every count is 0"),
        (np.eye(3), np.ones((3, 2)), "shape"),
        (np.eye(3), np.full((3, 3), np.nan), "missing"),
    ],
)
def test_bad_input_is_refused(counts, expected, message):
    with pytest.raises(InputError, match=message):
        PoissonDirichlet(2).fit(counts, expected=expected)


def test_expected_counts_cannot_be_left_out_by_mistake():
    planted = plant(50, 20, 2)
    with pytest.raises(InputError, match="by name"):
        PoissonDirichlet(2).fit(planted.counts, planted.expected)
    with pytest.warns(ConvergenceWarning):
        model = PoissonDirichlet(2, max_iter=1).fit(planted.counts, expected=planted.expected)
    with pytest.raises(InputError, match="needs expected"):
        model.transform(planted.counts)


def test_each_rows_chances_add_up_to_its_variables_and_recover_the_events():
    rng = np.random.default_rng(0)
    hazard = rng.lognormal(-1.5, 0.5, (2000, 1)).astype("f4") * rng.lognormal(0, 0.7, 200).astype("f4")
    counts = rng.poisson(hazard * rng.gamma(3, 1 / 3, (2000, 1)))
    table = presence_table(sparse.csr_array(counts), hazard)
    np.testing.assert_allclose(table.expected[:].sum(axis=1), (counts > 0).sum(axis=1), rtol=0.01)
    assert events_behind(table).sum() == pytest.approx(counts.sum(), rel=0.05)


def test_no_topic_takes_a_rare_codes_bursts_for_its_own():
    planted = plant_illnesses(2000, 270, 20, seed=41)
    model = PoissonDirichlet(20, random_state=0).fit(planted.counts, expected=planted.expected)
    unplanted = np.delete(model.components_, planted.codes.ravel(), axis=1)
    assert (unplanted > 3).sum() <= 2
