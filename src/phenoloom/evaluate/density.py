"""Two-dimensional maps of patients as counts on a grid, so that no mark stands for one patient."""

import numpy as np
import polars as pl

from phenoloom.runtime.arrays import Array

_GRIDS = (40, 32, 24, 18, 14, 10, 8, 6, 4, 3, 2)
_SHOWN = 0.8


def density(points: Array, groups: Array, least: int, extent: Array | None = None) -> pl.DataFrame:
    """x, x_end, y, y_end, group and at_least for each cell that holds `least` rows of a group.

    The grid is the finest that still shows most rows. Counts are rounded down to a multiple of `least`, so
    that subtraction says nothing of the cells left out. Rows beyond the extent count in its outer cells.
    """
    low, high = map_extent(points) if extent is None else extent
    position = np.clip((points - low) / (high - low), 0, 1 - 1e-9)
    names, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    for bins in _GRIDS:
        x, y = (position * bins).astype(np.int64).T
        counts = np.bincount((group * bins + x) * bins + y, minlength=len(names) * bins**2)
        shown = np.flatnonzero(counts >= least)
        # Small groups count for more than their size, or rare cases would vanish from a fine grid.
        kept = np.bincount(shown // bins**2, counts[shown], len(names))
        if np.average(kept / sizes, weights=np.sqrt(sizes)) >= _SHOWN:
            break
    group, x, y = np.unravel_index(shown, (len(names), bins, bins))
    edges = np.linspace(low, high, bins + 1).round(6)
    return pl.DataFrame(
        {
            **{"x": edges[x, 0], "x_end": edges[x + 1, 0], "y": edges[y, 1], "y_end": edges[y + 1, 1]},
            **{"group": names[group], "at_least": counts[shown] // least * least},
        }
    )


def map_extent(points: Array) -> Array:
    """The low and high corners around nearly all points, rounded so that neither is a patient's value."""
    low, high = np.quantile(points, [0.005, 0.995], axis=0)
    step = 10 ** np.floor(np.log10(np.where(high > low, high - low, 1.0) / 4))
    return np.array([np.floor(low / step) * step, (np.floor(high / step) + 1) * step])


def principal_axes(X: Array) -> tuple[Array, Array]:
    """Columns x the two directions of most variance, and the share of the variance along each.

    Each axis's largest loading is positive. An axis that `X` is too narrow to have is zero.
    """
    centred = X - X.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    axes, shares = axes[:, ::-1][:, :2], variances[::-1][:2] / variances.sum()
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(shares))])
    return np.pad(axes, [(0, 0), (0, 2 - len(shares))]), np.pad(shares, (0, 2 - len(shares)))
