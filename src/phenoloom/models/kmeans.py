"""The K-means estimator."""

import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from phenoloom.models.checks import check_count, check_matrix, seed_of
from phenoloom.models.lloyd import fit_kmeans, squared_distances
from phenoloom.models.lloyd_kernels import as_rows, nearest
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError


class KMeans(ClusterMixin, TransformerMixin, BaseEstimator):
    """K-means, restarted `n_init` times on a small sample, with the best start polished on all rows.

    It stops when a step gains less than `tol` of the inertia. After `fit` it has `cluster_centers_` (the
    largest cluster first), `labels_`, `inertia_` and `n_iter_`. A sparse matrix is made dense.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_init: int = 32,
        max_iter: int = 300,
        tol: float = 3e-6,
        random_state: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: object = None) -> Self:
        k = check_count("n_clusters", self.n_clusters)
        restarts, max_iter = check_count("n_init", self.n_init), check_count("max_iter", self.max_iter)
        X = self._rows(X, fitting=True)
        if len(X) < k:
            raise InputError(f"n_samples={len(X)} is too few for n_clusters={k}. Ask for fewer clusters.")
        fit = fit_kmeans(X, k, seed_of(self.random_state), restarts=restarts, max_iter=max_iter, tol=self.tol)
        self.cluster_centers_, self.labels_ = fit.centres, fit.labels
        self.inertia_, self.n_iter_ = fit.inertia, fit.iterations
        if (found := np.count_nonzero(np.bincount(fit.labels))) < k:
            message = f"Only {found} of {k} clusters have rows: there are too few distinct rows."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        elif not fit.converged:
            message = f"K-means was still moving after {max_iter} iterations. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> Array:
        """Each row's nearest cluster."""
        return nearest(self._rows(X, fitting=False), self.cluster_centers_)[0]

    def transform(self, X: Any) -> Array:
        """Each row's distance from each centre."""
        return np.sqrt(squared_distances(self._rows(X, fitting=False), self.cluster_centers_))

    def score(self, X: Any, y: object = None) -> float:
        """Minus the inertia of `X`."""
        return -float(nearest(self._rows(X, fitting=False), self.cluster_centers_)[1].sum())

    def _rows(self, X: Any, fitting: bool) -> Array:
        X = check_matrix(self, X, fitting=fitting, sparse=True)
        return as_rows(X.toarray() if sparse.issparse(X) else X)
