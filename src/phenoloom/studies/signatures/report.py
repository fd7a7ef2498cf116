"""The report of the signatures study, and of its model on new patients."""

import polars as pl

from phenoloom.report.page import Block, Catalogue, Entry, Finding, Page, Section, Table
from phenoloom.report.wording import counted, figure
from phenoloom.results.data import ResultData
from phenoloom.studies.parts.drift import drift_findings, drift_section
from phenoloom.studies.parts.prediction_report import (
    prediction_findings,
    prediction_section,
)
from phenoloom.studies.parts.tracking import tracking_finding, tracking_section
from phenoloom.studies.signatures.catalogue import MOST_PLOTTED, PLOTTED
from phenoloom.studies.signatures.discovery import RECURS
from phenoloom.studies.signatures.outcome_report import (
    attribution_finding,
    attribution_section,
    models_section,
    outcome_methods,
)
from phenoloom.studies.signatures.reference import MATCHES
from phenoloom.studies.signatures.wording import (
    APPLIED_METHODS,
    PAPER,
    reference_finding,
    source_findings,
    source_methods,
)


def page(result: ResultData) -> Page:
    outcome = result.facts.get("outcome") or "the outcome"
    predicts = prediction_findings(result, outcome)
    prediction = prediction_section(result, "How well the sources predict the outcome")
    if result.applied:
        scored = Finding(f"Each patient was scored on {counted(result.metrics['factors'], 'saved source')}.")
        findings = [*(predicts or [scored]), *drift_findings(result), attribution_finding(result)]
        sections = [prediction, attribution_section(result), drift_section(result)]
        return Page(
            "Signatures in new patients", list(filter(None, findings)), sections, [APPLIED_METHODS], [PAPER]
        )
    findings = [
        *source_findings(result),
        *predicts,
        attribution_finding(result),
        reference_finding(result),
        tracking_finding(result, "factor", "sources"),
    ]
    sections = [
        _catalogue(result),
        attribution_section(result),
        prediction,
        models_section(result),
        _reference_section(result),
        tracking_section(result, "sources"),
    ]
    methods = [source_methods(result), *outcome_methods(result)]
    return Page("Signatures of disease", list(filter(None, findings)), sections, methods, [PAPER])


def _change(change: float, unit: str | None) -> str:
    return (
        f"{figure(change)}×"
        if unit == "×"
        else f"{'+' if change > 0 else '−'}{figure(abs(change))} {unit or ''}".strip()
    )


def _catalogue(result: ResultData) -> Section:
    factors = result.tables["factors"]
    bars: dict[int, list[tuple[str, float, str]]] = {}
    for factor, label, weight, change, unit in result.tables["signatures"].drop("variable").rows():
        bars.setdefault(factor, []).append((label, round(weight, 3), _change(change, unit)))
    bins: dict[int, list[tuple[float, float, int]]] = {}
    for factor, low, high, patients in result.tables["expression"].drop_nulls().rows():
        bins.setdefault(factor, []).append((low, high, patients))
    entries = []
    for row in factors.iter_rows(named=True):
        flags = {
            "A single variable": row["single_variable"],
            "Not stable": min(row["halves"], row["restarts"]) < RECURS,
            "Did not converge": not row["converged"],
            "Tracks record length": row["tracks_record_length"],
        }
        note = f"Agreement: {row['halves']:.2f} across halves of the patients, {row['restarts']:.2f} across restarts."
        if row["variables_plotted"] > MOST_PLOTTED:
            note += f" These are the first {MOST_PLOTTED} of its {row['variables_plotted']:,} variables."
        entries.append(
            Entry(
                result.name("factor", row["factor"]),
                note,
                bars[row["factor"]],
                histogram=bins.get(row["factor"], ()),
                histogram_title="Expression across patients",
                flags=[flag for flag, raised in flags.items() if raised],
            )
        )
    caption = (
        f"Each card shows the fewest variables that hold {PLOTTED:.1%} of a signature. Bars are in standardised "
        "units. The figure beside a bar is what one unit of expression (two standard deviations) does: to a lab's "
        "value, to a code's rate (×), or to the share on a drug (percentage points). The histogram shows how "
        "patients express the source; a long right tail is a condition that a minority has. Names are made from "
        "the leading variables: change them in names.toml."
    )
    checks = factors.select(
        result.named("factor").alias("Source"),
        pl.col("stable").alias("Holds"),
        pl.col("halves").alias("Across halves"),
        pl.col("restarts").alias("Across restarts"),
        pl.col("converged").alias("Converged"),
        pl.col("single_variable").alias("A single variable"),
        pl.col("tracks_record_length").alias("Tracks record length"),
    )
    explained = (
        f"Agreement is a correlation. A source holds from {RECURS} on both, if it joins several variables and does "
        "not track the length of the record."
    )
    blocks: list[Block] = [
        Catalogue(entries, caption),
        Table("The checks of each source", checks, explained, "factors", folded=True),
    ]
    return Section("The signatures", blocks)


def _reference_section(result: ResultData) -> Section | None:
    if "reference" not in result.tables:
        return None
    table = result.tables["reference"]
    columns = [pl.col("name").alias("Known cause")]
    why = pl.when("in_model").then(pl.lit("None matches")).otherwise(pl.lit("Too rare here, or absent"))
    columns.append(
        pl.when(pl.col("factor").is_null()).then(why).otherwise(result.named("factor")).alias("Signature")
    )
    if "attribution" in result.tables:
        table = table.join(result.tables["attribution"], on="factor", how="left", maintain_order="left")
        columns += [
            (100 * pl.col("mean_positive")).alias("Adds to risk, points"),
            (100 * pl.col("mean_negative")).alias("Takes from risk, points"),
        ]
    caption = (
        f"A signature matches a cause when one of the cause's variables has at least {MATCHES:.0%} of its leading "
        "weight. Codes stand for their whole group; --grouping none matches them one by one."
    )
    return Section(
        "Known causes",
        [Table("Which signatures match your list", table.select(columns), caption, "reference")],
    )
