"""Matching each case with several controls, and checking how alike that makes them."""

import numpy as np
import polars as pl
from scipy.spatial import KDTree

from phenoloom.runtime.arrays import Array
from phenoloom.runtime.seeds import generator

_CANDIDATES = 16


def match_controls(points: Array, stratum: Array, is_case: Array, ratio: int) -> Array:
    """Each row's weight once each case has up to `ratio` controls of its stratum, within a distance of 1.

    No control is used twice, and every case has its first control before any has its second. A matched case
    weighs 1, and its controls weigh `ratio` in all: else cases with few, such as the oldest, would tilt the
    balance. The unmatched weigh 0.
    """
    points, case_of = _spread(points), np.full(len(points), -1)
    for level in np.unique(stratum):
        cases, controls = (np.flatnonzero((stratum == level) & kind) for kind in (is_case, ~is_case))
        for _ in range(ratio):
            cases = _give_one_each(points, cases, controls, case_of)
    taken = case_of >= 0
    controls_of = np.bincount(case_of[taken], minlength=len(points))
    weight = (controls_of > 0).astype(float)
    weight[taken] = ratio / controls_of[case_of[taken]]
    return weight


def _spread(points: Array) -> Array:
    """Many rows at one point, as where age is not known, are moved a hair apart.

    Otherwise all their cases would ask for the same few controls, and the search would be quadratic.
    """
    _, place, sizes = np.unique(points, axis=0, return_inverse=True, return_counts=True)
    crowded = sizes[place.ravel(), None] > _CANDIDATES
    return np.asarray(points + crowded * generator(0, "crowded points").normal(0, 1e-6, points.shape))


def _give_one_each(points: Array, cases: Array, controls: Array, case_of: Array) -> Array:
    """Enter each case in `case_of` its nearest free control, and return the cases that got one."""
    served = []
    waiting = cases
    while len(waiting) and len(free := controls[case_of[controls] < 0]):
        distances, nearest = KDTree(points[free]).query(points[waiting], _CANDIDATES, distance_upper_bound=1)
        again = []
        for at in np.argsort(distances[:, 0], kind="stable"):
            candidates = free[nearest[at][nearest[at] < len(free)]]
            if len(unused := candidates[case_of[candidates] < 0]):
                case_of[unused[0]] = waiting[at]
                served.append(waiting[at])
            elif len(candidates) == _CANDIDATES:  # There may be more in reach.
                again.append(waiting[at])
        waiting = np.array(again, dtype=int)
    return np.array(served, dtype=int)


def balance(variables: pl.DataFrame, is_case: Array, weight: Array) -> pl.DataFrame:
    """Each variable's standardised difference between cases and controls, `before` and `after` matching.

    Both are on the scale of the pooled standard deviation before it.
    """
    table = []
    for column in variables:
        values = column.cast(pl.Float64).to_numpy()
        known = ~np.isnan(values)
        groups = known & is_case, known & ~is_case
        if all(weight[rows].any() for rows in groups):
            scale = np.sqrt(np.mean([values[rows].var() for rows in groups])) or 1
            cases, controls = (
                np.array([values[rows].mean(), np.average(values[rows], weights=weight[rows])])
                for rows in groups
            )
            table.append((column.name, *((cases - controls) / scale).tolist()))
    return pl.DataFrame(
        table, {"variable": pl.String, "before": pl.Float64, "after": pl.Float64}, orient="row"
    )
