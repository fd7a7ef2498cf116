"""The data audit's findings in a result: under disclosure control, and in a study's cautions and report."""

from collections.abc import Collection, Sequence

import polars as pl

from phenoloom.audit.checks import audit
from phenoloom.audit.concerns import Concern
from phenoloom.records.store import Records
from phenoloom.report.page import Section, Table
from phenoloom.results.data import ResultData
from phenoloom.results.draft import Draft
from phenoloom.runtime.progress import step
from phenoloom.studies.parts.wording import some

_COLUMNS = {
    "level": pl.String,
    "check": pl.String,
    "table": pl.String,
    "finding": pl.String,
    "rows": pl.Int64,
}
_NAMED = 4
_LEFT_OUT = "A study that fits the values themselves treats these as missing."
# What a check's findings mean for a study, and what to do about them.
_ADVICE = {
    "sentinel values": _LEFT_OUT,
    "impossible values": _LEFT_OUT,
    "wild values": _LEFT_OUT,
    "mixed units": "Give each row its unit, so that they are converted or kept apart.",
    "copied variables": "A copy counts twice, and can make a factor by itself: check the extract.",
    "jumps over time": "Factors may follow the calendar: --from and --until keep one period.",
}


def publish_concerns(draft: Draft, concerns: Sequence[Concern]) -> list[Concern]:
    """Publish `audit`, and return the concerns in it: those that name no variable of only a few patients."""
    public = [each for each in concerns if each.patients is None or each.patients >= draft.min_cell]
    rows = [("warning" if c.warning else "note", c.check, c.table, c.message, c.rows) for c in public]
    draft.table("audit", pl.DataFrame(rows, schema=_COLUMNS, orient="row"))
    return public


def cautions(concerns: Sequence[Concern], draft: Draft) -> list[str]:
    """One short paragraph for each check that gave a warning."""
    by_check: dict[str, list[Concern]] = {}
    for concern in concerns:
        if concern.warning:
            by_check.setdefault(concern.check, []).append(concern)
    return [
        f"{_summary(check, found, draft)} {_ADVICE.get(check, '')}".strip()
        for check, found in by_check.items()
    ]


def _summary(check: str, found: Sequence[Concern], draft: Draft) -> str:
    if len(found) > 2 and all(len(concern.variables) == 1 for concern in found):
        names = list(dict.fromkeys(concern.variables[0] for concern in found))
        return f"The data has {check} in {some(names, _NAMED)}."
    sentences = [_with_count(concern, draft) for concern in found[:_NAMED]]
    return " ".join([*sentences, "The data audit lists more."] if len(found) > _NAMED else sentences)


def _with_count(concern: Concern, draft: Draft) -> str:
    if concern.rows is None:
        return concern.message
    return f"{concern.message[:-1]} (rows: {draft.count(concern.rows)})."


def add_audit(draft: Draft, records: Records, tables: Collection[str]) -> None:
    """Audit the tables that a study read, and make the warnings its own."""
    step("Checking the data")
    for caution in cautions(publish_concerns(draft, audit(records, tables).concerns), draft):
        draft.warn(caution)


def concerns_table(result: ResultData, title: str, caption: str, level: str | None = None) -> Table | None:
    rows = result.tables["audit"] if level is None else result.tables["audit"].filter(level=level)
    shown = rows.select(Level="level", Check="check", Finding="finding", Rows="rows")
    caption += " A dash is a hidden count, or a finding that is not a count."
    return (
        Table(title, shown if level is None else shown.drop("Level"), caption, "audit")
        if rows.height
        else None
    )


def audit_section(result: ResultData) -> Section | None:
    if "audit" not in result.tables:
        return None
    caption = (
        "For all patients in the data, and the tables that this study reads. `phenoloom inspect` shows more."
    )
    table = concerns_table(result, "What looks wrong, or is worth knowing", caption)
    return Section(
        "Data audit", [table or "The audit found nothing wrong in the tables that this study reads."]
    )
