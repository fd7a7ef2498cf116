"""The onset report's findings and methods."""

import polars as pl

from phenoloom.report.page import Finding
from phenoloom.report.wording import counted, estimate, listing
from phenoloom.results.data import ResultData
from phenoloom.studies.onset.evaluation import NAMES
from phenoloom.studies.onset.model import CODES, NOTES
from phenoloom.studies.parts.drift import drift_findings
from phenoloom.studies.parts.prediction_report import (
    prediction_findings,
)

PAPER = "Predicting onset of dementia using clinical notes and machine learning: case-control study."
_BALANCED = 0.1


def outcome_name(result: ResultData) -> str:
    return str(result.facts["outcome"]).removeprefix("@")


def when(lead: int) -> str:
    return f"in the year that starts {counted(lead, 'year')} ahead" if lead else "in the next year"


def _leads(leads: pl.Series | list[int]) -> str:
    return f"lead{'s' * (len(leads) > 1)} {listing(leads)}"


def findings(result: ResultData) -> list[Finding]:
    found = []
    if "lead" in result.facts:
        outcome = f"a first diagnosis of {outcome_name(result)} {when(result.facts['lead'])}"
        if result.settings.get("labels"):
            outcome = "the given labels"
        found = prediction_findings(result, outcome) + _across_leads(result.tables["leads"])
    if not found:
        found = [
            Finding(
                f"Patients were scored for their risk of {outcome_name(result)}, at {_leads(result.facts['leads'])}."
            ),
            Finding(
                "These risks are not validated: there are no known outcomes to test them against.", "caution"
            ),
        ]
    return found + (drift_findings(result) if result.applied else _of_the_models(result))


def _across_leads(table: pl.DataFrame) -> list[Finding]:
    if table["lead"].n_unique() < 2:
        return []
    with_notes = table.filter(model=NAMES[NOTES])
    own = with_notes if with_notes.height else table.filter(model=NAMES[CODES])
    subject, other = (
        ("Notes", "the structured record") if with_notes.height else ("The records", "age and sex")
    )
    better = own.filter(pl.col("gain_low") > 0)
    if better.is_empty():
        return [Finding(f"{subject} add nothing clear to {other} at any lead.", "caution")]
    last = better.row(-1, named=True)
    text = (
        f"{subject} add to {other} at {_leads(better['lead'])} (years ahead). At lead {last['lead']} the AUC is "
        f"{estimate(last['auc'], last['auc_low'], last['auc_high'])}, a gain of "
        f"{estimate(last['gain'], last['gain_low'], last['gain_high'], '+.3f')}."
    )
    if better["lead"][0] != own["lead"][0]:
        return [
            Finding(
                f"{text} With several leads tested, and no gain at the shortest, this may be chance.",
                "caution",
            )
        ]
    return [Finding(text, "good")]


def _of_the_models(result: ResultData) -> list[Finding]:
    found = []
    risks = result.tables["relative_risks"].filter(
        pl.col("q") < 0.05, pl.col("low") > 1, lead=result.facts["leads"][0]
    )
    risks = (
        risks.filter(pl.col("kind") != "cluster").sort("low", descending=True, maintain_order=True).head(3)
    )
    if risks.height:
        named = (
            f"{label} {estimate(ratio, low, high, '.3g')}"
            for label, ratio, low, high in risks.select("label", "relative_risk", "low", "high").iter_rows()
        )
        found.append(
            Finding(
                f"The clearest signs before the diagnosis, with their relative risks, are {listing(named)}."
            )
        )
    if not (result.tables["models"]["model"] == NAMES[NOTES]).any():
        found.append(
            Finding("No model with notes could be built, so every figure is from the structured record.")
        )
    uneven = result.tables["balance"].filter(pl.col("after").abs() > _BALANCED)
    if uneven.height:
        text = (
            f"After matching, cases and controls still differ in {listing(uneven['variable'].unique().sort()).lower()} "
            f"at {_leads(uneven['lead'].unique().sort())}. The features and relative risks there may partly reflect "
            "that; the tests of the risks do not depend on matching."
        )
        found.append(Finding(text, "caution"))
    text = (
        "What is predicted is a recorded diagnosis. Some of those ranked high may have the disease already."
    )
    return [*found, Finding(text)]


def methods(result: ResultData) -> list[str]:
    if result.applied:
        dates = "on each 31 December"
        if result.settings.get("labels") or result.settings.get("at"):
            dates = "on the dates given"
        text = (
            f"A saved model of {outcome_name(result)}, at {_leads(result.facts['leads'])}, was applied with its own "
            "variables, term clusters, calibration and thresholds to patients without that diagnosis."
        )
        return [f"{text} It was validated {dates}." if "lead" in result.facts else text]
    settings, kinds = result.settings, result.facts["variables"]
    terms = ""
    if "term" in kinds:
        terms = (
            f" Of the notes, {kinds['term']:,} affirmed terms and {kinds.get('relative', 0):,} terms about relatives "
            "were counted, each only once its note was written."
        )
    if "cluster" in kinds:
        terms += (
            f" Terms were embedded by CBOW, and joined by Ward's method into {kinds['cluster']:,} clusters."
        )
    coded = sum(kinds.get(kind, 0) for kind in ("diagnosis", "procedure", "drug"))
    return [
        f"A case had codes of {outcome_name(result)} on {counted(settings['confirmations'], 'day')} or more, the first "
        f"being the index date, after a washout of {settings['washout']:g} years. A control had none, and had an "
        "encounter as index date, drawn to follow the cases' index years and prior follow-up. For "
        f"{_leads(result.facts['leads'])}, features came from the {settings['window']:g} years that ended so many "
        f"years before the index date. They counted the days with each of {coded:,} diagnoses, procedures and drugs, "
        f"and summarised {kinds.get('lab', 0):,} lab tests; what was not recorded was left missing.{terms}",
        "Patients were split for training, validation and testing. Cases were matched with up to four controls on "
        "age, sex, encounters and, on calendar data, index year. Features without support, or with an unmatched odds "
        "ratio clearly outside 0.5 to 4 times the matched one, were dropped. LightGBM's 54 settings were ranked "
        "after a few trees, by average precision in matched validation patients, and the best "
        f"{counted(settings['finalists'], 'setting')} grown until the validation loss stopped falling.",
        "Scores were calibrated, with a spline of age and with sex, and tested as they would be used: at yearly index "
        "dates, on everyone undiagnosed and followed, for onset within a year. Death without it counted as no onset, "
        "and other losses were weighted by the inverse probability of censoring.",
    ]
