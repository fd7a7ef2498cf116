import numpy as np
from sklearn.manifold import TSNE, trustworthiness

from phenoloom.models.tsne import tsne


def test_it_keeps_neighbours_as_well_as_scikit_learn():
    rng = np.random.default_rng(0)
    points = np.repeat(rng.normal(0, 3, (6, 10)), 20, axis=0) + rng.normal(size=(120, 10))
    theirs = TSNE(perplexity=20, method="exact", max_iter=400, random_state=0).fit_transform(points)
    assert trustworthiness(points, tsne(points)) > trustworthiness(points, theirs) - 0.01


def test_identical_and_few_points_get_finite_places():
    assert np.isfinite(tsne(np.ones((4, 2)))).all()
    assert np.isfinite(tsne(np.eye(4))).all()
