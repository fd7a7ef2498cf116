"""The one path from any format's feeds into a store."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from phenoloom.records.folder import open_store, save_metadata
from phenoloom.records.schema import TABLES, Provenance, RowCount
from phenoloom.records.store import Records
from phenoloom.records.writer import Tally, write_shards
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.progress import step
from phenoloom.runtime.staging import PrivateFolder
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.codebook import Codebook
from phenoloom.sources.feed import CODE_NAMES, Dataset, Feed
from phenoloom.sources.intake import Intake, of_table
from phenoloom.sources.patients import one_row_each
from phenoloom.sources.pieces import read_in_pieces
from phenoloom.sources.roster import Roster
from phenoloom.sources.spelling import Spelling
from phenoloom.sources.user_columns import UserColumns


def load(dataset: Dataset, settings: ReadSettings, source: str | None = None) -> Records:
    """Stream a dataset into a temporary store. `source` is its path, or its URL without a password."""
    folder, scratch = PrivateFolder(), PrivateFolder()
    try:
        _Loader(dataset, settings, scratch.path / "spill").write(folder.path)
        return open_store(folder.path, source, owner=folder)
    except BaseException:
        folder.remove()
        raise
    finally:
        scratch.remove()


class _Loader:
    def __init__(self, dataset: Dataset, settings: ReadSettings, spill: Path) -> None:
        self.dataset, self.settings = dataset, settings
        self.intake = Intake(settings, spill, listed=bool(self._feeds("patients")))

    def write(self, folder: Path) -> None:
        patients, intake = self._read(), self.intake
        names = (rows for feed in self._feeds(CODE_NAMES) for rows in feed.batches)
        labels = intake.codes.settle({feed.table: feed.name for feed in self.dataset.feeds}, names)
        stated = patients.select(pl.any_horizontal(pl.col("stated_start", "stated_end").is_not_null().any()))
        kind = self.dataset.time_kind if intake.dated or stated.item() else "none"
        finish = partial(_finish, intake.codes, intake.user_columns["visits"])
        written = write_shards(folder, patients, intake.spill, finish, intake.codes.entries, kind)
        provenance = Provenance(
            format=self.dataset.format,
            time_kind=written.kind,
            events={table: intake.spill.rows[table] for table in TABLES},
            fingerprint=written.fingerprint,
            rejected=(*_counts(intake.rejected), *_counts(intake.omitted, sound=True)),
            noticed=(
                *self.dataset.noticed,
                *_counts(intake.noticed + intake.codes.noticed + written.noticed),
            ),
        )
        save_metadata(folder, written.shards, written.patients, labels, provenance)

    def _read(self) -> pl.DataFrame:
        """Spill the events, and return the patients."""
        patients = None
        if self.intake.listed:
            feeds = self._checked("patients")
            patients = self._patients(
                [rows for feed in feeds for rows in self.intake.cleaned(feed, Spelling(self.settings))]
            )
            self.intake.roster.add(patients["patient_id"], patients["key"])
        for table in TABLES:
            for feed in self._checked(table):
                if (further := read_in_pieces(self.intake, feed)) is not None:
                    self.intake = further
                else:
                    self.intake.add_events(feed, Spelling(self.settings))
        if patients is None:
            patients = self._patients(self.intake.roster.ids())
        self.intake.roster = Roster()
        if patients["key"].n_unique() < patients.height:
            raise InputError("Two patient ids have the same 64-bit key. Put a letter before every id.")
        return patients

    def _feeds(self, table: str) -> list[Feed]:
        return [feed for feed in self.dataset.feeds if feed.table == table]

    def _checked(self, table: str) -> Iterator[Feed]:
        """A table's feeds. Once they have been read, too many rejected rows stop the run."""
        for feed in self._feeds(table):
            step(f"Reading {table} from {feed.name}")
            yield feed
        if refusal := self.intake.refusal(table):
            raise refusal

    def _patients(self, parts: list[pl.DataFrame]) -> pl.DataFrame:
        if not any(part.height for part in parts):
            names = ", ".join(feed.name for feed in (self._feeds("patients") or self.dataset.feeds)[:3])
            raise InputError(f"There are no patients in {names or 'the data'}. Check the export.")
        rows = self.intake.user_columns["patients"].finish(pl.concat(parts, how="diagonal"))
        patients, noticed = one_row_each(rows, self.dataset.time_kind)
        if len(self._feeds("patients")) > 1:  # a patient is then meant to have several rows
            noticed = Counter({reason: rows for reason, rows in noticed.items() if "differs" in reason})
        self.intake.noticed += of_table("patients", noticed)
        return patients


def _finish(codes: Codebook, visits: UserColumns, table: str, events: pl.DataFrame) -> pl.DataFrame:
    events = codes.apply(table, events)
    return visits.finish(events) if table == "visits" else events


def _counts(tally: Tally, sound: bool = False) -> tuple[RowCount, ...]:
    return tuple(RowCount(*place, rows, sound) for place, rows in sorted(tally.items()) if rows)
