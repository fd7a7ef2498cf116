import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from phenoloom.evaluate.matching import match_factors
from phenoloom.models import whitening
from phenoloom.models.ica import ICA
from phenoloom.models.source_count import count_sources
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.shards import workers


def mixture(rows, columns, sources, noise=0.1, seed=0):
    """Heavy-tailed, sparse and uniform sources in turn."""
    random = np.random.default_rng(seed)
    kinds = [
        lambda: random.laplace(size=rows),
        lambda: 3 * random.exponential(size=rows) * (random.random(rows) < 0.1),
        lambda: random.uniform(-2, 2, rows),
    ]
    S = np.column_stack([kinds[k % 3]() for k in range(sources)])
    A = random.normal(size=(sources, columns))
    return S @ A + noise * random.normal(size=(rows, columns)), S, A


def recovery(truth, found):
    return match_factors(truth, found, either_sign=True).correlation.min()


@pytest.mark.parametrize("shape", [(2000, 8, 5), (20_000, 90, 40)])
def test_planted_sources_are_found_where_scikit_learn_finds_them(shape):
    X, S, A = mixture(*shape)
    ica = ICA(shape[2], random_state=0).fit(X)
    assert recovery(S.T, ica.transform(X).T) > 0.98
    assert recovery(A, ica.mixing_.T) > 0.98
    assert recovery(FastICA(shape[2], random_state=0).fit(X).mixing_.T, ica.mixing_.T) > 0.999


def test_many_light_tailed_sources_are_not_left_mixed():
    """On so few rows, FastICA first settles with dozens of them in mixtures that look Gaussian."""
    random = np.random.default_rng(1)
    A = random.normal(size=(64, 128))
    X = random.uniform(-2, 2, (3000, 64)) @ A + 0.3 * random.normal(size=(3000, 128))
    assert recovery(A, ICA(64, random_state=0).fit(X).mixing_.T) > 0.98


def test_sources_are_scaled_signed_ordered_and_add_up_to_the_data():
    X = mixture(3000, 9, 6, noise=0)[0] + 1e4
    ica = ICA(random_state=0).fit(X)
    sources = ica.transform(X)
    np.testing.assert_allclose(np.cov(sources.T, bias=True), np.eye(6) / 4, atol=1e-5)
    np.testing.assert_allclose(sources.mean(axis=0), 0, atol=1e-8)
    assert np.all(ica.mixing_.max(axis=0) == np.abs(ica.mixing_).max(axis=0))
    assert np.all(np.diff(np.linalg.norm(ica.mixing_, axis=0)) <= 0)
    np.testing.assert_allclose(ica.inverse_transform(sources), X, atol=1e-3)


@pytest.mark.parametrize("scales", [[1e-4, 1, 1, 100], [1e-30] * 4, [1e30] * 4])
def test_columns_of_any_scale(scales):
    X, S, _ = mixture(3000, 4, 4, noise=0)
    assert recovery(S.T, ICA(4, random_state=0).fit_transform(X * scales).T) > 0.99


def test_sparse_input_a_file_and_threads_change_nothing(monkeypatch):
    random = np.random.default_rng(1)
    X = sparse.random_array((9000, 6), density=0.05, rng=random) @ sparse.random_array(
        (6, 80), density=0.1, rng=random
    )
    with workers(1):
        dense = ICA(6, random_state=0).fit_transform(X.toarray())
    monkeypatch.setattr(whitening, "MEMORY_BYTES", 0)
    with workers(2):
        np.testing.assert_allclose(ICA(6, random_state=0).fit_transform(X), dense, atol=1e-3)


def test_a_weak_source_is_not_lost_by_sampling_the_covariance():
    X, S, A = mixture(40_000, 60, 6, noise=1)
    X -= 0.9 * S[:, :1] @ A[:1]
    exact = FastICA(6, random_state=0).fit(X)
    assert recovery(exact.mixing_.T, ICA(6, random_state=0).fit(X).mixing_.T) > 0.998


def test_restarts_agree_on_real_sources_and_not_on_gaussian_noise():
    X = np.column_stack(
        [mixture(4000, 3, 3, noise=0)[1] * 3, np.random.default_rng(1).normal(size=(4000, 20))]
    )
    agreement = ICA(restarts=2, random_state=0).fit(X).agreement_
    assert agreement[:3].min() > 0.99
    assert np.median(agreement[3:]) < 0.9


def test_an_unfinished_fit_says_so():
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        ica = ICA(5, max_iter=1, random_state=0).fit(mixture(500, 8, 5)[0])
    assert not ica.converged_.all()


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.eye(4, 9), "n_samples=4"),
        (np.full((50, 6), 0.1), "only 0 independent directions"),
        (np.tile(mixture(50, 2, 2)[0], 3), "only 2 independent directions"),
        (np.full((50, 6), np.nan), "NaN"),
    ],
)
def test_data_that_cannot_hold_the_sources_is_refused(X, message):
    with pytest.raises(InputError, match=message):
        ICA(5).fit(X)


def test_the_covariance_of_a_wide_sparse_matrix_is_numpys():
    X = sparse.random_array(
        (300, 1100), density=0.02, format="csr", dtype=np.float32, rng=np.random.default_rng(0)
    )
    found = whitening.covariance(X, whitening.column_means(X))
    np.testing.assert_allclose(found, np.cov(X.toarray().T, bias=True), atol=1e-8)


def test_auto_counts_the_planted_sources_and_none_in_noise():
    assert len(ICA("auto", random_state=0).fit(mixture(2000, 60, 7, noise=1)[0]).components_) == 7
    assert count_sources(np.random.default_rng(0).laplace(size=(2000, 60)), 0).patterns == 0
