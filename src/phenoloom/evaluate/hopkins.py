"""Hopkins and Skellam's statistic of cluster tendency."""

import numpy as np
from scipy.spatial.distance import cdist

from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator

_PROBES = 1000


def hopkins(points: Array, seed: int) -> float:
    """0.5 for points spread evenly over their bounding box, and near 1 for clumped ones.

    It compares how far a random place in the box lies from the nearest point with how far a point does.
    """
    places = generator(seed, "hopkins").uniform(
        points.min(axis=0), points.max(axis=0), (_PROBES, points.shape[1])
    )
    empty = cdist(places, points).min(axis=1).mean()
    near = np.partition(cdist(points, points), 1, axis=1)[:, 1].mean()
    return float(empty / (empty + near)) if empty else np.nan
