"""What differs between DuckDB, SQLite and PostgreSQL. Each query has its own read-only connection."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from phenoloom.runtime.errors import InputError
from phenoloom.sources.binary_tables import BATCH_ROWS
from phenoloom.sources.database_urls import DatabaseUrl

# A batch may hold long notes.
_ROWS = BATCH_ROWS // 5


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _unreadable(name: str, error: object, remedy: str) -> InputError:
    cause = " ".join(str(error).split())[:300]
    return InputError(f"{name} cannot be read ({cause}). {remedy}")


class Engine(ABC):
    name: str  # for messages
    _CATALOGUE = "SELECT table_schema, table_name FROM information_schema.tables"

    @abstractmethod
    def _cursor(self) -> AbstractContextManager[Any]:
        """A DB-API cursor. The database's errors become the user's while it is open."""

    @abstractmethod
    def _frames(self, cursor: Any, sql: str) -> Iterator[pl.DataFrame]:
        """The rows of a query whose columns are all text."""

    def query(self, sql: str) -> Iterator[pl.DataFrame]:
        with self._cursor() as cursor:
            yield from self._frames(cursor, sql)

    def tables(self) -> list[tuple[str, str]]:
        """The schema and name of each table and view."""
        return [(schema, name) for rows in self.query(self._CATALOGUE) for schema, name in rows.rows()]

    def columns(self, table: str) -> list[str]:
        with self._cursor() as cursor:
            cursor.execute(f"SELECT * FROM {table} LIMIT 0")
            return [column[0] for column in cursor.description]

    def as_text(self, table: str, column: str) -> str:
        """The SQL that gives a column as text."""
        text = f"CAST({quoted(column)} AS TEXT)"
        if "end" in column.lower():
            return f"CASE {text} WHEN 'infinity' THEN '9999-12-31' ELSE {text} END"
        return text


@dataclass(frozen=True)
class DuckDB(Engine):
    name: str
    path: Path

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        import duckdb

        # Left to itself DuckDB downloads extensions, lets a view read any file or URL, takes most of the
        # memory, and spills into a folder beside the input.
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "max_temp_directory_size": "0B",
            "enable_external_access": False,
            "memory_limit": "1GB",
        }
        try:
            with duckdb.connect(self.path, read_only=True, config=config) as connection:
                connection.execute("SET TimeZone = 'UTC'")
                yield connection
        except (duckdb.Error, OSError) as error:
            remedy = "Close any program that has it open, or export its tables again."
            raise _unreadable(self.name, error, remedy) from None

    def _frames(self, cursor: Any, sql: str) -> Iterator[pl.DataFrame]:
        return map(pl.DataFrame, cursor.sql(sql).to_arrow_reader(_ROWS))


@dataclass(frozen=True)
class SQLite(Engine):
    name: str
    path: Path
    _CATALOGUE = "SELECT 'main', name FROM sqlite_master WHERE type IN ('table', 'view')"

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        # Even a read-only connection leaves journal files beside the input, unless it is called immutable.
        journalled = any(Path(f"{self.path}-{kind}").exists() for kind in ("wal", "journal"))
        # SQLite refuses a host in the URL, so a Windows share has to be part of the path.
        uri = self.path.resolve().as_uri()
        uri = uri if uri.startswith("file:///") else uri.replace("file://", "file:////")
        try:
            with closing(
                sqlite3.connect(f"{uri}?mode=ro&immutable={int(not journalled)}", uri=True)
            ) as connection:
                yield connection.cursor()
        except sqlite3.Error as error:
            raise _unreadable(self.name, error, "Copy or export it again.") from None

    def _frames(self, cursor: Any, sql: str) -> Iterator[pl.DataFrame]:
        cursor.execute(sql)
        schema = {column[0]: pl.String for column in cursor.description}
        while rows := cursor.fetchmany(_ROWS):
            yield pl.DataFrame(rows, schema, orient="row")

    def as_text(self, table: str, column: str) -> str:
        """SQLite has no type for dates. OHDSI's tools store them as seconds since 1970."""
        cell = quoted(column)
        if column.lower().endswith(("date", "datetime")):
            # No other way of writing a date as a number lies between these sizes.
            seconds = f"typeof({cell}) IN ('integer', 'real') AND abs({cell}) BETWEEN 1e8 AND 1e10"
            if any(rows.height for rows in self.query(f"SELECT '' FROM {table} WHERE {seconds} LIMIT 1")):
                return f"coalesce(datetime({cell}, 'unixepoch'), CAST({cell} AS TEXT))"
        return f"CAST({cell} AS TEXT)"


@dataclass(frozen=True)
class PostgreSQL(Engine):
    url: DatabaseUrl
    # The standard's catalogue leaves out materialised views.
    _CATALOGUE = (
        "SELECT nspname::text, relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
        "WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^(pg_|information_schema$)' "
        "AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')"
    )

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.url.shown

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        try:
            from adbc_driver_postgresql import dbapi
        except ImportError:
            raise InputError(
                "PostgreSQL needs its driver. Install phenoloom with its `postgres` extra."
            ) from None
        try:
            with (
                dbapi.connect(self.url.connection, autocommit=True) as connection,
                connection.cursor() as cursor,
            ):
                cursor.executescript(
                    "SET default_transaction_read_only = on; SET DateStyle = ISO; SET TimeZone = 'UTC'; "
                    "SET client_encoding = 'UTF8'"
                )
                yield cursor
        except (dbapi.Error, OSError) as error:
            cause = str(error).rpartition("Failed to connect: ")[2]
            for secret in self.url.secrets:  # the client quotes a URL that it cannot parse
                cause = cause.replace(secret, "")
            remedy = "Check the host, database, user and password, and that the user may read its tables."
            raise _unreadable(self.name, cause, remedy) from None

    def _frames(self, cursor: Any, sql: str) -> Iterator[pl.DataFrame]:
        cursor.execute(sql)
        return map(pl.DataFrame, cursor.fetch_record_batch())
