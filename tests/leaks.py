"""Searches the part of a result that may leave the hospital for what must not."""

import json
import re

import numpy as np
import polars as pl

COUNTS = re.compile(
    r"(^|_)(patients|stays|deaths|cases|controls|at_risk|censored|events|rows|count|n|removed|members)$"
)
DATE = re.compile(r"\b(1[89]|2[0-2])\d\d-[01]\d-[0-3]\d\b")


def public_files(folder):
    return [
        path
        for path in folder.rglob("*")
        if path.is_file() and "patients" not in path.relative_to(folder).parts
    ]


def _small_counts(value, min_cell, name=""):
    if isinstance(value, dict):
        return [found for key, item in value.items() for found in _small_counts(item, min_cell, key)]
    if isinstance(value, list):
        return [found for item in value for found in _small_counts(item, min_cell, name)]
    is_count = type(value) is int and COUNTS.search(name) and not name.startswith(("min_", "max_"))
    return [f"{name} = {value}"] if is_count and 0 < value < min_cell else []


def leaks(folder, secrets=(), min_cell=11):
    """What was found, as sentences. `secrets` are ids, names and note text, long enough not to match by chance."""
    secrets = set(secrets)
    phrases = {secret for secret in secrets if not re.fullmatch(r"[\w-]+", secret)}
    found = []
    for path in public_files(folder):
        name = path.relative_to(folder)
        if path.suffix == ".npz":
            with np.load(path, allow_pickle=False) as arrays:
                found += [
                    f"{name}: {key} holds text" for key in arrays if arrays[key].dtype.kind not in "biuf"
                ]
            continue
        text = path.read_text(encoding="utf-8")
        words = set(re.findall(r"(?<![\w.-])[\w-]+", text))
        found += [
            f"{name} holds {secret!r}" for secret in secrets & words | {p for p in phrases if p in text}
        ]
        found += [f"{name} holds the date {match.group()}" for match in DATE.finditer(text)]
        for match in re.finditer(
            r"(?<![\d,.])(?<!than )(?<!least )(?<!under )(\d+) (patients?|stays?|deaths?|cases?)\b", text
        ):
            if 0 < int(match[1]) < min_cell:
                found.append(f"{name} says {match.group()!r}")
        if path.suffix == ".csv":
            table = pl.read_csv(path, infer_schema_length=None, glob=False).to_dict(as_series=False)
            found += [f"{name}: {each}" for each in _small_counts(table, min_cell)]
        elif path.suffix == ".json":
            found += [f"{name}: {each}" for each in _small_counts(json.loads(text), min_cell)]
    return found
