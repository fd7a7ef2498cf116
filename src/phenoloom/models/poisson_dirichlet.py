"""Topics of excess counts: what each row has beyond what was expected of it."""

from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from phenoloom.models.topics.estimator import TopicEstimator
from phenoloom.models.topics.fitting import MOST_SWEEPS, SCHEDULES, STARTS
from phenoloom.models.topics.sweeps import ALPHA, Kind
from phenoloom.models.topics.table import CountTable, FactoredRows
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError


class PoissonDirichlet(TopicEstimator):
    """The Poisson Dirichlet model, with negative-binomial cells.

    Each cell draws a topic from its row's shares. Its mean is that topic's rate ratio, times the cell's
    expected count, times the row's own level. `expected` has the shape of the counts, and 0 where a cell says
    nothing; left out, every row expects the columns' means. `transform` gives shares that add up to 1.

    After `fit` it has `components_` (topics x variables, as rate ratios, the largest topic first),
    `dispersion_` (variance = mean + dispersion * mean^2), `bound_` and `n_iter_`.
    """

    _kind: ClassVar[Kind] = "pdm"

    def __init__(
        self,
        n_components: int = 10,
        *,
        alpha: float = ALPHA,
        n_init: int = STARTS,
        max_iter: int = MOST_SWEEPS,
        tol: float = SCHEDULES["pdm"].tolerance,
        random_state: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, expected: Any = None) -> Self:
        if expected is None and np.ndim(y) == 2 and np.shape(y) == np.shape(X):
            raise InputError("Give the expected counts by name: fit(counts, expected=...).")
        counts = self._counts(X, fitting=True)
        table = CountTable.of(counts, None if expected is None else _checked(expected, counts.shape))
        self.column_means_ = table.expected[:1] if expected is None else None
        self._fit(table, self._kind)
        self.dispersion_ = self.topics_.dispersion
        return self

    def transform(self, X: Any, expected: Any = None) -> Array:
        counts = self._counts(X, fitting=False)
        if expected is not None:
            return self._shares(CountTable.of(counts, _checked(expected, counts.shape)))
        if self.column_means_ is None:
            raise InputError("The model was fitted with expected counts, so transform needs expected= too.")
        return self._shares(CountTable.of(counts, FactoredRows.alike(counts.shape[0], self.column_means_[0])))

    def fit_transform(self, X: Any, y: Any = None, expected: Any = None) -> Array:
        return self.fit(X, y, expected).transform(X, expected)


class AdditivePoisson(PoissonDirichlet):
    """Poisson factorisation with an offset: a cell's mean is `expected * level * (shares @ components_)`.

    It is called like `PoissonDirichlet`. Its fit takes the counts as Poisson, whatever their `dispersion_`.
    """

    _kind = "additive"


def _checked(expected: Any, shape: tuple[int, int]) -> Array:
    try:
        matrix = np.ascontiguousarray(
            expected.toarray() if sparse.issparse(expected) else expected, np.float32
        )
    except TypeError, ValueError:
        raise InputError("expected must be a matrix of numbers.") from None
    if matrix.shape != shape:
        raise InputError(
            f"expected has the shape {matrix.shape}, and the counts have {shape}. They must agree."
        )
    if not (matrix.min() >= 0 and np.isfinite(matrix.max())):
        raise InputError(
            "expected holds a negative, infinite or missing value. Use 0 where a cell says nothing."
        )
    return matrix
