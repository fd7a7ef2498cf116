"""What every public estimator promises, whatever it computes."""

import copy
import pickle
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError

from phenoloom import models
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.shards import workers

RNG = np.random.default_rng(0)
GROUPS = np.arange(240) % 3
COUNTS = RNG.poisson(np.where(np.arange(12) % 3 == GROUPS[:, None], 6, 0.4)).astype(float)
MIXED = RNG.laplace(size=(240, 3)) @ RNG.normal(size=(3, 12)) + 0.05 * RNG.normal(size=(240, 12))
TOKENS = [[f"t{token}" for token in RNG.permutation(np.repeat(range(12), row))] for row in COUNTS.astype(int)]


class Case(NamedTuple):
    make: Callable
    X: object
    learned: str  # the attribute that holds the fit

    def fit(self, X=None, **parameters):
        return self.make().set_params(**{"random_state": 0, **parameters}).fit(self.X if X is None else X)


CASES = {
    "PoissonDirichlet": Case(lambda: models.PoissonDirichlet(3), COUNTS, "components_"),
    "AdditivePoisson": Case(lambda: models.AdditivePoisson(3), COUNTS, "components_"),
    "LDA": Case(lambda: models.LDA(3), COUNTS, "components_"),
    "ICA": Case(lambda: models.ICA(3), MIXED, "mixing_"),
    "KMeans": Case(lambda: models.KMeans(3), COUNTS, "cluster_centers_"),
    "Doc2Vec dbow": Case(lambda: models.Doc2Vec(4, "dbow", 3), TOKENS, "token_vectors_"),
    "Doc2Vec dm": Case(lambda: models.Doc2Vec(4, "dm", 3), TOKENS, "token_vectors_"),
    "TermVectors": Case(lambda: models.TermVectors(4, 3, 2), TOKENS, "vectors_"),
}
every = pytest.mark.parametrize("name", CASES)
on_matrices = pytest.mark.parametrize("name", [name for name in CASES if CASES[name].X is not TOKENS])
on_tokens = pytest.mark.parametrize("name", [name for name in CASES if CASES[name].X is TOKENS])
transforming = pytest.mark.parametrize("name", [name for name in CASES if name != "TermVectors"])


@cache
def fitted(name):
    return CASES[name].fit()


def learned(name, estimator=None):
    return getattr(estimator or fitted(name), CASES[name].learned)


def same(first, second):
    np.testing.assert_allclose(first, second, rtol=1e-3, atol=1e-4)


def test_no_public_name_escapes_the_contract():
    assert {name.split()[0] for name in CASES} | {"tree_shap"} == set(dir(models))


@every
def test_a_clone_has_the_parameters_and_not_the_fit(name):
    twin = clone(fitted(name))
    assert (
        twin.get_params()
        == fitted(name).get_params()
        == CASES[name].make().get_params() | {"random_state": 0}
    )
    assert vars(twin) == twin.get_params()
    assert repr(twin).startswith(name.split()[0])
    with pytest.raises(ValueError, match="no_such"):
        twin.set_params(no_such=1)


@every
def test_a_pickle_behaves_like_the_original(name):
    twin = pickle.loads(pickle.dumps(fitted(name)))
    assert np.array_equal(learned(name, twin), learned(name))
    if hasattr(twin, "transform"):
        assert np.array_equal(twin.transform(CASES[name].X), fitted(name).transform(CASES[name].X))


@every
@pytest.mark.parametrize("jobs", [1, 3])
def test_a_seed_gives_one_result_on_any_number_of_threads(name, jobs):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    with workers(jobs):
        same(learned(name, CASES[name].fit()), learned(name))
    assert np.array_equal(np.random.get_state()[1], before)  # noqa: NPY002


@every
def test_a_second_fit_forgets_the_first(name):
    X = CASES[name].X
    other = [["a", "b", "c", "d", "e"], ["c", "b", "f"]] * 20 if X is TOKENS else X[:, :8]
    same(learned(name, CASES[name].fit(other).fit(X)), learned(name))


@every
def test_numpy_numbers_and_any_kind_of_seed_are_parameters(name):
    size = "n_clusters" if name == "KMeans" else "n_components"
    for seed in (None, np.int64(1), np.random.RandomState(1)):
        assert np.isfinite(learned(name, CASES[name].fit(random_state=seed, **{size: np.int64(3)}))).all()


@every
@pytest.mark.parametrize("size", [0, -1, 2.5, "three"])
def test_an_impossible_size_is_named_at_the_fit(name, size):
    parameter = "n_clusters" if name == "KMeans" else "n_components"
    with pytest.raises(InputError, match=parameter):
        CASES[name].fit(**{parameter: size})


@every
def test_the_input_is_left_as_it_was(name):
    X = copy.deepcopy(CASES[name].X)
    estimator = CASES[name].fit(X)
    if hasattr(estimator, "transform"):
        estimator.transform(X)
    assert list(map(list, X)) == list(map(list, CASES[name].X))


@transforming
def test_a_row_is_transformed_alike_in_any_company(name):
    X, estimator = CASES[name].X, fitted(name)
    whole = estimator.transform(X)
    assert len(whole) == len(X)
    same(estimator.transform(X[7:8]), whole[7:8])
    same(estimator.transform(X[::-1]), whole[::-1])
    same(clone(estimator).fit_transform(X), whole)


@transforming
def test_transform_needs_a_fit(name):
    with pytest.raises(NotFittedError):
        CASES[name].make().transform(CASES[name].X)


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def unsorted_csr(X):
    """Valid, but with each row's entries backwards and in two halves."""
    rows, columns = np.repeat(np.nonzero(X), 2, axis=1)[:, ::-1]
    order = np.argsort(rows, kind="stable")
    starts = np.r_[0, np.bincount(rows, minlength=len(X)).cumsum()]
    return sparse.csr_array((X[rows, columns][order] / 2, columns[order], starts), shape=X.shape)


MATRICES = {
    "lists": np.ndarray.tolist,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
    "float32": lambda X: X.astype(np.float32),
    "Fortran": np.asfortranarray,
    "read-only": read_only,
    "CSR": sparse.csr_matrix,
    "COO": sparse.coo_array,
    "unsorted CSR": unsorted_csr,
}


@on_matrices
@pytest.mark.parametrize("form", MATRICES)
def test_any_form_of_a_matrix_gives_the_same_fit(name, form):
    X = MATRICES[form](CASES[name].X)
    kept = copy.deepcopy(X)
    estimator = CASES[name].fit(X)
    assert estimator.n_features_in_ == 12
    np.testing.assert_allclose(estimator.transform(X), fitted(name).transform(CASES[name].X), atol=0.01)
    if sparse.issparse(X):
        assert np.array_equal(X.data, kept.data)


@on_matrices
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_value_that_is_no_number_is_refused(name, value, word):
    X = CASES[name].X.copy()
    X[3, 4] = value
    for call in (CASES[name].fit, fitted(name).transform):
        with pytest.raises(InputError, match=word):
            call(X)


@on_matrices
def test_a_matrix_of_the_wrong_shape_is_refused(name):
    X = CASES[name].X
    for wrong, words in (
        (X[:0], "0 sample"),
        (X[:, :0], "0 feature"),
        (X[0], "2D"),
        ([["a", "b"]], "string"),
    ):
        with pytest.raises(InputError, match=words):
            CASES[name].fit(wrong)
    with pytest.raises(InputError, match="5 features"):
        fitted(name).transform(X[:, :5])


@on_matrices
def test_columns_in_another_order_are_refused(name):
    frame = MATRICES["pandas"](CASES[name].X)
    with pytest.raises(InputError, match="order"):
        CASES[name].fit(frame).transform(frame[frame.columns[::-1]])


@pytest.mark.parametrize("name", ["PoissonDirichlet", "LDA"])
def test_negative_counts_are_refused(name):
    with pytest.raises(InputError, match="Negative"):
        CASES[name].fit(-COUNTS)


@on_tokens
@pytest.mark.parametrize(
    "form",
    [lambda X: tuple(map(tuple, X)), lambda X: map(np.array, X), pd.Series, pl.Series],
    ids=["tuples", "generator of arrays", "pandas", "polars"],
)
def test_any_form_of_token_lists_gives_the_same_fit(name, form):
    estimator = CASES[name].fit(form(TOKENS))
    assert estimator.vocabulary_ == fitted(name).vocabulary_
    same(learned(name, estimator), learned(name))


@on_tokens
@pytest.mark.parametrize("wrong", [[], [[], []], ["a sentence", "not split"], [["a"], None]], ids=repr)
def test_what_is_no_list_of_tokens_is_refused(name, wrong):
    with pytest.raises(InputError):
        CASES[name].fit(wrong)


@pytest.fixture(scope="module")
def forest():
    return RandomForestClassifier(5, random_state=0).fit(COUNTS, GROUPS == 0)


@pytest.mark.parametrize("form", MATRICES)
def test_tree_shap_takes_any_form_of_a_matrix_on_any_number_of_threads(forest, form):
    with workers(3):
        values = models.tree_shap(forest, MATRICES[form](COUNTS))
    with workers(1):
        same(values, models.tree_shap(forest, COUNTS))


def test_tree_shap_refuses_other_columns_and_an_unfitted_forest(forest):
    with pytest.raises(InputError, match="5 columns"):
        models.tree_shap(forest, COUNTS[:, :5])
    with pytest.raises((NotFittedError, InputError)):
        models.tree_shap(RandomForestClassifier(), COUNTS)
