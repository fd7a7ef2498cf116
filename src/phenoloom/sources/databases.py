"""A DuckDB, SQLite or PostgreSQL database as an extract, whose tables are streamed as text and never written."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

import polars as pl

from phenoloom.runtime.errors import InputError, suggestion
from phenoloom.sources.binary_tables import Choose, picked
from phenoloom.sources.database_engines import DuckDB, Engine, PostgreSQL, SQLite, quoted
from phenoloom.sources.database_urls import DatabaseUrl
from phenoloom.sources.extract import DataFile, Extract
from phenoloom.sources.header import find_header

SUFFIXES = (".duckdb", ".ddb", ".sqlite", ".sqlite3", ".db", ".db3")


@dataclass(frozen=True)
class DatabaseTable(DataFile):
    """A table or view. Its name is `schema/table`, as if each schema were a folder."""

    engine: Engine = field(kw_only=True)
    sql_name: str = field(kw_only=True)
    distinct: bool = False  # the reader has no use for repeats, so the database need not send them

    def __str__(self) -> str:
        return f"{self.engine.name}, table {self.name.replace('/', '.')}"

    def batches(self, expected: Collection[str], choose: Choose) -> Iterator[pl.DataFrame]:
        columns = self.engine.columns(self.sql_name)
        header, skipped = columns, 0
        if expected and not find_header([columns], expected)[1]:
            # An import of a file that has only a header takes it for a row.
            first = [
                cell or "" for rows in self._select("SELECT", columns, "LIMIT 1") for cell in rows.row(0)
            ]
            if find_header([first], expected)[1]:
                header, skipped = first, 1
        chosen = choose(header)
        places = {name: at for at, name in enumerate(chosen)}
        yield picked(pl.DataFrame(schema=dict.fromkeys(chosen, pl.String)), places, 1)
        number = 1
        verb = "SELECT DISTINCT" if self.distinct and not skipped else "SELECT"
        for rows in self._select(verb, [columns[at] for at in chosen.values()]) if chosen else ():
            yield picked(rows[skipped:], places, number)
            number, skipped = number + rows.height - skipped, 0

    def _select(self, verb: str, columns: list[str], clause: str = "") -> Iterator[pl.DataFrame]:
        cells = ", ".join(
            f"{self.engine.as_text(self.sql_name, name)} AS c{at}" for at, name in enumerate(columns)
        )
        return (
            rows for rows in self.engine.query(f"{verb} {cells} FROM {self.sql_name} {clause}") if rows.height
        )


class Database(Extract):
    def __init__(self, engine: Engine, schemas: Collection[str] = ()) -> None:
        self.root = Path(engine.name)
        self.engine, self.schemas = engine, schemas

    @cached_property
    def files(self) -> list[DataFile]:
        found = sorted(self.engine.tables())
        known = {schema for schema, _ in found}
        for schema in set(self.schemas) - known:
            raise InputError(
                f"{self.engine.name} has no schema {schema!r} with tables that you may read."
                f"{suggestion(schema, known)}"
            )
        return [
            DatabaseTable(
                f"{schema}/{table}", Path, engine=self.engine, sql_name=f"{quoted(schema)}.{quoted(table)}"
            )
            for schema, table in found
            if schema in self.schemas or not self.schemas
        ]

    @cached_property
    def tables(self) -> list[DataFile]:
        return self.files

    def table(self, name: str, *, any_parts: bool = False) -> list[DataFile]:
        """A database does not split its tables: `person_2019` is a partition or a copy of `person`."""
        found = [table for table in self.tables if PurePosixPath(table.name).name.lower() == name]
        if len(found) > 1:
            first, second = (table.name.replace("/", ".") for table in found[:2])
            raise InputError(
                f"{self.engine.name} has both {first} and {second}. Name the schemas to read at the end of its "
                "URL, as in postgresql://user@host/db?schema=cdm,vocab or duckdb:///file.duckdb?schema=cdm."
            )
        return found


def _engine_of(path: Path, name: str) -> Engine | None:
    """By the file's first bytes, as both kinds are often called .db."""
    with path.open("rb") as file:
        head = file.read(16)
    if head.startswith(b"SQLite format 3"):
        return SQLite(name, path)
    return DuckDB(name, path) if head[8:12] == b"DUCK" else None


def database_at(url: DatabaseUrl) -> Database:
    if url.path is None:
        return Database(PostgreSQL(url), url.schemas)
    if not url.path.is_file():
        raise InputError(f"There is no file {url.path}. Check the name.")
    return Database(_engine_of(url.path, url.path.name) or _refuse(url.path.name), url.schemas)


def database_in(extract: Extract) -> Database | None:
    """The database file that an extract is, or holds."""
    # Windows keeps a folder's thumbnails in Thumbs.db.
    files = [file for file in extract.files if file.suffix in SUFFIXES and file.stem != "thumbs"]
    files = [] if isinstance(extract, Database) else files
    if len(files) > 1:
        raise InputError(
            f"{extract.root} holds the databases {files[0]} and {files[1]}. Name the one to read."
        )
    return Database(_engine_of(files[0].path, files[0].name) or _refuse(files[0].name)) if files else None


def _refuse(name: str) -> Engine:
    raise InputError(f"{name} is neither a DuckDB nor a SQLite database. If it is compressed, unpack it.")
