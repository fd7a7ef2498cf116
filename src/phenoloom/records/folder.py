"""The store as a folder: a MEDS dataset, with what MEDS has no place for under metadata/phenoloom/."""

import json
import zlib
from dataclasses import asdict, replace
from pathlib import Path

import polars as pl
from pydantic import BaseModel

from phenoloom.records.schema import EXTRA, LABELS, PATIENTS, Provenance
from phenoloom.records.store import Records
from phenoloom.runtime.errors import InputError

VERSION = 1
OWN = Path("metadata", "phenoloom")
MANIFEST = OWN / "store.json"
# Follow-up as the data gave it. `convert` writes it back, so that nothing derived passes for stated.
STATED = ("stated_start", "stated_end")


class _Manifest(BaseModel):
    provenance: Provenance
    checksums: list[int]


def shard_path(folder: Path, number: int) -> Path:
    return folder / "data" / f"{number}.parquet"


def folder_of(records: Records) -> Path:
    return records.files[0].parent.parent


def is_store(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def _checksum(path: Path) -> int:
    return zlib.crc32(path.read_bytes())


def save_metadata(
    folder: Path, shards: int, patients: pl.DataFrame, labels: pl.DataFrame, provenance: Provenance
) -> None:
    """Finish a store whose shards are written."""
    (folder / OWN).mkdir(parents=True)
    columns = [*PATIENTS, *STATED, *(name for name in patients.columns if name.startswith(EXTRA))]
    patients.select(columns).write_parquet(folder / OWN / "patients.parquet")
    labels.write_parquet(folder / OWN / "labels.parquet")
    manifest = {
        "version": VERSION,
        "provenance": asdict(replace(provenance, source=None)),
        "checksums": [_checksum(shard_path(folder, number)) for number in range(shards)],
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2), encoding="utf-8")


def stored_patients(folder: Path) -> pl.DataFrame:
    return pl.read_parquet(folder / OWN / "patients.parquet", glob=False)


def open_store(folder: Path, source: str | None, owner: object = None) -> Records:
    """Open a store without parsing its events."""
    damaged = f"The store {folder} is damaged: {{}}. Run `phenoloom convert` on the source data again."
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        if fields["version"] > VERSION:
            raise InputError(
                f"The store {folder} has format {fields['version']}, and this phenoloom reads up to "
                f"{VERSION}. Upgrade phenoloom, or convert the source data again."
            )
        manifest = _Manifest.model_validate(fields)
        patients = stored_patients(folder).drop(STATED)
        labels = pl.read_parquet(folder / OWN / "labels.parquet", glob=False)
    except InputError:
        raise
    except OSError, ValueError, LookupError, TypeError, RecursionError, pl.exceptions.PolarsError:
        raise InputError(damaged.format(f"a file in {OWN.as_posix()} is missing or cannot be read")) from None
    files = tuple(shard_path(folder.resolve(), number) for number in range(len(manifest.checksums)))
    if not (files and set(PATIENTS.items()) <= set(patients.schema.items()) and labels.schema == LABELS):
        raise InputError(damaged.format(f"a table in {OWN.as_posix()} has the wrong columns"))
    for path, checksum in zip(files, manifest.checksums, strict=True):
        if not path.is_file() or _checksum(path) != checksum:
            raise InputError(damaged.format(f"data/{path.name} is missing or has changed"))
    return Records(files, patients, labels, replace(manifest.provenance, source=source), owner=owner)
