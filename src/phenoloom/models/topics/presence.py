"""Tables that say only whether a row has a variable, and not how often."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from phenoloom.models.topics.starts import Residuals
from phenoloom.models.topics.table import CountTable, ExpectedRows
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.shards import map_shards

_NEWTON_STEPS = 5
_MOST_DIRECTIONS = 30


@dataclass(frozen=True)
class Chances:
    """Of at least one event, where a cell expects `hazard` times its row's `level`."""

    hazard: ExpectedRows
    level: Array

    def __getitem__(self, rows: slice | Array) -> Array:
        return np.asarray(-np.expm1(-self.hazard[rows] * self.level[rows, None]))


def presence_table(counts: sparse.csr_array, hazard: ExpectedRows) -> CountTable:
    """Each row's chances add up to the number of variables that it has.

    Chances level off, so a row with many variables has more than its share of the rare ones. Expected counts
    in plain proportion to `hazard` would leave that to be found as a topic.
    """
    had = CountTable.of(counts.sign(), hazard)

    def levels(rows: slice) -> Array:
        own, total = hazard[rows], had.totals(rows)
        total = np.minimum(total, np.count_nonzero(own, axis=1) - 0.5).clip(0)
        level = np.zeros(len(own), np.float32)
        for _ in range(_NEWTON_STEPS):  # From below, on a concave curve, no step overshoots.
            spared = np.exp(-own * level[:, None])
            level += (total - (1 - spared).sum(axis=1)) / np.maximum((own * spared).sum(axis=1), 1e-30)
        return level

    level = np.concatenate(map_shards(levels, had.blocks(), local=True))
    return CountTable(had.observed, Chances(hazard, level))


def events_behind(table: CountTable) -> sparse.csr_array:
    """For each cell that is present in a `presence_table`, the mean of a Poisson count that is not zero."""

    def block(rows: slice) -> Array:
        cells = table.observed[rows].tocoo()
        chance = table.expected[rows][cells.row, cells.col].clip(1e-6, 0.999)  # certainty sets no bound
        return np.asarray(-np.log1p(-chance) / chance)

    events = table.observed.copy()
    events.data = np.concatenate(map_shards(block, table.blocks(), local=True))
    return events


def shared_variance(table: CountTable) -> float:
    """What the variables share beyond noise, in units of one variable's variance.

    The strongest direction is left out: rows that differ only in how much they hold can make one.
    """
    return float(Residuals.of(table, _MOST_DIRECTIONS).excess[1:].sum())
