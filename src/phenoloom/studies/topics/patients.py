"""Subgroups of patients by their topic shares: finding them, and saying who is in each."""

import numpy as np
import polars as pl

from phenoloom.evaluate.subgroups import Subgroups, find_subgroups
from phenoloom.evaluate.tracking import usual_covariates
from phenoloom.features.comorbidity import category_titles, comorbidity
from phenoloom.records.schema import years_between
from phenoloom.records.store import Records
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.settings.topics import TopicsSettings
from phenoloom.studies.parts.groups import add_characteristics
from phenoloom.studies.parts.subgroups import add_subgroups
from phenoloom.studies.parts.tracking import add_tracking
from phenoloom.studies.parts.wording import SEX_IN_WORDS
from phenoloom.studies.topics.model import TopicModel

MID_FOLLOW_UP = pl.coalesce(pl.col("start") + (pl.col("end") - pl.col("start")) / 2, "start")
# A subgroup is named for a topic that makes up this much of it, and at least half again as much as of all.
_DOMINANT, _ENRICHED = 0.4, 1.5
_PAPERS_THRESHOLD = 0.001


def add_found_subgroups(
    draft: Draft,
    model: TopicModel,
    shares: Array,
    training: Array,
    settings: TopicsSettings,
    doubt: str | None,
) -> Subgroups:
    ks = range(2, 7) if settings.subgroups == "auto" else [settings.subgroups]
    found = find_subgroups(
        shares[training],
        ks,
        seed=settings.seed,
        methods=("kmeans", "ward", "birch"),
        min_size=settings.min_cell,
        shares=True,
        remedy="Ask for fewer --subgroups.",
    )
    add_subgroups(draft, found, found.assign(shares), doubt=doubt)
    centres, overall = found.centres, shares[training].mean(axis=0, dtype=np.float64)
    draft.names["subgroup"] = {
        group: _name(centre, overall, dict(draft.names["factor"])) for group, centre in enumerate(centres, 1)
    }
    weights, baseline = model.topics.weights, model.baseline
    # From the model, and not from the subgroups' own counts, some of which would be small.
    profiles = {
        "subgroup": np.repeat(np.arange(len(centres)) + 1, weights.shape[1]),
        "variable": baseline.variables * len(centres),
        "label": baseline.labels * len(centres),
        "value": np.log(centres @ weights / (overall @ weights)).ravel().round(3),
    }
    draft.table("profiles", pl.DataFrame(profiles))
    return found


def _name(centre: Array, overall: Array, topics: dict[int, str]) -> str:
    top = int(centre.argmax())
    if centre[top] >= max(_DOMINANT, min(_ENRICHED * overall[top], (1 + overall[top]) / 2)):
        return f"High in topic {top + 1}: {topics[top + 1].split(' + ')[0]}"
    return "Mixed topics"


def add_scores(draft: Draft, eligible: pl.DataFrame, scores: pl.DataFrame) -> None:
    """Every eligible patient gets a row. One with nothing to go on has the prior's equal shares, and no subgroup."""
    shares = pl.col(r"^factor_\d+$")
    everyone = eligible.join(scores, on="patient_id", how="left", maintain_order="left")
    draft.patients["scores"] = everyone.with_columns(
        shares.fill_null(1 / scores.select(shares).width), has_diagnosis=pl.col("factor_1").is_not_null()
    )
    if len(everyone) > len(scores):
        draft.warn(
            "Patients with none of the model's diagnoses during follow-up are left out of every figure. In "
            "patients/scores.parquet they have equal shares, no subgroup, and has_diagnosis false."
        )


def describe_patients(
    draft: Draft,
    cohort: Records,
    scores: pl.DataFrame,
    shares: Array,
    seed: int,
    diagnoses: Array | None = None,
) -> None:
    """What the topics and subgroups track, and each subgroup's topics and characteristics."""
    covariates = usual_covariates(cohort.patients, cohort.provenance.time_kind, MID_FOLLOW_UP)
    add_tracking(draft, "factor", shares, covariates, seed)
    if "subgroup" not in scores.columns:
        return
    groups = scores["subgroup"].to_numpy() - 1
    add_tracking(draft, "subgroup", groups, covariates, seed)
    means = [
        {"subgroup": group + 1, "factor": factor, "share": round(float(share), 3)}
        for group in np.flatnonzero(np.bincount(groups) >= draft.min_cell).tolist()
        for factor, share in enumerate(shares[groups == group].mean(axis=0, dtype=np.float64), 1)
    ]
    if means:
        draft.table("subgroup_topics", pl.DataFrame(means))
    columns = {
        "Age at the start": years_between(pl.col("birth"), pl.col("start")).floor(),
        "Sex": SEX_IN_WORDS,
        "Race": pl.col("race"),
        "Years of follow-up": years_between(pl.col("start"), pl.col("end")).round(1),
    }
    variables = cohort.patients.select(**columns)
    if diagnoses is not None:
        variables = variables.with_columns(pl.Series("Diagnoses counted", diagnoses))
    with draft.part("Elixhauser's comorbidities"):
        variables = variables.hstack(_elixhauser(cohort))
    add_characteristics(draft, variables, groups, threshold=_PAPERS_THRESHOLD)


def _elixhauser(cohort: Records) -> pl.DataFrame:
    count = pl.col("elixhauser_count")
    band = (
        pl.when(count <= 1).then(pl.lit("0–1")).when(count <= 4).then(pl.lit("2–4")).otherwise(pl.lit("5+"))
    )
    return comorbidity(cohort).select(
        count.alias("Elixhauser count"),
        band.alias("Elixhauser band"),
        *(pl.col(name).alias(title) for name, title in category_titles("elixhauser").items()),
    )
