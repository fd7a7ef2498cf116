"""What the topic estimators share: checks at the edge, and the attributes of a fit."""

import warnings
from numbers import Real
from typing import Any

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from phenoloom.models.checks import check_count, check_matrix, seed_of
from phenoloom.models.topics.fitting import fit_topics
from phenoloom.models.topics.sweeps import BETA, Kind, Topics, fold_in, shares_of
from phenoloom.models.topics.table import CountTable
from phenoloom.models.topics.vector_math import f32
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError


class TopicEstimator(TransformerMixin, BaseEstimator):
    n_components: int
    alpha: float
    n_init: int
    max_iter: int
    tol: float
    random_state: int | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.input_tags.sparse = True
        return tags

    def _counts(self, X: Any, fitting: bool) -> Any:
        return check_matrix(self, X, fitting=fitting, dtype=f32, sparse=True, non_negative=True)

    def _fit(self, table: CountTable, kind: Kind, beta: float = BETA) -> None:
        for name, prior in (("alpha", self.alpha), ("beta", beta)):
            if not isinstance(prior, Real) or not 1e-4 <= prior <= 1e4:
                raise InputError(f"{name} must be a number from 0.0001 to 10,000, not {prior!r}.")
        if not table.observed.nnz:
            raise InputError(
                "Every count is 0, or has an expected count of 0, so there are no topics to find."
            )
        fit = fit_topics(
            table,
            Topics.blank(kind, check_count("n_components", self.n_components), self.alpha, beta),
            seed_of(self.random_state),
            starts=check_count("n_init", self.n_init),
            most_sweeps=check_count("max_iter", self.max_iter),
            tolerance=self.tol,
        )
        self.topics_, self.components_ = fit.topics, fit.topics.weights
        self.bound_, self.n_iter_ = fit.score, fit.sweeps
        if not fit.converged:
            message = f"The topics were still moving after {self.max_iter} sweeps. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _shares(self, table: CountTable) -> Array:
        return shares_of(fold_in(table, self.topics_))
