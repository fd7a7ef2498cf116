"""Each patient's variables by day: what windows count, read from the records once."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from phenoloom.cohorts.windows import day_number
from phenoloom.features.plausible import Bounds
from phenoloom.features.units import in_units
from phenoloom.records.store import Records, Shard
from phenoloom.text.terms import TermSource
from phenoloom.vocab.grouping import Grouping

CODED_TABLES = {"diagnoses": "diagnosis", "procedures": "procedure", "medications": "drug", "labs": "lab"}
TERM, RELATIVE = "term:", "relative_"  # as in term:gout and relative_immediate:gout


@dataclass(frozen=True)
class TimelineReader:
    grouping: Grouping
    bounds: Bounds
    units: Mapping[str, str]  # that each lab test's values are wanted in
    terms: TermSource | None

    def to_json(self) -> dict[str, Any]:
        return {
            "grouping": self.grouping.to_json(),
            "bounds": self.bounds.to_json(),
            "units": self.units,
            "terms": self.terms and self.terms.to_json(),
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> TimelineReader:
        terms = saved["terms"] and TermSource.from_json(saved["terms"])
        return cls(
            Grouping.from_json(saved["grouping"]), Bounds.from_json(saved["bounds"]), saved["units"], terms
        )

    def read(self, shard: Shard) -> pl.DataFrame:
        """A row for each `key`, `variable` and `day`, with the day on which it was `known`, and a lab's `value`."""
        parts = [self._coded(shard, table) for table in CODED_TABLES]
        if self.terms is not None:
            parts.append(_affirmed(self.terms.terms(shard)))
        events = pl.concat(parts, how="diagonal").drop_nulls("known")
        events = events.join(shard.patients.select("patient_id", "key"), on="patient_id")
        days = events.group_by("key", "variable", "day").agg(pl.col("known").min(), pl.col("value").mean())
        return days.with_columns(pl.col("value").cast(pl.Float32)).sort("key", "day")

    def _coded(self, shard: Shard, table: str) -> pl.DataFrame:
        events = shard.scan(table).collect()
        if table == "labs":
            events = self.bounds.clean(in_units(events, self.units))
        return self.grouping.with_variables(table, events).select(
            "patient_id", "variable", "^value$", day=day_number("time"), known=day_number("time")
        )


def _affirmed(terms: pl.DataFrame) -> pl.DataFrame:
    """The patient's own terms fall on their occurrence date, but are not known until the note is written."""
    kin, noted = pl.col("family_member"), day_number("date")
    return terms.filter(sentiment="present").select(
        "patient_id",
        variable=pl.when(kin.is_null()).then(pl.lit(TERM)).otherwise(RELATIVE + kin + ":") + pl.col("term"),
        day=pl.when(kin.is_null())
        .then(pl.min_horizontal(noted, day_number("occurrence_date")))
        .otherwise(noted),
        known=noted,
    )


@dataclass(frozen=True)
class Timelines:
    """Kept on disk, as extracting terms costs more than all the passes over them."""

    folder: Path

    def path(self, shard: Shard) -> Path:
        return self.folder / f"{shard.patients['shard'][0]}.parquet"

    def of(self, shard: Shard, keys: pl.Series | None = None) -> pl.DataFrame:
        """The timelines of the shard's patients, or of those with these keys, as `TimelineReader.read` gives them."""
        wanted = pl.col("key").is_in((shard.patients["key"] if keys is None else keys).implode())
        return pl.scan_parquet(self.path(shard), glob=False).filter(wanted).collect()


def _write(shard: Shard, reader: TimelineReader, timelines: Timelines) -> None:
    reader.read(shard).write_parquet(timelines.path(shard), compression="lz4")


@contextmanager
def read_timelines(records: Records, reader: TimelineReader) -> Iterator[Timelines]:
    if reader.terms is not None:
        reader.terms.prepare()
    with tempfile.TemporaryDirectory(prefix="phenoloom-", ignore_cleanup_errors=True) as folder:
        timelines = Timelines(Path(folder))
        records.map(partial(_write, reader=reader, timelines=timelines), "Reading codes and notes")
        yield timelines


def _tally(shard: Shard, timelines: Timelines) -> pl.DataFrame:
    value = pl.col("value").cast(pl.Float64)
    by_patient = timelines.of(shard).group_by("variable", "key").agg(value.mean())
    return by_patient.group_by("variable").agg(
        patients=pl.len().cast(pl.Int64), measured=value.count(), total=value.sum(), squares=(value**2).sum()
    )


def variable_tally(records: Records, timelines: Timelines) -> pl.DataFrame:
    """Each `variable`: the `patients` who have it, those `measured`, and the `mean` and `sd` of their means."""
    sums = records.tally(partial(_tally, timelines=timelines), ["variable"])
    measured = pl.when(pl.col("measured") > 0).then("measured")
    mean = pl.col("total") / measured
    sd = (pl.col("squares") / measured - mean**2).clip(0).sqrt()
    return sums.select("variable", "patients", "measured", mean=mean, sd=sd).sort("variable")
