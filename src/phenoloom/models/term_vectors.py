"""Vectors for terms, from the company that they keep."""

from sklearn.base import BaseEstimator

from phenoloom.models.cbow import train_cbow
from phenoloom.models.checks import check_count, seed_of
from phenoloom.models.sequences import Sequences, TokenLists, learn_vocabulary
from phenoloom.runtime.seeds import generator

_LEARNING_RATE = 0.05


class TermVectors(BaseEstimator):
    """word2vec's continuous bag of words (Mikolov et al., 2013). Like terms get vectors with a high cosine.

    The same sequences and `random_state` give the same vectors, in any order and in any process.

    Parameters
    ----------
    n_components : length of each vector.
    window : the greatest distance at which two terms are neighbours.
    epochs : passes over the sequences.
    min_count : terms that occur less often are left out.

    Attributes
    ----------
    vocabulary_ : each term's row in `vectors_`, in sorted order.
    vectors_ : terms x n_components, float32.
    """

    def __init__(
        self,
        n_components: int = 100,
        window: int = 10,
        epochs: int = 8,
        *,
        min_count: int = 1,
        random_state: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.window = window
        self.epochs = epochs
        self.min_count = min_count
        self.random_state = random_state

    def fit(self, X: TokenLists | Sequences, y: object = None) -> TermVectors:
        """Learn from lists of terms, or from `Sequences`, whose integer codes are then the terms."""
        size = check_count("n_components", self.n_components)
        window, epochs = check_count("window", self.window), check_count("epochs", self.epochs)
        self.vocabulary_, sequences = learn_vocabulary(X, check_count("min_count", self.min_count))
        rng = generator(seed_of(self.random_state), "term vectors")
        self.vectors_, _ = train_cbow(
            sequences, len(self.vocabulary_), size, window, epochs, _LEARNING_RATE, rng
        )
        return self
