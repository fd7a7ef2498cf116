"""Events on their way into the store: written in the order they come, and read back by runs of patients."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from uuid import uuid4

import numpy as np
import polars as pl
import pyarrow as pa

from phenoloom.records.shard_file import ENTRY
from phenoloom.runtime.shards import blocks, map_shards

# Regrouping takes so many files at a time, and cuts their range of keys into as many.
FAN = 16
# It pays where each file would be read more often than this.
MOST_READS = 64
_KEY_BITS = 64


class Spill:
    """Each batch is one Arrow file, sorted by `key`, so that a run of keys is one slice of every file."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()  # A worker that starts late must not bring back a private folder that was removed.
        self.folder = folder
        self.rows: Counter[str] = Counter()
        self.filled: dict[str, set[str]] = defaultdict(set)  # the columns that hold any value
        # By table, and by equal ranges of keys, of which there is one until `regroup`.
        self._files: dict[str, list[list[Path]]] = {}
        self._entries: dict[Path, pl.Series] = {}  # for a file that numbered its codes in its own way

    def add(self, table: str, events: pl.DataFrame) -> None:
        """Keep a batch, which is in the order of its `key`."""
        if events.is_empty():
            return
        self._files.setdefault(table, [[]])[0].append(self._written(events))
        self.rows[table] += events.height
        self.filled[table].update(column.name for column in events if column.count())

    def absorb(self, other: Spill, entries: pl.Series | None) -> None:
        """Take over another's files. `entries` says what each ENTRY in them is here."""
        for table, (paths,) in other._files.items():
            self._files.setdefault(table, [[]])[0].extend(paths)
            self.filled[table] |= other.filled[table]
            self._entries |= {} if entries is None else dict.fromkeys(paths, entries)
        self.rows += other.rows

    def regroup(self, reads: int) -> None:
        """Prepare for so many reads of all keys between them. Each slicing every file would be quadratic."""
        for table in self._files:
            while len((ranges := self._files[table])[0]) > FAN // 2 and reads > MOST_READS * len(ranges):
                self._files[table] = self._narrower(ranges)
        paths = {path for ranges in self._files.values() for path in ranges[0]}
        self._entries = {path: entries for path, entries in self._entries.items() if path in paths}

    def read(self, table: str, first: int, last: int) -> pl.DataFrame:
        """The events whose key lies from `first` to `last`."""
        ranges = self._files[table]
        start, stop = (key * len(ranges) >> _KEY_BITS for key in (first, last))
        return self._between((path for paths in ranges[start : stop + 1] for path in paths), first, last)

    def _narrower(self, ranges: list[list[Path]]) -> list[list[Path]]:
        width, runs = (1 << _KEY_BITS) // (FAN * len(ranges)), blocks(len(ranges[0]), FAN)

        def merged(task: tuple[int, slice]) -> Path:
            place, run = task
            events = self._between(ranges[place // FAN][run], place * width, (place + 1) * width - 1)
            return self._written(events.sort("key"))

        tasks = [(place, run) for place in range(FAN * len(ranges)) for run in runs]
        paths = map_shards(merged, tasks, "Sorting")
        for path in (path for old in ranges for path in old):
            path.unlink()
        return [paths[each] for each in blocks(len(paths), len(runs))]

    def _between(self, paths: Iterable[Path], first: int, last: int) -> pl.DataFrame:
        parts = []
        for path in paths:
            events, entries = _slice(path, first, last), self._entries.get(path)
            parts.append(events if entries is None else events.with_columns(entries.gather(events[ENTRY])))
        return pl.concat(parts, how="diagonal", rechunk=True)

    def _written(self, events: pl.DataFrame) -> Path:
        path, rows = self.folder / uuid4().hex, max(1, events.height)
        # Without string views, a slice of rows is a slice of bytes.
        events.rechunk().write_ipc(path, compat_level=pl.CompatLevel.oldest(), record_batch_size=rows)
        return path


def _slice(path: Path, first: int, last: int) -> pl.DataFrame:
    with pa.memory_map(str(path)) as mapped:
        file = pa.ipc.open_file(mapped)
        if not file.num_record_batches:
            return pl.DataFrame(file.read_all())
        batch = file.get_batch(0)
        keys = np.from_dlpack(batch["key"])  # `to_numpy` would import pandas
        start, stop = np.searchsorted(keys, np.uint64(first)), np.searchsorted(keys, np.uint64(last), "right")
        # A copy, so that the file's pages leave memory.
        return pl.DataFrame(pa.concat_batches([batch.slice(start, stop - start)]))
