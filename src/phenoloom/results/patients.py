"""A result's patient-level tables."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from phenoloom.runtime.frames import Frames

HELD_BYTES = 16 << 20


class PatientTables(Mapping[str, pl.DataFrame]):
    """A large table stays in temporary files until it is asked for, so that saving it takes no memory."""

    def __init__(self, tables: Mapping[str, pl.DataFrame | Frames]) -> None:
        self._tables = dict(tables)
        for name, table in tables.items():
            if isinstance(table, Frames) and table.bytes() < HELD_BYTES:
                self[name]

    def __getitem__(self, name: str) -> pl.DataFrame:
        table = self._tables[name]
        if isinstance(table, Frames):
            table = self._tables[name] = pl.concat(table)
        return table

    def __contains__(self, name: object) -> bool:
        return name in self._tables

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def __repr__(self) -> str:
        return f"<Patient-level tables: {', '.join(self)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # A copy may outlive the files.


def parts(tables: Mapping[str, pl.DataFrame], name: str) -> Iterable[pl.DataFrame]:
    """A table, in pieces that fit in memory. All of a patient's rows are in one."""
    table = tables._tables[name] if isinstance(tables, PatientTables) else tables[name]
    return table if isinstance(table, Frames) else [table]


def write_parts(pieces: Iterable[pl.DataFrame], path: Path) -> None:
    tables = (piece.to_arrow() for piece in pieces)
    first = next(tables)
    with path.open("wb") as file, pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
