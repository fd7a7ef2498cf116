from itertools import permutations

import numpy as np

from phenoloom.evaluate.matching import correlations, match_factors


def test_correlations_are_pearsons_and_zero_for_a_constant_row():
    first, second = np.random.default_rng(0).normal(size=(2, 3, 20))
    np.testing.assert_allclose(correlations(first, second), np.corrcoef(first, second)[:3, 3:])
    assert not correlations(np.full((1, 20), 0.1), second).any()


def test_the_pairing_is_the_best_of_all_pairings():
    first, second = np.random.default_rng(1).normal(size=(2, 5, 8))
    table = correlations(first, second)
    best = max(table[range(5), order].sum() for order in permutations(range(5)))
    assert np.isclose(match_factors(first, second).correlation.sum(), best)


def test_flipped_factors_of_a_larger_set_are_found():
    factors = np.random.default_rng(2).normal(size=(4, 50))
    matches = match_factors(factors, -factors[[3, 1]], either_sign=True)
    assert (matches.first.tolist(), matches.second.tolist()) == ([1, 3], [1, 0])
    np.testing.assert_allclose(matches.correlation, 1)
