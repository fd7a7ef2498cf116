import numpy as np
import pytest

from phenoloom.evaluate.replication import replication


def patterns(seed, *supports):
    weights = np.random.default_rng(seed).normal(0, 0.08, (len(supports), 150))
    for row, blocks in zip(weights, supports, strict=True):
        for block in blocks:
            row[10 * block : 10 * block + 10] += 1
    return weights


def test_each_verdict_is_given_where_it_was_planted():
    first = patterns(0, [0], [1, 2], [3], [4], [5])
    second = patterns(1, [3, 4], [2], [1], [0], [6])
    forward, backward = replication(first, second, "topic", seed=0)
    assert [each.verdict for each in forward] == ["replicated", "split", "merged", "merged", "not found"]
    assert [each.verdict for each in backward] == ["split", "merged", "merged", "replicated", "not found"]
    assert forward[0].matches == (3,)
    assert set(forward[1].matches) == {1, 2}


def test_a_flipped_pattern_matches_only_where_signs_are_arbitrary():
    first, second = patterns(2, [0], [1]), -patterns(3, [0], [1])
    assert {each.verdict for each in replication(first, second, "source", 0)[0]} == {"replicated"}
    assert {each.verdict for each in replication(first, second, "profile", 0)[0]} == {"not found"}


def test_profiles_that_shift_every_variable_alike_replicate():
    random = np.random.default_rng(5)
    first, second = np.array([[1.0], [-0.4]]) + random.normal(0, 0.05, (2, 2, 12))
    assert [each.verdict for each in replication(first, second, "profile", 0)[0]] == ["replicated"] * 2


@pytest.mark.parametrize("kind", ["topic", "profile", "source"])
def test_noise_over_few_variables_seldom_replicates_though_it_correlates(kind):
    random = np.random.default_rng(4)
    verdicts = [v for _ in range(20) for v in replication(*random.normal(size=(2, 10, 6)), kind, 0)[0]]
    assert np.mean([each.similarity > 0.7 for each in verdicts]) > 0.3
    assert np.mean([each.verdict != "not found" for each in verdicts]) < 0.1
