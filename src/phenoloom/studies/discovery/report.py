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
        how = (
            "go together"
            if link["correlation"] > 0
            else "are opposed: more of one goes with less of the other"
        )
        text = f"The closest link between two studies: {link['pair']} {how} (correlation {link['correlation']:.2f})."
        findings.append(Finding(text))
    order = dict.fromkeys([*(claim.study for claim in ranked), *studies])
    pages = {name: own_page(studies[name]) for name in order}
    reports = [
        Link(f"{each.title} ({name})", f"{name}/report.html", each.findings[:3])
        for name, each in pages.items()
    ]
    sections = [
        _trust(ranked) if ranked else None,
        Section("The studies", reports) if reports else None,
        _skipped(skipped) if skipped else None,
        _overlap(links) if len(studies) > 1 else None,
    ]
    return Page("What these records show", findings, sections, [_METHODS] if len(studies) > 1 else [])


def _what_ran(ran: list[str], skipped: list[str]) -> Finding:
    if not ran:
        return Finding("This data supports none of the five studies. The reasons are below.", "caution")
    text = f"{counted(len(ran), 'study', 'studies')} ran: {listing(ran)}."
    return Finding(text + (f" Skipped, with the reasons below: {listing(skipped)}." if skipped else ""))


def _skipped(reasons: Mapping[str, str]) -> Section:
    blocks: list[Block] = [Finding(f"{name}: {why}") for name, why in reasons.items()]
    advice = (
        "A study's own options go to its own command, such as `phenoloom journeys --stays record`, or under "
        "[studies.journeys] in study.toml."
    )
    return Section("Skipped", [*blocks, advice])


def _verdicts(ranked: list[Claim]) -> list[Finding]:
    """What holds, study by study, and then what does not."""
    findings = []
    for study in dict.fromkeys(claim.study for claim in ranked if claim.verdict == HOLDS):
        held = [claim for claim in ranked if (claim.study, claim.verdict) == (study, HOLDS)]
        said = [": ".join(filter(None, [claim.claim, claim.figure])) for claim in held]
        findings.append(Finding(". ".join(said) + ".", "good"))
    for verdict, opening in (
        (IN_PART, "There is some evidence, but not enough,"),
        (FAILS, "There is no evidence"),
    ):
        said = [f"that {c.claim[0].lower()}{c.claim[1:]}" for c in ranked if c.verdict == verdict]
        if said:
            joined = (", or " if verdict == FAILS else ", and ").join(said)
            findings.append(Finding(f"{opening} {joined}.", "caution" if verdict == FAILS else "plain"))
    return findings


def _trust(ranked: list[Claim]) -> Section:
    rows = [(VERDICTS[claim.verdict], claim.study, claim.claim, claim.evidence) for claim in ranked]
    caption = (
        "All checks are within this data. To see whether a finding holds elsewhere, use apply and compare."
    )
    table = pl.DataFrame(rows, ["Verdict", "Study", "Claim", "Evidence"], orient="row")
    return Section("What can be trusted", [Table("Each claim, the most trustworthy first", table, caption)])


def _links(overlap: pl.DataFrame, studies: Mapping[str, ResultData]) -> pl.DataFrame:
    """The pairs that pick out the same patients, each pattern with its closest in each other study."""

    def name(study: str, kind: str, number: int) -> str:
        if kind == "risk":
            return f"the {study} risk"
        noun = study.removesuffix("s") if kind == "factor" else f"{study} subgroup"
        return f"{noun} “{studies[study].name(kind, number)}”"

    # Either end of a signature may be the ill one; elsewhere a negative correlation means different patients.
    signed = pl.any_horizontal(
        (pl.col(f"{side}_study") == "signatures") & (pl.col(f"{side}_kind") == "factor")
        for side in ("first", "second")
    )
    strength = pl.when(signed).then(pl.col("correlation").abs()).otherwise("correlation")
    links = overlap.filter(strength >= _OVERLAPS, pl.col("q") < 0.05)
    links = links.filter(pl.all_horizontal(pl.col("first_study", "second_study").is_in(list(studies))))
    # Of two topics or subgroups, one is the other's mirror: name the one that goes with the pattern.
    links = links.sort(pl.col("correlation").abs(), "correlation", descending=True, maintain_order=True)
    for own, other in (("first", "second"), ("second", "first")):
        links = links.filter(pl.struct(f"^{own}_.*$", f"{other}_study").is_first_distinct())
    first, second = ([name(*row[start : start + 3]) for row in links.iter_rows()] for start in (0, 3))
    links = links.with_columns(
        first=pl.Series(first, dtype=pl.String), second=pl.Series(second, dtype=pl.String)
    )
    return links.with_columns(pair=pl.format("{} and {}", "first", "second"))


def _overlap(links: pl.DataFrame) -> Section:
    title = "Which patterns pick out the same patients"
    if links.is_empty():
        return Section(title, [f"No two studies' patterns are clearly correlated by {_OVERLAPS} or more."])
    short = [pl.col(side).str.replace(r"“(\d+)\..*|“\w+ (\d+)”", "$1$2") for side in ("first", "second")]
    charted = links.head(15).with_columns(label=pl.format("{} and {}", *short))
    chart = intervals(
        charted, "label", "correlation", "Correlation at equal age and sex", reference=0, format=".1f"
    )
    q = pl.col("q").clip(1e-9)  # Not the 0 that it underflows to.
    rows = links.select(Pattern="first", With="second", Correlation=estimates("correlation"), q=q)
    caption = (
        "Near 1, two patterns are strong in the same patients. Near −1, one goes with the other end of a "
        "signature. The table gives their names."
    )
    note = "The studies read some of the same events, so a link is a second view of a pattern, and not a second proof."
    blocks: list[Block] = [
        Figure("overlap", "The closest links", chart, caption),
        Table("Links between studies", rows, note, "overlap"),
    ]
    return Section(title, blocks)
