"""What a study's package provides, and how it is found. Each loads only when it is used."""

from importlib import import_module
from typing import Any, Protocol, cast

from phenoloom.cohorts.cohort import Step
from phenoloom.records.store import Records
from phenoloom.report.page import Page
from phenoloom.results.data import ResultData
from phenoloom.results.draft import Draft
from phenoloom.settings.apply import ApplySettings


class Study(Protocol):
    # The event tables that it reads. Its report carries the audit's findings about them.
    TABLES: tuple[str, ...]

    def attrition(self, records: Records, settings: Any) -> tuple[Step, ...]:
        """The cohort that `run` would study."""

    def run(self, records: Records, settings: Any) -> Draft: ...

    def apply(self, result: ResultData, records: Records, settings: ApplySettings) -> Draft:
        """Score new patients from the result's public parts alone. The draft holds no model."""

    def page(self, result: ResultData) -> Page:
        """The report of a run, or of an application, from the result's public parts alone."""


def study(name: str) -> Study:
    return cast(Study, import_module(f"phenoloom.studies.{name}"))
