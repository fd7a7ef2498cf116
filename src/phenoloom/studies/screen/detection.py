"""What an outcome adds: a risk from the clusters, tested beside the paper's rule and supervised models."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from phenoloom.cohorts.splits import folds
from phenoloom.evaluate.baselines import Floor
from phenoloom.evaluate.density import density, map_extent
from phenoloom.evaluate.group_table import three_figures
from phenoloom.evaluate.subgroups import assign
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.settings.screen import ScreenSettings
from phenoloom.studies.parts.prediction import FLOOR, Predictor, add_prediction, require_training_cases
from phenoloom.studies.screen.clusters import Clusters, Layout, decorrelated
from phenoloom.studies.screen.comparators import balanced_sample, comparators
from phenoloom.studies.screen.features import give_aways, variable_name
from phenoloom.studies.screen.majority import add_majority_rule
from phenoloom.studies.screen.model import Detector, ScreenModel
from phenoloom.studies.screen.outcome import Outcome
from phenoloom.studies.screen.risk import FOLDS, ClusterRisk, best_rule, cluster_rates, nearness, simplest

_LEAST_CASES = 10
# The most training patients on whom the number of clusters and the rule are cross-validated.
_CHOICE_SAMPLE = 16_000


class Sample(NamedTuple):
    """A row for each patient of the cohort."""

    people: pl.DataFrame
    values: Array
    z: Array
    label: Array
    train: Array
    learned: Array  # training patients who have a result
    shown: Array  # those whom the tables of clusters count


def add_detection(
    draft: Draft,
    model: ScreenModel,
    clusters: Clusters,
    sample: Sample,
    outcome: Outcome,
    sex_is_coded: bool,
    settings: ScreenSettings,
) -> Detector:
    people, values, z, label, train, learned, shown = sample
    require_training_cases(label[learned], max(_LEAST_CASES, draft.min_cell))
    suspects = dict(give_aways(model.tests["label"], values[learned], label[learned], draft.min_cell))
    for name, why in suspects.items():
        draft.warn(
            f"The feature “{name}” may give the outcome away: {why}. If so, leave it out with --features."
        )

    risk = _fit_risk(model, clusters, sample, settings)
    _add_risk_clusters(draft, model, risk)
    rate = min(float(f"{label[train].mean():.2g}"), 0.99)
    detector = Detector(outcome, risk, rate, Floor.fit(people.filter(train), label[train]), sex_is_coded)
    draft.facts["detection"] = detector.facts() | {"give_aways": list(suspects)}

    test = ~train
    if test.any():
        scores = replace(model, detector=detector).score(values[test], people.filter(test))
        others = comparators(z, values, people, label, learned, test, settings.seed)
        add_validation(draft, people.filter(test), label[test], scores, rate, others)
    else:
        draft.leave_out("AUC", "No patient was held out for the test.")
    for k, centres in clusters.by_k.items():
        add_majority_rule(draft, k, np.where(shown, assign(z, centres), k), label, train)
    _add_density(draft, sample)
    return detector


def add_validation(
    draft: Draft,
    people: pl.DataFrame,
    label: Array,
    scores: pl.DataFrame,
    threshold: float,
    others: list[Predictor],
) -> None:
    described = people["age"].count() or people["sex"].count()
    floor = FLOOR if described else "The overall rate (no age or sex is given)"
    predictors = [
        Predictor("Nearness to clusters", "study", scores["risk"].to_numpy()),
        Predictor(floor, "floor", scores["risk_baseline"].to_numpy()),
    ]
    add_prediction(draft, people.with_columns(label=label), predictors + others, threshold=threshold)


def _fit_risk(
    model: ScreenModel, clusters: Clusters, sample: Sample, settings: ScreenSettings
) -> ClusterRisk:
    """The fewest clusters that cross-validate about as well as the best, within the training patients."""
    rows = balanced_sample(np.flatnonzero(sample.learned), sample.label, _CHOICE_SAMPLE)
    fold = folds(sample.people["key"].to_numpy()[rows], FOLDS, settings.seed, "risk")
    z, values, label = (each[sample.learned] for each in (sample.z, sample.values, sample.label))
    layouts = [*map(Layout, clusters.by_k.values()), decorrelated(z, values, settings)]
    rules, losses = zip(
        *(best_rule(sample.z[rows], each, sample.label[rows], fold) for each in layouts), strict=True
    )
    plain = simplest(losses[:-1], errors=1.0)
    # Decorrelated clusters are harder to read, so they must be clearly better.
    chosen = (plain, -1)[simplest([losses[plain], losses[-1]], errors=3.0)]
    layout, rule = layouts[chosen], rules[chosen]
    rates = cluster_rates(layout.distances(z).argmin(axis=1), label, len(layout.centres), settings.min_cell)
    weights = model.preparation.pooled(values, partial(nearness, layout=layout, width=rule.width))
    return ClusterRisk.fit(layout, rates, rule, weights, label)


def _add_risk_clusters(draft: Draft, model: ScreenModel, risk: ClusterRisk) -> None:
    """The clusters behind the risk, which need not be the subgroups, with their centres in the labs' units."""
    centres = risk.layout.centres
    at_centres = risk.risk(nearness(centres, risk.layout, risk.rule.width))
    tables = [
        model.tests.select(
            pl.lit(number).alias("cluster"), variable_name(), "label", "unit",
            value=centre.round(3),
            typical=three_figures(model.preparation.scaling.values(centre)),
            risk=round(float(chance), 3),
        )
        for number, (centre, chance) in enumerate(zip(centres, at_centres, strict=True), 1)
    ]  # fmt: skip
    draft.table("risk_clusters", pl.concat(tables))


def _add_density(draft: Draft, sample: Sample) -> None:
    """Cases and others on the training patients' first two principal components."""
    points = sample.z @ draft.tables["components"].select("first", "second").to_numpy()
    extent, groups = map_extent(points[sample.learned]), np.where(sample.label, "Cases", "Others")
    for split, rows in (("train", sample.learned), ("test", ~sample.train & sample.shown)):
        if rows.any():
            cells = density(points[rows], groups[rows], draft.min_cell, extent)
            draft.table("density", cells.select(pl.lit(split).alias("split"), pl.all()), append=True)
