"""The audit's report."""

from dataclasses import replace

import polars as pl

from phenoloom.report.charts.categories import bars
from phenoloom.report.charts.curves import lines
from phenoloom.report.page import Block, Figure, Finding, Page, Section, Table
from phenoloom.report.wording import counted, listing
from phenoloom.results.data import ResultData
from phenoloom.studies.inspection.wording import MATCHES, TIME_KINDS
from phenoloom.studies.parts.audit import concerns_table

_COMMONEST = 15
_METHODS = (
    "Records were checked for rejected and duplicate rows, events before birth or after death, coverage by the "
    "Clinical Classifications Software, sentinel, impossible and outlying results, mixed units, variables that "
    "copy each other, and sudden changes over calendar time."
)


def page(result: ResultData) -> Page:
    sections = [_concerns(result), _contents(result), _diagnoses(result), _labs(result), _calendar(result)]
    return Page("What is in the data", _findings(result), sections, [_METHODS])


def _findings(result: ResultData) -> list[Finding]:
    patients = result.summary["cohort"]["patients"]
    who = "too few patients to count" if patients is None else counted(patients, "patient")
    contents = (
        result.tables["contents"].drop_nulls("rows").iter_rows(named=True)
        if "contents" in result.tables
        else []
    )
    events = listing(f"{table['rows']:,} rows of {table['table']}" for table in contents)
    holds = f"The records are of {who}{events and ', with ' + events}. {TIME_KINDS[result.summary['data']['time']]}"
    checks = result.tables["audit"].filter(level="warning")["check"].unique(maintain_order=True)
    if checks.is_empty():
        return [
            Finding(holds),
            Finding("The audit found nothing that should change a study's result.", "good"),
        ]
    return [Finding(holds), Finding(f"The audit found {listing(checks)}.", "caution")]


def _concerns(result: ResultData) -> Section | None:
    wrong = concerns_table(result, "What looks wrong", "Each can change a study's result.", "warning")
    tables = (
        wrong and replace(wrong, folded=True),  # the cautions have summed it up
        concerns_table(
            result, "Worth knowing", "What reading found is counted for the whole dataset.", "note"
        ),
    )
    return Section("Data audit", blocks) if (blocks := [table for table in tables if table]) else None


def _contents(result: ResultData) -> Section:
    people = result.tables["people"].select(Trait="trait", Level="level", Patients="patients")
    blocks: list[Block] = [Table("Patients", people, "A dash is a hidden count.", "people")]
    if "contents" in result.tables:
        contents = result.tables["contents"].select(Table="table", Rows="rows", Patients="patients")
        blocks.append(Table("Events", contents, "Patients are those with at least one row.", "contents"))
    return Section("Contents", blocks)


def _diagnoses(result: ResultData) -> Section | None:
    if "coverage" not in result.tables:
        return None
    coverage = result.tables["coverage"].select(
        Grouper=pl.col("grouper").str.to_uppercase(),
        System="system",
        Code=pl.col("match").replace(MATCHES),
        Rows="rows",
    )
    caption = "A stem is a code cut short, such as 250. A code with no group is a variable of its own."
    blocks: list[Block] = [Table("How diagnoses come by their groups", coverage, caption, "coverage")]
    commonest = result.tables["variables"].filter(table="diagnoses").drop_nulls("patients").head(_COMMONEST)
    if commonest.height:
        chart = bars(commonest, "label", "patients", "Patients", format=",d")
        caption = "Patients with the diagnosis at any time. tables/variables.csv lists all variables."
        blocks.insert(0, Figure("diagnoses", "The commonest diagnoses", chart, caption))
    return Section("Diagnoses", blocks)


def _labs(result: ResultData) -> Section | None:
    if "tests" not in result.tables or result.tables["tests"].is_empty():
        return None
    tests = result.tables["tests"].rename(lambda name: name.replace("_", " ").capitalize())
    caption = "Check each median against its unit. Quartiles are shown where enough patients had the test."
    return Section("Lab tests", [Table("Tests with numeric results", tests, caption, "tests")])


def _calendar(result: ResultData) -> Section | None:
    if "activity" not in result.tables or result.tables["activity"]["patients"].count() < 2:
        return None
    chart = lines(
        result.tables["activity"],
        "year",
        "patients",
        "Year",
        "Patients",
        panel="table",
        x_format="d",
        y_scale={"zero": True},
    )
    caption = (
        "Patients with a row in each quarter of their follow-up. A step or a hole usually marks a change in "
        "recording, and not in health. Quarters with few patients are left out."
    )
    return Section(
        "Over calendar time", [Figure("activity", "Patients seen in each quarter", chart, caption)]
    )
