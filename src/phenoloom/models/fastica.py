"""Symmetric FastICA (Hyvärinen, 1999) on whitened rows, with most of its steps taken on a few of them."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from phenoloom.models.whitening import BLOCK_ROWS, RowFile, Rows, paired_blocks, stored
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.shards import blocks, map_shards, sum_shards

# For sources y, which it may overwrite: g(y) and each source's sum of g'(y), for one or more functions g.
type Contrast = Callable[[Array], list[tuple[Array, Array]]]

_ROWS_PER_SOURCE = 50  # in the first sample; on fewer, FastICA fits the sample's noise
_GROWTH = 4
_BLOCKS_SENT = 8
_SAMPLE_STEPS = 8
_SAMPLE_TOLERANCE = 0.03  # a smaller change is lost in the sample's own error
_MOMENTUM = 0.5
_MANY_SOURCES = 32
_PLAIN_STEPS = 8  # that few sources get before any momentum, which would only overshoot
_PART_STEPS = 30  # for some of the sources among themselves
# Fitted to Gaussian noise, a source's strength stays under this times sqrt(sources / rows).
_CHANCE = 0.65
_FEW_WEAK = 10  # fewer mix into nothing that looks Gaussian
_CLEARLY = 1.3  # two fits to noise differ in strength by less
# Weighs the two terms as negentropy does: sqrt((4 x 0.0063) / (3 x 0.0274)), from their orders
# and what remains of their variances beyond a quadratic.
_ODD_WEIGHT = 0.55


def log_cosh(y: Array) -> list[tuple[Array, Array]]:
    np.tanh(y, out=y)
    return [(y, len(y) - np.einsum("ij,ij->j", y, y))]


def skewed(y: Array) -> list[tuple[Array, Array]]:
    """Log-cosh and its derivative: the even and the odd term of an approximation to negentropy.

    Log-cosh alone is blind to a source that one row in five has, whose tails weigh as much as a Gaussian's.
    """
    [(tanh, slopes)] = log_cosh(y)
    odd = 1 - tanh * tanh
    return [(tanh, slopes), (_ODD_WEIGHT * odd, -2 * _ODD_WEIGHT * np.einsum("ij,ij->j", tanh, odd))]


def kurtosis(y: Array) -> list[tuple[Array, Array]]:
    squares = y * y
    y *= squares
    return [(y, 3 * squares.sum(axis=0))]


CONTRASTS: dict[str, Contrast] = {"logcosh": log_cosh, "skewed": skewed}


def inverse_root(matrix: Array, floor: float) -> Array:
    """The symmetric matrix's power of -1/2, with no eigenvalue taken as less than `floor` of their mean."""
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors / np.sqrt(np.maximum(values, floor * values.sum() / len(values)))) @ vectors.T)


def orthogonal(matrix: Array) -> Array:
    """The nearest orthogonal matrix. In single precision its error would exceed FastICA's tolerance."""
    return np.asarray(inverse_root(matrix @ matrix.T, 1e-14) @ matrix)


@dataclass(frozen=True)
class Sample:
    """The first rows of a store. They are only roughly white, so each step whitens them exactly."""

    store: Rows
    rows: int

    def mean(self, total: Callable[[Array], Array]) -> Array:
        store, held = self.store, not isinstance(self.store, RowFile)
        parts = paired_blocks(self.rows)

        def add_up(run: slice) -> Array:
            return reduce(operator.iadd, (total(store[rows]) for rows in parts[run]))

        # A file's blocks may go to a cluster, where one alone is not worth the sending of its sum.
        runs = blocks(len(parts), 1) if held else paired_blocks(len(parts), _BLOCKS_SENT)
        summed = sum_shards(add_up, runs, local=held, add=operator.iadd)
        return np.asarray(np.divide(summed, self.rows, dtype=np.float64))

    @cached_property
    def whitener(self) -> Array:
        return inverse_root(self.mean(lambda block: block.T @ block), 0.01)

    def step(self, rotation: Array, contrast: Contrast) -> tuple[Array, Array]:
        """One update, w <- E[z g(w z)] - E[g'(w z)] w, with each row's sign kept; and each row's strength.

        Several functions' updates are blended by how far each finds the source from Gaussian.
        """
        unmixing = (rotation @ self.whitener).T.astype(np.float32)

        def moments(block: Array) -> Array:
            return np.array(
                [np.column_stack([g.T @ block, slopes]) for g, slopes in contrast(block @ unmixing)]
            )

        means = self.mean(moments)
        updates = means[..., :-1] @ self.whitener - means[..., -1:] * rotation
        along = (updates * rotation).sum(axis=2, keepdims=True) + 1e-100
        strength = np.linalg.norm(along, axis=0)
        return orthogonal((updates * (along / strength)).sum(axis=0)), strength.ravel()


@dataclass(frozen=True)
class Solution:
    rotation: Array  # sources x components, orthogonal
    change: Array  # 1 - cosine of each source's last step
    strength: Array  # the size of E[y g(y) - g'(y)], which is 0 for a Gaussian source
    steps: int


def iterate(sample: Sample, rotation: Array, contrast: Contrast, steps: int, tol: float) -> Solution:
    """Step until no source changes by `tol`.

    Plain steps converge quadratically near well-marked sources, but crawl across plateaus and circle among
    nearly Gaussian ones. So once progress is slow, the stragglers are settled among themselves where they
    are few; else steps gain momentum, and shorten when they turn back. The change is always that of the
    plain step, which none of this can fake.
    """
    previous, last_move, last_change, length = rotation, np.zeros_like(rotation), np.inf, 1.0
    taken = 0
    while True:
        (target, strength), taken = sample.step(rotation, contrast), taken + 1
        move = target - rotation
        change = np.square(move).sum(axis=1) / 2
        if change.max() < tol or taken >= steps:
            return Solution(target, change, strength, taken)
        moving = change > max(tol / 4, change.max() / 30)
        if len(rotation) >= _MANY_SOURCES and 1 < moving.sum() <= 0.6 * len(rotation):
            target[moving] = _among_themselves(sample, target[moving], contrast, steps, tol).rotation
            rotation = target
        elif change.mean() > last_change / 3 and (taken > _PLAIN_STEPS or len(rotation) >= _MANY_SOURCES):
            turned_back = np.vdot(move, last_move) < -0.3 * np.linalg.norm(move) * np.linalg.norm(last_move)
            length = max(0.05, 0.7 * length) if turned_back else min(1.0, 1.05 * length)
            target = orthogonal(rotation + length * move + _MOMENTUM * (rotation - previous))
        previous, rotation, last_move, last_change = rotation, target, move, change.mean()


def _among_themselves(sample: Sample, sources: Array, contrast: Contrast, steps: int, tol: float) -> Solution:
    """Turn some sources within the space that they span. A step costs the square of their share."""
    unmixing = (sources @ sample.whitener).T.astype(np.float32)
    with stored((sample.rows, len(sources)), lambda rows: sample.store[rows] @ unmixing, None) as store:
        turned = iterate(
            Sample(store, sample.rows), np.eye(len(sources)), contrast, min(steps, _PART_STEPS), tol
        )
    return replace(turned, rotation=turned.rotation @ sources)


def _outermost(store: Rows, count: int) -> Array:
    """The rows farthest from the centre, farthest first."""
    parts = blocks(store.shape[0], BLOCK_ROWS)

    def lengths(rows: slice) -> Array:
        block = store[rows]
        return np.asarray(np.einsum("ij,ij->i", block, block))

    rank = np.empty(store.shape[0], np.intp)
    rank[np.argsort(-np.concatenate(map_shards(lengths, parts, local=True)))] = np.arange(store.shape[0])
    outermost = np.empty((min(count, store.shape[0]), store.shape[1]), np.float32)
    for rows in parts:
        chosen = rank[rows] < count
        outermost[rank[rows][chosen]] = store[rows][chosen]
    return outermost


class Solver:
    """FastICA on a store whose rows are in random order.

    Heavy-tailed sources show most in the outermost rows. Each of those points roughly along one source, so
    they make the start, and the first sample. Larger, random samples follow, and last all the rows.
    """

    def __init__(self, store: Rows, contrast: Contrast) -> None:
        sources, rows = store.shape[1], max(_ROWS_PER_SOURCE * store.shape[1], BLOCK_ROWS)
        outermost = _outermost(store, sources + rows)
        self.everything = Sample(store, store.shape[0])
        self._contrast = contrast
        self._spikes = outermost[:sources].copy()
        self._samples = []
        if 2 * rows <= store.shape[0]:
            # A row that is also the start would hold its source in place.
            self._samples.append(Sample(outermost[sources:], rows))
        while 2 * (rows := _GROWTH * rows) <= store.shape[0]:
            self._samples.append(Sample(store, rows))

    def solve(self, random: np.random.Generator, blind: bool, max_iter: int, tol: float) -> Solution:
        """A `blind` start is wholly random, so that it checks another run."""
        noise = random.standard_normal(self._spikes.shape)
        rotation = orthogonal(noise if blind else self._spikes + 0.1 * noise)
        # Kurtosis is a noisy contrast, but finds its way in from afar much sooner.
        stages = [(sample, kurtosis) for sample in self._samples[:1]]
        for sample, contrast in stages + [(sample, self._contrast) for sample in self._samples]:
            rotation = iterate(sample, rotation, contrast, _SAMPLE_STEPS, _SAMPLE_TOLERANCE).rotation
        fit = iterate(self.everything, rotation, self._contrast, max_iter, tol)
        while fit.steps < max_iter and (freed := self._freed(fit, random, tol)) is not None:
            later = iterate(self.everything, freed, self._contrast, max_iter - fit.steps, tol)
            fit = replace(later, steps=fit.steps + later.steps)
        return fit

    def _freed(self, fit: Solution, random: np.random.Generator, tol: float) -> Array | None:
        """A better rotation, where the sources that look Gaussian hide others.

        A mixture of many light-tailed sources may by chance have heavy tails, and FastICA then settles there.
        Once the rest are found, a fresh start has fewer to tell apart.
        """
        weak = fit.strength < _CHANCE * np.sqrt(len(fit.rotation) / self.everything.rows)
        if weak.sum() < _FEW_WEAK:
            return None
        start = orthogonal(random.standard_normal((weak.sum(), weak.sum()))) @ fit.rotation[weak]
        again = _among_themselves(self.everything, start, self._contrast, _PART_STEPS, tol)
        if np.linalg.norm(again.strength) < _CLEARLY * np.linalg.norm(fit.strength[weak]):
            return None
        rotation = fit.rotation.copy()
        rotation[weak] = again.rotation
        return rotation
