import numpy as np
import pytest
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning

from phenoloom.models import KMeans
from phenoloom.models.lloyd import lloyd
from phenoloom.models.lloyd_kernels import points_of
from phenoloom.runtime.errors import InputError


def naive_lloyd(X, weights, centres):
    while True:
        labels = ((X[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
        moved = np.array([np.average(X[labels == c], 0, weights[labels == c]) for c in range(len(centres))])
        if np.array_equal(moved, centres):
            return centres, labels
        centres = moved


def test_the_kernel_takes_the_same_steps_as_plain_lloyd():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(800, 5)), rng.integers(1, 4, 800).astype(float)
    fit = lloyd(points_of(X, weights), X[:6], 300, 0.0)
    centres, labels = naive_lloyd(X, weights, X[:6])
    assert fit.centres == pytest.approx(centres)
    assert (fit.labels == labels).all()
    assert fit.inertia == pytest.approx(weights @ ((X - centres[labels]) ** 2).sum(axis=1))


def test_an_empty_cluster_is_refilled():
    X = np.random.default_rng(1).normal(size=(100, 2))
    fit = lloyd(points_of(X, np.ones(100)), np.array([[0.0, 0.0], [50.0, 50.0], [60.0, 60.0]]), 300, 0.0)
    assert len(set(fit.labels)) == 3


@pytest.mark.parametrize("k", [2, 5])
def test_inertia_is_within_a_fifth_of_a_percent_of_ten_full_restarts(k):
    rng = np.random.default_rng(k)
    X = rng.normal(size=(12_000, 8)) + rng.normal(size=(3, 8))[rng.integers(3, size=12_000)]
    ours = KMeans(k, random_state=0).fit(X)
    assert ours.inertia_ < 1.002 * cluster.KMeans(k, n_init=10, random_state=0).fit(X).inertia_
    assert (ours.predict(X) == ours.labels_).all()
    assert ours.inertia_ == pytest.approx(-ours.score(X))
    assert ours.inertia_ == pytest.approx((ours.transform(X).min(axis=1) ** 2).sum())


def test_a_far_cluster_too_rare_for_a_uniform_sample_is_found():
    X = np.random.default_rng(2).normal(size=(60_000, 3))
    X[:3] += 300
    assert np.bincount(KMeans(2, random_state=0).fit(X).labels_).tolist() == [59_997, 3]


@pytest.mark.parametrize(
    ("unit", "offset", "outlier"), [(1e-30, 0, 0), (1e30, 0, 0), (1, 1e10, 0), (1, 0, 1e12)]
)
def test_units_offsets_and_outliers_do_not_hide_groups(unit, offset, outlier):
    rng = np.random.default_rng(3)
    groups = rng.integers(3, size=900)
    X = (rng.normal(size=(900, 3)) + 12 * np.eye(3)[groups]) * unit + offset
    X[0] += outlier
    labels = KMeans(4 if outlier else 3, random_state=0).fit(X).labels_
    assert len(set(zip(groups[1:], labels[1:], strict=True))) == len(set(labels[1:])) == 3


def test_what_cannot_be_done_is_said():
    with pytest.raises(InputError, match="too few"):
        KMeans(5).fit(np.eye(3))
    with pytest.warns(ConvergenceWarning, match="distinct"):
        KMeans(3).fit(np.ones((10, 2)))
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        KMeans(6, max_iter=1, random_state=0).fit(np.random.default_rng(0).normal(size=(500, 4)))
