"""The audit for the user's own eyes, as JSON and in the terminal. It hides nothing."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import polars as pl

from phenoloom.audit.checks import audit
from phenoloom.cohorts.cohort import select
from phenoloom.records.schema import TABLES, RowCount
from phenoloom.records.store import Records
from phenoloom.settings.tools import InspectSettings
from phenoloom.studies.inspection.wording import MATCHES, TIME_KINDS

# The terminal shows this many findings of one check.
_SHOWN = 12


def _records(frame: pl.DataFrame | None) -> list[dict[str, Any]]:
    return [] if frame is None else frame.to_dicts()


def _counts(counts: Iterable[RowCount]) -> list[dict[str, Any]]:
    return [{"table": count.table, "reason": count.reason, "rows": count.rows} for count in counts]


def overview(records: Records, settings: InspectSettings) -> dict[str, Any]:
    """`rejected` and `noticed` describe the whole dataset; the rest, the cohort."""
    cohort = select(records, settings)
    found, provenance = audit(cohort.records), records.provenance
    tables = {table["table"]: table for table in _records(found.tables)}
    return {
        "format": provenance.format,
        "time": provenance.time_kind,
        "patients": len(cohort.records),
        "deaths": cohort.records.patients["death"].count(),
        "events": {table: tables.get(table, {}).get("rows", 0) for table in TABLES},
        "patients_with": {table: tables.get(table, {}).get("patients", 0) for table in TABLES},
        "rejected": _counts(provenance.rejected),
        "noticed": _counts(provenance.noticed),
        "attrition": [{"step": rule, "patients": patients} for rule, patients in cohort.attrition],
        "coverage": _records(found.coverage),
        "findings": [
            {
                "level": "warning" if concern.warning else "note",
                "check": concern.check,
                "table": concern.table,
                "variables": list(concern.variables),
                "rows": concern.rows,
                "message": concern.message,
                "values": concern.detail or None,
            }
            for concern in found.concerns
        ],
    }


def terminal_text(overview: Mapping[str, Any]) -> str:
    lines = [*_contents(overview), *_coverage(overview)]
    for level, heading in (("warning", "What looks wrong"), ("note", "Worth knowing")):
        findings = [finding for finding in overview["findings"] if finding["level"] == level]
        if findings or level == "warning":
            lines += ["", heading, *(list(_findings(findings)) or ["  Nothing."])]
    # A name from the data must not move the terminal's cursor.
    return "\n".join("".join(letter if letter.isprintable() else " " for letter in line) for line in lines)


def _contents(overview: Mapping[str, Any]) -> Iterator[str]:
    yield f"Format: {overview['format']}. {TIME_KINDS[overview['time']]}"
    if len(overview["attrition"]) > 1:
        yield from (f"{step['patients']:>12,}  {step['step']}" for step in overview["attrition"])
    yield f"Patients: {overview['patients']:,}. Deaths: {overview['deaths']:,}."
    yield ""
    yield f"{'Table':<14}{'Rows':>12}{'Patients':>12}"
    for table, rows in overview["events"].items():
        if rows:
            yield f"{table:<14}{rows:>12,}{overview['patients_with'][table]:>12,}"


def _coverage(overview: Mapping[str, Any]) -> Iterator[str]:
    if ccs := [row for row in overview["coverage"] if row["grouper"] == "ccs"]:
        yield from ("", "Diagnoses and CCS")
    for row in ccs:
        share = row["rows"] / overview["events"]["diagnoses"]
        yield f"{row['rows']:>12,}{share:>7.1%}  {row['system']}: {MATCHES[row['match']].lower()}"


def _findings(findings: list[dict[str, Any]]) -> Iterator[str]:
    for check in dict.fromkeys(finding["check"] for finding in findings):
        alike = [finding for finding in findings if finding["check"] == check]
        for finding in alike[:_SHOWN]:
            rows = "" if finding["rows"] is None else f"{finding['rows']:,}"
            yield f"{rows:>12}  {finding['message']}" + (
                f" Seen: {finding['values']}." if finding["values"] else ""
            )
        if len(alike) > _SHOWN:
            yield f"{'':>12}  ... and {len(alike) - _SHOWN:,} more ({check}); --json lists all."
