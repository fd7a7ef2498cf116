"""The study's steps, in the order of the paper's methods."""

from dataclasses import replace

import numpy as np
import polars as pl

from phenoloom.cohorts.cohort import Cohort, Step
from phenoloom.cohorts.splits import with_splits
from phenoloom.records.store import Records
from phenoloom.results.draft import Draft
from phenoloom.runtime.errors import Unsupported
from phenoloom.runtime.progress import step
from phenoloom.settings.screen import ScreenSettings
from phenoloom.studies.screen.clusters import find_clusters
from phenoloom.studies.screen.columns import sex_codes, with_coded_sex
from phenoloom.studies.screen.description import add_description, add_preparation, described_rows
from phenoloom.studies.screen.detection import Sample, add_detection
from phenoloom.studies.screen.features import choose_features
from phenoloom.studies.screen.model import Preparation, ScreenModel
from phenoloom.studies.screen.outcome import Outcome
from phenoloom.studies.screen.patients import Screened, in_users_terms, passed_over, screened

TEST_SHARE = 0.1


def attrition(records: Records, settings: ScreenSettings) -> tuple[Step, ...]:
    return _cohort(records, settings)[0].cohort.attrition


def run(records: Records, settings: ScreenSettings) -> Draft:
    draft = Draft("screen", settings, records)
    found, outcome = _cohort(records, settings)
    draft.attrition(found.cohort.attrition)
    patients = found.records.patients
    train = (patients["split"] == "train").to_numpy()

    step("Imputing and scaling")
    features = choose_features(draft, found.panel, train, settings)
    draft.facts["passed_over"] = (
        [] if settings.features else passed_over(found, settings.outcome, settings.split)
    )
    values = features.values
    learned = train & ~np.isnan(values).all(axis=1)
    preparation = Preparation.fit(values[learned], settings.imputations, settings.seed)
    z = preparation.pooled(values)

    step("Clustering")
    clusters = find_clusters(z[learned], values[learned], settings)
    model = ScreenModel(features.tests, features.bounds, preparation, clusters.centres, found.rule)
    shown = described_rows(draft, values)
    add_preparation(draft, model, values[learned])
    add_description(draft, found, model, clusters, values, z, shown)

    people = with_coded_sex(found.people(), sex_codes(found.records))
    if outcome is not None:
        step("Detecting the outcome, beside supervised models")
        outcome.warn_of_other_values(draft, found.records)
        sample = Sample(people, values, z, patients["label"].to_numpy(), train, learned, shown)
        with draft.part("Detection"):
            coded = sex_codes(found.records) is not None
            model = replace(
                model, detector=add_detection(draft, model, clusters, sample, outcome, coded, settings)
            )
        draft.metrics = dict.fromkeys(("auc", "auc_baseline", "accuracy")) | draft.metrics

    known = patients.select("split", pl.col("^label$").cast(pl.Int8))
    draft.patients["scores"] = in_users_terms(found.records, known.hstack(model.score(values, people)))
    draft.model = model.saved()
    return draft


def _cohort(records: Records, settings: ScreenSettings) -> tuple[Screened, Outcome | None]:
    """Its patients hold `split` and, with an outcome, `label`."""
    split = None if settings.split in ("random", "time") else settings.split
    found = screened(Cohort.of(records), settings, settings.features, reserved=[settings.outcome, split])
    outcome = Outcome.named(settings.outcome, found.records, settings) if settings.outcome else None
    if outcome is not None:
        labels = outcome.labels(found, settings)
        found = found.with_columns(labels).require("The outcome is known", labels.is_not_null())
        if labels.drop_nulls().n_unique() == 1:
            raise Unsupported(
                f"The outcome {outcome.name!r} has one class: {'every' if labels.any() else 'no'} patient has it, "
                "so there is nothing to tell apart. Check --outcome, or leave it out for the clusters alone."
            )
    return found.with_columns(with_splits(found.records, settings, TEST_SHARE).patients["split"]), outcome
