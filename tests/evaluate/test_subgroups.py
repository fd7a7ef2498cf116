import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import AgglomerativeClustering, Birch
from sklearn.metrics import adjusted_rand_score, silhouette_score

from phenoloom.evaluate.stability import jaccard, one_cloud
from phenoloom.evaluate.subgroups import find_subgroups, silhouette
from phenoloom.models.ward import group_means, subclusters, ward_centres
from phenoloom.runtime.errors import Unsupported
from phenoloom.runtime.shards import workers

N = 1200


def correlated(rng, width):
    return rng.normal(size=(N, 1)) + rng.normal(size=(N, width))


def levelling_off(rng):
    along = np.tanh(rng.uniform(-1.2, 1.2, N))
    return np.column_stack([along, 0.3 * along**2]) + 0.05 * rng.normal(size=(N, 2))


def arc(rng):
    angle = rng.uniform(0, 1.3 * np.pi, N)
    return np.column_stack([np.cos(angle), np.sin(angle)]) + 0.1 * rng.normal(size=(N, 2))


def blobs(rng, k, distance, width=8, rows=N):
    groups = rng.integers(k, size=rows)
    return np.eye(width)[groups] * distance / np.sqrt(2) + rng.normal(size=(rows, width)), groups


CONTINUA = {
    "gaussian": lambda rng: correlated(rng, 8),
    "skewed": lambda rng: np.exp(0.4 * correlated(rng, 8)),
    "uniform": lambda rng: rng.random((N, 3)) * [3, 1, 1],
    "simplex": lambda rng: rng.dirichlet([1, 1, 1], N),
    "curved": arc,
    "levelling off": levelling_off,
}


@pytest.mark.parametrize("shape", CONTINUA)
def test_a_continuum_recurs_but_is_not_stable(shape):
    found = find_subgroups(CONTINUA[shape](np.random.default_rng(1)), range(2, 5))
    assert any(candidate.recurs for candidate in found.candidates)
    assert not any(candidate.stable for candidate in found.candidates)


@pytest.mark.parametrize("method", ["kmeans", "ward", "birch"])
def test_planted_groups_are_stable_at_their_own_number(method):
    X, groups = blobs(np.random.default_rng(2), 4, 6, rows=500)
    found = find_subgroups(X, methods=[method])
    assert (found.stable, found.best.k, found.best.separation) == (True, 4, "separate")
    assert adjusted_rand_score(groups, found.assign(X)) > 0.95
    assert not any(candidate.stable for candidate in found.candidates if candidate.k > 4)
    assert list(found.best.sizes) == sorted(np.bincount(found.assign(X)), reverse=True)


def test_overlapping_groups_are_stable_and_called_so():
    found = find_subgroups(blobs(np.random.default_rng(3), 2, 2.4, rows=4000)[0], [2, 4])
    assert (found.stable, found.best.k, found.best.separation) == (True, 2, "overlapping")


def test_a_few_outliers_are_no_subgroup():
    X = np.random.default_rng(5).normal(size=(300, 3))
    X[:4] += 30
    with pytest.raises(Unsupported, match="fewer than 11"):
        find_subgroups(X, [2], min_size=11)


def test_threads_change_nothing():
    X, _ = blobs(np.random.default_rng(6), 3, 3, rows=300)
    results = []
    for jobs in (1, 3):
        with workers(jobs):
            results.append(find_subgroups(X, [2, 3]).best)
    assert results[0].centres == pytest.approx(results[1].centres)
    assert (results[0].jaccard, results[0].gap) == pytest.approx((results[1].jaccard, results[1].gap))


def test_degenerate_rows():
    with pytest.raises(Unsupported, match="same values"):
        find_subgroups(np.ones((50, 3)))
    with pytest.raises(Unsupported, match="too few"):
        find_subgroups(np.eye(12), min_size=11)
    two_points = find_subgroups(
        np.repeat([[0.0, 1.0], [3.0, 0.0]], 40, axis=0), methods=["kmeans", "ward", "birch"]
    )
    assert (two_points.best.k, two_points.stable) == (2, True)
    assert not find_subgroups(np.random.default_rng(0).normal(size=(30, 64)), [2, 3]).stable


@pytest.mark.parametrize("rows", [8, 200])
def test_the_null_has_the_same_mean_and_covariance(rows):
    rng = np.random.default_rng(7)
    X = rng.dirichlet(np.ones(12), rows)
    cloud = one_cloud(X, rng)
    assert cloud.mean(axis=0) == pytest.approx(X.mean(axis=0))
    assert np.cov(cloud.T) == pytest.approx(np.cov(X.T), abs=1e-9)


def test_jaccard_by_hand():
    assert jaccard(np.array([0, 0, 0, 1, 1]), np.array([1, 1, 0, 0, 0]), 2) == pytest.approx([2 / 3, 2 / 3])


def test_silhouette_ward_and_birch_agree_with_scikit_learn():
    X, groups = blobs(np.random.default_rng(8), 3, 3, rows=200)
    assert silhouette(squareform(pdist(X)), groups) == pytest.approx(silhouette_score(X, groups))
    theirs = group_means(X, AgglomerativeClustering(3).fit_predict(X))
    assert np.sort(ward_centres(X, [3])[0], axis=0) == pytest.approx(np.sort(theirs, axis=0))
    birch = Birch(threshold=1.8, branching_factor=500, n_clusters=None).fit(X)
    assert group_means(X, subclusters(X, 1.8)) == pytest.approx(birch.subcluster_centers_)
