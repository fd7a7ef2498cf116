"""FHIR resources from NDJSON files and bundles, and safe ways into their JSON."""

import io
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from pydantic_core import from_json

from phenoloom.runtime.errors import InputError
from phenoloom.sources.archives import unpacking
from phenoloom.sources.decoding import encoding_of, not_text
from phenoloom.sources.extract import DataFile

type Json = dict[str, Any]

JSON_CHARACTERS = 256_000_000  # in a line of NDJSON, or in a bundle
JSON_DEPTH = 200  # the parser's own limit
NDJSON = (".ndjson", ".jsonl")
_BLOCK = 1 << 20


def at(node: object, *path: str) -> Any:
    """What lies at a path, taking the first of each list on the way. None where the JSON has another shape."""
    for key in path:
        if type(node) is list:
            node = node[0] if node else None
        if type(node) is not dict:
            return None
        node = node.get(key)
    return node


def text(node: Any, key: str, *further: str) -> str | None:
    """A string, number or truth value as text. Most of the time of reading FHIR is spent here."""
    value = node.get(key) if type(node) is dict else at(node, key)
    if further and value is not None:
        value = at(value, *further)
    if value is None or type(value) is str:
        return value
    return str(value).lower() if isinstance(value, int | float) else None


def objects(node: Any, key: str) -> list[Json]:
    """The objects in an element, whether it holds one or a list."""
    value = node.get(key) if type(node) is dict else at(node, key)
    if type(value) is list:
        return [item for item in value if type(item) is dict]
    return [value] if type(value) is dict else []


class Entry(NamedTuple):
    resource: Json
    number: int  # of its line, or of its entry in a bundle
    url: str | None = None  # its fullUrl
    siblings: dict[str, Json] | None = None  # the resources of its bundle, by fullUrl


def entries(file: DataFile, encoding: str | None) -> Iterator[Entry]:
    """Every object in a file, with bundles unpacked."""
    for line, document in _documents(file, encoding):
        if type(document) is dict and document.get("resourceType") != "Bundle":
            yield Entry(document, line)
            continue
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
    blocks = _blocks(file, encoding)
    head = ""
    for block in blocks:
        head += block
        if head.strip():
            break
    first = head.lstrip().partition("\n")[0]
    if "\n" in head.strip() and _runs_on(first, file):
        parts, size = [head], len(head)
        for block in blocks:
            parts.append(block)
            size = _within_limit(file, size + len(block))
        yield 1, _parsed("".join(parts), file)
        return
    lines = (line for block in chain([head], blocks) for line in block.removesuffix("\n").split("\n"))
    for number, line in enumerate(lines, 1):
        if line and not line.isspace():
            yield number, _parsed(line, file, number)


def _runs_on(line: str, file: DataFile) -> bool:
    """Whether a file's first line only opens a document. In NDJSON, one that holds more was cut short."""
    if line.rstrip() in ("{", "[", "[{"):
        return True
    if file.suffix in NDJSON:
        return False
    try:
        from_json(line)
    except ValueError:
        return True
    return False


def _blocks(file: DataFile, encoding: str | None) -> Iterator[str]:
    """The file's text, in runs of whole lines."""
    unpacked, encoding = 0, encoding or encoding_of(file)
    with unpacking(file.name), io.TextIOWrapper(file.open(), encoding) as stream:
        try:
            while block := stream.read(_BLOCK):
                parts, size = [block], len(block)
                while not parts[-1].endswith("\n") and (rest := stream.readline(_BLOCK)):
                    parts.append(rest)
                    size = _within_limit(file, size + len(rest))
                    file.check_size(unpacked + size)
                unpacked += size
                file.check_size(unpacked)
                yield "".join(parts).removeprefix("\ufeff") or "\n"
        except UnicodeError:
            raise not_text(file) from None


def _within_limit(file: DataFile, characters: int) -> int:
    if characters > JSON_CHARACTERS:
        raise InputError(
            f"{file} holds a resource or bundle longer than the limit of {JSON_CHARACTERS:,} characters. "
            "Split it, or export it as NDJSON."
        )
    return characters


def _parsed(document: str, file: DataFile, line: int | None = None) -> object:
    try:
        return from_json(document)
    except ValueError as error:
        where = file if line is None else f"{file}, line {line}"
        if "recursion limit" in str(error):
            raise InputError(
                f"{where} is nested deeper than the limit of {JSON_DEPTH} levels. Mend or remove it."
            ) from None
        cause = str(error).replace("at line 1 column", "at column")
        raise InputError(f"{where} is not valid JSON ({cause}). Mend it, or export it again.") from None
