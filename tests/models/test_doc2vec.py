import hashlib
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from phenoloom.models import Doc2Vec, TermVectors, cbow
from phenoloom.models.dbow import solve_bags, whiten
from phenoloom.models.lanes import padded, zero_rows
from phenoloom.models.sequences import Sequences
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.shards import workers
from tests.planted_stays import grouped_sequences, neighbour_precision, synonym_sequences

MODES = pytest.mark.parametrize("mode", ["dbow", "dm"])
LISTS, GROUPS = grouped_sequences(400, 4, 150, 120, 1.2)


def recovery(vectors, groups):
    return adjusted_rand_score(groups, KMeans(4, n_init=5, random_state=0).fit_predict(normalize(vectors)))


@MODES
def test_planted_groups_are_found_in_sequences_that_it_never_saw(mode):
    model = Doc2Vec(32, mode, random_state=0).fit(LISTS[:250])
    assert recovery(model.transform(LISTS[250:]), GROUPS[250:]) > 0.9


@MODES
def test_a_vector_depends_on_its_own_sequence_alone(mode):
    model = Doc2Vec(16, mode, random_state=0)
    vectors = model.fit_transform(LISTS)
    assert np.array_equal(model.transform(LISTS[7:9]), vectors[7:9])
    with workers(1):
        assert np.allclose(clone(model).fit_transform(LISTS[::-1])[::-1], vectors, atol=0.02)


def test_another_process_gives_the_same_vectors():
    fit = "Doc2Vec(8, 'dm', random_state=3).fit_transform(grouped_sequences(50, tokens=40)[0])"
    imports = "from phenoloom.models import Doc2Vec; from tests.planted_stays import *; import hashlib"
    code = f"{imports}; print(hashlib.sha256({fit}).hexdigest())"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == hashlib.sha256(eval(fit)).hexdigest()


def test_unknown_tokens_get_no_vector_and_a_long_sequence_is_used_to_its_end():
    model = Doc2Vec(16, random_state=0).fit(LISTS)
    long = ["t1"] * 25_000
    unknown, empty, first, second = model.transform([["x", "y"], [], long + long, long + ["t2"] * 25_000])
    assert np.isnan(unknown).all() and np.isnan(empty).all()
    assert np.isfinite(first).all() and not np.allclose(first, second, atol=0.1)


@MODES
def test_token_vectors_put_synonyms_together(mode):
    model = Doc2Vec(32, mode, random_state=0).fit(synonym_sequences(2500, 40, 3, 40))
    assert neighbour_precision(model.vocabulary_, model.token_vectors_, 3) > 0.3  # chance is 0.02


@pytest.mark.parametrize(
    ("model", "lists", "message"),
    [
        (Doc2Vec(mode="skipgram"), LISTS, "mode must be one of"),
        (Doc2Vec(0), LISTS, "n_components"),
        (Doc2Vec(), ["a b c"], "Split any text"),
        (TermVectors(), [["a", "a"]], "two or more different tokens"),
        (TermVectors(), [["a", "b", None]], "missing token"),
        (Doc2Vec(), [["a", "b", np.nan]], "missing token"),
        (TermVectors(), [], "two or more different tokens"),
    ],
)
def test_bad_input_is_refused_by_name(model, lists, message):
    with pytest.raises(InputError, match=message):
        model.fit(lists)


@MODES
def test_a_tiny_corpus_gives_finite_vectors_of_the_size_asked(mode):
    vectors = Doc2Vec(100, mode, random_state=0).fit_transform([["a", "b"], ["b", "c"], ["a"]])
    assert vectors.shape == (3, 100) and np.isfinite(vectors).all()


def test_the_bag_kernel_reaches_the_minimum_that_scipy_finds():
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.7, (3, 50)).astype(np.float32)
    tokens = whiten(rng.normal(size=(50, 20)).astype(np.float32), np.ones(50))
    for n, found in zip(counts, solve_bags(sparse.csr_array(counts), tokens, 60), strict=True):
        best = minimize(lambda u, n=n: n @ np.logaddexp(0, -tokens @ u) + n.sum() * u @ u / 8, np.zeros(20))
        assert np.allclose(found, best.x, atol=2e-3)


@pytest.mark.parametrize("memory", [0, 1])
def test_the_cbow_kernels_take_the_plain_gradient_step(memory):
    rng = np.random.default_rng(0)
    inputs, outputs, memories = (padded(0.2 * rng.normal(size=(rows, 20))) for rows in (20, 20, memory))
    targets = rng.permutation(20).reshape(5, 4).astype(np.uint32)
    wanted = [inputs.copy(), outputs.copy(), memories.copy()]
    for own, *negatives in targets:
        others = targets[targets[:, 0] != own, 0]
        mean = np.vstack([inputs[others], memories]).mean(axis=0)
        errors = 0.1 * (np.array([1, 0, 0, 0]) - expit(outputs[[own, *negatives]] @ mean))
        wanted[0][others] += errors @ outputs[[own, *negatives]]
        wanted[1][[own, *negatives]] += np.outer(errors, mean)
        wanted[2] += errors @ outputs[[own, *negatives]]
    means, errors = zero_rows(5, 20), np.empty((5, 4), np.float32)
    cbow._predict(targets, 5, inputs, outputs, memories, 0, np.float32(0.1), means, errors)
    cbow._update(targets, 5, inputs, outputs, memories, 0, means, errors)
    for found, expected in zip((inputs, outputs, memories), wanted, strict=True):
        assert np.allclose(found, expected, atol=1e-4)


def test_term_vectors_find_synonyms_whatever_the_order_of_the_sequences():
    lists = synonym_sequences(2000, 100)
    model = TermVectors(50, random_state=0).fit(lists)
    assert neighbour_precision(model.vocabulary_, model.vectors_) > 0.85
    assert np.array_equal(clone(model).fit(lists[::-1]).vectors_, model.vectors_)


def test_term_vectors_take_coded_sequences_and_drop_rare_terms():
    coded = Sequences.of_lengths(np.array([0, 2, 0, 2, 1, 0]), np.array([4, 0, 2]))
    model = TermVectors(8, min_count=2, random_state=0).fit(coded)
    assert model.vocabulary_ == {0: 0, 2: 1} and model.vectors_.shape == (2, 8)
