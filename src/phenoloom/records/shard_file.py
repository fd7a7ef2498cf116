"""One shard on disk: a MEDS data file, whose extension columns hold the store's tables.

MEDS has integer ids, 32-bit values and one code column, so the text id, the 64-bit value and the parts of
the code stand beside them. Rows are in order of patient, then time.
"""

from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

import polars as pl
import pyarrow as pa

from phenoloom.records.schema import EXTRA, TABLES, TIME

MEDS_COLUMNS = ("subject_id", "time", "code", "numeric_value", "text_value")
_PREFIXES = {
    "visits": "VISIT",
    "diagnoses": "DIAGNOSIS",
    "procedures": "PROCEDURE",
    "labs": "LAB",
    "medications": "MEDICATION",
    "notes": "NOTE",
    "terms": "TERM",
}
# While a store is written, an event's code, system and unit are one number: a row of its table's entries.
ENTRY = "entry"


def _stored_name(table: str, column: str) -> str:
    # Notes have a column to themselves, so that no other table has to read them.
    if (table, column) == ("notes", "text"):
        return "text_value"
    return "source_code" if column == "code" else column


def scan_table(path: Path, table: str) -> pl.LazyFrame:
    """One table's events, with the columns of `schema.TABLES`, and for visits the user's own."""
    rows = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    stored = rows.collect_schema().names()
    columns = [
        (pl.col(source) if (source := _stored_name(table, name)) in stored else pl.lit(None, dtype)).alias(
            name
        )
        for name, dtype in TABLES[table].items()
    ]
    extras = [name for name in stored if name.startswith(EXTRA) and table == "visits"]
    return rows.filter(pl.col("table") == table).select(*columns, *extras)


def meds_code(table: str) -> pl.Expr:
    """A table's `system` and `code` as one MEDS code, such as DIAGNOSIS//ICD9CM//4280."""
    parts = [name for name in ("system", "code") if name in TABLES[table]]
    return pl.concat_str(pl.lit(_PREFIXES[table]), *parts, separator="//", ignore_nulls=True)


def _patient_rows(patients: pl.DataFrame) -> pl.DataFrame:
    """The rows in which MEDS tells a patient's sex, race, birth and death. Everyone has at least one."""
    timeless = pl.lit(None, TIME)
    facts = [
        (timeless, "GENDER//" + pl.col("sex").fill_null("UNKNOWN"), pl.lit(True)),
        (timeless, "RACE//" + pl.col("race"), pl.col("race").is_not_null()),
        (pl.col("birth"), pl.lit("MEDS_BIRTH"), pl.col("birth").is_not_null()),
        (pl.col("death"), pl.lit("MEDS_DEATH"), pl.col("death").is_not_null()),
    ]
    numbered = patients.with_row_index("patient")
    return pl.concat(
        numbered.filter(known).select("patient", time=time, code=code) for time, code, known in facts
    )


def _meds_types(rows: pl.DataFrame) -> dict[str, str]:
    """Parquet has one type of text. This note in the file tells Arrow to read it as the types of MEDS."""
    text = rows.head(0).with_columns(pl.selectors.categorical().cast(pl.String))
    schema = text.to_arrow(compat_level=pl.CompatLevel.oldest()).schema
    schema = schema.set(schema.get_field_index("code"), pa.field("code", pa.string()))
    return {"ARROW:schema": b64encode(schema.serialize()).decode()}


def content_digest(rows: pl.DataFrame) -> bytes:
    """A hash of a frame's cells that depends on no library's version."""
    digest = sha256()
    for column in rows:
        if column.null_count() == len(column):
            continue
        digest.update(column.name.encode() + column.is_null().to_numpy().tobytes())
        known = column.drop_nulls()
        if known.dtype == pl.String:
            digest.update(known.str.join("\x1f").cast(pl.Binary).item())
        else:
            digest.update(known.to_physical().to_numpy().tobytes())
    return digest.digest()


class ShardWriter:
    """Text that repeats is held as categories, which Parquet takes three times as fast."""

    def __init__(self, entries: Mapping[str, pl.DataFrame]) -> None:
        self._words = pl.Categorical(pl.Categories.random())
        self._entries = {
            table: rows.select(
                meds_code(table).alias("code"), **{_stored_name(table, n): n for n in rows.columns}
            ).cast(self._words)
            for table, rows in entries.items()
        }

    def write(self, path: Path, patients: pl.DataFrame, tables: Mapping[str, pl.DataFrame]) -> None:
        """Write patients, who have a `subject_id`, and their events, whose `patient` is a row of `patients`.

        Events at the same time keep the order in which they are given.
        """
        facts = _patient_rows(patients).cast({"code": self._words})
        parts = [facts.with_columns(table=self._repeated("patients", facts.height))]
        parts += [self._event_rows(table, events) for table, events in tables.items()]
        rows = pl.concat(parts, how="diagonal", rechunk=True).sort("patient", "time", maintain_order=True)
        own = pl.Categorical(pl.Categories.random())
        ids = patients.select("subject_id", pl.col("patient_id").cast(own))[rows["patient"]]
        value = pl.col("value") if "value" in rows.columns else pl.lit(None)
        texts = (name for name in ("text_value", "text") if name in rows.columns)
        rows = rows.hstack(ids).with_columns(
            numeric_value=value.cast(pl.Float32),
            text_value=pl.coalesce(*texts, None).cast(pl.String),
        )
        rows = rows.select(*MEDS_COLUMNS, pl.exclude("patient", *MEDS_COLUMNS))
        rows.write_parquet(path, compression="lz4", statistics=False, metadata=_meds_types(rows))

    def _repeated(self, word: str, rows: int) -> pl.Series:
        return pl.Series([word], dtype=self._words).new_from_index(0, rows)

    def _event_rows(self, table: str, events: pl.DataFrame) -> pl.DataFrame:
        rows = events.rename(lambda name: _stored_name(table, name))
        if table in self._entries:
            rows = rows.drop(ENTRY).hstack(self._entries[table][events[ENTRY]])
        else:
            rows = rows.with_columns(code=self._repeated(_PREFIXES[table], rows.height))
        return rows.with_columns(table=self._repeated(table, rows.height))
