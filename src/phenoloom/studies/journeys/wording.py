"""The findings and the methods of journeys, in sentences."""

import polars as pl

from phenoloom.cohorts.stays import WHOLE_RECORD
from phenoloom.evaluate.intervals import wilson
from phenoloom.report.page import Finding
from phenoloom.report.wording import estimate, listing
from phenoloom.results.data import ResultData
from phenoloom.studies.journeys.characteristics import DIED
from phenoloom.studies.parts.drift import drift_findings
from phenoloom.studies.parts.prediction_report import (
    prediction_findings,
)
from phenoloom.studies.parts.subgroups import SUBGROUP_METHODS, subgroups_finding
from phenoloom.studies.parts.tracking import tracking_finding

PAPER = (
    "Discovering patient groups in sequential electronic healthcare data using unsupervised representation "
    "learning. BMC Medical Informatics and Decision Making."
)
_MOST_NAMED = 5


def findings(result: ResultData) -> list[Finding]:
    prediction = prediction_findings(result, f"death from a stay's first {result.facts['horizon']:g} hours")
    if result.applied:
        found = [_scored(result), *prediction, *drift_findings(result), _deaths(result)]
    elif "subgroups" in result.tables:
        found = [_kinds_of_stay(result), subgroups_finding(result), _deaths(result)]
        found += [tracking_finding(result, "subgroup"), *prediction]
    else:
        text = f"The {_stays(result)} were given vectors, but could not be divided into subgroups."
        found = [Finding(text, "caution"), *prediction]
    return [finding for finding in found if finding]


def _stays(result: ResultData) -> str:
    kinds, patients = result.facts["kinds"], result.summary["cohort"]["patients"]
    noun = "records" if kinds == [WHOLE_RECORD] else "intensive care stays" if kinds == ["icu"] else "stays"
    return noun if patients is None else f"{noun} of {patients:,} patients"


def _kinds_of_stay(result: ResultData) -> Finding:
    sizes = result.tables["subgroups"]
    named = [
        f"“{result.name('subgroup', number)}”" + ("" if share is None else f" ({share:.0%})")
        for number, share in sizes.select("subgroup", "share").head(_MOST_NAMED).iter_rows()
    ]
    verb = "fall into" if result.metrics["stable"] else "were cut into"
    which = ", of which the largest are" if sizes.height > _MOST_NAMED else ":"
    return Finding(
        f"By their lab results and drugs, the {_stays(result)} {verb} {sizes.height} subgroups{which} "
        f"{listing(named)}."
    )


def _scored(result: ResultData) -> Finding:
    text = f"The saved model was applied to the {_stays(result)}."
    if result.facts.get("stable_in_study") is False:
        return Finding(
            f"{text} Its subgroups were not stable in the study: they slice a continuum.", "caution"
        )
    return Finding(text)


def _deaths(result: ResultData) -> Finding | None:
    if "characteristics" not in result.tables:
        return None
    test = result.tables["characteristics_tests"].filter(variable=DIED)
    cells = result.tables["characteristics"].filter(variable=DIED, level="Yes").drop_nulls(["share", "size"])
    if test.is_empty() or cells.height < 2:
        return None
    if test["q"].item() >= 0.05:
        return Finding("Deaths do not clearly differ between the subgroups.")
    low, high = (
        f"{estimate(*wilson(row['share'], row['size']), '.0%')} in “{result.name('subgroup', row['subgroup'])}”"
        for row in cells.sort(pl.col("share"))[[0, -1]].to_dicts()
    )
    # The hidden subgroups are the extreme ones, so the range of the others would understate the difference.
    rates = (
        f"Deaths range from {low} to {high}."
        if cells.height == result.metrics["subgroups"]
        else f"Deaths differ between the subgroups. Some have too few deaths or survivors to show; of the others, "
        f"the highest rate is {high}."
    )
    return Finding(f"{rates} Subgroups come from whole stays, so this describes them and predicts nothing.")


def methods(result: ResultData) -> list[str]:
    horizon = f"{result.facts['horizon']:g} hours"
    if result.applied:
        return [
            f"A saved journeys model was applied, unchanged, to the {_stays(result)}. Each stay was given the "
            f"subgroup with the nearest centre and, if still open after {horizon}, a risk of death from the "
            "events before then. Subgroups were described by one stay of each patient."
        ]
    vectors, repeats = result.facts["vectors"], result.settings["repeats"]
    paragraphs = [
        f"We studied the {_stays(result)}, merging those that overlapped. Lab results became tokens by their "
        "reference range, else their flag, else their quintile in the training patients, and drugs by their name "
        "without dose, form or route. Repeats within an hour and rare tokens were dropped, which left "
        f"{vectors['lab_tokens']:,} lab and {vectors['drug_tokens']:,} drug tokens. Each test had a fixed weight, "
        f"shared among its levels, and counts of doses were damped. Doc2Vec ({_design(vectors)}) gave each stay "
        "a vector, and the longest tenth were shortened to one length. Settings that were not fixed beforehand "
        "were chosen in the training patients, at the elbow of conformity (adjusted mutual information between lab "
        "tests and clusters of their tokens) and informativeness. Ridge, logistic and one-vs-one linear support "
        f"vector probes were scored on {repeats} random fifths of the training patients."
    ]
    if "subgroups" in result.tables:
        paragraphs.append(
            f"K-means on one randomly drawn stay of each training patient gave {result.metrics['subgroups']} "
            f"subgroups, and all stays were assigned to the nearest centre. {SUBGROUP_METHODS} Subgroups were "
            "compared on one stay of each patient by chi-squared and Kruskal-Wallis tests at p < 0.0001, with "
            "Benjamini-Hochberg q-values, and each skewed diagnosis by Spearman's correlation."
        )
    if "prediction" in result.facts:
        paragraphs.append(
            f"For stays still open after {horizon}, death in the stay or its admission was predicted from earlier "
            f"events alone, with more weight on recent results. A separate Doc2Vec "
            f"({_design(result.facts['prediction'])}) fed a ridge logistic regression, tuned and calibrated by "
            "five-fold cross-validation over training patients. A test that was not ordered took the average "
            "stay's levels, and classes were not rebalanced. It was tested on held-out patients beside TF-IDF, "
            "fitted in the same way, age and sex, and LightGBM on counts and lowest, highest, mean and last values."
        )
    return paragraphs


def _design(design: dict[str, object]) -> str:
    window = f", window {design['window']}" if design["window"] else ""
    return f"{design['mode']}{window}, {design['size']} dimensions"
