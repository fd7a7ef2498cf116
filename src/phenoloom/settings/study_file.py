"""Study files: a command, its inputs and its options, as TOML."""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from phenoloom.runtime.errors import InputError
from phenoloom.settings.commands import COMMANDS, STUDIES
from phenoloom.settings.options import Options, metavar
from phenoloom.settings.study import RunSettings

STUDY_FORMAT = 1


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML in UTF-8: {error}. Put text in quotes, and Windows paths in 'single' ones."
        ) from None


def with_absolute_paths(values: Mapping[str, Any], kind: type[Options], folder: Path) -> dict[str, Any]:
    """Resolve each option that names an existing file against a folder."""
    resolved = dict(values)
    for name, field in kind.model_fields.items():
        hint, value = metavar(field), values.get(name)
        if isinstance(value, str) and ("FILE" in hint or "CODES" in hint):
            with suppress(OSError, ValueError):  # A long list of codes is too long to be a file's name.
                if (folder / value).is_file():
                    resolved[name] = str((folder / value).resolve())
    if isinstance(studies := values.get("studies"), dict):  # `discover` holds each study's own options.
        resolved["studies"] = {
            name: with_absolute_paths(_by_option(own), COMMANDS[name].settings(), folder)
            if name in STUDIES and isinstance(own, dict)
            else own
            for name, own in studies.items()
        }
    return resolved


def _by_option(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name.replace("-", "_"): value for name, value in values.items()}


def recorded(settings: Options) -> dict[str, Any]:
    """Every option that bears on the result, defaults included, as a later release may change those."""
    values = settings.model_dump(mode="json", by_alias=True, exclude=set(RunSettings.model_fields))
    if not values.get("dry_run"):
        values.pop("dry_run", None)
    return with_absolute_paths(values, type(settings), Path())


def study_text(command: str, inputs: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    values = {"format": STUDY_FORMAT, "study": command, **inputs, **settings}
    header = "# Run this again with: phenoloom run study.toml -o OUT (add --data DATA for other data)\n"
    return header + tomli_w.dumps(_without_nulls(values))


def _without_nulls(values: Mapping[str, Any]) -> dict[str, Any]:
    """TOML has no null."""
    return {
        name: _without_nulls(value) if isinstance(value, dict) else value
        for name, value in values.items()
        if value is not None
    }


def read_study(path: Path) -> dict[str, Any]:
    """The file's values by option name, with `study` naming the command."""
    values = _by_option(read_toml(path))
    version = values.pop("format", STUDY_FORMAT)
    if version != STUDY_FORMAT:
        raise InputError(
            f"{path} has format {version!r}, and this phenoloom reads format {STUDY_FORMAT}. Upgrade phenoloom."
        )
    if not isinstance(values.get("study"), str):
        raise InputError(f'{path} does not say which study to run. Add a line such as: study = "topics"')
    return values
