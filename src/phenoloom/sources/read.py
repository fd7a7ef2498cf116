"""From whatever the user has to records: recognise the format, and load it."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from phenoloom.records.folder import is_store, open_store
from phenoloom.records.store import Records
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.staging import PrivateFolder
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources import fhir, mapped, meds, mimic, omop, plain, synthea
from phenoloom.sources.database_urls import parse_url
from phenoloom.sources.databases import database_at, database_in
from phenoloom.sources.extract import Extract, existing
from phenoloom.sources.feed import Dataset
from phenoloom.sources.loading import load
from phenoloom.sources.mapping_file import NAME, MappingFile, read_mapping

Data = str | os.PathLike[str] | Records | Mapping[str, Any]
_DOCUMENTS = ("", ".md", ".txt", ".pdf", ".html", ".docx")


def read(data: Data, settings: ReadSettings | None = None) -> Records:
    """Records from a folder, archive, file or database URL, or from frames by the name of their plain table."""
    settings = settings or ReadSettings()
    if isinstance(data, Records):
        return data
    if isinstance(data, Mapping):
        return load(plain.frames_dataset(data, settings), settings)
    if not isinstance(data, str | os.PathLike):
        raise InputError(
            f"The data is a {type(data).__name__}. Give a path, a database URL, or frames by table name, such as "
            '{"patients": people, "diagnoses": codes}.'
        )
    if url := parse_url(os.fspath(data)):
        return _read_extract(database_at(url), settings, url.shown)
    path = Path(os.path.expanduser(data))  # noqa: PTH111 (pathlib raises on an unknown user)
    if not os.fspath(data) or not path.exists():
        raise InputError(f"There is no file or folder {path}. Check the name.")
    if is_store(path):
        return open_store(path, str(path.resolve()))
    source = str(path.resolve())
    if path.suffix.lower() == ".toml" and path.is_file():
        path, settings = path.parent, settings.model_copy(update={"mapping": str(path)})
    with tempfile.TemporaryDirectory(prefix="phenoloom-", ignore_cleanup_errors=True) as scratch:
        extract = Extract(path, Path(scratch))
        if extract.stores and all(file.suffix in _DOCUMENTS for file in extract.files):
            return _copied_store(extract, source)
        return _read_extract(extract, settings, source)


def _copied_store(extract: Extract, source: str) -> Records:
    """A store that was zipped, or lies alone in a folder further down."""
    (home, files), *others = extract.stores.items()
    if others:
        raise InputError(f"{extract.root} holds the stores {home} and {others[0][0]}. Name the one to read.")
    folder = PrivateFolder()
    for file in files:
        if re.fullmatch(r"(\w+/)+\w+\.\w+", inner := file.name.removeprefix(home)):
            (folder.path / inner).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file.path, folder.path / inner)
    return open_store(folder.path, source, owner=folder)


def _read_extract(extract: Extract, settings: ReadSettings, source: str) -> Records:
    mapping = _mapping(extract, settings)
    if mapping:
        settings = _with_defaults(settings, mapping)
    if mapping and mapping.sections:
        tables = extract if extract.tables else database_in(extract) or extract
        return load(mapped.dataset(tables, mapping, settings), settings, source)
    dataset = _recognised(extract, settings)
    if mapping and mapping.time_kind:
        dataset = replace(dataset, time_kind=mapping.time_kind)
    return load(dataset, settings, source)


def _mapping(extract: Extract, settings: ReadSettings) -> MappingFile | None:
    if settings.mapping is not None:
        return read_mapping(existing(settings.mapping))
    # One that lies below other tables describes some other dataset.
    top = min((file.name.count("/") for file in extract.files), default=0)
    found = [file for file in extract.files if file.name.lower().split("/")[top:] == [NAME]]
    return read_mapping(found[0]) if len(found) == 1 else None


def _with_defaults(settings: ReadSettings, mapping: MappingFile) -> ReadSettings:
    """An option that the user changed wins over dataset.toml."""
    changed = settings.model_dump(include=set(ReadSettings.model_fields), exclude_defaults=True)
    return ReadSettings.check(mapping.options | changed)


def _recognised(extract: Extract, settings: ReadSettings) -> Dataset:
    for layout in (omop, meds, mimic, synthea):
        if layout.recognises(extract, settings):
            dataset: Dataset = layout.dataset(extract, settings)
            return dataset
    if plain.tables_in(extract, settings):
        return plain.dataset(extract, settings)
    if database := database_in(extract):
        return _recognised(database, settings)
    if fhir.recognises(extract, settings):
        return fhir.dataset(extract, settings)
    found = ", ".join(file.name for file in extract.files[:8]) or "no files"
    raise InputError(
        f"{extract.root} is in no layout that phenoloom knows; it holds {found}. Name its tables patients, "
        "visits, diagnoses, procedures, labs, medications, notes or terms, or describe them in a dataset.toml, "
        "which `phenoloom init FOLDER` drafts."
    )
