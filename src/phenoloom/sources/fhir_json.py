"""FHIR resources from NDJSON files and bundles, and safe ways into their JSON."""

import io
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

from pydantic_core import from_json

from phenoloom.runtime.errors import InputError
from phenoloom.sources.archives import check_expansion, unpacking
from phenoloom.sources.decoding import encoding_of
from phenoloom.sources.extract import DataFile

Json: TypeAlias = dict[str, Any]

JSON_CHARACTERS = 256_000_000  # in a line of NDJSON, or in a bundle
JSON_DEPTH = 200  # the parser's own limit


def at(node: object, *path: str) -> Any:
    """What lies at a path, taking the first of each list on the way. None where the JSON has another shape."""
    for key in path:
        if type(node) is list:
            node = node[0] if node else None
        if type(node) is not dict:
            return None
        node = node.get(key)
    return node


def text(node: object, *path: str) -> str | None:
    """A string, number or truth value as text."""
    value = at(node, *path)
    if type(value) is str:
        return value
    return str(value).lower() if isinstance(value, int | float) else None


def objects(node: object, *path: str) -> list[Json]:
    """The objects at a path, whether it holds one or a list."""
    value = at(node, *path)
    return [item for item in (value if type(value) is list else [value]) if type(item) is dict]


class Entry(NamedTuple):
    resource: Json
    number: int  # of its line, or of its entry in a bundle
    url: str | None = None  # its fullUrl
    siblings: dict[str, Json] | None = None  # the resources of its bundle, by fullUrl


def entries(file: DataFile, encoding: str | None) -> Iterator[Entry]:
    """Every object in a file, with bundles unpacked."""
    for line, document in _documents(file, encoding):
        for resource in document if type(document) is list else [document]:
            yield from _unpacked(Entry(resource if type(resource) is dict else {}, line))


def _unpacked(entry: Entry) -> Iterator[Entry]:
    if entry.resource.get("resourceType") != "Bundle":
        yield entry
        return
    held = [
        (text(item, "fullUrl"), found)
        for item in objects(entry.resource, "entry")
        for found in objects(item, "resource")
    ]
    siblings = {url: resource for url, resource in held if url}
    for number, (url, resource) in enumerate(held, 1):
        yield from _unpacked(Entry(resource, number, url, siblings))


def _documents(file: DataFile, encoding: str | None) -> Iterator[tuple[int, object]]:
    """One for each line where the first line is whole JSON, and else the file as one. Suffixes do not tell."""
    lines = ((number, line) for number, line in enumerate(_lines(file, encoding), 1) if not line.isspace())
    first, head = next(lines, (0, ""))
    if not head:
        return
    try:
        yield first, from_json(head)
    except ValueError:
        parts, size = [], 0
        for number, line in chain([(first, head)], lines):
            parts.append(
                "\n" * (number - first - 1) + line
            )  # so that the parser counts lines as the file does
            first, size = number, _within_limit(file, size + len(line))
        yield 1, _parsed("".join(parts), str(file))
    for number, line in lines:
        yield number, _parsed(line, f"{file}, line {number}")


def _lines(file: DataFile, encoding: str | None) -> Iterator[str]:
    packed, unpacked = file.path.stat().st_size, 0
    with (
        unpacking(file.name),
        io.TextIOWrapper(file.open(), encoding or encoding_of(file), "replace") as stream,
    ):
        for line in iter(partial(stream.readline, JSON_CHARACTERS + 1), ""):
            unpacked += _within_limit(file, len(line))
            check_expansion(file.name, packed, unpacked)
            yield line.removeprefix("\ufeff") or "\n"


def _within_limit(file: DataFile, characters: int) -> int:
    if characters > JSON_CHARACTERS:
        raise InputError(
            f"{file} holds a resource or bundle longer than the limit of {JSON_CHARACTERS:,} characters. "
            "Split it, or export it as NDJSON."
        )
    return characters


def _parsed(document: str, where: str) -> object:
    try:
        return from_json(document)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise InputError(
                f"{where} is nested deeper than the limit of {JSON_DEPTH} levels. Mend or remove it."
            ) from None
        cause = str(error).replace("at line 1 column", "at column")
        raise InputError(f"{where} is not valid JSON ({cause}). Mend it, or export it again.") from None
