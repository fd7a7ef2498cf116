"""Latent Dirichlet allocation."""

from typing import Any, Self

from phenoloom.models.topics.estimator import TopicEstimator
from phenoloom.models.topics.fitting import MOST_SWEEPS, SCHEDULES
from phenoloom.models.topics.sweeps import ALPHA, BETA
from phenoloom.models.topics.table import CountTable
from phenoloom.runtime.arrays import Array


class LDA(TopicEstimator):
    """Topics as distributions over variables, from a dense or sparse matrix of counts.

    Shares are Dirichlet(`alpha`) and topics Dirichlet(`beta`). `transform` gives shares that add up to 1.
    After `fit` it has `components_` (topics x variables, each row adding up to 1, the largest topic first),
    `bound_` and `n_iter_`.
    """

    def __init__(
        self,
        n_components: int = 10,
        *,
        alpha: float = ALPHA,
        beta: float = BETA,
        n_init: int = 1,
        max_iter: int = MOST_SWEEPS,
        tol: float = SCHEDULES["lda"].tolerance,
        random_state: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.beta = beta
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: object = None) -> Self:
        self._fit(CountTable.of(self._counts(X, fitting=True)), "lda", self.beta)
        return self

    def transform(self, X: Any) -> Array:
        return self._shares(CountTable.of(self._counts(X, fitting=False)))
