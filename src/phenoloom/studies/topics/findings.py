"""What the study found, in sentences. The first two say what, and whether it holds."""

import math

import polars as pl

from phenoloom.records.schema import DAYS_PER_YEAR
from phenoloom.report.page import Finding
from phenoloom.report.wording import counted, estimate, listing
from phenoloom.results.data import ResultData
from phenoloom.studies.parts.drift import drift_findings
from phenoloom.studies.parts.subgroups import subgroups_finding
from phenoloom.studies.parts.survival import survival_findings
from phenoloom.studies.parts.tracking import tracking_finding
from phenoloom.studies.topics.recurrence import RECURS
from phenoloom.studies.topics.together import LEAST_Z

MODEL_NAMES = {"pdm": "PDM", "lda": "LDA", "additive": "Additive model"}
_IN_A_SENTENCE = {"pdm": "the PDM", "lda": "LDA", "additive": "the additive model"}


def span(years: float) -> str:
    if years < 0.5:
        return counted(math.ceil(years * DAYS_PER_YEAR), "day")
    return "1 year" if years == 1 else f"{years:g} years"


def of_study(result: ResultData) -> list[Finding]:
    tracked = tracking_finding(result, "factor", "topics")
    found = [
        _topics(result),
        recurrence(result),
        companions(result),
        subgroups_finding(result) if "subgroups" in result.facts else None,
        *_survival(result),
        persistence(result),
        age_and_sex(result),
        tracked if tracked and tracked.tone == "caution" else None,
    ]
    return [finding for finding in found if finding]


def of_application(result: ResultData) -> list[Finding]:
    rates = {"saved": ", against the study's expected rates", "local": ", against rates fitted to this data"}
    against = "" if result.facts["model"] == "lda" else rates[result.settings["rates"]]
    found = [
        Finding(
            f"{_patients(result).capitalize()} were scored on the study's {result.metrics['factors']} topics{against}."
        )
    ]
    found += [*drift_findings(result), *survival_findings(result), *_same_order(result)]
    if "subgroups" in result.metrics and not result.facts["stable_in_study"]:
        found.append(Finding("These subgroups were not stable in the study that made them.", "caution"))
    return found


def _patients(result: ResultData) -> str:
    count = result.summary["cohort"]["patients"]
    return "the patients" if count is None else f"{count:,} patients"


def _topics(result: ResultData) -> Finding:
    topics = result.tables["topics"]
    stable = topics.filter("stable")
    largest = (
        (stable if stable.height else topics)
        .sort("share", descending=True, maintain_order=True)
        .row(0, named=True)
    )
    beyond = "" if result.facts["model"] == "lda" else " more than age and sex would predict"
    return Finding(
        f"The diagnoses of {_patients(result)} were sorted into {topics.height} topics: sets of diseases that "
        f"{'' if stable.height else 'seem to '}come together{beyond}. "
        f"The largest{' that recurs' if 0 < stable.height < topics.height else ''} is "
        f"“{result.name('factor', largest['factor'])}”, with an average share of "
        f"{estimate(largest['share'], largest['low'], largest['high'], '.1%')}."
    )


def recurrence(result: ResultData) -> Finding:
    total, stable = result.metrics["factors"], result.metrics.get("stable_factors")
    if stable is None:
        return Finding(
            "There are too few patients to check whether the topics recur. They may be chance.", "caution"
        )
    if result.metrics.get("co_occurrence_z", LEAST_Z) < LEAST_Z:
        return Finding(
            "The topics are not shown to be real: in patients held out from a fit, their diseases meet no more often "
            "than by chance. Do not interpret them.",
            "caution",
        )
    mean = result.metrics["recurrence"]
    how = f"when two halves of the patients are analysed apart (mean correlation {mean:.2f}; {RECURS} is the bar)"
    if stable == total:
        return Finding(f"{'Both' if total == 2 else f'All {total}'} topics recur {how}.", "good")
    if not stable:
        return Finding(
            f"None of the topics recurs {how}. They may be chance: do not interpret them.", "caution"
        )
    verb = "recurs" if stable == 1 else "recur"
    return Finding(
        f"{stable} of the {total} topics {verb} {how}. The others may be chance.",
        "good" if mean >= RECURS else "caution",
    )


def companions(result: ResultData) -> Finding | None:
    if "index_comorbidities" not in result.tables:
        return None
    table = result.tables["index_comorbidities"]
    table = table.filter(index_variable=table["index_variable"][0])
    topic = result.tables["topics"].row(table["factor"][0] - 1, named=True)
    text = f"“{table['index_label'][0]}” shares its topic with {listing(f'“{label}”' for label in table['label'][:4])}."
    if topic["stable"]:
        return Finding(text)
    return Finding(f"{text} That topic was not shown to recur.", "caution")


def _survival(result: ResultData) -> list[Finding]:
    found = survival_findings(result)
    if result.metrics["stable"]:
        return found
    caveat = " As the subgroups are not stable, read this as a gradient of risk, and not as distinct groups."
    return [Finding(each.text + caveat) if each.tone == "good" else each for each in found]


def persistence(result: ResultData) -> Finding | None:
    facts = result.facts.get("periods", {})
    if "stayed" not in facts:
        return None
    stayed = estimate(facts["stayed"], facts["stayed_low"], facts["stayed_high"], ".0%")
    return Finding(
        f"From one period of {span(facts['years'])} to the next, {stayed} of patients stay in their subgroup. "
        f"By chance, {facts['chance']:.0%} would."
    )


def age_and_sex(result: ResultData) -> Finding | None:
    if "age_and_sex" not in result.tables:
        return None
    rows = result.tables["age_and_sex"].filter(pl.col("factor").is_null()).drop_nulls("r2").to_dicts()
    claims = [
        f"{estimate(row['r2'], row['low'], row['high'], '.1%')} under {_IN_A_SENTENCE[row['model']]}"
        for row in rows
    ]
    text = f"Of the variation in patients' topic shares, age and sex explain {listing(claims)}."
    return Finding(text, "caution" if rows[0]["r2"] >= 0.1 else "plain") if rows else None


def _same_order(result: ResultData) -> list[Finding]:
    """Whether the study's clearest contrast in survival, chosen there, points the same way here."""
    if "hazard_contrast" not in result.facts:
        return []
    facts = result.facts["hazard_contrast"]
    high, low = (result.name("subgroup", facts[end]) for end in ("highest", "lowest"))
    ratio = estimate(facts["ratio"], facts["ratio_low"], facts["ratio_high"])
    text = f"In the study, “{high}” had the highest hazard and “{low}” the lowest. Here their hazard ratio is {ratio}"
    if facts["ratio_low"] > 1:
        return [Finding(f"{text}, so that finding holds.", "good")]
    return [Finding(f"{text}, which does not confirm it.", "caution")]
