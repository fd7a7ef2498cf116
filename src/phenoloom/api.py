"""The public functions. Options have the command line's names, with underscores; `--from` is `from_`.

`data` is a folder, a zip, a file, a database URL, `Records`, or Polars or pandas frames by table name.
"""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

lazy import polars as pl

from phenoloom.runtime.errors import InputError, suggestion
from phenoloom.settings.commands import COMMANDS, STUDIES
from phenoloom.settings.study_file import read_study, recorded, with_absolute_paths
lazy from phenoloom.cohorts.cohort import select
lazy from phenoloom.features.comorbidity import comorbidity as comorbidity_table
lazy from phenoloom.records.schema import TABLES
lazy from phenoloom.records.store import Records
lazy from phenoloom.runtime.shards import working
lazy from phenoloom.runtime.staging import protect_inputs
lazy from phenoloom.settings.study import LoadSettings
lazy from phenoloom.sources.convert import convert as write_converted
lazy from phenoloom.sources.draft import draft_mapping
lazy from phenoloom.sources.read import read as read_records
lazy from phenoloom.studies.comparison.steps import compare as compare_results
lazy from phenoloom.studies.discovery.demo import demo as run_demo
lazy from phenoloom.studies.discovery.steps import discover as run_discovery
lazy from phenoloom.studies.result import Result
lazy from phenoloom.studies.running import apply_model, run_study
lazy from phenoloom.studies.running import inspect as run_inspection
lazy from phenoloom.text.terms import terms_table

type Place = str | PathLike[str]


def _settings(command: str, options: dict[str, Any]) -> Any:
    return COMMANDS[command].settings().check(options)


def _study(name: str, data: Any, options: dict[str, Any]) -> Result:
    settings = _settings(name, options)
    return run_study(name, data, settings)


def _cohort(data: Any, settings: Any) -> Records:

    return select(read_records(data, settings), settings).records


def read(data: Any = None, **options: Any) -> Records:
    """Read a dataset once, for several studies. Frames may also be named: `read(patients=..., labs=...)`."""
    if data is None:
        data = {name: options.pop(name) for name in ("patients", *TABLES) if name in options}
    settings = LoadSettings.check(options)
    with working(settings):
        records = read_records(data, settings)
    return records if records is data else replace(records, read_with=recorded(settings))


def topics(data: Any, **options: Any) -> Result:
    """Find diseases that cluster beyond age and sex, and the patient subgroups that they make."""
    return _study("topics", data, options)


def journeys(data: Any, **options: Any) -> Result:
    """Turn hospital stays into vectors, cluster them, and predict death from their first hours."""
    return _study("journeys", data, options)


def signatures(data: Any, **options: Any) -> Result:
    """Find independent sources of disease, and attribute an outcome to them."""
    return _study("signatures", data, options)


def screen(data: Any, **options: Any) -> Result:
    """Detect a disease by clustering routine labs. `data` may also be one wide table."""
    return _study("screen", data, options)


def onset(data: Any, **options: Any) -> Result:
    """Predict a diagnosis years ahead, with and without notes."""
    return _study("onset", data, options)


def discover(data: Any, **options: Any) -> Result:
    """Run every study that the data supports. `studies={"topics": {"topics": 20}}` sets one's own options."""
    settings = _settings("discover", options)
    return run_discovery(data, settings)


def demo(out: Place = "demo", **options: Any) -> Result:
    """Simulate a population into `out/patients/simulated`, and write the results of all studies to `out`."""
    settings = _settings("demo", options)
    return run_demo(Path(out), settings)


def load(folder: Place) -> Result:
    """Open a saved result. Its patients folder may be absent."""
    return Result.load(Path(folder))


def _opened(result: Result | Place) -> Result:

    return Result.load(Path(result), patients=False) if isinstance(result, str | PathLike) else result


def apply(result: Result | Place, data: Any, **options: Any) -> Result:
    """Score new patients with a result's model, and validate it where they have outcomes."""
    settings = _settings("apply", options)
    result = _opened(result)
    with result.blamed_if_edited():
        return apply_model(result, data, settings)


def compare(first: Result | Place, second: Result | Place, **options: Any) -> Result:
    """Match the factors and subgroups of two results, from their public parts alone."""
    settings = _settings("compare", options)
    first, second = _opened(first), _opened(second)
    with first.blamed_if_edited(), second.blamed_if_edited():
        return compare_results(first, second, settings)


def inspect(data: Any, **options: Any) -> Result:
    """The data audit as a report, under disclosure control."""
    settings = _settings("inspect", options)
    return run_inspection(data, settings)


def run(study: Place, **options: Any) -> Result:
    """Run a study file. Options given here replace the file's, and `data` replaces its data."""
    path = Path(study)
    values = read_study(path)
    name = values.pop("study")
    known = ("discover", *STUDIES, "apply", "compare", "inspect")
    if name not in known:
        raise InputError(
            f"{path} names the study {name!r}, not one of {', '.join(known)}.{suggestion(name, known)}"
        )
    command, inputs = COMMANDS[name], []
    for key in command.inputs:
        given, written = options.pop(key, None), values.pop(key, None)
        if given is None and not isinstance(written, str):
            raise InputError(f'{path} does not say where its {key} is. Add a line such as: {key} = "folder"')
        inputs.append(given if given is not None else written if "://" in written else path.parent / written)
    values = with_absolute_paths(values, command.settings(), path.parent)
    result: Result = globals()[name](*inputs, **{**values, **options})
    return result


def init(folder: Place, **options: Any) -> Path:
    """Draft a dataset.toml for the tables in a folder, and return its path."""
    settings = _settings("init", options)
    return draft_mapping(Path(folder), settings.overwrite, settings)


def comorbidity(data: Any, **options: Any) -> pl.DataFrame:
    """One row for each patient: Elixhauser's count, Charlson's score, and a 0/1 column for each category."""
    settings = _settings("comorbidity", options)
    with working(settings):
        return comorbidity_table(_cohort(data, settings))


def terms(data: Any, **options: Any) -> pl.DataFrame:
    """The `terms` table of a dataset's notes."""
    settings = _settings("terms", options)
    with working(settings):
        return terms_table(_cohort(data, settings), settings)


def convert(data: Any, out: Place, **options: Any) -> Path:
    """Write the data as a store that studies open without parsing (valid MEDS), or in the plain layout."""
    settings = _settings("convert", options)
    protect_inputs(Path(out), data)
    with working(settings):
        write_converted(_cohort(data, settings), Path(out), settings.to, settings.overwrite)
    return Path(out)
