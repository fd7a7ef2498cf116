"""Topics in time: each one's rate by age, each patient's shares by period, and the flow between subgroups."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from scipy import sparse

from phenoloom.evaluate.intervals import Z, proportion
from phenoloom.features.counts import AGES, STRATA, Occasions, is_undated
from phenoloom.records.schema import DAYS_PER_YEAR
from phenoloom.records.store import Records, Shard
from phenoloom.results.disclosure import Counts, is_small
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import Unsupported
from phenoloom.runtime.frames import Frames
from phenoloom.runtime.shards import blocks
from phenoloom.studies.topics.landmark import gives_away, part_of_follow_up
from phenoloom.studies.topics.model import TopicModel, scored

MOST_PERIODS = 12
_BLOCK = 20_000


def add_course(draft: Draft, cohort: Records, model: TopicModel, shares: Array, period: float | None) -> None:
    period = 0 if is_undated(cohort) else period or part_of_follow_up(cohort, 1 / 3)
    days = int(np.ceil(period * DAYS_PER_YEAR))
    # Years in a band of age. In a small cohort, few narrow bands would hold enough patients to show.
    band = draft.facts["age_band"] = 5 if len(cohort) >= 25 * draft.min_cell else 10
    carrying = cohort.with_columns(pl.Series("shares", shares))
    periods, sums = Frames.beside(partial(_course, model, days, band), carrying.shards(), "Following topics")
    with draft.part("Topics by age"):
        _add_rates_by_age(draft, np.sum(sums, axis=0), band)
    with draft.part("Topics by period"):
        if not days:
            raise Unsupported("The diagnoses have no dates, or each patient's all fall on one day.")
        draft.patients["periods"] = periods
        draft.facts["periods"] = {"years": period}
    if days and model.centres is not None:
        with draft.part("The flow between subgroups"):
            _add_flow(draft, periods.gather(_moves), len(model.centres))


def _course(model: TopicModel, days: int, band: int, shard: Shard) -> tuple[pl.DataFrame, Array]:
    baseline = model.baseline
    occasions = Occasions.of(shard, baseline.grouping, baseline.unit)
    sums = _age_sums(occasions, model, shard.patients["shares"].to_numpy(), band)
    ids = shard.patients.select("patient_id")
    return _periods(occasions, model, days, ids) if days else ids.clear(), sums


def _age_sums(occasions: Occasions, model: TopicModel, shares: Array, width: int) -> Array:
    """7 x bands x topics: sums over patients of y, t, y², yt, t², 1 and having a diagnosis.

    t is a patient's exposure in a band, and y their diagnoses in it that go to a topic. Each diagnosis is split
    among the topics in proportion to the patient's share times the topic's weight for it.
    """
    weights, slots = model.topics.weights.T.astype(np.float32), -(-AGES // width) + 1
    # Each stratum's band. An unknown age goes to the last, which is dropped.
    band_of = np.tile(np.r_[np.arange(AGES) // width, slots - 1], STRATA[0])
    known = {name: column for column, name in enumerate(model.baseline.variables)}
    row, column, stratum = (occasions.events[name].to_numpy() for name in ("row", "column", "stratum"))
    column = np.array([known.get(name, -1) for name in occasions.variables], np.int64)[column]
    exposure = occasions.exposure().tocoo()
    # Only the bands that a patient lived in get a row.
    slot = np.r_[
        exposure.row.astype(np.int64) * slots + band_of[exposure.col],
        (row.astype(np.int64) * slots + band_of[stratum])[column >= 0],
    ]
    lived = np.flatnonzero(np.bincount(slot, minlength=1))
    at = np.asarray(np.searchsorted(lived, slot))
    patient, band = np.divmod(lived, slots)
    t = np.bincount(at[: exposure.nnz], exposure.data, len(lived))[:, None]
    counted = np.ones(len(at) - exposure.nnz, np.float32)
    cells = sparse.csr_array((counted, (at[exposure.nnz :], column[column >= 0])), (len(lived), len(weights)))
    owner = np.repeat(patient, np.diff(cells.indptr))
    for part in blocks(cells.nnz, _BLOCK):
        cells.data[part] /= np.einsum("ij,ij->i", shares[owner[part]], weights[cells.indices[part]])
    y = (cells @ weights * shares[patient]).astype(np.float64)
    members = sparse.csc_array((np.ones(len(band)), band, np.arange(len(band) + 1)), (slots, len(band)))
    terms = y, t, y * y, y * t, t * t, np.ones_like(t), (np.diff(cells.indptr) > 0)[:, None].astype(float)
    return np.array(np.broadcast_arrays(*(members @ term for term in terms)))[:, :-1]


def _add_rates_by_age(draft: Draft, sums: Array, band: int) -> None:
    shown = np.flatnonzero((sums[-1, :, 0] >= max(draft.min_cell, 2)) & (sums[1, :, 0] > 0))
    if len(shown) < 2:
        raise Unsupported("The patients' ages are unknown, or too alike.")
    y, t, yy, yt, tt, patients, _ = sums[:, shown]
    rate = y / t
    # The ratio estimator's variance, in which the patient is the unit; the interval is on the log scale.
    error = np.sqrt((yy - 2 * rate * yt + rate**2 * tt).clip(0) * patients / (patients - 1)) / y.clip(1e-300)
    columns = {"rate": rate, "low": rate * np.exp(-Z * error), "high": rate * np.exp(Z * error)}
    table = pl.DataFrame(
        {
            "factor": np.repeat(np.arange(rate.shape[1]) + 1, len(shown)),
            "age": np.tile(shown * band, rate.shape[1]),
            **{name: values.T.ravel() for name, values in columns.items()},
        }
    )
    draft.table("rates_by_age", table.with_columns(pl.col(*columns).round_sig_figs(3)))


def _periods(occasions: Occasions, model: TopicModel, days: int, ids: pl.DataFrame) -> pl.DataFrame:
    """Each patient's shares in each period in which they had a diagnosis, from that period alone."""
    dated = replace(occasions, events=occasions.events.drop_nulls("day"))
    first, last = occasions.people["first"], occasions.people["last"]
    frames: list[pl.DataFrame] = []
    for number in range(MOST_PERIODS):
        opens = first + number * days
        if frames and not (opens <= last).any():
            break
        closes = pl.select(pl.min_horizontal(opens + (days - 1), last)).to_series()
        shares = model.shares(dated.between(opens, closes).counts())
        known = scored(shares)
        frames.append(model.frame(ids.filter(known).with_columns(period=pl.lit(number + 1)), shares[known]))
    return pl.concat(frames).sort("patient_id", "period")


def _moves(periods: pl.LazyFrame) -> pl.LazyFrame:
    """Each patient's subgroups in two periods running, and whether that is their first such pair."""
    period, subgroup = pl.col("period").cast(pl.Int8), pl.col("subgroup").cast(pl.Int16)
    earlier = periods.select("patient_id", period, first=subgroup)
    later = periods.select("patient_id", period - 1, second=subgroup)
    moves = earlier.join(later, on=["patient_id", "period"], maintain_order="left")
    return moves.with_columns(new=pl.col("patient_id").is_first_distinct()).drop("patient_id")


def _add_flow(draft: Draft, moves: pl.DataFrame, groups: int) -> None:
    moves = moves.with_columns(patient=pl.col("new").cum_sum()).filter(
        pl.len().over("period") >= max(draft.min_cell, 2)
    )
    if moves.is_empty():
        raise Unsupported("Too few patients have diagnoses in two periods running. Try a longer --period.")
    period, first, second = (
        moves[name].to_numpy().astype(np.int64) - 1 for name in ("period", "first", "second")
    )
    flows = np.zeros((period.max() + 1, groups, groups), np.int64)
    np.add.at(flows, (period, first, second), 1)
    cells = np.indices(flows.shape).reshape(3, -1) + 1
    table = pl.DataFrame({"period": cells[0], "from": cells[1], "to": cells[2], "patients": flows.ravel()})
    table = table.filter(pl.col("patients").sum().over("period") > 0).with_columns(
        share=(pl.col("patients") / pl.col("patients").sum().over("period", "from")).round(2)
    )
    totals, count = flows.sum(axis=(1, 2)).tolist(), pl.col("patients")
    for part in table.partition_by("period", maintain_order=True):
        # With its least cell hidden, a period's total cannot be added up.
        exposed = gives_away(draft, int(part["patients"].sum()), *totals)
        shown = ~(pl.lit(exposed) & (count == count.filter(count > 0).min()))
        draft.table(
            "flow",
            part.with_columns(pl.when(shown).then(count)),
            Counts("patients", sums=[["from"], ["to"]], derived=["share"]),
            append=True,
        )
    stayed, patient = first == second, moves["patient"].rank("dense").to_numpy().astype(np.int64)
    if not is_small(np.array([stayed.sum(), (~stayed).sum()]), draft.min_cell).any():
        share = proportion(stayed, np.ones(len(stayed)), patient)
        sizes = np.bincount(first, minlength=groups) * np.bincount(second, minlength=groups)
        figures = {**share.columns("stayed"), "chance": float(sizes.sum()) / len(first) ** 2}
        draft.facts["periods"] |= {name: round(value, 2) for name, value in figures.items()}
