"""The report of the signatures study, and of its model on new patients."""

import polars as pl

from phenoloom.report.page import Block, Catalogue, Entry, Finding, Page, Section, Table
from phenoloom.report.wording import counted, estimate, figure, listing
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

PAPER = (
    "Lasko TA, Stead WW, Still JM, et al. Unsupervised discovery of clinical disease signatures using "
    "probabilistic independence. Journal of Biomedical Informatics 2025;166:104837."
)
_KINDS = {"lab": "lab test", "code": "diagnosis or procedure", "drug": "drug"}


def page(result: ResultData) -> Page:
    outcome = result.facts.get("outcome") or "the outcome"
    predicts = prediction_findings(result, outcome)
    prediction = prediction_section(result, "How well the sources predict the outcome")
    if result.applied:
        scored = Finding(f"Each patient was scored on {counted(result.metrics['factors'], 'saved source')}.")
        findings = [*(predicts or [scored]), *drift_findings(result), attribution_finding(result)]
        sections = [prediction, attribution_section(result), drift_section(result)]
        return Page("Signatures in new patients", list(filter(None, findings)), sections, [_APPLIED], [PAPER])
    findings = [
        *_source_findings(result),
        *predicts,
        attribution_finding(result),
        _reference_finding(result),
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
    methods = [_methods(result), *outcome_methods(result)]
    return Page("Signatures of disease", list(filter(None, findings)), sections, methods, [PAPER])


def _source_findings(result: ResultData) -> list[Finding]:
    factors, variables = result.tables["factors"], sum(result.facts["variables"].values())
    stable, lone = factors.filter("stable"), int(factors["single_variable"].sum())
    found = f"{counted(factors.height, 'source')} among {variables:,} variables"
    if not result.facts["patterns"]:
        return [
            Finding(
                "Nothing was found: no variables move together more than they would by chance.", "caution"
            ),
            Finding(f"The catalogue shows {found} all the same. Do not read them as diseases.", "caution"),
        ]
    leading = listing(f"“{result.name('factor', number)}”" for number in stable["factor"].head(3))
    first = f"The records separate into {found}, each with a signature: the variables that it moves together."
    second = (
        f"Of these, {stable.height:,} {'holds' if stable.height == 1 else 'hold'}: they join several variables, "
        "and come back both from other starts and in two separate halves of the patients."
        if stable.height
        else "None of them holds."
    )
    by_length = int((factors["tracks_record_length"] & ~factors["single_variable"]).sum())
    rest = {
        "may be chance": factors.height - stable.height - lone - by_length,
        "may only restate a single variable": lone,
        "may only reflect the length of the record": by_length,
    }
    if said := listing(f"{count:,} {words}" for words, count in rest.items() if count):
        second += f" Another {said}." if stable.height else f" {said}."
    return [
        Finding(first + (f" The strongest that hold: {leading}." if stable.height else "")),
        Finding(second, "good" if result.metrics["stable"] else "caution"),
    ]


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


def _reference_finding(result: ResultData) -> Finding | None:
    if "reference" not in result.tables:
        return None
    metrics, table = result.metrics, result.tables["reference"]
    share = estimate(
        metrics["completeness"], metrics["completeness_low"], metrics["completeness_high"], ".0%"
    )
    text = (
        f"Of the {counted(table['name'].n_unique(), 'known cause')} that you listed, {share} have a signature"
    )
    if metrics["decomposition"]:
        text += f", with {metrics['decomposition']:.1f} signatures each on average"
    return Finding(text + ".")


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


def _span(days: float) -> str:
    return f"{24 * days:.2g} hours" if days < 2 else f"{days:,.0f} days"


def _methods(result: ResultData) -> str:
    facts, settings = result.facts, result.settings
    kinds = [
        counted(count, _KINDS[kind], "diagnoses and procedures" if kind == "code" else None)
        for kind, count in facts["variables"].items()
        if kind in _KINDS
    ]
    chosen = ""
    if settings["sources"] == "auto":
        labs = " and to keep 95% of the labs' variance" if "lab" in facts["variables"] else ""
        chosen = f", enough to hold the {counted(facts['patterns'], 'pattern')} that parallel analysis found{labs},"
    contrast = "log-cosh" if settings["contrast"] == "logcosh" else "log-cosh with a term for skew"
    return (
        f"Following Lasko et al. (2025), {listing(kinds)}, with any age, sex and race, became curves: labs by "
        f"monotone cubic interpolation and a trailing mean over {_span(facts['window_days'])}, codes as log rates, "
        f"and drugs as 0 or 1. A lab that was never measured took the median. The curves of training patients "
        f"were read at random times, once in {_span(facts['spacing_days'])} on average, which gave "
        f"{facts['cross_sections']:,} cross-sections. These were standardised, whitened, and separated into "
        f"{result.metrics['factors']:,} sources{chosen} by symmetric FastICA ({contrast}). Each source was scaled "
        f"to mean 0 and standard deviation 0.5. Stability was judged by {counted(settings['restarts'], 'restart')} "
        "and by fits to disjoint halves of the patients."
    )


_APPLIED = (
    "A saved model of signatures (Lasko et al., 2025) was applied with its own scaling and calibration. Each "
    "record was cut at the patient's date before any curve was drawn: the date in --labels or --at, else the "
    "first index code where the study had one, else the end of the record."
)
