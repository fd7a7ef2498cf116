"""The one path from any format's feeds into a store. Every row is loaded, or counted with its reason."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from phenoloom.records.folder import open_store, save_metadata
from phenoloom.records.schema import TABLES, Provenance, RowCount
from phenoloom.records.spill import Spill
from phenoloom.records.store import Records
from phenoloom.records.writer import Tally, write_shards
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.progress import step, track
from phenoloom.runtime.staging import PrivateFolder
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.batch import Batch
from phenoloom.sources.cells import ROUNDED, as_ids, as_value, whole_numbers
from phenoloom.sources.code_lists import one_code_a_row
from phenoloom.sources.codebook import Codebook
from phenoloom.sources.events import event_columns
from phenoloom.sources.feed import BLANK, CODE_NAMES, OMIT, Dataset, Feed
from phenoloom.sources.patients import one_row_each, patient_columns
from phenoloom.sources.roster import Roster
from phenoloom.sources.spelling import Spelling
from phenoloom.sources.user_columns import UserColumns
from phenoloom.vocab.codes import CODED_TABLES

ORPHAN = "patient is not in the patients table"
_TOTALS = ("Total", "TOTAL", "total", "Totals", "Total:", "Grand Total", "Sum")
_RULED = r"^(-{2,}|\(\d+ rows?( affected)?\))$"  # what SQL clients print under the header and the last row
_NO_ROW = pl.Series([False])


def load(dataset: Dataset, settings: ReadSettings, source: str | None = None) -> Records:
    """Stream a dataset into a temporary store. `source` is its path, or its URL without a password."""
    folder = PrivateFolder()
    try:
        _Loader(dataset, settings, folder.path).run()
        return open_store(folder.path, source, owner=folder)
    except BaseException:
        folder.remove()
        raise


class _Loader:
    def __init__(self, dataset: Dataset, settings: ReadSettings, folder: Path) -> None:
        self.dataset, self.settings, self.folder = dataset, settings, folder
        self.spill = Spill(folder / "spill")
        self.codes = Codebook(settings)
        self.user_columns: dict[str, UserColumns] = defaultdict(lambda: UserColumns(settings))
        self.roster = Roster()
        self.listed = any(feed.table == "patients" for feed in dataset.feeds)
        self.dated = False
        self.rejected: Tally = Counter()
        self.omitted: Tally = Counter()
        self.noticed: Tally = Counter()

    def run(self) -> None:
        patients = self._patients(list(self._cleaned("patients"))) if self.listed else None
        if patients is not None:
            self.roster.add(patients["patient_id"], patients["key"])
        for table in TABLES:
            for events in self._cleaned(table):
                self.dated |= events["time"].count() > 0
                self.spill.add(table, self.codes.numbered(table, events).sort("key"))
        if patients is None:
            patients = self._patients(self.roster.ids())
        if patients["key"].n_unique() < patients.height:
            raise InputError("Two patient ids have the same 64-bit key. Put a letter before every id.")

        names = (rows for feed in self._feeds(CODE_NAMES) for rows in feed.batches)
        labels = self.codes.settle({feed.table: feed.name for feed in self.dataset.feeds}, names)
        timed = (
            self.dated
            or patients.select(
                pl.any_horizontal(pl.col("stated_start", "stated_end").is_not_null().any())
            ).item()
        )
        kind = self.dataset.time_kind if timed else "none"
        written = write_shards(self.folder, patients, self.spill, self._finish, self.codes.entries, kind)
        shutil.rmtree(self.spill.folder)
        provenance = Provenance(
            format=self.dataset.format,
            time_kind=written.kind,
            events={table: self.spill.rows[table] for table in TABLES},
            fingerprint=written.fingerprint,
            rejected=(*_counts(self.rejected), *_counts(self.omitted, sound=True)),
            noticed=(*self.dataset.noticed, *_counts(self.noticed + self.codes.noticed + written.noticed)),
        )
        save_metadata(self.folder, written.shards, written.patients, labels, provenance)

    def _feeds(self, table: str) -> list[Feed]:
        return [feed for feed in self.dataset.feeds if feed.table == table]

    def _patients(self, parts: list[pl.DataFrame]) -> pl.DataFrame:
        if not any(part.height for part in parts):
            names = ", ".join(feed.name for feed in (self._feeds("patients") or self.dataset.feeds)[:3])
            raise InputError(f"There are no patients in {names or 'the data'}. Check the export.")
        rows = self.user_columns["patients"].finish(pl.concat(parts, how="diagonal"))
        patients, noticed = one_row_each(rows, self.dataset.time_kind)
        if len(self._feeds("patients")) > 1:  # a patient is then meant to have several rows
            noticed = Counter({reason: rows for reason, rows in noticed.items() if "differs" in reason})
        self.noticed += _of_table("patients", noticed)
        return patients

    def _finish(self, table: str, events: pl.DataFrame) -> pl.DataFrame:
        events = self.codes.apply(table, events)
        return self.user_columns[table].finish(events) if table == "visits" else events

    def _cleaned(self, table: str) -> Iterator[pl.DataFrame]:
        """The rows that can be loaded. Too many that cannot stop the run."""
        rows = 0
        rejected: Counter[str] = Counter()
        examples: dict[str, str] = {}
        for feed in self._feeds(table):
            for batch, columns in self._batches(feed):
                rows += batch.rows.height
                rejected += batch.rejected
                examples = batch.examples | examples
                self.noticed[table, BLANK] += batch.omitted.pop(BLANK, 0)
                self.omitted += _of_table(table, batch.omitted)
                self.noticed += _of_table(table, batch.noticed())
                yield columns if batch.kept.all() else columns.filter(batch.kept)
        self.rejected += _of_table(table, rejected)
        if rejected.total() > self.settings.max_rejected * rows:
            raise _too_many(table, rows, rejected, examples, self.settings.max_rejected)

    def _batches(self, feed: Feed) -> Iterator[tuple[Batch, pl.DataFrame]]:
        """A batch with a date or number that has two readings waits, on disk, for the feed's other rows."""
        step(f"Reading {feed.table} from {feed.name}")
        spelling = Spelling(self.settings)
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
            self.roster.add(new.filter(self.roster.keys(new).is_null()).drop_nulls().unique())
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


def _of_table(table: str, reasons: Counter[str]) -> Tally:
    return Counter({(table, reason): rows for reason, rows in reasons.items()})


def _counts(tally: Tally, sound: bool = False) -> tuple[RowCount, ...]:
    return tuple(RowCount(*place, rows, sound) for place, rows in sorted(tally.items()) if rows)


def _too_many(
    table: str, rows: int, rejected: Counter[str], examples: dict[str, str], allowed: float
) -> InputError:
    causes = "; ".join(
        f"{reason}: {count:,}, first at {examples[reason]}" for reason, count in rejected.most_common(3)
    )
    needed = -(-100 * rejected.total() // rows) / 100
    return InputError(
        f"{rejected.total():,} of the {rows:,} rows of {table} were rejected, more than the {allowed:.0%} allowed. "
        f"Causes: {causes}. Mend them, or go on without them with --max-rejected {needed:g}."
    )
