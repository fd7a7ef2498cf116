"""Finding subgroups, choosing how many, and saying whether they are real.

A clustering always returns clusters. They are `stable` only when each recurs in bootstrap samples, they are
tighter than in one cloud of the same covariance, and no two of them are slices of one continuum.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.spatial.distance import pdist, squareform

from phenoloom.evaluate.separation import Separation, separation
from phenoloom.evaluate.stability import RESTARTS, Gap, gaps, jaccard
from phenoloom.models.lloyd import fit_kmeans, quick_kmeans
from phenoloom.models.lloyd_kernels import as_rows, nearest
from phenoloom.models.ward import birch_centres, ward_centres
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import Unsupported
from phenoloom.runtime.seeds import generator
from phenoloom.runtime.shards import map_shards

type Method = Literal["kmeans", "ward", "birch"]

LEAST_JACCARD = 0.75
NULL_LEVEL = 0.01
RESAMPLES = 20
# Rows used to judge separation; for Ward, Birch, resampling and the null; and to resample Ward and Birch.
_LARGE_SAMPLE, _SAMPLE, _SMALL_SAMPLE = 5_000, 2_500, 800


@dataclass(frozen=True)
class Candidate:
    """One method's clustering into `k`. Clusters count from 0, the largest first."""

    method: Method
    centres: Array
    sizes: Array
    silhouette: float
    jaccards: Array  # each cluster's mean over the bootstrap samples (Hennig 2007)
    gap: float
    gap_p: float
    separation: Separation
    large_enough: bool
    of_shares: bool = False

    @property
    def k(self) -> int:
        return len(self.centres)

    @property
    def jaccard(self) -> float:
        """That of the cluster which recurs least."""
        return float(self.jaccards.min())

    @property
    def recurs(self) -> bool:
        return self.jaccard >= LEAST_JACCARD

    @property
    def beats_null(self) -> bool:
        return self.gap_p < NULL_LEVEL

    @property
    def distinct(self) -> bool:
        return self.beats_null and self.separation != "continuum"

    @property
    def stable(self) -> bool:
        return self.large_enough and self.recurs and (self.distinct or self.of_shares)

    def assign(self, X: Array) -> Array:
        return assign(X, self.centres)


@dataclass(frozen=True)
class Subgroups:
    """Every clustering tried, and the one chosen."""

    candidates: tuple[Candidate, ...]
    best: Candidate

    @property
    def stable(self) -> bool:
        return self.best.stable

    @property
    def centres(self) -> Array:
        return self.best.centres

    def assign(self, X: Array) -> Array:
        return self.best.assign(X)


def assign(X: Array, centres: Array) -> Array:
    """Each row's cluster, from 0. The centres are all that a saved model needs."""
    return nearest(X, centres)[0]


def find_subgroups(
    X: Array,
    ks: Iterable[int] = range(2, 7),
    *,
    seed: int = 0,
    methods: Sequence[Method] = ("kmeans",),
    min_size: int = 1,
    shares: bool = False,
    bounded: bool = False,
    remedy: str = "Use more patients, or ask for fewer.",
) -> Subgroups:
    """Cluster the rows by each method into each number of clusters, and choose one.

    The choice is the stable clustering with the largest gap over the null; where none is stable, the best
    silhouette. One with a cluster under `min_size` rows is never chosen: that centre, which a model saves, would
    be a few patients' own values. Numbers that the rows cannot fill are left out. Topic `shares` cluster by
    construction, so they need no null: their topics must recur instead. Values that are `bounded` pile the ends
    of a continuum up into two humps, so there two clusters need a valley between them.
    """
    X = as_rows(X)
    shuffled = X[generator(seed, "subgroup sample").permutation(len(X))[:_LARGE_SAMPLE]]
    distinct = len(np.unique(shuffled @ generator(seed, "distinct").random(X.shape[1])))
    ks = sorted({k for k in ks if 2 <= k <= min(distinct, len(X) // max(min_size, 3))})
    if distinct == 1:
        raise Unsupported("All patients have the same values, so there are no subgroups to find.")
    if not ks:
        raise Unsupported("There are too few patients, or too few that differ, for that many subgroups.")
    null = dict(zip(ks, gaps(shuffled[:_SAMPLE], ks, seed), strict=True))
    distances = squareform(pdist(shuffled[: 2 * _SMALL_SAMPLE]))
    candidates = []
    for method in methods:
        resamples = _resampled(shuffled[:_SAMPLE], method, ks, seed)
        for i, centres in enumerate(_fitted(X, shuffled[:_SAMPLE], method, ks, seed)):
            if len(centres) == ks[i]:
                again = [labels[i] for labels in resamples]
                found = _judged(method, centres, X, shuffled, again, distances, null[ks[i]], min_size)
                if bounded and found.k == 2 and found.separation == "overlapping":
                    found = replace(found, separation="continuum")
                candidates.append(replace(found, of_shares=shares))
    if not candidates:
        raise Unsupported("Too few patients differ for that many subgroups.")
    if not any(each.large_enough for each in candidates):
        raise Unsupported(f"Every clustering has a subgroup of fewer than {min_size} patients. {remedy}")
    return Subgroups(tuple(candidates), max(candidates, key=_merit))


def silhouette(distances: Array, labels: Array) -> float:
    """The mean silhouette, from the distances between all rows. A row alone in its cluster counts as 0."""
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) == 1:
        return 0.0
    own = np.eye(len(sizes), dtype=bool)[labels]
    totals = distances @ own.astype(float)
    within = totals[own] / np.maximum(sizes[labels] - 1, 1)
    between = np.where(own, np.inf, totals / sizes).min(axis=1)
    widths = (between - within) / np.maximum(np.maximum(between, within), 1e-300)
    return float(np.where(sizes[labels] > 1, widths, 0.0).mean())


def _merit(candidate: Candidate) -> tuple[bool, bool, float, float]:
    gap = candidate.gap if candidate.stable and candidate.distinct else 0.0
    # Rounded, so that methods which agree tie, and the first is taken.
    return candidate.stable, candidate.large_enough, gap, round(candidate.silhouette, 3)


def _fitted(X: Array, sample: Array, method: Method, ks: list[int], seed: int) -> list[Array]:
    if method == "kmeans":
        return map_shards(lambda k: fit_kmeans(X, k, seed, restarts=16).centres, ks, local=True)
    return (ward_centres if method == "ward" else birch_centres)(sample, ks)


def _resampled(sample: Array, method: Method, ks: list[int], seed: int) -> list[list[Array]]:
    """For each bootstrap sample and each k, the clusters that its centres give the whole sample."""

    def relabel(draw: int) -> list[Array]:
        rng = generator(seed, "bootstrap", draw)
        drawn = rng.integers(len(sample), size=len(sample))
        if method == "kmeans":
            rows, times = np.unique(drawn, return_counts=True)
            fits = [quick_kmeans(sample[rows], times.astype(float), k, rng, RESTARTS).centres for k in ks]
        else:
            fits = _fitted(sample, sample[drawn[:_SMALL_SAMPLE]], method, ks, seed)
        return [assign(sample, centres) for centres in fits]

    return map_shards(relabel, range(RESAMPLES), local=True)


def _judged(
    method: Method,
    centres: Array,
    X: Array,
    shuffled: Array,
    resamples: list[Array],
    distances: Array,
    gap: Gap,
    min_size: int,
) -> Candidate:
    k = len(centres)
    sizes = np.bincount(assign(X, centres), minlength=k)
    order = np.argsort(-sizes, kind="stable")
    centres = centres[order]
    labels = assign(shuffled, centres)
    return Candidate(
        method=method,
        centres=centres,
        sizes=sizes[order],
        silhouette=silhouette(distances, labels[: len(distances)]),
        jaccards=np.mean([jaccard(labels[: len(other)], other, k) for other in resamples], axis=0),
        gap=gap.gap,
        gap_p=gap.p,
        separation=separation(shuffled, labels, centres),
        large_enough=bool(sizes.min() >= min_size),
    )
