"""The report of a comparison."""

import polars as pl

from phenoloom.evaluate.replication import REPLICATED, TOGETHER
from phenoloom.report.charts.categories import bars
from phenoloom.report.page import Figure, Finding, Page, Section, Table
from phenoloom.report.wording import listing
from phenoloom.results.data import ResultData
from phenoloom.studies.parts.wording import some

_CHARTED = 30
_METHODS = (
    "Each factor and subgroup was compared with every one of the other result, by the correlation of their "
    "weights over the variables that both have. Chance was the correlation of the nearest match after shuffling "
    "the variables (and, where weights have signs, their signs). "
    f"A pattern was replicated where its nearest match correlated {REPLICATED} or more, with "
    f"p ≤ 0.05; split where two or three patterns of the other result together correlated {TOGETHER} or more with "
    "it, and 0.1 more than any alone; and merged where it was one such part of a pattern there. A pattern with "
    "most of its weight on variables that the other result lacks was counted as not found."
)


def page(result: ResultData) -> Page:
    parts = result.tables["matches"].partition_by("study", "kind", maintain_order=True)
    findings = [finding for part in parts for finding in _findings(part)]
    sections = [_section(part, index) for index, part in enumerate(parts, 1)]
    about = {side.capitalize(): path for side, path in result.summary["inputs"].items() if path}
    return Page("Do the findings hold in a second result?", findings, sections, [_METHODS], about=about)


def _what(matches: pl.DataFrame) -> str:
    kind, study = matches["kind"][0], matches["study"][0]
    return str({"factor": study, "cluster": "term clusters"}.get(kind, f"{kind}s of {study}"))


def _findings(matches: pl.DataFrame) -> list[Finding]:
    first = matches.filter(result="first")
    counts = dict(first["verdict"].value_counts().sort("verdict").iter_rows())
    others = [f"{count:,} {verdict}" for verdict, count in counts.items() if verdict != "replicated"]
    text = f"Of the {first.height:,} {_what(matches)} in the first result, {counts.get('replicated', 0):,} replicated"
    text += f" in the second ({listing(others)})." if others else " in the second."
    holds = counts.get("replicated", 0) >= first.height / 2
    if counts.get("replicated") and not matches["stable"].all():
        text += " That does not make them real groups: they were not stable in both results."
        holds = False
    findings = [Finding(text, "good" if holds else "caution")]
    for side in ("first", "second"):
        alone = matches.filter(result=side, verdict="not found")["name"]
        if len(alone):
            names = some([f"“{name}”" for name in alone], 4)
            findings.append(Finding(f"Found in the {side} result only: {names}.", "caution"))
    return findings


def _section(matches: pl.DataFrame, index: int) -> Section:
    lengths = (
        matches.filter(result="first")
        .head(_CHARTED)
        .select("name", **{"Nearest match": "similarity", "Chance": "chance"})
        .unpivot(index="name")
    )
    chart = bars(lengths, "name", "value", "Correlation of weights", series="variable", format=".2f")
    caption = (
        f"The first result's patterns (at most {_CHARTED}), each with its nearest match in the second. Chance is "
        "what the nearest match reaches one time in twenty when the variables are shuffled."
    )
    tables = [
        Table(
            f"The {side} result's, in the {other}",
            matches.filter(result=side).select(
                Name="name",
                Verdict="verdict",
                Nearest="match_names",
                Similarity="similarity",
                Chance="chance",
                Shared="shared",
            ),
            "Split: it is several there. Merged: it is a part of one there. Shared is the part of its weight on "
            "variables that both results have: under half, it cannot be looked for.",
            "matches",
            folded=side == "second",
        )
        for side, other in (("first", "second"), ("second", "first"))
    ]
    figure = Figure(f"matches_{index}", "How close the nearest match is", chart, caption)
    return Section(f"The {_what(matches)}", [figure, *tables])
