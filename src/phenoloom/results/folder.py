"""A result's folder: everything in it but the report and its figures."""

import json
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

import polars as pl
import tomli_w

from phenoloom.results.data import ResultData
from phenoloom.results.draft import RESULT_FORMAT
from phenoloom.results.formats import column_types, damaged, read_csv, read_json, write_csv, write_json
from phenoloom.results.model import read_model, write_model
from phenoloom.results.patients import parts, write_parts
from phenoloom.runtime.errors import InputError
from phenoloom.settings.commands import COMMANDS
from phenoloom.settings.study_file import read_toml, study_text

_FILES = {"report.html", "summary.json", "study.toml", "names.toml", "tables", "figures", "model", "patients"}
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}
_SUMMARY = {
    **dict.fromkeys(("study", "command", "version"), str),
    **dict.fromkeys(("inputs", "settings", "cohort", "metrics", "left_out", "facts", "tables"), dict),
    "warnings": list,
}


def is_result(folder: Path) -> bool:
    """Whether a folder holds a result and nothing else, so that replacing it loses none of the user's work."""
    try:
        summary = json.loads((folder / "summary.json").read_bytes())
        ours = {f"tables/{name}.csv" for name in summary["tables"]}
        ours |= {f"patients/{name}.parquet" for name in summary["patient_tables"]} | {"patients/simulated"}
        studies = set(summary["metrics"]) if summary["command"] == "discover" else set()
    except OSError, ValueError, KeyError, TypeError:
        return False
    inside = [path for part in ("tables", "patients", "figures") for path in folder.glob(f"{part}/*")]
    return all(
        path.name in _FILES | _LITTER or (path.name in studies and is_result(path))
        for path in folder.iterdir()
    ) and all(
        f"{path.parent.name}/{path.name}" in ours or path.name in _LITTER or path.match("figures/*.svg")
        for path in inside
    )


def write_folder(result: ResultData, folder: Path) -> None:
    summary = dict(result.summary)
    types = {name: column_types(table) for name, table in result.tables.items()}
    contents = {"tables": types, "patient_tables": list(result.patients)}
    study = study_text(summary["command"], summary["inputs"], summary["settings"])
    (folder / "study.toml").write_text(study, encoding="utf-8")
    (folder / "tables").mkdir()
    for name, table in result.tables.items():
        write_csv(table, folder / "tables" / f"{name}.csv")
    write_json(
        folder / "summary.json", {**summary, **contents, "sha256": _digest(folder, summary | contents)}
    )
    if result.names:
        (folder / "names.toml").write_text(_names_text(result.names), encoding="utf-8")
    if result.model is not None:
        write_model(result.model, folder / "model")
    for name in result.patients:
        (folder / "patients").mkdir(exist_ok=True)
        write_parts(parts(result.patients, name), folder / "patients" / f"{name}.parquet")


def _digest(folder: Path, summary: Mapping[str, Any]) -> str:
    digest = sha256(json.dumps(summary).encode())
    for path in sorted(folder.glob("tables/*.csv")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def is_edited(folder: Path) -> bool:
    """Whether the summary or a table has changed since the result was saved."""
    summary = read_json(folder / "summary.json", RESULT_FORMAT)
    return bool(summary.pop("sha256", None) != _digest(folder, summary))


def read_folder(folder: Path, patients: bool = True) -> ResultData:
    path = folder / "summary.json"
    if not path.is_file():
        raise InputError(f"{folder} is not a result: it has no summary.json. Name the folder that -o named.")
    summary = read_json(path, RESULT_FORMAT)
    for key, kind in _SUMMARY.items():
        if not isinstance(summary.get(key), kind):
            raise damaged(path, f"it has no {key!r}")
    summary = {key: value for key, value in summary.items() if key not in ("patient_tables", "sha256")}
    if summary["study"] not in COMMANDS or not isinstance(summary["settings"].get("min_cell"), int):
        raise damaged(path, "it does not say which study it is of, with which settings")
    try:
        types = summary.pop("tables").items()
        tables = {name: read_csv(folder / "tables" / f"{name}.csv", columns) for name, columns in types}
    except KeyError, TypeError, AttributeError:
        raise damaged(path, "its list of tables cannot be read") from None
    return ResultData(
        summary,
        tables,
        _read_names(folder / "names.toml"),
        read_model(folder / "model") if (folder / "model").is_dir() else None,
        {file.stem: _read_patients(file) for file in sorted(folder.glob("patients/*.parquet")) if patients},
    )


def _read_patients(path: Path) -> pl.DataFrame:
    try:
        with path.open("rb") as file:
            return pl.read_parquet(file)
    except OSError, pl.exceptions.PolarsError:
        raise damaged(path, "it is not a Parquet file") from None


def _names_text(names: Mapping[str, Mapping[int, str]]) -> str:
    tables = {kind: {str(number): name for number, name in each.items()} for kind, each in names.items()}
    return "# Edit these names, then redraw the report with: phenoloom report FOLDER\n" + tomli_w.dumps(
        tables
    )


def _read_names(path: Path) -> dict[str, dict[int, str]]:
    if not path.exists():
        return {}
    names = read_toml(path)
    try:
        return {
            kind: {int(number): str(name) for number, name in each.items()} for kind, each in names.items()
        }
    except ValueError, AttributeError:
        raise InputError(f'{path} should hold lines such as 1 = "Heart failure" under [factor].') from None
