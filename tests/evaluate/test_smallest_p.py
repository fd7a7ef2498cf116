import numpy as np
import pytest

from phenoloom.evaluate.smallest_p import adjusted_smallest_p


@pytest.fixture
def outcomes():
    rng = np.random.default_rng(0)
    return rng.exponential(size=600), rng.random(600) < 0.6, rng.integers(3, size=(15, 600))


def test_independent_clusterings_cost_what_sidak_says(outcomes):
    years, died, clusterings = outcomes
    assert adjusted_smallest_p(0.05, years, died, clusterings, 0) == pytest.approx(1 - 0.95**15, abs=0.05)


def test_copies_of_one_clustering_cost_nothing(outcomes):
    years, died, clusterings = outcomes
    assert adjusted_smallest_p(0.05, years, died, [clusterings[0]] * 15, 0) == pytest.approx(0.05, abs=0.02)
