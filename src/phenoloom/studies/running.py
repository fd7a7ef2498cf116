"""Running a study, or applying its saved model: what happens around the study's own steps."""

from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from phenoloom.records.store import Records
from phenoloom.results.data import ResultData
from phenoloom.results.draft import Draft
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.progress import step
from phenoloom.runtime.shards import working
from phenoloom.settings.apply import ApplySettings
from phenoloom.settings.commands import STUDIES
from phenoloom.settings.reading import ReadSettings
from phenoloom.settings.study import StudySettings
from phenoloom.settings.tools import InspectSettings
from phenoloom.sources.read import read
from phenoloom.studies.parts.audit import add_audit
from phenoloom.studies.registry import study
from phenoloom.studies.result import Result
from phenoloom.vocab.versions import versions
lazy from phenoloom.studies import inspection

_LIBRARIES = ("lightgbm", "numba", "numpy", "polars", "scikit-learn", "scipy")


def finished(draft: Draft, command: str, **inputs: Path | None) -> ResultData:
    return draft.finish(command, {**{name: version(name) for name in _LIBRARIES}, **versions()}, **inputs)


def read_for(name: str, data: Any, settings: ReadSettings) -> Records:
    """A study that takes more than datasets, as screen takes one wide table, has a `read` of its own."""
    if not isinstance(data, Records):
        step("Reading the data")
    records: Records = getattr(study(name), "read", read)(data, settings)
    return records


def run_study(name: str, data: Any, settings: StudySettings) -> Result:
    with working(settings):
        records = read_for(name, data, settings)
        if settings.dry_run:
            draft = Draft(name, settings, records)
            draft.attrition(study(name).attrition(records, settings))
            return Result.of(finished(draft, name))
        draft = study(name).run(records, settings)
        add_audit(draft, records, study(name).TABLES)
        return Result.of(finished(draft, name))


def apply_model(result: Result, data: Any, settings: ApplySettings) -> Result:
    if result.model is None or result.study not in STUDIES:
        remedy = (
            f"Name one of its studies: {', '.join(result.studies)}."
            if result.studies
            else "Name a study's result."
        )
        raise InputError(f"This result of `{result.summary['command']}` holds no model to apply. {remedy}")
    with working(settings):
        records = read_for(result.study, data, settings)
        draft = study(result.study).apply(replace(result, patients={}), records, settings)
        draft.names = {**result.names, **draft.names}
        add_audit(draft, records, study(result.study).TABLES)
        return Result.of(finished(draft, "apply", result=result.folder))


def inspect(data: Any, settings: InspectSettings) -> Result:
    with working(settings):
        return Result.of(finished(inspection.run(read(data, settings), settings), "inspect"))
