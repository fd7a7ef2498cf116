"""The findings and the methods of the sources, in sentences."""

from phenoloom.report.page import Finding
from phenoloom.report.wording import counted, estimate, listing
from phenoloom.results.data import ResultData

PAPER = (
    "Lasko TA, Stead WW, Still JM, et al. Unsupervised discovery of clinical disease signatures using "
    "probabilistic independence. Journal of Biomedical Informatics 2025;166:104837."
)
_KINDS = {"lab": "lab test", "code": "diagnosis or procedure", "drug": "drug"}
APPLIED_METHODS = (
    "A saved model of signatures (Lasko et al., 2025) was applied with its own scaling and calibration. Each "
    "record was cut at the patient's date before any curve was drawn: the date in --labels or --at, else the "
    "first index code where the study had one, else the end of the record."
)


def source_findings(result: ResultData) -> list[Finding]:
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


def reference_finding(result: ResultData) -> Finding | None:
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


def _span(days: float) -> str:
    return f"{24 * days:.2g} hours" if days < 2 else f"{days:,.0f} days"


def source_methods(result: ResultData) -> str:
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
