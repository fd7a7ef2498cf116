"""What each topic holds: its weights, name, share and leading diseases."""

import re

import numpy as np
import polars as pl

from phenoloom.cohorts.events import code_set
from phenoloom.evaluate.intervals import Z
from phenoloom.models.topics.fitting import Fit
from phenoloom.models.topics.gibbs import sample_topics
from phenoloom.models.topics.table import CountTable
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import Unsupported
from phenoloom.settings.topics import TopicsSettings
from phenoloom.studies.topics.model import TopicModel

# A topic raises a disease that is this many times as frequent in it as in the other topics.
RAISED = 1.5
MIXED = 1.1  # the highest R-hat of chains that agree
_MOST_INDEX_DISEASES, _MOST_COMPANIONS = 5, 10
_NAME_LENGTH = 52
_NEARLY_ALL = 0.9


def lifts(weights: Array, overall: Array) -> Array:
    """Each weight over its mean in the other topics, which count by their overall shares."""
    others = overall * (1 - np.eye(len(overall))) + 1e-12
    return np.asarray(weights / (others / others.sum(axis=1, keepdims=True) @ weights))


def add_topics(draft: Draft, model: TopicModel, shares: Array) -> None:
    baseline, weights = model.baseline, model.topics.weights
    count, width = weights.shape
    lift = lifts(weights, shares.mean(axis=0, dtype=np.float64))
    loadings = {
        "factor": np.repeat(np.arange(count) + 1, width),
        "variable": baseline.variables * count,
        "label": baseline.labels * count,
        "weight": weights.ravel(),
        "lift": lift.ravel(),
    }
    draft.table("loadings", pl.DataFrame(loadings))
    add_overall_shares(draft, shares)
    # A name comes from diseases that the topic raises and that many have, so no oddity of a few names it.
    telling = np.log(lift) * np.sqrt(baseline.prevalence) * (lift >= RAISED)
    draft.names["factor"] = {
        k: _name([baseline.labels[v] for v in np.argsort(-row) if row[v] > 0.6 * row.max()])
        for k, row in enumerate(telling, 1)
    }
    draft.metrics["factors"] = count
    draft.facts |= {
        "model": model.topics.kind,
        "weights": "probability" if model.topics.kind == "lda" else "ratio",
    }


def add_overall_shares(draft: Draft, shares: Array) -> None:
    mean = shares.mean(axis=0, dtype=np.float64)
    margin = Z * shares.std(axis=0) / np.sqrt(len(shares))
    table = {"share": mean, "low": (mean - margin).clip(0), "high": (mean + margin).clip(max=1)}
    draft.table(
        "topics",
        pl.DataFrame({"factor": np.arange(len(mean)) + 1, **table}).with_columns(pl.col(*table).round(4)),
    )


def _name(labels: list[str]) -> str:
    """The first label, less what CCS puts in brackets, with the next that there is room for."""
    if not labels:
        return "No disease stands out"
    first, *others = dict.fromkeys(re.sub(r" [(\[].*", "", label) for label in labels[:3])
    pairs = [f"{first} + {other}" for other in others if len(first) + len(other) + 3 <= _NAME_LENGTH]
    if len(first) > _NAME_LENGTH:
        return first[:_NAME_LENGTH].rsplit(" ", 1)[0].rstrip(",") + "…"
    return pairs[0] if pairs else first


def add_posterior(draft: Draft, table: CountTable, fit: Fit, settings: TopicsSettings, sampled: bool) -> None:
    """Add the Gibbs sampler's means, credible intervals and R-hat to `loadings` and `topics`."""
    posterior = sample_topics(
        table, fit.topics, fit.amounts, settings.seed,
        chains=settings.chains, burn_in=settings.burn_in, draws=settings.draws,
    )  # fmt: skip
    estimates = {"loadings": posterior.weights, "topics": posterior.overall_shares}
    if sampled:
        del estimates["topics"]  # The mean share of these patients is not the cohort's.
        draft.warn(
            f"The credible intervals come from a random {len(table):,} of the patients, and are wider than "
            "those of all would be."
        )
    for name, drawn in estimates.items():
        columns = {
            "posterior_mean": drawn.mean,
            "credible_low": drawn.low,
            "credible_high": drawn.high,
            "r_hat": drawn.r_hat,
        }
        draft.table(
            name, draft.tables[name].with_columns(**{key: each.ravel() for key, each in columns.items()})
        )
    r_hat = posterior.weights.r_hat
    draft.metrics["r_hat"] = r_hat.max()
    draft.facts["gibbs"] = {"mixed": (r_hat <= MIXED).mean()}
    if (r_hat > MIXED).mean() > 0.05:
        draft.warn(
            f"The Gibbs chains disagree (R-hat over {MIXED}) on {(r_hat > MIXED).mean():.0%} of the weights, so "
            "their credible intervals are in doubt. Raise --draws, or ask for fewer topics."
        )


def add_companions(draft: Draft, model: TopicModel, shares: Array, codes: pl.DataFrame, include: str) -> None:
    """For each disease that defines the cohort: the topic that raises it most, and what else that raises."""
    baseline = model.baseline
    wanted = code_set(include)
    if "diagnoses" not in wanted.tables:
        raise Unsupported("--include names no diagnosis.")
    distinct = codes.select("system", "code").unique()
    matching = codes.join(
        distinct.filter(wanted.matches("diagnoses", distinct)), on=distinct.columns, nulls_equal=True
    )
    columns = np.flatnonzero(np.isin(baseline.variables, matching["variable"].to_list()))
    if not columns.size:
        raise Unsupported("None of the --include diagnoses is common enough to be modelled.")
    if baseline.once and baseline.prevalence[columns].max() > _NEARLY_ALL:
        raise Unsupported("Each disease counts once here, and nearly everyone has this one. Try --count all.")
    lift = lifts(model.topics.weights, shares.mean(axis=0, dtype=np.float64))
    home, rows = lift.argmax(axis=0), []
    for index in columns[np.argsort(-baseline.prevalence[columns], kind="stable")][:_MOST_INDEX_DISEASES]:
        topic = home[index]
        near = [
            v
            for v in np.argsort(-lift[topic])
            if home[v] == topic and lift[topic, v] >= RAISED and v != index
        ]
        rows += [
            {
                **{"index_variable": baseline.variables[index], "index_label": baseline.labels[index]},
                **{"factor": int(topic) + 1, "index_lift": lift[topic, index]},
                **{"variable": baseline.variables[v], "label": baseline.labels[v], "lift": lift[topic, v]},
            }
            for v in near[:_MOST_COMPANIONS]
            if lift[topic, index] >= RAISED
        ]
    if not rows:
        raise Unsupported(
            "No topic raises the index disease together with others: it is spread over them all."
        )
    draft.table("index_comorbidities", pl.DataFrame(rows))
