"""K-means on the training patients, with centres that may leave the hospital."""

from typing import NamedTuple

import numpy as np

from phenoloom.evaluate.subgroups import Subgroups, assign, find_subgroups
from phenoloom.results.disclosure import is_small
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import Unsupported
from phenoloom.settings.screen import ScreenSettings


class Clusters(NamedTuple):
    judged: Subgroups
    by_k: dict[int, Array]  # the centres of each clustering that has no small cluster

    @property
    def centres(self) -> Array:
        return self.by_k[self.judged.best.k]


def find_clusters(z: Array, values: Array, settings: ScreenSettings) -> Clusters:
    """A small cluster's centre would be close to its patients' own results, so it is never used."""
    judged = find_subgroups(z, settings.clusters, seed=settings.seed, min_size=settings.min_cell)
    if not judged.best.large_enough:
        raise Unsupported(
            f"Every clustering has a cluster of fewer than {settings.min_cell} patients. Use more patients or "
            "fewer --clusters, or leave out with --features a test that sets a few patients apart."
        )
    flags = [column for column, each in enumerate(values.T) if _is_yes_or_no(each)]
    by_k = {
        each.k: _without_small_counts(each.centres, z, values, flags, settings.min_cell)
        for each in judged.candidates
        if each.large_enough
    }
    return Clusters(judged, by_k)


def _is_yes_or_no(values: Array) -> bool:
    return not ((values > np.nanmin(values)) & (values < np.nanmax(values))).any()


def _without_small_counts(centres: Array, z: Array, values: Array, flags: list[int], min_cell: int) -> Array:
    """The mean of a yes/no feature is a count. Where that is small, the centre takes the commoner value."""
    clusters, centres = assign(z, centres), centres.copy()
    for column in flags:
        known = ~np.isnan(values[:, column])
        levels, level = np.unique(z[known, column], return_inverse=True)
        counts = np.zeros((len(centres), len(levels)), int)
        np.add.at(counts, (clusters[known], level), 1)
        small = is_small(counts, min_cell).any(axis=1)
        centres[small, column] = levels[counts[small].argmax(axis=1)]
    return centres
