"""The rows that a topic model is fitted to, with their amounts: in memory, or a shard at a time."""

from dataclasses import dataclass

import numpy as np

from phenoloom.models.topics.sweeps import Topics, Totals, fold_in, shares_of, swept, updated
from phenoloom.models.topics.table import CountTable
from phenoloom.models.topics.vector_math import f32
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.shards import sum_shards
from phenoloom.runtime.shelf import Shelf


def _size(table: CountTable) -> Array:
    """Rows, and non-zero cells."""
    return np.array([len(table), table.observed.nnz])


@dataclass
class Held:
    table: CountTable
    amounts: Array

    def size(self) -> Array:
        return _size(self.table)

    def sweep(self, topics: Topics) -> tuple[Topics, float]:
        """Improve the amounts. Returns better topics, and the log posterior of the ones given."""
        topics, score, scale = updated(topics, swept(self.table, topics, self.amounts))
        self.amounts *= scale.astype(f32)
        return topics, score


class Shelved:
    """`Held`, as a sum over shards. A sweep writes new amounts beside the old, so a task can run twice."""

    def __init__(self, tables: Shelf[CountTable], topics: Topics, rounds: int) -> None:
        self._tables, self._scale = tables, np.ones(len(topics))
        self._amounts = tables.then(lambda table: fold_in(table, topics, rounds), "Placing all rows")

    def size(self) -> Array:
        return self._tables.sum(_size)

    def sweep(self, topics: Topics) -> tuple[Topics, float]:
        improved = Shelf[Array](len(self._tables))

        def shard(place: int) -> Totals:
            amounts = self._amounts[place] * self._scale.astype(f32)
            totals = swept(self._tables[place], topics, amounts)
            improved[place] = amounts
            return totals

        totals = sum_shards(shard, range(len(improved)), "A sweep of all rows", add=Totals.plus)
        better, score, self._scale = updated(topics, totals)
        self._amounts = improved
        return better, score

    def shares(self) -> Array:
        """Of each topic, summed over the rows."""
        return self._amounts.sum(lambda amounts: np.asarray(shares_of(amounts * self._scale).sum(axis=0)))
