"""A saved model: JSON and arrays. Loading one runs no code."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import file_digest
from pathlib import Path
from typing import Any

import numpy as np

from phenoloom.results.formats import damaged, read_json, write_json
from phenoloom.runtime.arrays import Array

MODEL_FORMAT = 1


@dataclass(frozen=True)
class SavedModel:
    """It may leave the hospital, so it holds no row, id, small count or single patient's value."""

    parameters: Mapping[str, Any]  # plain JSON values
    arrays: Mapping[str, Array] = field(default_factory=dict)  # of numbers

    def __post_init__(self) -> None:
        # A model in memory then behaves exactly as it will once saved and loaded.
        object.__setattr__(self, "parameters", json.loads(json.dumps(self.parameters)))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def write_model(model: SavedModel, folder: Path) -> None:
    folder.mkdir()
    (folder / "parameters.json").write_bytes(json.dumps(model.parameters).encode())
    with zipfile.ZipFile(folder / "arrays.npz", "w") as archive:
        for name, array in model.arrays.items():
            # `np.savez` would stamp each member with the time, and equal models would differ.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    files = {path.name: _digest(path) for path in sorted(folder.iterdir())}
    write_json(folder / "model.json", {"format": MODEL_FORMAT, "sha256": files})


def read_model(folder: Path) -> SavedModel:
    """The checksums stop a damaged file before it reaches NumPy, or changes a score."""
    files = read_json(folder / "model.json", MODEL_FORMAT).get("sha256")
    if not isinstance(files, dict) or not {"parameters.json", "arrays.npz"} <= set(files):
        raise damaged(folder / "model.json", "it does not list the model's files")
    present = {path.name: path for path in folder.iterdir() if path.is_file()}
    for name, digest in files.items():
        if name not in present or _digest(present[name]) != digest:
            raise damaged(folder / name, "it is missing, or has changed since it was saved")
    with np.load(folder / "arrays.npz", allow_pickle=False) as arrays:
        return SavedModel(json.loads(present["parameters.json"].read_bytes()), dict(arrays))
