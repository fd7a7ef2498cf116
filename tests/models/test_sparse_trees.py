import lightgbm
import numpy as np
from scipy import sparse

from phenoloom.models.boosting import boosting_parameters
from phenoloom.models.sparse_trees import predict_sparse
from phenoloom.models.trees import from_booster


def test_it_scores_as_lightgbm_does():
    rng = np.random.default_rng(0)
    counts, values = rng.poisson(0.7, (700, 4)), rng.normal(size=(700, 4)) * (rng.random((700, 4)) < 0.6)
    X = np.hstack([counts, counts[:, :1] > 1, values]).astype(np.float32)
    label = X[:, 0] + X[:, 5] + (X[:, 6] == 0) + rng.normal(size=700) > 1
    parameters = boosting_parameters(0, zero_as_missing=True, feature_fraction=0.5, num_leaves=12)
    booster = lightgbm.train(parameters, lightgbm.Dataset(X, label), 30)

    columns = rng.permutation(20)[:9]
    wide = rng.normal(size=(700, 20)).astype(np.float32)
    wide[:, columns] = X
    scores = predict_sparse(from_booster(booster, 1), sparse.csr_array(wide), columns)
    np.testing.assert_allclose(scores, booster.predict(X, raw_score=True), atol=1e-12)
