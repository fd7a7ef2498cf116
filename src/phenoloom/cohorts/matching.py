"""Matching each case with several controls, and checking how alike that makes them."""

import numpy as np
import polars as pl
from scipy.spatial import KDTree

from phenoloom.runtime.arrays import Array

_CANDIDATES = 16


def match_controls(points: Array, stratum: Array, is_case: Array, ratio: int) -> Array:
    """Which rows are matched: cases, and up to `ratio` controls of their stratum within a distance of 1.

    No control is used twice, and every case has its first control before any has its second.
    """
    matched = np.zeros(len(points), dtype=bool)
    for level in np.unique(stratum):
        cases, controls = (np.flatnonzero((stratum == level) & kind) for kind in (is_case, ~is_case))
        for _ in range(ratio):
            cases = _give_one_each(points, cases, controls, matched)
            matched[cases] = True
    return matched


def _give_one_each(points: Array, cases: Array, controls: Array, taken: Array) -> Array:
    """Mark each case's nearest free control as taken, and return the cases that got one."""
    served = []
    waiting = cases
    while len(waiting) and len(free := controls[~taken[controls]]):
        distances, nearest = KDTree(points[free]).query(points[waiting], _CANDIDATES, distance_upper_bound=1)
        again = []
        for at in np.argsort(distances[:, 0], kind="stable"):
            candidates = free[nearest[at][nearest[at] < len(free)]]
            if len(unused := candidates[~taken[candidates]]):
                taken[unused[0]] = True
                served.append(waiting[at])
            elif len(candidates) == _CANDIDATES:  # There may be more in reach.
                again.append(waiting[at])
        waiting = np.array(again, dtype=int)
    return np.array(served, dtype=int)


def balance(variables: pl.DataFrame, is_case: Array, matched: Array) -> pl.DataFrame:
    """Each variable's standardised difference between cases and controls, `before` and `after` matching.

    Both are on the scale of the pooled standard deviation before it (Austin 2009 has the usual limit of 0.1).
    """
    table = []
    for column in variables:
        values = column.cast(pl.Float64).to_numpy()
        known = ~np.isnan(values)
        groups = [
            [values[known & among & kind] for kind in (is_case, ~is_case)] for among in (known, matched)
        ]
        if min(map(len, groups[1])) and (scale := np.sqrt(np.mean([each.var() for each in groups[0]]))):
            before, after = ((cases.mean() - controls.mean()) / scale for cases, controls in groups)
            table.append((column.name, before, after))
    return pl.DataFrame(
        table, {"variable": pl.String, "before": pl.Float64, "after": pl.Float64}, orient="row"
    )
