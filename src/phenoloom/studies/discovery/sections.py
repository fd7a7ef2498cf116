"""The front page."""

from collections.abc import Mapping

import polars as pl

from phenoloom.report.charts.categories import intervals
from phenoloom.report.page import Block, Figure, Finding, Link, Page, Section, Table
from phenoloom.report.wording import counted, estimates, listing
from phenoloom.results.data import ResultData
from phenoloom.studies.discovery.claims import FAILS, HOLDS, IN_PART, VERDICTS, Claim, claims
from phenoloom.studies.pages import own_page

# Weaker correlations than this do not pick out the same patients, however certain they are.
_OVERLAPS = 0.2
_METHODS = (
    "Each study's methods are in its own report. To join them, each factor, subgroup and predicted risk of one study "
    "was correlated with those of every other, over the patients in both, after taking out sex and a spline of "
    "age. A patient with several stays or dates took their mean. q-values are Benjamini and Hochberg's, over all "
    "pairs."
)


def page(result: ResultData, studies: Mapping[str, ResultData]) -> Page:
    ranked, skipped = claims(studies), result.summary["left_out"]
    links = _links(result.tables["overlap"], studies)
    findings = [_what_ran(list(studies), list(skipped)), *_verdicts(ranked)]
    for link in links.head(1).to_dicts():
        text = (
            f"The closest link between two studies: {link['pair']} (correlation {link['correlation']:.2f})."
        )
        findings.append(Finding(text))
    order = dict.fromkeys([*(claim.study for claim in ranked), *studies])
    pages = {name: own_page(studies[name]) for name in order}
    reports = [
        Link(f"{name}: {each.title}", f"{name}/report.html", each.findings[:3])
        for name, each in pages.items()
    ]
    sections = [
        _trust(ranked) if ranked else None,
        Section("The studies", reports) if reports else None,
        Section("Skipped", [Finding(f"{name}: {why}") for name, why in skipped.items()]) if skipped else None,
        _overlap(links) if len(studies) > 1 else None,
    ]
    return Page("What these records show", findings, sections, [_METHODS] if len(studies) > 1 else [])


def _what_ran(ran: list[str], skipped: list[str]) -> Finding:
    if not ran:
        return Finding("This data supports none of the five studies. The reasons are below.", "caution")
    text = f"{counted(len(ran), 'study', 'studies')} ran: {listing(ran)}."
    return Finding(text + (f" Skipped, with the reasons below: {listing(skipped)}." if skipped else ""))


def _verdicts(ranked: list[Claim]) -> list[Finding]:
    def said(verdict: int) -> str:
        chosen = [claim for claim in ranked if claim.verdict == verdict]
        return "; ".join(f"{claim.claim[0].lower()}{claim.claim[1:]} ({claim.study})" for claim in chosen)

    findings = []
    if said(HOLDS):
        findings.append(Finding(f"The checks bear out: {said(HOLDS)}.", "good"))
    if said(IN_PART):
        findings.append(Finding(f"Only partly borne out: {said(IN_PART)}."))
    if said(FAILS):
        findings.append(Finding(f"Not borne out: {said(FAILS)}.", "caution"))
    return findings


def _trust(ranked: list[Claim]) -> Section:
    rows = [(VERDICTS[claim.verdict], *claim[1:]) for claim in ranked]
    caption = (
        "All checks are within this data. To see whether a finding holds elsewhere, use apply and compare."
    )
    table = pl.DataFrame(rows, ["Verdict", "Study", "Claim", "Evidence"], orient="row")
    return Section("What can be trusted", [Table("Each claim, the most trustworthy first", table, caption)])


def _links(overlap: pl.DataFrame, studies: Mapping[str, ResultData]) -> pl.DataFrame:
    """The pairs that pick out the same patients, under their current names."""

    def name(study: str, kind: str, number: int) -> str:
        return f"{study} risk" if kind == "risk" else f"{study} {kind} “{studies[study].name(kind, number)}”"

    # A signature's sign is arbitrary; elsewhere a negative correlation means different patients.
    signed = pl.any_horizontal(
        (pl.col(f"{side}_study") == "signatures") & (pl.col(f"{side}_kind") == "factor")
        for side in ("first", "second")
    )
    strength = pl.when(signed).then(pl.col("correlation").abs()).otherwise("correlation")
    links = overlap.filter(strength >= _OVERLAPS, pl.col("q") < 0.05)
    links = links.filter(pl.all_horizontal(pl.col("first_study", "second_study").is_in(list(studies))))
    first, second = ([name(*row[start : start + 3]) for row in links.iter_rows()] for start in (0, 3))
    links = links.with_columns(
        first=pl.Series(first, dtype=pl.String), second=pl.Series(second, dtype=pl.String)
    )
    return links.with_columns(pair=pl.format("{} and {}", "first", "second")).with_row_index("Link", 1)


def _overlap(links: pl.DataFrame) -> Section:
    title = "Which patterns pick out the same patients"
    if links.is_empty():
        return Section(title, [f"No two studies' patterns are clearly correlated by {_OVERLAPS} or more."])
    charted = links.head(15).with_columns(
        label=pl.format("Link {}: {} and {}", "Link", "first_study", "second_study")
    )
    chart = intervals(
        charted, "label", "correlation", "Correlation at equal age and sex", reference=0, format=".1f"
    )
    rows = links.select("Link", Pattern="first", With="second", Correlation=estimates("correlation"), q="q")
    note = "The studies read some of the same events, so a link is a second view of a pattern, and not a second proof."
    blocks: list[Block] = [
        Figure(
            "overlap", "The closest links", chart, "Near 1, two patterns are strong in the same patients."
        ),
        Table("Links between studies", rows, note, "overlap"),
    ]
    return Section(title, blocks)
