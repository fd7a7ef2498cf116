"""Reading from the store: all records, a cohort's, or those known at a date."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from phenoloom.records.schema import EXTRA, TABLES, Provenance
from phenoloom.records.shard_file import scan_table
from phenoloom.runtime.shards import map_shards, merge_shards


@dataclass(frozen=True)
class Shard:
    """Some patients, with all their events. It is small enough to send to a worker."""

    path: Path
    patients: pl.DataFrame
    whole: bool  # `patients` holds everyone in the file

    def scan(self, table: str) -> pl.LazyFrame:
        """One table's events, with the columns of `schema.TABLES`. Each patient's are in time order."""
        events = scan_table(self.path, table)
        if "cutoff" in self.patients.columns:
            return _known_at_cutoff(events, self.patients, table)
        if self.whole:
            return events
        return events.filter(pl.col("patient_id").is_in(self.patients["patient_id"].implode()))

    def numbered(self, table: str, *columns: str) -> pl.LazyFrame:
        """`scan`, with each event's `row` in `patients` and the patient's named columns."""
        patients = self.patients.select("patient_id", *columns).with_row_index("row").lazy()
        return self.scan(table).join(patients, on="patient_id", maintain_order="left", suffix="_of_patient")

    def aligned(self, found: pl.DataFrame) -> pl.DataFrame:
        """A frame with at most one row for each `patient_id`, as one for each of `patients`: null if absent."""
        ids = self.patients.select("patient_id")
        return ids.join(found, on="patient_id", how="left", maintain_order="left")


def _known_at_cutoff(events: pl.LazyFrame, patients: pl.DataFrame, table: str) -> pl.LazyFrame:
    cutoffs = patients.lazy().select("patient_id", "cutoff")
    # An undated event cannot be shown to precede the cut-off, so it goes too.
    events = events.join(cutoffs, on="patient_id", maintain_order="left").filter(
        pl.col("time") <= pl.col("cutoff")
    )
    ended = pl.col("end") <= pl.col("cutoff")
    masked = [pl.when(ended).then(name).alias(name) for name in ("end", "died") if name in TABLES[table]]
    return events.with_columns(masked).drop("cutoff")


@dataclass(frozen=True)
class Records:
    """Patients and their events. A view of a cohort shares the files of the records that it came from.

    `patients` is in the order of `key`, which is random with respect to everything about them, and shards
    are runs of its rows. So per-shard arrays, stacked, line up with `patients`.
    """

    files: tuple[Path, ...]  # by the number in the `shard` column
    patients: pl.DataFrame
    labels: pl.DataFrame
    provenance: Provenance
    whole: bool = True
    # Keeps a temporary store alive for as long as any view of it.
    owner: object = field(default=None, compare=False)
    # The reading options of records that the user holds, for the study files of results made from them.
    read_with: dict[str, object] = field(default_factory=dict, compare=False)

    def __len__(self) -> int:
        return self.patients.height

    def __repr__(self) -> str:
        events = ", ".join(f"{rows:,} {table}" for table, rows in self.provenance.events.items() if rows)
        return f"<Records: {len(self):,} patients, of a {self.provenance.format} dataset with {events}>"

    def has(self, table: str) -> bool:
        """Whether the dataset has any row in this table."""
        return self.provenance.events.get(table, 0) > 0

    def shards(self) -> list[Shard]:
        """At least one shard, so that a map over no patients still gives a result of the right shape."""
        parts = self.patients.partition_by("shard", maintain_order=True)
        shards = [Shard(self.files[part["shard"][0]], part, self.whole) for part in parts]
        return shards or [Shard(self.files[0], self.patients, whole=False)]

    def map[R](self, function: Callable[[Shard], R], label: str | None = None) -> list[R]:
        return map_shards(function, self.shards(), label)

    def gather(self, function: Callable[[Shard], pl.DataFrame], label: str | None = None) -> pl.DataFrame:
        """Stack the frames that a function makes of each shard."""
        return pl.concat(self.map(function, label))

    def tally(self, function: Callable[[Shard], pl.DataFrame], by: Sequence[str]) -> pl.DataFrame:
        """A row for each distinct value of the columns `by` in those frames, with the sums of the others."""
        return merge_shards(function, self.shards(), lambda *parts: pl.concat(parts).group_by(by).sum())

    def table(self, table: str) -> pl.DataFrame:
        """A whole table in memory. Studies use `map` instead, so that memory follows the shard."""
        return self.gather(lambda shard: shard.scan(table).collect())

    def keep(self, patients: pl.Expr | pl.Series) -> Records:
        """The records of the patients for whom an expression, or a mask over `patients`, is true."""
        kept = self.patients.filter(patients)
        return replace(self, patients=kept, whole=self.whole and kept.height == len(self))

    def sample(self, size: int) -> Records:
        """The first patients, who are a random sample."""
        return self.keep(pl.int_range(pl.len()) < size)

    def with_columns(self, *columns: pl.Expr | pl.Series) -> Records:
        """The same records, with more columns on `patients`, which each shard then carries."""
        return replace(self, patients=self.patients.with_columns(*columns))

    def cut(self, cutoff: pl.Expr | pl.Series) -> Records:
        """What was known of each patient at their cut-off, that instant included.

        Later events, ends and deaths are gone, and so are patients without a cut-off. A cut is never undone
        by a later one. `start`, `end` and the user's own columns may still reflect what came later, such as
        that there was another visit, so features should not read them beyond `min(end, cutoff)`.
        """
        patients = self.patients.with_columns(cutoff.alias("_at")).drop_nulls("_at")
        at = pl.min_horizontal(name for name in ("_at", "cutoff") if name in patients.columns)
        patients = patients.with_columns(
            cutoff=at,
            death=pl.when(pl.col("death") <= at).then("death"),
            start=pl.min_horizontal("start", at),
            end=pl.min_horizontal("end", at),
            vital_end=pl.min_horizontal("vital_end", at),
        )
        return replace(self, patients=patients.drop("_at"), whole=False)

    def extras(self) -> dict[str, str]:
        """The user's own patient columns: each one's name as typed, and its name in `patients`."""
        return {name.removeprefix(EXTRA): name for name in self.patients.columns if name.startswith(EXTRA)}
