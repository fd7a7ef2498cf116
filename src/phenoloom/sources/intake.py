"""Feeds, cleaned and spilled. Every row is loaded, or counted with its reason."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from phenoloom.records.spill import Spill
from phenoloom.records.writer import Tally
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.progress import track
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.batch import Batch
from phenoloom.sources.cells import ROUNDED, as_ids, as_value, whole_numbers
from phenoloom.sources.code_lists import one_code_a_row
from phenoloom.sources.codebook import Codebook
from phenoloom.sources.events import event_columns
from phenoloom.sources.feed import BLANK, OMIT, Feed
from phenoloom.sources.patients import patient_columns
from phenoloom.sources.roster import Roster
from phenoloom.sources.spelling import Spelling
from phenoloom.sources.user_columns import UserColumns
from phenoloom.vocab.codes import CODED_TABLES

ORPHAN = "patient is not in the patients table"
_TOTALS = ("Total", "TOTAL", "total", "Totals", "Total:", "Grand Total", "Sum")
_RULED = r"^(-{2,}|\(\d+ rows?( affected)?\))$"  # what SQL clients print under the header and the last row
_NO_ROW = pl.Series([False])


class Intake:
    """What has been read so far. Where patients are `listed`, events of anyone else are rejected."""

    def __init__(self, settings: ReadSettings, folder: Path, listed: bool) -> None:
        self.settings, self.listed = settings, listed
        self.spill = Spill(folder)
        self.codes = Codebook(settings)
        self.user_columns = {table: UserColumns(settings) for table in ("patients", "visits")}
        self.roster = Roster()
        self.dated = False
        self.rows: Counter[str] = Counter()
        self.rejected: Tally = Counter()
        self.omitted: Tally = Counter()
        self.noticed: Tally = Counter()
        self.examples: dict[tuple[str, str], str] = {}  # where each of the rejected was first met

    def add_events(self, feed: Feed, spelling: Spelling) -> None:
        for events in self.cleaned(feed, spelling):
            self.dated |= events["time"].count() > 0
            self.spill.add(feed.table, self.codes.numbered(feed.table, events).sort("key"))

    def absorb(self, feed: Feed, piece: Intake) -> None:
        """Take in a piece of a feed that was read apart."""
        self.spill.absorb(piece.spill, self.codes.absorb(feed.table, piece.codes))
        self.user_columns["visits"].absorb(piece.user_columns["visits"])
        for met in piece.roster.ids():
            self.roster.meet(met["patient_id"])
        self.dated |= piece.dated
        self.rows += piece.rows
        self.rejected += piece.rejected
        self.omitted += piece.omitted
        self.noticed += piece.noticed
        self.examples = dict.fromkeys(piece.rejected, feed.name) | self.examples

    def cleaned(self, feed: Feed, spelling: Spelling) -> Iterator[pl.DataFrame]:
        """The rows that can be loaded."""
        table = feed.table
        for batch, columns in self._batches(feed, spelling):
            self.rows[table] += batch.rows.height
            self.rejected += of_table(table, batch.rejected)
            self.examples = {
                (table, reason): place for reason, place in batch.examples.items()
            } | self.examples
            self.noticed[table, BLANK] += batch.omitted.pop(BLANK, 0)
            self.omitted += of_table(table, batch.omitted)
            self.noticed += of_table(table, batch.noticed())
            yield columns if batch.kept.all() else columns.filter(batch.kept)

    def refusal(self, table: str) -> InputError | None:
        """Where too many of a table's rows cannot be loaded."""
        rejected = Counter({reason: rows for (of, reason), rows in self.rejected.items() if of == table})
        rows, allowed = self.rows[table], self.settings.max_rejected
        if rejected.total() <= allowed * rows:
            return None
        causes = "; ".join(
            f"{reason}: {count:,}, first at {self.examples[table, reason]}"
            for reason, count in rejected.most_common(3)
        )
        needed = -(-100 * rejected.total() // rows) / 100
        return InputError(
            f"{rejected.total():,} of the {rows:,} rows of {table} were rejected, more than the {allowed:.0%} allowed. "
            f"Causes: {causes}. Mend them, or go on without them with --max-rejected {needed:g}."
        )

    def _batches(self, feed: Feed, spelling: Spelling) -> Iterator[tuple[Batch, pl.DataFrame]]:
        """A batch with a date or number that has two readings waits, on disk, for the feed's other rows."""
        waiting: list[Path] = []
        for rows in track(feed.batches, feed.name):
            spelling.doubt = None
            single = one_code_a_row(rows, feed.table, self.settings) if feed.table in CODED_TABLES else rows
            batch, columns = self._clean(Batch(feed, single, spelling))
            if spelling.doubt is None:
                yield batch, columns
            else:
                waiting.append(self.spill.folder / f"waiting-{len(waiting)}.parquet")
                single.write_parquet(waiting[-1], compression="lz4")
        for path in waiting:
            spelling.doubt = None
            batch, columns = self._clean(Batch(feed, pl.read_parquet(path, glob=False), spelling))
            if spelling.doubt is not None:
                raise InputError(spelling.doubt)
            yield batch, columns

    def _clean(self, batch: Batch) -> tuple[Batch, pl.DataFrame]:
        table = batch.feed.table
        if table == "patients":
            columns = {"patient_id": _patient_ids(batch, batch.cells("patient_id")), **patient_columns(batch)}
        else:
            keys = self._keys(batch)
            columns = {**event_columns(batch), "key": keys}
            batch.reject(keys.is_null(), ORPHAN, "patient_id")
        if table in ("patients", "visits"):
            columns |= self.user_columns[table].read(batch)
        elif batch.has("label"):
            columns["label"] = batch.value("label")
        return batch, pl.DataFrame(columns)

    def _keys(self, batch: Batch) -> pl.Series:
        """An id that is listed as written needs no closer look, and is never taken for another."""
        cells = batch.cells("patient_id")
        text = cells if cells.dtype == pl.String else as_value(cells)
        keys = self.roster.keys(text) if self.listed else None
        if keys is not None and not keys.has_nulls():
            return keys
        written = (text if keys is None else text.filter(keys.is_null())).unique()
        ids = _patient_ids(batch, text, written)
        if self.listed:
            found = self.roster.keys(as_value(written)).fill_null(self.roster.keys(whole_numbers(ids)))
        else:
            # Someone whose rows are all voided or blank is a patient still.
            met = batch.kept | batch.cells(OMIT).is_not_null()
            new = ids if met.all() else ids.filter(written.is_in(text.filter(met).implode()))
            self.roster.meet(new)
            found = self.roster.keys(ids)
        return text.replace_strict(written, found, default=keys, return_dtype=pl.UInt64).alias("key")


def _patient_ids(batch: Batch, cells: pl.Series, distinct: pl.Series | None = None) -> pl.Series:
    """The ids of a batch's cells, or of some distinct ones among them. Rows without a sound id are left out."""
    ids = as_ids(cells if distinct is None else distinct)
    batch.within(cells if cells.dtype == pl.String else as_value(cells))

    def rows(marked: pl.Series) -> pl.Series:
        if distinct is None:
            return marked
        return cells.is_in(distinct.filter(marked).implode(), nulls_equal=True) if marked.any() else _NO_ROW

    batch.reject(rows(ids.is_null()), "patient_id is empty", "patient_id")
    headings = [batch.feed.origins.get("patient_id", "patient_id"), *_TOTALS]
    batch.omit(rows(ids.is_in(headings) | ids.str.contains(_RULED)), "a totals row or repeated header")
    reason = "patient_id was rounded by a spreadsheet or as a decimal"
    batch.reject(rows(ids.str.contains(ROUNDED)), reason, "patient_id")
    return ids


def of_table(table: str, reasons: Counter[str]) -> Tally:
    return Counter({(table, reason): rows for reason, rows in reasons.items()})
