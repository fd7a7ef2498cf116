"""What is made of each shard, kept on disk between passes, so that only the shards at work are in memory."""

import operator
import pickle
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from uuid import uuid4

from phenoloom.runtime.shards import map_shards, sum_shards
from phenoloom.runtime.staging import PrivateFolder


class Shelf[T]:
    """A list of values, each in a private temporary file. Workers read and write their own places in it."""

    def __init__(self, places: int) -> None:
        self._folder, self._places = PrivateFolder(), places

    @staticmethod
    def of[S, R](function: Callable[[S], R], shards: Iterable[S], label: str | None = None) -> Shelf[R]:
        shelf = Shelf[R](len(items := list(shards)))
        shelf._fill(lambda shard: (function(shard), None), items, label)
        return shelf

    def _fill[S, R](
        self, function: Callable[[S], tuple[T, R]], shards: list[S], label: str | None
    ) -> list[R]:
        def put(numbered: tuple[int, S]) -> R:
            self[numbered[0]], other = function(numbered[1])
            return other

        return map_shards(put, enumerate(shards), label)

    def __len__(self) -> int:
        return self._places

    def _path(self, place: int) -> Path:
        return self._folder.path / str(place)

    def _read(self, path: Path) -> T:
        with path.open("rb") as file:
            value: T = pickle.load(file)
        return value

    def _write(self, path: Path, value: T) -> None:
        with path.open("wb") as file:
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)

    def __getitem__(self, place: int) -> T:
        return self._read(self._path(place))

    def __setitem__(self, place: int, value: T) -> None:
        # Whole or not at all: a task may run twice, and a worker may die in the middle of it.
        self._write(partial := self._folder.path / uuid4().hex, value)
        partial.replace(self._path(place))

    def __iter__(self) -> Iterator[T]:
        return (self[place] for place in range(len(self)))

    def bytes(self) -> int:
        return sum(self._path(place).stat().st_size for place in range(len(self)))

    def map[R](self, function: Callable[[T], R], label: str | None = None) -> list[R]:
        return map_shards(lambda place: function(self[place]), range(len(self)), label)

    def sum[R](
        self, function: Callable[[T], R], label: str | None = None, add: Callable[[R, R], R] = operator.add
    ) -> R:
        return sum_shards(lambda place: function(self[place]), range(len(self)), label, add=add)

    def then[R](self, function: Callable[[T], R], label: str | None = None) -> Shelf[R]:
        """`map`, onto another shelf."""
        return Shelf.of(lambda place: function(self[place]), range(len(self)), label)
