"""A database's URL, with its password kept apart from all that is shown or stored."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from phenoloom.runtime.errors import InputError

# SQLAlchemy adds a driver's name to the scheme, and JDBC a prefix.
_SCHEME = re.compile(r"(?:jdbc:)?([a-z][a-z0-9]+)(?:\+\w+)?://", re.IGNORECASE)
_MISTYPED = re.compile(r"[^:/\\]{2}:.*@|\b(password|pwd)\s*=", re.IGNORECASE)
_SECRET = re.compile(r"(?<=[?&])((?:ssl)?password)=([^&]*)&?", re.IGNORECASE)
_SCHEMAS = re.compile(r"(?<=[?&])(?:schema|currentSchema)=([^&]*)&?")


@dataclass(frozen=True)
class DatabaseUrl:
    shown: str  # without passwords
    schemas: tuple[str, ...]
    path: Path | None = None  # of a DuckDB or SQLite file
    connection: str = field(default="", repr=False)  # for PostgreSQL's client
    secrets: tuple[str, ...] = field(default=(), repr=False)  # as they stand in `connection`


def parse_url(text: str) -> DatabaseUrl | None:
    """None where the text is no URL. No message quotes it."""
    start = _SCHEME.match(text := text.strip())
    if start is None:
        # Taken for a file's name, it would be quoted as one that does not exist.
        if _MISTYPED.search(text) and not Path(text).exists():
            raise InputError("The data is neither a file nor a URL. Write postgresql://user@host:5432/db.")
        return None
    scheme, rest = start[1].lower(), text[start.end() :]
    if scheme in ("postgresql", "postgres"):
        return _server(rest)
    if scheme not in ("duckdb", "sqlite") or not rest.startswith("/"):
        raise InputError(
            "The URL is none that phenoloom reads: postgresql://user@host/database, duckdb:///file or "
            "sqlite:///file. Export any other database to CSV or Parquet files."
        )
    name = unquote(rest.partition("?")[0])
    # SQLAlchemy counts the path from the third slash, and a file URL includes it.
    path = Path(name[1:]) if Path(name[1:]).exists() else Path(name)
    return DatabaseUrl(text, _schemas(rest), path)


def _schemas(text: str) -> tuple[str, ...]:
    return tuple(unquote(name) for names in _SCHEMAS.findall(text) for name in names.split(",") if name)


def _server(text: str) -> DatabaseUrl:
    secrets = {name.lower(): value for name, value in _SECRET.findall(text)}
    # People do not escape the @, / or # in a password, so the user's part runs to the last @.
    login, at, place = _SECRET.sub("", text).rstrip("?&").rpartition("@")
    user, colon, password = login.partition(":")
    if colon:
        secrets["password"] = password
    elif not at and re.match(r"[^\[/?,:]*:(?!\d*([/?,]|$))", place):
        raise InputError(
            "The URL has no host, or a port that is no number. Write postgresql://user@host:5432/db."
        )
    encoded = [f"{name}={_escaped(value)}" for name, value in secrets.items()]
    address, _, query = _SCHEMAS.sub("", place).partition("?")
    # A later setting wins, so the user may name another timeout.
    settings = "&".join(part for part in ("connect_timeout=10", *query.split("&"), *encoded) if part)
    return DatabaseUrl(
        shown=f"postgresql://{user}{at}{place}",
        schemas=_schemas(place),
        connection=f"postgresql://{_escaped(user)}{at}{address}?{settings}",
        secrets=tuple(encoded),
    )


def _escaped(text: str) -> str:
    """Escaped once, whether or not it was before. A % that starts no escape stands for itself."""
    return quote(unquote(text, errors="surrogateescape"), safe="", errors="surrogateescape")
