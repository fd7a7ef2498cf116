import numpy as np
from sklearn.linear_model import LogisticRegression

from phenoloom.models.elastic_net import elastic_net_path


def test_the_path_equals_scikit_learns_fits():
    random = np.random.default_rng(0)
    X, weight = random.normal(1, 0.5, (400, 8)), random.uniform(1, 2, 400)
    label = X[:, 0] - 2 * X[:, 1] + random.logistic(size=400) > 0
    for penalty, ours in zip([0.05, 0.005], elastic_net_path(X, label, weight, [0.05, 0.005]), strict=True):
        peer = LogisticRegression(
            C=1 / (penalty * weight.sum()), l1_ratio=0.5, solver="saga", tol=1e-8, max_iter=9999
        )
        peer.fit(X, label, sample_weight=weight)
        np.testing.assert_allclose(ours, np.r_[peer.intercept_, peer.coef_[0]], atol=2e-3)
