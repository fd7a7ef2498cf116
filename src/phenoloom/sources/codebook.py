"""Each table's distinct codes. Their system, spelling and unit are settled once all of them have been seen."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from phenoloom.records.schema import LABELS
from phenoloom.records.shard_file import ENTRY
from phenoloom.records.writer import Tally
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources import limits
from phenoloom.sources.cells import as_text
from phenoloom.vocab.codes import CODED_TABLES, bare, system_name
from phenoloom.vocab.settling import settle
from phenoloom.vocab.units import harmonise

# The columns that together say what was recorded.
_PARTS = {table: ["system", "code"] for table in CODED_TABLES} | {
    "labs": ["code", "unit"],
    "visits": ["code"],
    "medications": ["code"],
    "terms": ["code"],
}
_NO_TEXT = pl.lit(None, pl.String)
_COMPOSED = pl.col(pl.String).str.normalize("NFC")  # macOS writes an accent apart from its letter


class Codebook:
    def __init__(self, settings: ReadSettings) -> None:
        self.settings = settings
        self.noticed: Tally = Counter()
        self.entries: dict[str, pl.DataFrame] = {}  # the settled parts
        self._seen: dict[str, pl.DataFrame] = {}  # parts as written, label, rows
        self._fates: dict[str, pl.DataFrame] = {}  # for each row of those: its entry, and its conversion

    def numbered(self, table: str, events: pl.DataFrame, times: Array | None = None) -> pl.DataFrame:
        """A batch with its ENTRY in place of each row's code, system, unit and label. A row may count many `times`."""
        if table not in _PARTS:
            return events
        columns = [*_PARTS[table], "label"]
        seen = self._seen.get(table, pl.DataFrame(schema=dict.fromkeys(columns, pl.String)))
        used = [name for name in columns if name in events.columns or seen[name].count()]
        written = events.select(pl.col(n) if n in events.columns else _NO_TEXT.alias(n) for n in used)

        def look_up() -> pl.Series:
            # Three times as fast as a join. Two of a million codes share a hash once in 40 million datasets.
            known = seen.select(used)
            numbers = pl.int_range(known.height, dtype=pl.UInt32, eager=True)
            return written.hash_rows().replace_strict(known.hash_rows(), numbers, default=None).alias(ENTRY)

        entries = look_up()
        if entries.has_nulls():
            seen = pl.concat([seen, written.filter(entries.is_null()).unique()], how="diagonal", rechunk=True)
            if seen.height > limits.DISTINCT_CODES:
                raise InputError(
                    f"The table {table} has more than the limit of {limits.DISTINCT_CODES:,} distinct codes. "
                    "Check that the column holds codes, and not ids or free text."
                )
            entries = look_up()
        if len(entries):
            rows = pl.Series(np.bincount(entries.to_numpy(), times, seen.height).astype(np.int64))
            self._seen[table] = seen.with_columns(
                rows=rows + seen.get_column("rows", default=rows * 0).fill_null(0)
            )
        return events.drop(columns, strict=False).with_columns(entries)

    def absorb(self, table: str, other: Codebook) -> pl.Series | None:
        """Count in another's codes, and return the ENTRY here of each of its own."""
        if (seen := other._seen.get(table)) is None:
            return None
        return self.numbered(table, seen.drop("rows"), seen["rows"].to_numpy())[ENTRY]

    def settle(self, places: Mapping[str, str], names: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """Decide every code, and return their labels. `names` are rows of the code_names table."""
        listed = [rows.select(_text(rows, name) for name in LABELS) for rows in names]
        dictionary = (
            pl.concat([LABELS.to_frame(), *listed]).drop_nulls(["code", "label"]).with_columns(_COMPOSED)
        )
        self._seen = {table: seen.with_columns(_COMPOSED) for table, seen in self._seen.items()}
        labels = [LABELS.to_frame()]
        for table, seen in self._seen.items():
            parts = _PARTS[table]
            codes = seen.group_by(parts).agg(pl.sum("rows"))
            own = seen.drop_nulls("label").sort("rows", "label", descending=[True, False])
            named = own.select(*parts, "label").vstack(
                _listed(table, codes, dictionary).select(*parts, "label")
            )
            if table in CODED_TABLES:
                codes = self._systems(table, codes, places[table])
            elif table == "labs":
                codes = self._units(codes, named)
            self._number(table, codes)
            named = named.join(codes, on=parts, nulls_equal=True, maintain_order="left")
            labels.append(
                named.select(
                    table=pl.lit(table),
                    system="settled_system" if table in CODED_TABLES else _NO_TEXT,
                    code="settled_code" if "settled_code" in codes.columns else "code",
                    label=_with_unit() if table == "labs" else "label",
                )
            )
        known = ["table", "system", "code"]
        return pl.concat(labels).unique(known, keep="first").sort(known)

    def _systems(self, table: str, codes: pl.DataFrame, place: str) -> pl.DataFrame:
        default = self.settings.code_system if table == "diagnoses" else None
        codes = codes.with_columns(declared=pl.col("system").fill_null(pl.lit(default, pl.String)))
        settled = settle(codes.select(system="declared", code="code").unique(), table, place)
        codes = codes.join(settled.rename({"system": "declared"}), on=["declared", "code"], nulls_equal=True)
        self.noticed[table, "leading zeros restored"] = int(codes.filter("zeros_restored")["rows"].sum())
        return codes

    def _units(self, codes: pl.DataFrame, named: pl.DataFrame) -> pl.DataFrame:
        names = dict(named.select("code", "label").reverse().iter_rows())
        codes = codes.join(harmonise(codes, names), on=["code", "unit"], nulls_equal=True)
        for reason, which in {
            "converted to the test's commonest unit": (pl.col("factor") != 1) | (pl.col("offset") != 0),
            "in a unit that cannot be converted: kept as a test of its own": pl.col("settled_code")
            != pl.col("code"),
        }.items():
            self.noticed["labs", reason] = int(codes.filter(which)["rows"].sum())
        return codes

    def _number(self, table: str, settled: pl.DataFrame) -> None:
        """Number the settled codes in alphabetical order, which does not depend on the order of the rows."""
        parts = _PARTS[table]
        if table in (*CODED_TABLES, "labs"):
            fates = self._seen[table].join(
                settled, on=parts, how="left", nulls_equal=True, maintain_order="left"
            )
            fates = fates.select(pl.col("^(factor|offset)$"), **{name: f"settled_{name}" for name in parts})
        else:
            fates = self._seen[table].select(parts)
        entries = self.entries[table] = fates.select(parts).unique().sort("code", *parts)
        self._fates[table] = fates.join(
            entries.with_row_index(ENTRY), on=parts, how="left", nulls_equal=True, maintain_order="left"
        ).drop(parts)

    def apply(self, table: str, events: pl.DataFrame) -> pl.DataFrame:
        """Events whose ENTRY is a row of `entries`, and lab values in their test's unit."""
        if table not in self._fates:
            return events
        fates = self._fates[table][events[ENTRY]]
        measured = [name for name in ("value", "low", "high") if name in events.columns]
        converted = (events[name] * fates["factor"] + fates["offset"] for name in measured)
        return events.with_columns(fates[ENTRY], *converted)


def _text(rows: pl.DataFrame, name: str) -> pl.Series | pl.Expr:
    return as_text(rows[name]) if name in rows.columns else _NO_TEXT.alias(name)


def _with_unit() -> pl.Expr:
    """A test that was split by unit says so in its label, as it does in its code."""
    return pl.col("label") + pl.col("settled_code").str.strip_prefix(pl.col("code"))


def _listed(table: str, codes: pl.DataFrame, dictionary: pl.DataFrame) -> pl.DataFrame:
    """The codes that the dictionary names, with their labels."""
    entries = dictionary.filter(pl.col("table") == table).sort("label")
    if table not in CODED_TABLES:
        return codes.join(entries, on="code", maintain_order="right")

    def comparable(rows: pl.DataFrame) -> pl.DataFrame:
        systems = {name: system_name(name, table) for name in rows["system"].drop_nulls().unique()}
        named = pl.col("system").replace_strict(systems, default=None, return_dtype=pl.String)
        return rows.with_columns(bare=bare(pl.col("code")), named=named)

    pairs = comparable(codes).join(comparable(entries), on="bare", maintain_order="right")
    return pairs.filter((pl.col("named") == pl.col("named_right")).fill_null(True))
