"""The variables that windows count, and the clusters of terms, learned from training patients."""

from functools import partial

import numpy as np
import polars as pl

from phenoloom.evaluate.matching import unit_length
from phenoloom.features.plausible import bounds_and_units
from phenoloom.features.timelines import (
    CODED_TABLES,
    RELATIVE,
    TERM,
    TimelineReader,
    Timelines,
    variable_tally,
)
from phenoloom.features.variables import load_grouping, variable_table
from phenoloom.features.windows import VARIABLES
from phenoloom.records.store import Records, Shard
from phenoloom.runtime.progress import step
from phenoloom.runtime.seeds import keyed_uniform, mix, text_keys
from phenoloom.settings.onset import OnsetSettings
from phenoloom.text.terms import TermSource
from phenoloom.vocab.grouping import Grouping
lazy from phenoloom.models.hierarchy import ward_clusters
lazy from phenoloom.models.sequences import Sequences
lazy from phenoloom.models.term_vectors import TermVectors

CLUSTER = "cluster:"
_TERMS_A_CLUSTER = 10
# A small corpus gets more than the paper's 8 epochs, so that its vectors see about this many terms.
_TERMS_SEEN = 1_000_000
_MOST_STORIES = 200_000  # patients, which bounds the memory that their terms take
_RELATIVES = {"immediate": "immediate family", "family": "wider family", "other": "someone else"}

_variable = pl.col("variable")


def term_table(records: Records, preferred: str) -> str | None:
    """Where this data's terms come from: notes, terms, or nowhere."""
    return next((table for table in (preferred, "terms", "notes") if records.has(table)), None)


def timeline_reader(training: Records, settings: OnsetSettings) -> TimelineReader:
    own_rules = settings.lexicon is not None or settings.cues is not None
    table = term_table(training, "notes" if own_rules else "terms")
    bounds, units = bounds_and_units(training, settings.min_cell)
    terms = TermSource.of(table, settings) if table else None
    return TimelineReader(load_grouping(settings.grouping), bounds, units, terms)


def learn_variables(
    training: Records, timelines: Timelines, grouping: Grouping, settings: OnsetSettings
) -> pl.DataFrame:
    """VARIABLES: all that `min_cell` training patients have, and then the clusters of their terms."""
    tally = variable_tally(training, timelines).filter(pl.col("patients") >= settings.min_cell)
    measured = pl.col("measured") >= settings.min_cell
    tally = tally.with_columns(
        pl.when(measured).then(pl.col("mean", "sd").round_sig_figs(3)),
        share=(pl.col("patients") / len(training)).round_sig_figs(2),
    )
    variables = tally.join(_names(training, grouping, tally), on="variable", maintain_order="left")
    terms = variables.filter(kind="term").sort("patients", "variable", descending=[True, False])
    terms = terms.with_columns(cluster=_clusters(training, timelines, terms["variable"], settings.seed))
    clusters = (
        terms.drop_nulls("cluster")
        .group_by(variable="cluster", maintain_order=True)
        .agg(label="Terms like " + pl.col("label").head(3).str.join(", "), kind=pl.lit("cluster"))
    )
    every = pl.concat([variables.filter(pl.col("kind") != "term"), terms, clusters], how="diagonal_relaxed")
    return every.select(VARIABLES.names()).cast(VARIABLES)


def _names(training: Records, grouping: Grouping, tally: pl.DataFrame) -> pl.DataFrame:
    coded = (
        variable_table(training, table, grouping).select("variable", "label", kind=pl.lit(kind))
        for table, kind in CODED_TABLES.items()
        if training.has(table)
    )
    term = _variable.str.splitn(":", 2).struct[1]
    kin = _variable.str.splitn(":", 2).struct[0].str.strip_prefix(RELATIVE).replace(_RELATIVES)
    own = tally.filter(_variable.str.starts_with(TERM)).select("variable", label=term, kind=pl.lit("term"))
    others = tally.filter(_variable.str.starts_with(RELATIVE)).select(
        "variable", label=pl.format("{} ({})", term, kin), kind=pl.lit("relative")
    )
    return pl.concat([*coded, own, others]).sort("kind", "label").unique("variable", keep="first")


def _stories(shard: Shard, timelines: Timelines, terms: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Each patient's terms by date. A day's terms have no order, so they get a seeded one."""
    events = timelines.of(shard).join(terms, on="variable")
    key, day, term = (events[name].to_numpy() for name in ("key", "day", "term_key"))
    events = events.with_columns(draw=keyed_uniform(key ^ mix(term ^ mix(day)), seed, "order of terms"))
    return events.sort("key", "day", "draw").group_by("key", maintain_order=True).agg("code")


def _clusters(training: Records, timelines: Timelines, terms: pl.Series, seed: int) -> pl.Series:
    """Each term's cluster variable. The terms come commonest first, and clusters are numbered in that order."""
    count = max(2, round(len(terms) / _TERMS_A_CLUSTER))
    if len(terms) < 2 * count:
        return pl.repeat(None, len(terms), dtype=pl.String, eager=True)
    step("Clustering terms")
    coded = terms.to_frame().with_columns(
        code=pl.int_range(len(terms), dtype=pl.Int32), term_key=text_keys(terms)
    )
    told = training.sample(_MOST_STORIES)
    stories = told.gather(partial(_stories, timelines=timelines, terms=coded, seed=seed))["code"]
    codes = stories.explode(empty_as_null=False).to_numpy()
    fitted = TermVectors(epochs=int(np.clip(_TERMS_SEEN // len(codes), 8, 200)), random_state=seed)
    fitted.fit(Sequences.of_lengths(codes, stories.list.len().to_numpy()))
    # A vector's length follows how common its term is, and would part rare synonyms from common ones.
    labels = ward_clusters(unit_length(fitted.vectors_), count)
    named = {code: f"{CLUSTER}{label + 1}" for code, label in zip(fitted.vocabulary_, labels, strict=True)}
    return pl.Series([named.get(code) for code in range(len(terms))], dtype=pl.String)
