"""A table that may be too long for memory, as a frame for each shard."""

from collections.abc import Callable, Iterable
from pathlib import Path

import polars as pl

from phenoloom.runtime.shards import map_shards
from phenoloom.runtime.shelf import Shelf


class Frames(Shelf[pl.DataFrame]):
    """All frames have the same columns."""

    @staticmethod
    def made[S](
        function: Callable[[S], pl.DataFrame], shards: Iterable[S], label: str | None = None
    ) -> Frames:
        return Frames.beside(lambda shard: (function(shard), None), shards, label)[0]

    @staticmethod
    def beside[S, R](
        function: Callable[[S], tuple[pl.DataFrame, R]], shards: Iterable[S], label: str | None = None
    ) -> tuple[Frames, list[R]]:
        """From a function that also has something small to return."""
        frames = Frames(len(items := list(shards)))
        return frames, frames._fill(function, items, label)

    def _read(self, path: Path) -> pl.DataFrame:
        return pl.read_parquet(path, glob=False)

    def _write(self, path: Path, value: pl.DataFrame) -> None:
        value.write_parquet(path, compression="lz4", statistics=False)

    @property
    def columns(self) -> list[str]:
        return pl.scan_parquet(self._path(0), glob=False).collect_schema().names()

    def changed(self, function: Callable[[pl.DataFrame], pl.DataFrame], label: str | None = None) -> Frames:
        return Frames.made(lambda place: function(self[place]), range(len(self)), label)

    def gather(self, query: Callable[[pl.LazyFrame], pl.LazyFrame]) -> pl.DataFrame:
        """What a query makes of each frame, stacked. Only the columns that it needs are read."""

        def answer(place: int) -> pl.DataFrame:
            return query(pl.scan_parquet(self._path(place), glob=False)).collect()

        return pl.concat(map_shards(answer, range(len(self))), rechunk=True)

    def first(self, rows: int, chosen: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
        """The first of the rows that a function chooses."""
        parts = []
        for frame in self:
            parts.append(chosen(frame).head(rows))
            if not (rows := rows - parts[-1].height):
                break
        return pl.concat(parts, rechunk=True)
