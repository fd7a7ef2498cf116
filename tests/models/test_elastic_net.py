import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from phenoloom.models.elastic_net import elastic_net_path, strongest_penalty


def test_the_path_equals_scikit_learns_fits():
    random = np.random.default_rng(0)
    X, weight = random.normal(1, 0.5, (400, 8)), random.uniform(1, 2, 400)
    label = X[:, 0] - 2 * X[:, 1] + random.logistic(size=400) > 0
    for penalty, ours in zip([0.05, 0.005], elastic_net_path(X, label, weight, [0.05, 0.005]), strict=True):
        peer = LogisticRegression(
            alpha=penalty * weight.sum(), l1_ratio=0.5, solver="saga", tol=1e-8, max_iter=9999
        )
        peer.fit(X, label, sample_weight=weight)
        np.testing.assert_allclose(ours, np.r_[peer.intercept_, peer.coef_[0]], atol=2e-3)


def test_a_sparse_matrix_gives_the_same_and_the_strongest_penalty_leaves_no_slope():
    random = np.random.default_rng(0)
    X, weight = random.exponential(size=(400, 8)) * (random.random((400, 8)) < 0.2), np.ones(400)
    label = X[:, 0] + random.logistic(size=400) > 0
    penalties = strongest_penalty(X, label, weight) * np.array([1.01, 0.9, 0.1])
    path = np.array(elastic_net_path(sparse.csr_array(X), label, weight, penalties))
    np.testing.assert_allclose(path, elastic_net_path(X, label, weight, penalties), atol=1e-4)
    assert np.count_nonzero(path[:2, 1:], axis=1).tolist() == [0, 1]
