"""Survival from a landmark. Who is compared, and in which subgroup, depends on earlier events alone."""

import numpy as np
import polars as pl

from phenoloom.cohorts.cohort import Cohort
from phenoloom.evaluate.cox import adjusted_hazards
from phenoloom.evaluate.smallest_p import adjusted_smallest_p
from phenoloom.evaluate.subgroups import Subgroups
from phenoloom.evaluate.survival import log_rank, survival_from
from phenoloom.features.counts import Counted, is_undated
from phenoloom.features.demographics import demographics
from phenoloom.records.follow_up import as_duration
from phenoloom.records.schema import DAY_ZERO, years_between
from phenoloom.records.store import Records
from phenoloom.results.disclosure import is_small
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import Unsupported
from phenoloom.settings.cohort import CohortSettings
from phenoloom.settings.topics import TopicsSettings
from phenoloom.studies.parts.subgroups import METHOD_NAMES
from phenoloom.studies.parts.survival import add_survival
from phenoloom.studies.topics.cohort import COUNTED, Studied
from phenoloom.studies.topics.model import TopicModel, scored, subgroups


def part_of_follow_up(records: Records, share: float) -> float:
    """In years, to two figures, so that it is no patient's own. One-day records say nothing of time."""
    years = (
        records.patients.select(years_between(pl.col("start"), pl.col("end")))
        .to_series()
        .drop_nulls()
        .to_numpy()
    )
    return float(f"{share * np.median(years[years > 0]):.2g}") if (years > 0).any() else 0.0


def landmark_years(records: Records, given: float | None) -> float | None:
    if is_undated(records):
        return None
    return part_of_follow_up(records, 1 / 2) if given is None else given


def after_start(years: float | None) -> pl.Expr:
    if years is None:
        raise Unsupported("The diagnoses have no dates, so none can be shown to come before a landmark.")
    return pl.col("start") + as_duration(pl.lit(years))


def at_landmark(described: Cohort, settings: CohortSettings, landmark: pl.Expr) -> Records:
    """The records as they were at the landmark, of those followed and eligible then, with `years` and `died`."""
    patients = described.records.patients
    if not patients["death"].count():
        raise Unsupported("The data records no deaths.")
    followed = described.records.with_columns(*survival_from(patients, landmark)).keep(
        (pl.col("years") > 0) & (pl.col("start") <= landmark)
    )
    if not len(followed):
        raise Unsupported("No one is still followed at the landmark. Choose an earlier one.")
    try:
        return Cohort.of(followed.cut(landmark)).by_events(settings, COUNTED).records
    except Unsupported:
        raise Unsupported(
            "No one meets the cohort's rules by the landmark, and later events may not decide who is compared. "
            "Choose a later --landmark, or lower --min-events or --min-count."
        ) from None


def outcomes(early: Records, shares: Array, centres: Array) -> pl.DataFrame:
    """age, sex, years, died and subgroup, of those with a diagnosis to go on."""
    known = scored(shares)
    if not known.any():
        raise Unsupported("No one has a modelled diagnosis by the landmark. Choose a later one.")
    patients = early.patients.filter(known)
    return demographics(patients, pl.col("cutoff")).with_columns(
        patients["years"],
        patients["died"],
        subgroups(shares[known], centres),
    )


def gives_away(draft: Draft, total: int, *others: int) -> bool:
    """Whether a total lies a small count away from one in the attrition table, or from one of `others`."""
    known = np.r_[draft.tables["attrition"]["patients"].drop_nulls(), others]
    return bool(is_small(np.abs(known - total), draft.min_cell).any())


def add_landmark_survival(draft: Draft, people: pl.DataFrame) -> None:
    add_survival(draft, people)
    draft.patients["landmark"] = people.select("patient_id", "subgroup", "age", "sex", "years", "died")
    sizes = draft.tables["hazard_ratios"]
    if not sizes["patients"].has_nulls() and gives_away(draft, len(people)):
        # The sizes add up to the total, so one goes, with all that its curve would tell of it.
        shown = pl.col("subgroup") != sizes["subgroup"][sizes["patients"].arg_min() or 0]
        draft.table("hazard_ratios", sizes.with_columns(pl.when(shown).then(pl.col("patients", "deaths"))))
        if (curves := draft.tables.get("survival_curves")) is not None:
            estimates = pl.col("survival", "low", "high")
            coarse = pl.when(shown).then(estimates).otherwise(estimates.round(2))
            draft.table("survival_curves", curves.with_columns(pl.when(shown).then("at_risk"), coarse))


def add_study_survival(
    draft: Draft,
    study: Studied,
    model: TopicModel,
    rival: TopicModel,
    found: Subgroups,
    shares: Array,
    settings: TopicsSettings,
) -> None:
    """The headline test, then the same for the rival model, and the paper's table of log-rank tests."""
    early = at_landmark(study.described, settings, after_start(model.landmark))
    counted = Counted.of(early, model.baseline.grouping, model.baseline.unit)
    before = np.concatenate(counted.shards.map(model.shares, "Scoring patients"))
    people = outcomes(early, before, found.centres)
    add_landmark_survival(draft, people)
    _caution_about_day_zero(draft, early, study.described.records)
    draft.facts["landmark"] = model.landmark

    if rival.centres is not None:
        others = outcomes(early, np.concatenate(counted.shards.map(rival.shares)), rival.centres)
        tests = [
            {
                "model": each.topics.kind,
                "log_rank_p": _log_rank_p(rows, rows["subgroup"].to_numpy()),
                "survival_p": adjusted_hazards(rows).test.p,
            }
            for each, rows in ((model, people), (rival, others))
            if rows["died"].any() and rows["subgroup"].n_unique() > 1
        ]
        draft.table("survival_by_model", pl.DataFrame(tests))

    whole = (
        survival_from(study.cohort.records.patients, pl.col("start"))
        .with_row_index("row")
        .filter(pl.col("years") > 0)
    )
    analyses = {
        "landmark": (people, before[scored(before)]),
        "whole_record": (whole, shares[whole["row"].to_numpy()]),
    }
    table = pl.DataFrame([{"method": METHOD_NAMES[each.method], "k": each.k} for each in found.candidates])
    draft.facts["smallest_p"] = {}
    for name, (rows, their_shares) in analyses.items():
        if rows["died"].any():
            clusterings = [each.assign(their_shares) for each in found.candidates]
            p = np.array([_log_rank_p(rows, groups) for groups in clusterings])
            table = table.with_columns(pl.Series(f"{name}_p", p))
            smallest = float(np.nan_to_num(p, nan=1).min())
            years, died = rows["years"].to_numpy(), rows["died"].to_numpy()
            adjusted = adjusted_smallest_p(smallest, years, died, clusterings, settings.seed)
            draft.facts["smallest_p"][name] = {"p": smallest, "adjusted": adjusted}
    draft.table("log_rank_by_clustering", table)


def _caution_about_day_zero(draft: Draft, early: Records, everyone: Records) -> None:
    """Where day 0 is the day of recruitment, everyone lives until then, and the time before it is immortal."""
    if (
        everyone.provenance.time_kind == "relative"
        and (early.patients["cutoff"] < DAY_ZERO).sum() > len(early) / 10
        and not (everyone.patients["death"] < DAY_ZERO).any()
    ):
        draft.warn(
            "For many patients the landmark lies before day 0, and no one dies before day 0. If that is when "
            "they were recruited, survival is overstated. Choose a --landmark that reaches day 0."
        )


def _log_rank_p(rows: pl.DataFrame, groups: Array) -> float:
    return log_rank(rows["years"].to_numpy(), rows["died"].to_numpy(), groups.astype(np.int64)).p
