"""K-means on the training patients, with centres that may leave the hospital."""

from typing import NamedTuple

import numpy as np

from phenoloom.evaluate.subgroups import Subgroups, assign, find_subgroups
from phenoloom.models.lloyd import fit_kmeans, squared_distances
from phenoloom.models.ward import group_means
from phenoloom.results.disclosure import is_small
from phenoloom.runtime.arrays import Array
from phenoloom.settings.screen import ScreenSettings

# Added to each direction's variance before it is evened out, so that near copies do not blow up noise.
_RIDGE = 0.02
# For decorrelated clusters: the rows on which they are sought, how many there may be, and their mean size at
# least, in smallest counts shown.
_SAMPLE, _MOST_CLUSTERS, _ROOM = 16_000, 48, 5


class Layout(NamedTuple):
    """Centres as z-scores. Distances from them are measured after multiplying by `metric`, where it is set."""

    centres: Array
    metric: Array | None = None

    def distances(self, z: Array) -> Array:
        if self.metric is None:
            return squared_distances(z, self.centres)
        return squared_distances(z @ self.metric, self.centres @ self.metric)


class Clusters(NamedTuple):
    judged: Subgroups
    by_k: dict[int, Array]  # the centres of each clustering that has no small cluster

    @property
    def centres(self) -> Array:
        return self.by_k[self.judged.best.k]


def find_clusters(z: Array, values: Array, settings: ScreenSettings) -> Clusters:
    """A small cluster's centre would be close to its patients' own results, so it is never used."""
    remedy = (
        "Use more patients or fewer --clusters, or leave out with --features a test that sets a few apart."
    )
    judged = find_subgroups(
        z, settings.clusters, seed=settings.seed, min_size=settings.min_cell, remedy=remedy
    )
    by_k = {
        each.k: _without_small_counts(each.centres, each.assign(z), z, values, settings.min_cell)
        for each in judged.candidates
        if each.large_enough
    }
    return Clusters(judged, by_k)


def decorrelated(z: Array, values: Array, settings: ScreenSettings) -> Layout:
    """Many small clusters by Mahalanobis's distance. One that is too small joins its neighbours.

    Where labs move together, plain clusters only slice that common movement, and miss a disease that does not
    follow it. Nothing in the labs alone need point to the disease, so there are more clusters than features:
    some then differ in every direction.
    """
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(z.T)))
    metric = (axes / np.sqrt(variances.clip(0) + _RIDGE)) @ axes.T
    evened = z @ metric
    k = max(2, min(3 * z.shape[1] // 2 + 1, _MOST_CLUSTERS, len(z) // (_ROOM * max(settings.min_cell, 10))))
    centres = fit_kmeans(evened[:_SAMPLE], k, settings.seed, restarts=1, tol=1e-4).centres
    sizes = np.bincount(assign(evened, centres), minlength=k)
    clusters = assign(evened, centres[sizes >= settings.min_cell])
    return Layout(
        _without_small_counts(group_means(z, clusters), clusters, z, values, settings.min_cell), metric
    )


def _is_yes_or_no(values: Array) -> bool:
    return not ((values > np.nanmin(values)) & (values < np.nanmax(values))).any()


def _without_small_counts(centres: Array, clusters: Array, z: Array, values: Array, min_cell: int) -> Array:
    """The mean of a yes/no feature is a count. Where that is small, the centre takes the commoner value."""
    centres = centres.copy()
    for column in (column for column, each in enumerate(values.T) if _is_yes_or_no(each)):
        known = ~np.isnan(values[:, column])
        levels, level = np.unique(z[known, column], return_inverse=True)
        counts = np.zeros((len(centres), len(levels)), int)
        np.add.at(counts, (clusters[known], level), 1)
        small = is_small(counts, min_cell).any(axis=1)
        centres[small, column] = levels[counts[small].argmax(axis=1)]
    return centres
