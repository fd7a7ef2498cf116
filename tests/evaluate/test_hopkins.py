import numpy as np
import pytest

from phenoloom.evaluate.hopkins import hopkins


def test_it_is_a_half_for_even_points_and_near_one_for_clumps():
    rng = np.random.default_rng(0)
    assert hopkins(rng.random((500, 2)), 0) == pytest.approx(0.5, abs=0.03)
    assert hopkins(np.repeat(rng.random((5, 2)), 100, axis=0) + rng.normal(0, 0.005, (500, 2)), 0) > 0.95
    assert np.isnan(hopkins(np.ones((5, 2)), 0))
