"""What every report has around its study's own sections: cautions, the cohort, methods and settings."""

from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module

import polars as pl

from phenoloom.report.charts.categories import bars
from phenoloom.report.page import Block, Figure, Finding, Page, Section, Table
from phenoloom.results.data import ResultData
from phenoloom.settings.commands import STUDIES
from phenoloom.settings.options import flag
from phenoloom.studies.parts.audit import audit_section
from phenoloom.studies.parts.prediction_report import PREDICTION_METHODS, PREDICTION_REFERENCES
from phenoloom.studies.parts.subgroups import SUBGROUP_REFERENCES
from phenoloom.studies.parts.tripod import tripod_table

_PACKAGES = {"discover": "discovery", "compare": "comparison", "inspect": "inspection"}


def own_page(result: ResultData, studies: Mapping[str, ResultData] | None = None) -> Page:
    if result.settings.get("dry_run"):
        return Page(f"The cohort for {result.study}", [Finding("This dry run fitted nothing.")], [])
    package = import_module(f"phenoloom.studies.{_PACKAGES.get(result.study, result.study)}")
    page: Page = package.page(result, studies) if result.study == "discover" else package.page(result)
    return page


def full_page(result: ResultData, studies: Mapping[str, ResultData]) -> Page:
    page = own_page(result, studies)
    # The front page has a section of its own for the studies that it left out.
    own = tuple(f"{name} left out." for name in STUDIES) if result.study == "discover" else ()
    cautions = [Finding(text, "caution") for text in result.warnings if not text.startswith(own)]
    sections = [
        Section("Cautions", cautions) if cautions else None,
        *page.sections,
        _cohort(result),
        audit_section(result) if result.study != "inspect" else None,
        _methods(result, page),
    ]
    return replace(page, sections=sections, about={**_about(result), **page.about})


def _about(result: ResultData) -> dict[str, str]:
    patients, data = result.summary["cohort"]["patients"], result.summary.get("data")
    about = {
        "Patients": None if patients is None else f"{patients:,}",
        "Data": data and data["format"],
        "Smallest count shown": str(result.settings["min_cell"]),
        "Version": result.summary["version"],
    }
    return {name: value for name, value in about.items() if value}


def _cohort(result: ResultData) -> Section | None:
    if "attrition" not in result.tables:
        return None
    attrition = result.tables["attrition"]
    rows = attrition.select(Rule="step", Patients="patients", Removed="removed")
    caption = "A count is hidden where a step removed so few patients that subtraction would show them."
    blocks: list[Block] = [Table("Patients left after each rule", rows, caption, "attrition")]
    if attrition["patients"].drop_nulls().n_unique() > 2:
        steps = attrition.with_columns(
            pl.format("{}. {}", pl.int_range(1, pl.len() + 1), "step").alias("step")
        )
        chart = bars(steps, "step", "patients", "Patients", format=",d")
        blocks.insert(
            0, Figure("attrition", "From the data to the cohort", chart, "The rules apply from the top.")
        )
    return Section("Who was studied", blocks)


def _methods(result: ResultData, page: Page) -> Section:
    software = (
        f"Analyses used phenoloom {result.summary['version']}. Counts under {result.settings['min_cell']}, and "
        "the figures that they could be worked out from, were suppressed."
    )
    chosen = {flag(name): value for name, value in result.settings.items() if value not in (None, {})}
    settings = pl.DataFrame({"Option": list(chosen), "Value": [str(value) for value in chosen.values()]})
    clustered, predicted = "subgroup_choice" in result.tables, "performance" in result.tables
    blocks: list[Block] = [*page.methods, *[PREDICTION_METHODS] * predicted, software]
    if references := [*page.references, *SUBGROUP_REFERENCES * clustered, *PREDICTION_REFERENCES * predicted]:
        blocks.append(Table("References", pl.DataFrame({"Reference": references})))
    if predicted:
        blocks.append(tripod_table(result.applied))
    blocks.append(Table("Settings", settings, "study.toml, beside this report, runs it again.", folded=True))
    return Section("Methods", blocks)
