"""Independent component analysis, as a scikit-learn estimator."""

import warnings
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from phenoloom.models.checks import check_choice, check_count, check_matrix, seed_of
from phenoloom.models.fastica import CONTRASTS, Solver
from phenoloom.models.source_count import count_sources
from phenoloom.models.whitening import BLOCK_ROWS, Spectrum, project, spectrum, stored
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.seeds import generator
from phenoloom.runtime.shards import blocks, map_shards, one_blas_thread

# The standard deviation of every source: that of a fair coin, so that sources and 0/1 variables compare.
SOURCE_SD = 0.5
_FEW_FEATURES = 1500  # a decomposition of no more gains nothing from threads
_FLOATS: Any = (np.float64, np.float32)


class ICA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """PCA whitening, then symmetric FastICA, on a dense or sparse matrix.

    X is close to `transform(X) @ mixing_.T + mean_`. Sources have mean 0 and SD 0.5, the one that explains
    the most variance comes first, and each one's largest loading is positive. A whitened matrix of over
    1 GB goes to a temporary file.

    Parameters
    ----------
    n_components : the number of sources; None for as many as X has independent columns; "auto" for as many
        as stand out from noise.
    contrast : "logcosh", or "skewed", which also sees sources that depart from Gaussian only by their skew.
    restarts : further fits from random starts, which only measure `agreement_`.
    max_iter : the most steps on all rows. Reaching it gives a `ConvergenceWarning`.
    tol : the fit has converged when a step turns no source by more than this 1 - cosine.

    Attributes
    ----------
    components_ : sources x features, the unmixing matrix.
    mixing_ : features x sources, the signatures.
    converged_ : for each source, whether it had settled at the last step.
    agreement_ : each source's correlation with its nearest in a restart, averaged; NaN without restarts.
    """

    def __init__(
        self,
        n_components: int | str | None = None,
        *,
        contrast: str = "logcosh",
        restarts: int = 0,
        max_iter: int = 500,
        tol: float = 1e-4,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components = n_components
        self.contrast = contrast
        self.restarts = restarts
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> Self:
        X = check_matrix(self, X, fitting=True, dtype=_FLOATS, sparse=True)
        with one_blas_thread() if X.shape[1] <= _FEW_FEATURES else nullcontext():
            self._separate(X)
        if not self.converged_.all():
            warnings.warn(
                f"ICA did not converge: {np.count_nonzero(~self.converged_)} of {len(self.converged_)} sources "
                f"still moved after {self.max_iter} steps. Nearly Gaussian sources cannot be told apart: ask for "
                "fewer components, or raise max_iter.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def _separate(self, X: Any) -> None:
        check_choice("contrast", self.contrast, tuple(CONTRASTS))
        restarts = check_count("restarts", self.restarts, least=0)
        max_iter, seed = check_count("max_iter", self.max_iter), seed_of(self.random_state)
        order = generator(seed, "ica", "order").permutation(X.shape[0])
        principal = self._principal_components(X, order, seed)
        scales = np.sqrt(principal.variances)
        directions = (principal.axes / scales).astype(principal.axes.dtype)
        shape = len(order), len(scales)
        with stored(
            shape, lambda rows: project(X, order[rows], principal.mean, directions), "Whitening"
        ) as store:
            solver = Solver(store, CONTRASTS[self.contrast])
            fit, *checks = [
                solver.solve(generator(seed, "ica", run), run > 0, max_iter, self.tol)
                for run in range(1 + restarts)
            ]
            unmixing = fit.rotation @ solver.everything.whitener

        mixing = (principal.axes * scales) @ np.linalg.inv(unmixing) / SOURCE_SD
        ranked = np.argsort(-np.square(mixing).sum(axis=0))
        signs = np.sign(mixing[np.abs(mixing).argmax(axis=0), np.arange(len(ranked))])
        self.mean_ = principal.mean
        self.mixing_ = (mixing * signs)[:, ranked]
        self.components_ = (SOURCE_SD * signs[:, None] * unmixing)[ranked] @ directions.T
        nearest = [np.abs(fit.rotation @ check.rotation.T).max(axis=1)[ranked] for check in checks]
        self.agreement_ = np.mean(nearest, axis=0) if checks else np.full(len(ranked), np.nan)
        self.converged_, self.n_iter_ = (fit.change < self.tol)[ranked], fit.steps

    def _principal_components(self, X: Any, order: Array, seed: int) -> Spectrum:
        samples, features = X.shape
        asked = (
            max(1, count_sources(X, seed).components) if self.n_components == "auto" else self.n_components
        )
        wanted = None if asked is None else check_count("n_components", asked)
        if (wanted or 1) > min(samples - 1, features):
            raise InputError(
                f"{wanted or 1} components need more samples than that, and as many features, but X has "
                f"n_samples={samples} and n_features={features}. Ask for fewer components."
            )
        found = spectrum(X, wanted or min(samples - 1, features), order)
        if len(found.variances) < (wanted or 1):
            raise InputError(
                f"X varies in only {len(found.variances)} independent directions, too few for {wanted or 1} "
                "components: its other columns are constant, or combinations of these."
            )
        return Spectrum(found.mean, found.variances[:wanted], found.axes[:, :wanted].copy())

    def transform(self, X: Any) -> Array:
        """The expression of each source in each row."""
        X = check_matrix(self, X, fitting=False, dtype=_FLOATS, sparse=True)
        directions = np.ascontiguousarray(self.components_.T, dtype=X.dtype)
        parts = blocks(X.shape[0], BLOCK_ROWS)
        return np.vstack(map_shards(lambda rows: project(X, rows, self.mean_, directions), parts, local=True))

    def inverse_transform(self, X: Array) -> Array:
        """The rows that these expressions of the sources add up to."""
        return np.asarray(X @ self.mixing_.T + self.mean_)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
