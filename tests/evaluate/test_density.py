import numpy as np
import pytest
from sklearn.decomposition import PCA

from phenoloom.evaluate.density import density, principal_axes


@pytest.mark.parametrize("rows", [200, 20_000])
def test_cells_hold_what_they_claim_and_none_is_small(rows):
    rng = np.random.default_rng(rows)
    groups = rng.integers(2, size=rows)
    points = rng.random((rows, 2)) + 2 * groups[:, None]
    table = density(points, groups, 11)
    assert table["at_least"].min() >= 11
    assert table["at_least"].sum() > 0.5 * rows
    for x, x_end, y, y_end, group, at_least in table.rows():
        inside = ((points >= [x, y]) & (points < [x_end, y_end])).all(axis=1) & (groups == group)
        assert at_least <= inside.sum() < at_least + 11


def test_axes_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 5)) @ rng.normal(size=(5, 5))
    axes, shares = principal_axes(X)
    pca = PCA(2).fit(X)
    assert pytest.approx(pca.components_) == axes.T
    assert shares == pytest.approx(pca.explained_variance_ratio_)
    assert principal_axes(X[:, :1])[0].tolist() == [[1, 0]]
