"""Doc2Vec as plain arrays: token vectors are trained in one of two modes, and all bags are placed by one rule."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from phenoloom.models.cbow import train_cbow
from phenoloom.models.dbow import principal_axes, solve_bags, train_dbow, whiten
from phenoloom.models.sequences import Sequences
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator

type Mode = Literal["dbow", "dm"]

EPOCHS = 6
# Trained even for shorter vectors: the spare axes speed the fit, and show the level of noise.
_LEAST_AXES = 64
_DM_LEARNING_RATE = 0.1
_DM_BAG_EPOCHS = 2
_INFERENCE_STEPS = 5
# An axis of pure noise is shrunk this far, not dropped, so that a probe can still use it.
_LEAST_SIGNAL = 0.05


@dataclass(frozen=True)
class Embedding:
    """Axes run from the strongest to the weakest, so a shorter vector is the start of a longer one."""

    outputs: Array  # tokens x axes: whitened, then each axis shrunk to its share of signal
    centre: Array  # of the training bags, one entry for each number in a vector
    scale: float  # makes the mean variance of an axis 1

    def infer(self, bags: sparse.csr_array) -> Array:
        """The vector that best predicts each bag's tokens, and NaN for an empty bag. Length does not matter."""
        vectors = solve_bags(bags, self.outputs, _INFERENCE_STEPS)[:, : len(self.centre)]
        placed: Array = (vectors - self.centre) * np.float32(self.scale)
        placed[bags.sum(axis=1) == 0] = np.nan
        return placed

    def shortened(self, size: int) -> Embedding:
        return Embedding(self.outputs, self.centre[:size], self.scale)


def fit_embedding(
    sequences: Sequences,
    bags: sparse.csr_array,
    mode: Mode,
    size: int,
    window: int,
    seed: int,
    epochs: int = EPOCHS,
) -> tuple[Embedding, Array]:
    """The embedding and the tokens' vectors. `bags` holds the weight of each token in each sequence.

    dm trains on `sequences`, so order and `window` shape its token vectors. A sequence's own vector and its
    windows' mean then add up, on average, to the vector that predicts its bag, which is what `infer` finds. The
    sequences know nothing of the bags' weights, so dm ends by fitting its output vectors to the bags.
    """
    axes, rng = max(size, _LEAST_AXES), generator(seed, "doc2vec")
    bags = _with_longest_capped(bags)
    if mode == "dbow":
        start = rng.standard_normal((bags.shape[1], axes), np.float32)
        embedding = _arranged(bags, train_dbow(bags, start, epochs), size)
        return embedding, embedding.outputs[:, :size]
    vectors, outputs = train_cbow(
        sequences, bags.shape[1], axes, window, epochs, _DM_LEARNING_RATE, rng, memory=True
    )
    vectors, token_axes, _ = principal_axes(vectors, np.ones(len(vectors)))
    return _arranged(bags, train_dbow(bags, outputs, _DM_BAG_EPOCHS), size), vectors @ token_axes[:, :size]


def _with_longest_capped(bags: sparse.csr_array) -> sparse.csr_array:
    """Scale down the longest twentieth, whole, so that no single bag claims an axis. Empty bags go."""
    lengths = bags.sum(axis=1)
    held = np.flatnonzero(lengths)
    factors = np.minimum(np.quantile(lengths[held], 0.95, method="lower") / lengths[held], 1)
    return sparse.diags_array(factors.astype(np.float32)).tocsr() @ bags[held]


def _arranged(bags: sparse.csr_array, outputs: Array, size: int) -> Embedding:
    """Rotate to the axes along which bags differ most, and shrink each by the share of it that is not noise.

    After whitening, chance adds about the same variance to every axis, which the weak axes show. Left in, those
    many axes outweigh the few that tell faint groups apart.
    """
    lengths, outputs = bags.sum(axis=1), whiten(outputs, bags.sum(axis=0))
    vectors = solve_bags(bags, outputs, 1)
    _, axes, variances = principal_axes(vectors, lengths)
    real = variances > 0
    signal = np.zeros(len(variances), np.float32)
    if real.any():
        signal[real] = np.maximum(1 - np.quantile(variances[real], 0.25) / variances[real], _LEAST_SIGNAL)
    outputs = outputs @ axes
    # An axis has no sign of its own: give it that of its skew, which rounding cannot flip.
    outputs *= np.where(np.sum(outputs**3, axis=0) < 0, -signal, signal)
    vectors = solve_bags(bags, outputs, _INFERENCE_STEPS)
    variance = float(vectors.var(axis=0).mean())
    return Embedding(outputs, vectors.mean(axis=0)[:size], variance**-0.5 if real.any() and variance else 1.0)
