"""Spilled events to shards: each patient's events together, linked to their visits, in a canonical order."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import numpy as np
import polars as pl

from phenoloom.records.folder import STATED, shard_path
from phenoloom.records.follow_up import with_follow_up, with_life_dates
from phenoloom.records.schema import EXTRA, PATIENTS, TABLES, TimeKind
from phenoloom.records.shard_file import ENTRY, ShardWriter, content_digest
from phenoloom.records.spill import Spill
from phenoloom.runtime.shards import map_shards

SHARD_EVENTS = 500_000
_SHIFTED_YEAR = 2090  # where most records end later than this, they were moved to hide the patients
_NOTE_WEIGHT = 50  # a note takes the memory of this many other events
_NOT_COLUMNS = {"patient_id", "code", "system", "unit"}  # `patient` and ENTRY stand for them

Tally = Counter[tuple[str, str]]  # rows, by table and reason
# Gives spilled events the columns of their table, by what is known only once all the data has been seen.
Finish = Callable[[str, pl.DataFrame], pl.DataFrame]


@dataclass(frozen=True)
class Written:
    shards: int
    patients: pl.DataFrame
    kind: TimeKind
    fingerprint: str
    noticed: Tally


def write_shards(
    folder: Path,
    patients: pl.DataFrame,
    spill: Spill,
    finish: Finish,
    entries: Mapping[str, pl.DataFrame],
    kind: TimeKind,
) -> Written:
    """Write the shards of patients, who are in the order of `key`, and work out their follow-up.

    `entries` holds each table's distinct codes, of which `finish` gives each event's row in ENTRY.
    """
    size = patients.height + spill.rows.total() + _NOTE_WEIGHT * spill.rows["notes"]
    runs = max(1, -(-size // SHARD_EVENTS))
    run = pl.Series((patients["key"].to_numpy() >> np.uint64(32)) * np.uint64(runs) >> np.uint64(32))
    patients = patients.with_columns(shard=run.rle_id().cast(pl.UInt32), subject_id=subject_ids(patients))
    parts = patients.partition_by("shard", maintain_order=True)
    shard_path(folder, 0).parent.mkdir(parents=True)
    writer = ShardWriter(entries)
    spill.regroup(len(parts))

    def write(part: pl.DataFrame) -> tuple[pl.DataFrame, bytes, Tally]:
        tables, noticed = _events_of(part, spill, finish)
        part = with_life_dates(part, tables, kind)
        writer.write(shard_path(folder, part["shard"][0]), part, tables)
        digest = b"".join(table.encode() + content_digest(events) for table, events in tables.items())
        return part, digest, noticed

    done, digests, tallies = zip(*map_shards(write, parts, "Writing the store"), strict=True)
    patients = pl.concat(done)
    if (
        kind == "calendar"
        and (patients["last_event"].dt.year().drop_nulls() >= _SHIFTED_YEAR).sum()
        > patients["last_event"].count() / 2
    ):
        kind = "shifted"
    patients = with_follow_up(patients, kind)
    content = patients.select(*PATIENTS, *STATED, f"^{EXTRA}(?s).*$")
    whole = [content_digest(rows) for rows in (content, *entries.values())]
    fingerprint = sha256(b"".join([*whole, *digests])).hexdigest()[:16]
    return Written(len(parts), patients, kind, fingerprint, sum(tallies, Counter()) + _patient_gaps(patients))


def subject_ids(patients: pl.DataFrame) -> pl.Series:
    """MEDS wants integers: the ids themselves where they all are integers, else their keys."""
    numbers = patients["patient_id"].cast(pl.Int64, strict=False)
    if (numbers.cast(pl.String).eq_missing(patients["patient_id"])).all():
        return numbers
    return patients["key"].reinterpret(signed=True)


def _patient_gaps(patients: pl.DataFrame) -> Tally:
    counts = patients.select(
        (pl.col("age").is_not_null() & pl.col("birth").is_null())
        .sum()
        .alias("age without any date to count from"),
        (pl.col("died") & pl.col("death").is_null()).sum().alias("death without any date to place it"),
    )
    return +Counter({("patients", reason): rows for reason, rows in counts.row(0, named=True).items()})


def _events_of(patients: pl.DataFrame, spill: Spill, finish: Finish) -> tuple[dict[str, pl.DataFrame], Tally]:
    keys = patients["key"]
    tables: dict[str, pl.DataFrame] = {}
    noticed: Tally = Counter()
    for table, schema in TABLES.items():  # visits come first
        if not spill.rows[table]:
            continue
        events = finish(table, spill.read(table, keys[0], keys[-1]))
        # A column that is empty in the whole dataset is not stored.
        stored = {"time", *(schema if table == "visits" else spill.filled[table])} - _NOT_COLUMNS
        columns = [
            (pl.col(name) if name in events.columns else pl.lit(None, dtype)).alias(name)
            for name, dtype in schema.items()
            if name in stored
        ]
        columns[1:1] = [pl.col(ENTRY)] if ENTRY in events.columns else []  # after `time`, for the sort
        extras = sorted(name for name in events.columns if name.startswith(EXTRA))
        events = events.select(keys.search_sorted(events["key"]).alias("patient"), *columns, *extras)
        if table != "visits" and "visits" in tables and "visit_id" in stored:
            events, noticed[table, "names a visit that this patient does not have"] = _link(
                table, events, tables["visits"]
            )
        noticed[table, "undated"] = events["time"].null_count()
        tables[table] = events.sort(["patient", *(c.name for c in events[:, 1:] if c.count())])
    return tables, noticed


def _link(table: str, events: pl.DataFrame, visits: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """Give undated events their visit's time, and count those whose visit is unknown."""
    when = pl.coalesce("end", "time") if table in ("diagnoses", "procedures") else pl.col("time")
    on = ["patient", "visit_id"]
    times = visits.group_by(on).agg(visit_time=when.max(), linked=pl.lit(True))
    events = events.join(times, on=on, how="left")
    unlinked = events.select((pl.col("visit_id").is_not_null() & pl.col("linked").is_null()).sum()).item()
    return events.with_columns(pl.coalesce("time", "visit_time")).drop("visit_time", "linked"), unlinked
