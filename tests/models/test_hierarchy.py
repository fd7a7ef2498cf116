import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from sklearn.metrics import adjusted_rand_score

from phenoloom.models.hierarchy import ward_clusters


def test_one_region_is_wards_method():
    X = np.random.default_rng(0).normal(size=(300, 5))
    assert adjusted_rand_score(ward_clusters(X, 30, 0), fcluster(ward(X), 30, "maxclust")) == 1


def test_many_regions_find_planted_clusters():
    rng = np.random.default_rng(0)
    truth = np.arange(1500) // 10
    X = rng.normal(size=(150, 30))[truth] + rng.normal(0, 0.3, (1500, 30))
    found = ward_clusters(X, 150, 0, region_rows=200)
    assert len(set(found)) == 150
    assert adjusted_rand_score(found, truth) > 0.95


def test_identical_rows_still_give_clusters():
    assert len(set(ward_clusters(np.ones((50, 3)), 10, 0, region_rows=20))) == 10
