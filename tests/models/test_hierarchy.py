import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, ward
from sklearn.metrics import adjusted_rand_score

from phenoloom.models.hierarchy import ward_clusters


@pytest.mark.parametrize(("width", "clusters"), [(2, 40), (100, 40), (5, 2), (5, 1), (5, 400)])
def test_it_is_wards_method(width, clusters):
    X = np.random.default_rng(0).normal(size=(400, width))
    assert adjusted_rand_score(ward_clusters(X, clusters), fcluster(ward(X), clusters, "maxclust")) == 1


def test_identical_rows_still_give_clusters():
    assert len(set(ward_clusters(np.ones((50, 3)), 10))) == 10
