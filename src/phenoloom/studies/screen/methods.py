"""The methods paragraphs, with this run's numbers."""

from phenoloom.report.wording import counted, listing
from phenoloom.results.data import ResultData
from phenoloom.studies.parts.subgroups import SUBGROUP_METHODS
from phenoloom.studies.screen.comparators import BOOSTED_SAMPLE, SAMPLE
from phenoloom.studies.screen.risk import FOLDS

PAPER = (
    "Detecting cardiovascular diseases using unsupervised machine learning clustering based on electronic "
    "medical records."
)


def methods(result: ResultData) -> list[str]:
    paragraphs = [_applied(result)] if result.applied else [_clustering(result), SUBGROUP_METHODS]
    if "detection" in result.facts and not result.applied:
        paragraphs.append(_detection(result))
    return paragraphs


def _patients(result: ResultData) -> str:
    count, rule = result.summary["cohort"]["patients"], result.facts["rule"]
    source = (
        f"the first value of each test within a day of their first {rule}"
        if rule
        else "their results as they stand in one table"
    )
    return f"{counted(count, 'patient') if count else 'the patients'}, from {source}"


def _applied(result: ResultData) -> str:
    return (
        f"A saved model scored {_patients(result)}. Its features, imputation, scaling, clusters, calibration and "
        "threshold were not refitted."
    )


def _clustering(result: ResultData) -> str:
    settings, features = result.settings, result.tables["features"]
    held_out = {"random": "A random 10% were", "time": "The latest 10% were"}.get(
        settings["split"], f"Those marked by the column “{settings['split']}” were"
    )
    skewed = features.height - (features["transformation"] == "none").sum()
    return (
        f"We clustered {_patients(result)}. {held_out} held out, and everything was learned on the rest. Features "
        f"missing in {settings['max_missing']:.0%} or more were dropped, which left {features.height}. Implausible "
        f"values were treated as missing. Skewed features ({skewed}) took a Box-Cox transformation, and all became "
        f"z-scores, limited to ±4. Gaps were imputed {2 * settings['imputations']} times by chained linear equations "
        "that never saw an outcome. K-means was run on the mean of the imputations, with k = "
        f"{listing(result.tables['subgroup_choice']['k'])}."
    )


def _detection(result: ResultData) -> str:
    facts = result.facts["detection"]
    when = (
        f", as coded by the end of that {result.facts['rule']}"
        if facts["codes"] and result.facts["rule"]
        else ""
    )
    when = when.replace("end of that test", "next day")
    metric = ", found by Mahalanobis's distance," if facts["decorrelated"] else ""
    risk = (
        "A logistic regression on these weights gave the risk."
        if facts["joint"]
        else "The risk is the weighted mean of the clusters' training rates, each shrunk toward the overall rate, "
        "after logistic calibration."
    )
    return (
        f"The outcome was {facts['outcome']}{when}. Each patient was weighted on {facts['k']} clusters{metric} "
        f"by a Gaussian of their distance from each centre (variance {facts['width']:g}), averaged over the "
        f"imputations. {risk} The number of clusters, the distance, the variance and the form of the risk were "
        f"chosen by {FOLDS}-fold cross-validation in the training patients. The threshold was their rate of the "
        f"outcome, {100 * facts['threshold']:.2g}%. On the same split, the model was compared with age and sex "
        "alone; with logistic regression, K nearest neighbours and a support vector machine (an approximate "
        f"Gaussian kernel) on the same features, the last two learning from a sample of {SAMPLE:,} at most; and "
        f"with LightGBM on the features, age and sex, learning from {BOOSTED_SAMPLE:,} at most."
    )
