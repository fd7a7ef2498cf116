"""A vector for each sequence of tokens."""

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from phenoloom.models.checks import check_choice, check_count, seed_of
from phenoloom.models.embedding import EPOCHS, Mode, fit_embedding
from phenoloom.models.sequences import TokenLists, encode, learn_vocabulary
from phenoloom.runtime.arrays import Array


class Doc2Vec(TransformerMixin, BaseEstimator):
    """Paragraph vectors (Le and Mikolov, 2014), with negative sampling.

    Training sequences and new ones are placed in the same way, without random draws: a sequence always gets the
    same vector, whatever comes with it. All of a sequence is used, however long. Unknown tokens are passed over,
    and a sequence with no known token gets a row of NaN.

    Parameters
    ----------
    n_components : length of each vector. The first numbers vary most.
    mode : "dbow" learns from which tokens share a sequence, "dm" also from which are neighbours.
    window : for "dm", the greatest distance at which two tokens are neighbours.
    epochs : passes over the sequences.
    min_count : tokens that occur less often are left out.

    Attributes
    ----------
    vocabulary_ : each token's row in `token_vectors_`, in sorted order.
    token_vectors_ : tokens x n_components. Like tokens have a high cosine, in either mode.
    """

    def __init__(
        self,
        n_components: int = 64,
        mode: Mode = "dbow",
        window: int = 5,
        *,
        epochs: int = EPOCHS,
        min_count: int = 1,
        random_state: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.mode = mode
        self.window = window
        self.epochs = epochs
        self.min_count = min_count
        self.random_state = random_state

    def fit(self, X: TokenLists, y: object = None) -> Doc2Vec:
        self._fit(X)
        return self

    def fit_transform(self, X: TokenLists, y: object = None) -> Array:
        bags = self._fit(X)
        return self.embedding_.infer(bags)

    def transform(self, X: TokenLists) -> Array:
        check_is_fitted(self)
        return self.embedding_.infer(self._thinned(encode(X, self.vocabulary_).counts(len(self.vocabulary_))))

    def _fit(self, X: TokenLists) -> sparse.csr_array:
        check_choice("mode", self.mode, ("dbow", "dm"))
        size = check_count("n_components", self.n_components)
        window, epochs = check_count("window", self.window), check_count("epochs", self.epochs)
        self.vocabulary_, sequences = learn_vocabulary(X, check_count("min_count", self.min_count))
        counts = sequences.counts(len(self.vocabulary_))
        self.token_weights_ = _burst_weights(counts)
        bags = self._thinned(counts)
        self.embedding_, self.token_vectors_ = fit_embedding(
            sequences, bags, self.mode, size, window, seed_of(self.random_state), epochs
        )
        return bags

    def _thinned(self, counts: sparse.csr_array) -> sparse.csr_array:
        weights = counts.data * self.token_weights_[counts.indices]
        return sparse.csr_array((weights, counts.indices, counts.indptr), shape=counts.shape)


def _burst_weights(counts: sparse.csr_array) -> Array:
    """One over each token's Pearson dispersion: a token that comes in bursts of ten counts a tenth each time.

    It does the work of word2vec's thinning of common tokens, without the random draws.
    """
    lengths, frequencies = counts.sum(axis=1, dtype=np.float64), counts.sum(axis=0, dtype=np.float64)
    shares = frequencies / frequencies.sum()
    chi_squared = (1 / np.maximum(lengths, 1)) @ counts.power(2) / shares - frequencies
    weights: Array = 1 / np.maximum(chi_squared / np.count_nonzero(lengths), 1)
    return weights.astype(np.float32)
