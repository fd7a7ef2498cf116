"""Continuous bag of words with negative sampling: each token is predicted from the mean of its neighbours.

With a vector for each sequence in that mean, it is Doc2Vec's distributed memory (Le and Mikolov, 2014).
Updates run in one fixed order on one thread, so a fit repeats exactly.

word2vec draws each token's window at random, so that two tokens d apart meet with a chance that falls in a
straight line from d = 1 to d = window + 1. Cutting a sequence into blocks of window + 1 tokens, from a random
offset, gives the same line. One sum then serves a whole block, and the cost does not grow with the window.
"""

from typing import Any

import numpy as np

from phenoloom.models.lanes import LANES, load, logistic, padded, spread, store, total, zero_rows
from phenoloom.models.sequences import Sequences
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.kernels import kernel
from phenoloom.runtime.progress import track

NEGATIVES = 3
_COMMON = 1e-3  # tokens with a larger share than this are thinned, by word2vec's formula
_TOKENS_PER_CALL = 200_000  # Ctrl-C is heard between calls


def train_cbow(
    sequences: Sequences,
    tokens: int,
    size: int,
    window: int,
    epochs: int,
    rate: float,
    rng: np.random.Generator,
    memory: bool = False,
) -> tuple[Array, Array]:
    """The tokens' vectors for comparing them, and their output vectors.

    With `memory`, each sequence has a vector in all its windows. The learning rate falls from `rate` to nothing.
    """
    counts = np.bincount(sequences.codes, minlength=tokens)
    excess = np.maximum(counts, 1) / (_COMMON * counts.sum())
    keep = np.minimum((np.sqrt(excess) + 1) / excess, 1).astype(np.float32)
    noise = _noise_table(counts)
    inputs, outputs = padded(rng.uniform(-1 / size, 1 / size, (tokens, size))), zero_rows(tokens, size)
    memories = zero_rows(len(sequences) if memory else 0, size)
    window = min(window, int(np.diff(sequences.offsets).max()))
    means = zero_rows(window + 2, size)
    by_content = _order_by_content(sequences)
    calls = min(len(by_content), 1 + len(sequences.codes) // _TOKENS_PER_CALL)
    for epoch in track(range(epochs), "Training token vectors", epochs):
        for call, rows in enumerate(np.array_split(rng.permutation(by_content), calls)):
            done = (epoch + (call + np.arange(len(rows)) / len(rows)) / calls) / epochs
            rates = (rate * (1 - done)).astype(np.float32)
            data = sequences.codes, sequences.offsets, rows, rates, keep, noise
            _train(*data, window, int(rng.integers(2**62)), inputs, outputs, memories, means)
    # The output vectors are a second, noisier view of the same neighbours (Levy et al., 2015). Negative
    # sampling gives all tokens one common direction, which would make every pair look alike.
    vectors = (inputs + np.float32(0.5) * outputs)[:, :size]
    return vectors - vectors.mean(axis=0), outputs[:, :size]


def _noise_table(counts: Array) -> Array:
    """Tokens, each repeated in proportion to the 3/4 power of its count."""
    cumulative = np.cumsum(counts**0.75)
    points = (np.arange(16 * len(counts)) + 0.5) * (cumulative[-1] / (16 * len(counts)))
    return np.asarray(np.searchsorted(cumulative, points), np.int32)


def _order_by_content(sequences: Sequences) -> Array:
    """An order that does not depend on the one given: by a checksum of each sequence's neighbouring pairs."""
    lengths = np.diff(sequences.offsets)
    rows = np.flatnonzero(lengths)
    starts = sequences.offsets[rows]
    codes = sequences.codes.astype(np.uint32) * np.uint32(0x9E3779B1) + np.uint32(1)
    before = np.roll(codes >> 7, 1)
    before[starts] = 1
    return np.take(rows, np.lexsort((lengths[rows], np.add.reduceat(codes * before, starts))))


@kernel
def _draw(state: int, below: int) -> tuple[Any, Any]:
    """The next state of Knuth's 64-bit linear congruential generator, and an integer from 0 to `below` - 1."""
    following = np.uint64(state) * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.int64(following), np.int64(following >> np.uint64(33)) * below >> 31


@kernel
def _train(
    codes: Array, offsets: Array, rows: Array, rates: Array, keep: Array, noise: Array, window: int, state: int,
    inputs: Array, outputs: Array, memories: Array, means: Array,
) -> None:  # fmt: skip
    """One pass over the sequences in `rows`. `means` is working space."""
    targets = np.empty((window + 1, 1 + NEGATIVES), np.uint32)  # a block's tokens, each with its negatives
    errors = np.empty((window + 1, 1 + NEGATIVES), np.float32)
    for turn in range(len(rows)):
        row = rows[turn]
        state, room = _draw(state, window + 1)
        filled, room = 0, room + 1 if offsets[row + 1] - offsets[row] > window + 1 else window + 1
        for position in range(offsets[row], offsets[row + 1]):
            state, chance = _draw(state, 1 << 24)
            targets[filled, 0] = codes[position]
            filled += chance < keep[codes[position]] * (1 << 24)
            if filled < room and position + 1 < offsets[row + 1]:
                continue
            if filled > 1:
                for i in range(filled):
                    for t in range(1, 1 + NEGATIVES):
                        state, drawn = _draw(state, len(noise))
                        targets[i, t] = noise[drawn]
                _predict(targets, filled, inputs, outputs, memories, row, rates[turn], means, errors)
                _update(targets, filled, inputs, outputs, memories, row, means, errors)
            filled, room = 0, window + 1


@kernel
def _predict(
    targets: Array, filled: int, inputs: Array, outputs: Array, memories: Array, row: int, rate: float,
    means: Array, errors: Array,
) -> None:  # fmt: skip
    """Set each token's mean of the others, and its errors: the learning rate times (label - prediction)."""
    width, memory = inputs.shape[1], len(memories) > 0
    share = spread(1 / (filled - 1 + memory))
    for k in range(0, width, LANES):
        block = load(memories, row, k) if memory else spread(0)
        for i in range(filled):
            block = block + load(inputs, targets[i, 0], k)
        for i in range(filled):
            store(means, i, k, (block - load(inputs, targets[i, 0], k)) * share)
    for i in range(filled):
        for t in range(1 + NEGATIVES):
            products = spread(0)
            for k in range(0, width, LANES):
                products = products + load(means, i, k) * load(outputs, targets[i, t], k)
            errors[i, t] = total(products)
    for i in range(filled):
        for t in range(1 + NEGATIVES):
            errors[i, t] = (np.float32(t == 0) - logistic(errors[i, t])) * rate


@kernel
def _update(
    targets: Array, filled: int, inputs: Array, outputs: Array, memories: Array, row: int, means: Array,
    errors: Array,
) -> None:  # fmt: skip
    """Take one gradient step. A token's input vector gets the steps of all the others in its block."""
    for k in range(0, inputs.shape[1], LANES):
        block = spread(0)
        for i in range(filled):
            step, mean = spread(0), load(means, i, k)
            for t in range(1 + NEGATIVES):
                output, error = load(outputs, targets[i, t], k), spread(errors[i, t])
                step = step + error * output
                store(outputs, targets[i, t], k, output + error * mean)
            store(means, i, k, step)
            block = block + step
        for i in range(filled):
            store(inputs, targets[i, 0], k, load(inputs, targets[i, 0], k) + block - load(means, i, k))
        if len(memories):
            store(memories, row, k, load(memories, row, k) + block)
