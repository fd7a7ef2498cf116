"""Placing every stay, and describing the clusters by one stay of each patient."""

from dataclasses import dataclass, fields
from functools import partial, reduce
from operator import add

import numpy as np
import polars as pl

from phenoloom.cohorts.stays import Stays, StayShard
from phenoloom.evaluate.density import principal_axes
from phenoloom.evaluate.tracking import TESTS_ORDERED, usual_covariates
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.frames import Frames
from phenoloom.studies.journeys.characteristics import characteristics, coded
from phenoloom.studies.journeys.model import JourneysModel
from phenoloom.studies.parts.density import add_map
from phenoloom.studies.parts.groups import add_characteristics
from phenoloom.studies.parts.tracking import add_tracking
from phenoloom.vocab.grouping import Grouping

QUARTERS = 4
_TYPICAL = 5
_LEAST_TYPICAL = 0.2  # standard deviations
_MOST_TESTS = 100
_SAMPLE = 20_000  # stays that give the map its axes, and show what the clusters track


@dataclass(frozen=True)
class Tally:
    """Sums over the drawn stays. The arrays' last axis is the token, and their first any cluster."""

    anywhere: Array  # stays with the token, clustered or not
    stays: Array
    by_quarter: Array  # stays with the token in each quarter of their length
    weights: Array
    squares: Array

    def __add__(self, other: Tally) -> Tally:
        return Tally(*(getattr(self, each.name) + getattr(other, each.name) for each in fields(self)))


def place_stays(model: JourneysModel, stays: Stays) -> tuple[Frames, pl.DataFrame, Tally]:
    """Each stay's `vector`, and which common tests were `ordered`; `stays.table` with `tokens` and `subgroup`."""
    vectors, tallies = Frames.beside(partial(_placed, model), stays.parts(), "Placing stays")
    placed = stays.table.hstack(vectors.gather(lambda rows: rows.select("tokens", "subgroup")))
    return vectors, placed, reduce(add, tallies)


def _placed(model: JourneysModel, part: StayShard) -> tuple[pl.DataFrame, Tally]:
    tokens, bags, vectors, cluster = model.place(part)
    vocabulary, drawn = model.encoder.vocabulary, part.stays["drawn"].to_numpy()
    # To the last event, and not the end: some extracts hold only a stay's first days.
    length = tokens.hours[np.cumsum(tokens.lengths)[tokens.stay] - 1]
    quarter = (QUARTERS * tokens.hours / np.maximum(length, 1e-9)).clip(max=QUARTERS - 1)
    seen = np.zeros((tokens.stays, QUARTERS, len(vocabulary)), bool)
    seen[tokens.stay, quarter.astype(int), tokens.code] = True
    has: Array = seen.max(axis=1)
    members = [drawn & (cluster == number) for number in range(len(model.centres))]
    tally = Tally(
        has[drawn].sum(axis=0),
        np.array([has[rows].sum(axis=0) for rows in members]),
        np.array([seen[rows].sum(axis=0) for rows in members]),
        np.array([bags[rows].sum(axis=0, dtype=float) for rows in members]),
        np.array([bags[rows].power(2).sum(axis=0, dtype=float) for rows in members]),
    )
    shares = vocabulary.by_variable(model.encoder.shares * ~vocabulary.is_drug)
    common = np.argsort(-shares, kind="stable")[:_MOST_TESTS]
    table = part.stays.select("patient_id", "visit_id", "drawn").with_columns(
        tokens=tokens.lengths,
        subgroup=pl.Series(cluster + 1).replace(0, None),
        vector=pl.Series(vectors.astype(np.float32)),
        ordered=pl.Series(vocabulary.by_variable(has & ~vocabulary.is_drug)[:, common] > 0),
    )
    return table, tally


def described(placed: pl.DataFrame) -> pl.DataFrame:
    return placed.filter("drawn").drop_nulls("subgroup")


def groups_of(rows: pl.DataFrame) -> Array:
    return (rows["subgroup"] - 1).to_numpy()


def warn_of_unknown(draft: Draft, placed: pl.DataFrame) -> None:
    if (placed["tokens"] == 0).any():
        draft.warn(
            "Some stays have no lab result or drug that the model knows. They have no vector, cluster or risk, "
            "and `tokens` is 0 in their scores."
        )


def add_tokens(draft: Draft, model: JourneysModel, rows: pl.DataFrame, tally: Tally) -> dict[int, str]:
    """Publish every token's excess in each cluster, and the typical ones over a stay. Returns names."""
    tokens, k, least = model.encoder.vocabulary.tokens, len(model.centres), draft.min_cell
    sizes = np.bincount(groups_of(rows), minlength=k)
    mean = tally.weights.sum(axis=0) / sizes.sum()
    spread = np.sqrt(np.maximum(tally.squares.sum(axis=0) / sizes.sum() - mean**2, 1e-8))
    excess = (tally.weights / np.maximum(sizes, 1)[:, None] - mean) / spread
    # Where few patients have a token, an exact excess would say how few.
    excess = np.where(tally.stays < least, np.round(2 * excess) / 2, excess.round(2)) + 0.0
    group, token = np.nonzero(np.broadcast_to(sizes[:, None] >= least, excess.shape))
    cells = tokens[token].select(
        subgroup=group + 1, variable="token", label="label", value=excess[group, token]
    )
    draft.table("profiles", cells)

    typical = (
        cells.with_columns(token=token)
        .filter(tally.stays[group, token] >= least, pl.col("value") >= _LEAST_TYPICAL)
        .sort("subgroup", -pl.col("value"), "variable")
        .filter(pl.int_range(pl.len()).over("subgroup") < _TYPICAL)
    )
    course = typical.join(
        pl.DataFrame({"quarter": range(1, QUARTERS + 1)}), how="cross", maintain_order="left_right"
    )
    group, quarter, token = groups_of(course), course["quarter"].to_numpy() - 1, course["token"].to_numpy()
    inside, everywhere = tally.by_quarter[group, quarter, token], tally.by_quarter.sum(axis=0)[quarter, token]
    course = course.drop("value", "token").with_columns(
        at_least=_share_at_least(inside, sizes[group], least),
        elsewhere_at_least=_share_at_least(everywhere - inside, sizes.sum() - sizes[group], least),
    )
    draft.table("course", course)
    return {number: ", ".join(typical.filter(subgroup=number)["label"][:2]) for number in range(1, k + 1)}


def _share_at_least(count: Array, size: Array, min_cell: int) -> Array:
    """In steps of 5%, and the same for all small counts, and for all small remainders."""
    count = np.minimum(count, size - min_cell + 1)
    return np.asarray(20 * count * (count >= min_cell) // np.maximum(size, 1) / 20)


def add_description(
    draft: Draft,
    stays: Stays,
    rows: pl.DataFrame,
    vectors: Frames,
    grouping: Grouping,
    seed: int,
    split: str = "",
) -> None:
    """Publish the map, the clusters' patients, diagnoses and procedures, and what the clusters track."""
    groups, sample = groups_of(rows), vectors.first(_SAMPLE, described)
    sampled = sample["vector"].to_numpy().astype(float)
    centre, axes = sampled.mean(axis=0), principal_axes(sampled)[0]
    points = vectors.map(lambda part: (described(part)["vector"].to_numpy() - centre) @ axes)
    add_map(draft, np.concatenate(points), groups)
    add_characteristics(draft, characteristics(rows, split), groups)
    drawn = Stays(stays.records, rows)
    for table in ("diagnoses", "procedures"):
        if stays.records.has(table) and (codes := coded(drawn, table, grouping, draft.min_cell)).width:
            add_characteristics(draft, codes, groups, table)
    covariates = usual_covariates(rows.head(_SAMPLE), stays.records.provenance.time_kind, pl.col("start"))
    covariates["Length of stay"] = covariates.pop("Record length")
    covariates[TESTS_ORDERED] = sample["ordered"].to_numpy()
    add_tracking(draft, "subgroup", groups[:_SAMPLE], covariates, seed)
