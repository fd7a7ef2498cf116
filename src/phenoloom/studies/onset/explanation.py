"""What the models were trained on, and what they use. Counts and shares by lead are rounded."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import ndtr

from phenoloom.evaluate.group_table import benjamini_hochberg
from phenoloom.evaluate.intervals import Z
from phenoloom.features.windows import NOTE_KINDS
from phenoloom.results.disclosure import is_small
from phenoloom.results.draft import Draft
from phenoloom.studies.onset.evaluation import NAMES, rounded
from phenoloom.studies.onset.model import NOTES, OnsetModel
from phenoloom.studies.onset.rows import Rows
from phenoloom.studies.onset.training import Matched, Trained, presence
from phenoloom.studies.onset.vocabulary import CLUSTER

IMPORTANT = 0.8  # of the gain


def relative_risks(
    matched: Matched, features: sparse.csr_array, columns: pl.DataFrame, min_cell: int
) -> pl.DataFrame:
    """The paper's relative risk: the share of cases who have a variable, over that of their matched controls.

    Terms are taken from the patients of the model with notes, and all else from those of the other.
    """
    shown = (
        columns.select(
            (pl.col("summary") == "days") & (pl.col("kind").is_in(NOTE_KINDS) == (matched.model == NOTES))
        )
        .to_series()
        .to_numpy(writable=True)
    )
    shares, variance = [], np.zeros(len(columns))
    for label in (1, 0):
        weight = matched.rows["weight"].to_numpy() * (matched.rows["label"].to_numpy() == label)
        having = presence(features, (weight > 0).astype(float))
        shown &= (having >= min_cell) & ~is_small(np.count_nonzero(weight) - having, min_cell)
        shares.append(share := (presence(features, weight) / weight.sum()).clip(1e-12, 1))
        variance += (1 - share) / share * (weight @ weight) / weight.sum() ** 2
    log_ratio, error = np.log(shares[0] / shares[1])[shown], np.sqrt(variance[shown]).clip(1e-6)
    table = columns.filter(shown).select(pl.lit(matched.lead).alias("lead"), "variable", "label", "kind")
    table = table.with_columns(
        share_of_cases=shares[0][shown],
        share_of_controls=shares[1][shown],
        relative_risk=np.exp(log_ratio),
        low=np.exp(log_ratio - Z * error),
        high=np.exp(log_ratio + Z * error),
        q=benjamini_hochberg(2 * ndtr(-np.abs(log_ratio) / error)),
    )
    table = table.sort("low", "variable", descending=[True, False])
    return table.with_columns(pl.col(pl.Float64).round_sig_figs(2))


def add_models(
    draft: Draft, model: OnsetModel, trained: Mapping[int, Mapping[str, Trained]], case_control: Rows
) -> None:
    terms = model.features.variables.drop_nulls("cluster")
    if terms.height:
        number = pl.col("cluster").str.strip_prefix(CLUSTER).cast(pl.Int64)
        clusters = terms.select(term="label", cluster=number, share="share")
        draft.table("term_clusters", clusters.sort("cluster", maintain_order=True))
    draft.facts |= {"outcome": model.design.outcome.description, "leads": list(model.leads)}
    draft.facts["variables"] = dict(model.features.variables["kind"].value_counts().sort("kind").iter_rows())
    searches, thresholds = [], []
    for lead, fitted in model.leads.items():
        _add_attrition(draft, lead, case_control.where(lead=lead).select("label", "notes"), trained[lead])
        for name, each in trained[lead].items():
            heading = {"lead": lead, "model": NAMES[name]}
            columns = [pl.lit(value).alias(column) for column, value in heading.items()]
            draft.table(
                "balance",
                each.matched.balance.select(
                    *columns, pl.all().exclude(pl.Float64), pl.col(pl.Float64).round(3)
                ),
                append=True,
            )
            used = bool(len(fitted.scorers[name].columns))
            if used:
                draft.table(
                    "important_features", _important(model, each).select(*columns, pl.all()), append=True
                )
            sizes = {"features_supported": each.supported, "features_kept": each.kept}
            searches.append(
                heading
                | sizes
                | each.setting._asdict()
                | {"trees": len(each.scorer.trees.size), "used": used}
            )
            limits = fitted.thresholds[name]
            thresholds += [
                heading | {"age": age, "threshold": at}
                for age, at in zip(limits.names(), limits.limits, strict=True)
            ]
    draft.table("models", pl.DataFrame(searches))
    draft.table("thresholds", pl.DataFrame(thresholds))


def _important(model: OnsetModel, trained: Trained) -> pl.DataFrame:
    share = pl.col("share_of_gain")
    table = model.features.columns.with_columns(share_of_gain=trained.gain / trained.gain.sum())
    table = table.sort(share, descending=True, maintain_order=True)
    return table.filter(share.cum_sum() - share < IMPORTANT).with_columns(share.round(4))


def _add_attrition(draft: Draft, lead: int, rows: pl.DataFrame, trained: Mapping[str, Trained]) -> None:
    steps = {"A record that reaches back": rows}
    if NOTES in trained:
        steps["Two notes 31 days apart"] = rows.filter("notes")
    for name, each in trained.items():
        matched = each.matched.rows.filter(pl.col("weight") > 0, split="train")
        steps[f"Matched for training, {NAMES[name].lower()}"] = matched
    table = [
        (lead, rule, *(rounded(kept.filter(label=label).height, draft.min_cell) for label in (1, 0)))
        for rule, kept in steps.items()
    ]
    schema = {"lead": pl.Int64, "step": pl.String, "cases_rounded": pl.Int64, "controls_rounded": pl.Int64}
    draft.table("attrition_by_lead", pl.DataFrame(table, schema, orient="row"), append=True)
