"""Events on their way into the store: written in the order they come, and read back by runs of patients."""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from phenoloom.records.shard_file import ENTRY


class Spill:
    """Each batch is one Arrow file, sorted by `key`, so that a run of keys is one slice of every file."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.folder = folder
        self.files: dict[str, list[Path]] = defaultdict(list)
        self.rows: Counter[str] = Counter()
        self.filled: dict[str, set[str]] = defaultdict(set)  # the columns that hold any value
        self._entries: dict[Path, pl.Series] = {}  # for a file that numbered its codes in its own way

    def add(self, table: str, events: pl.DataFrame) -> None:
        """Keep a batch, which is in the order of its `key`."""
        if events.is_empty():
            return
        path = self.folder / f"{table}-{len(self.files[table])}.arrow"
        # Without string views, a slice of rows is a slice of bytes.
        events.rechunk().write_ipc(
            path, compat_level=pl.CompatLevel.oldest(), record_batch_size=events.height
        )
        self.files[table].append(path)
        self.rows[table] += events.height
        self.filled[table].update(column.name for column in events if column.count())

    def absorb(self, other: "Spill", entries: pl.Series | None) -> None:
        """Take over another's files. `entries` says what each ENTRY in them is here."""
        for table, paths in other.files.items():
            self.files[table] += paths
            self.filled[table] |= other.filled[table]
            self._entries |= {} if entries is None else dict.fromkeys(paths, entries)
        self.rows += other.rows

    def read(self, table: str, first: int, last: int) -> pl.DataFrame:
        """The events whose key lies from `first` to `last`."""
        parts = []
        for path in self.files[table]:
            events, entries = _slice(path, first, last), self._entries.get(path)
            parts.append(events if entries is None else events.with_columns(entries.gather(events[ENTRY])))
        return pl.concat(parts, how="diagonal", rechunk=True)


def _slice(path: Path, first: int, last: int) -> pl.DataFrame:
    with pa.memory_map(str(path)) as mapped:
        batch = pa.ipc.open_file(mapped).get_batch(0)
        keys = np.from_dlpack(batch["key"])  # `to_numpy` would import pandas
        start, stop = np.searchsorted(keys, np.uint64(first)), np.searchsorted(keys, np.uint64(last), "right")
        # A copy, so that the file's pages leave memory.
        return pl.DataFrame(pa.concat_batches([batch.slice(start, stop - start)]))
