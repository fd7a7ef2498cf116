"""Describing the features and the subgroups. No outcome enters here."""

import numpy as np
import polars as pl

from phenoloom.evaluate.density import principal_axes
from phenoloom.evaluate.subgroups import assign
from phenoloom.evaluate.tracking import TESTS_ORDERED, usual_covariates
from phenoloom.models.scaling import POWERS
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.studies.parts.density import add_map
from phenoloom.studies.parts.groups import add_characteristics
from phenoloom.studies.parts.subgroups import add_subgroups
from phenoloom.studies.parts.tracking import add_tracking
from phenoloom.studies.screen.clusters import Clusters
from phenoloom.studies.screen.features import variable_name, with_unit
from phenoloom.studies.screen.model import ScreenModel
from phenoloom.studies.screen.patients import Screened

# A subgroup is named for the features in which it lies this many standard deviations from the cohort.
_NOTABLE = 0.25
_SAMPLE = 20_000


def described_rows(draft: Draft, values: Array) -> Array:
    """Those with a result. Where only a few lack one they stay in, or subtraction would count them."""
    empty = np.isnan(values).all(axis=1)
    if empty.any():
        draft.warn(
            f"Some patients ({draft.count(int(empty.sum()))}) have none of the features. They have no subgroup, "
            "and any risk that they are given is the overall rate."
        )
    return np.asarray(~empty if empty.sum() >= draft.min_cell else np.ones_like(empty))


def add_preparation(draft: Draft, model: ScreenModel, training: Array) -> None:
    """Publish each feature's transformation, and how far the imputations agree on the subgroups."""
    powers = [POWERS[power] for power in model.preparation.scaling.power]
    draft.table(
        "features", model.tests.select(variable_name(), "label", "unit", transformation=pl.Series(powers))
    )
    sample, k = training[:_SAMPLE], len(model.centres)
    votes = model.preparation.pooled(sample, lambda z: np.eye(k)[assign(z, model.centres)])
    draft.facts["imputation"] = {
        "missing": round(float(np.isnan(training).mean()), 2),
        "agreement": round(float(votes.max(axis=1).mean()), 2),
    }
    draft.facts["rule"] = model.rule


def add_description(
    draft: Draft,
    found: Screened,
    model: ScreenModel,
    clusters: Clusters,
    values: Array,
    z: Array,
    shown: Array,
) -> None:
    """Publish the verdict on the subgroups, their profiles, who is in them, and the map."""
    groups = assign(z[shown], model.centres)
    draft.names["subgroup"] = {
        number: _name(centre, model.tests["label"]) for number, centre in enumerate(model.centres, 1)
    }
    add_subgroups(draft, clusters.judged, groups)
    profiles = [
        model.tests.select(pl.lit(number).alias("subgroup"), variable_name(), "label", value=centre.round(3))
        for number, centre in enumerate(model.centres, 1)
    ]
    draft.table("profiles", pl.concat(profiles))
    add_members(draft, found, model, values, groups, shown)
    axes, shares = principal_axes(z[shown & (found.records.patients["split"] == "train").to_numpy()])
    weights = axes.round(3)
    draft.table(
        "components", model.tests.select(variable_name(), "label", first=weights[:, 0], second=weights[:, 1])
    )
    draft.facts["components"] = shares.round(2).tolist()
    add_map(draft, z[shown] @ weights, groups)


def add_members(
    draft: Draft, found: Screened, model: ScreenModel, values: Array, groups: Array, shown: Array
) -> None:
    """Each subgroup's measured results in their own units, its people, and what it tracks."""
    headings = model.tests.select(with_unit()).to_series()
    results = pl.DataFrame([pl.Series(*each) for each in zip(headings, values[shown].T, strict=True)])
    add_characteristics(draft, results, groups, "lab_values")
    add_characteristics(draft, found.people().filter(shown).select(Age="age", Sex="sex", Race="race"), groups)
    records = found.records
    covariates = usual_covariates(
        records.patients.filter(shown), records.provenance.time_kind, pl.col("admitted")
    )
    add_tracking(draft, "subgroup", groups, covariates | {TESTS_ORDERED: np.isnan(values[shown])})


def _name(centre: Array, labels: pl.Series) -> str:
    furthest = [
        int(at) for at in np.argsort(-np.abs(centre), kind="stable")[:2] if abs(centre[at]) >= _NOTABLE
    ]
    name = ", ".join(f"{'higher' if centre[at] > 0 else 'lower'} {labels[at]}" for at in furthest)
    return name[:1].upper() + name[1:] or "Near the average"
