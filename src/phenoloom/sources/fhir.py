"""FHIR R4: bulk NDJSON and bundles. The JSON is parsed once, and its rows wait on disk for their table's turn."""

import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator
from io import BytesIO

import polars as pl

from phenoloom.records.schema import RowCount
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.progress import track
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.extract import DataFile, Extract
from phenoloom.sources.feed import COLUMNS, FILE, NOTICE, OMIT, REJECT, ROW, Dataset, Feed
from phenoloom.sources.fhir_json import NDJSON, Entry, at, entries, objects, text
from phenoloom.sources.fhir_resources import (
    MEDICATION,
    TABLE_OF,
    Row,
    concept_name,
    identifier,
    own_id,
    rows_of,
)

_BATCH_ROWS, _BATCH_CHARACTERS = 50_000, 20_000_000
# Which resource a row is from, and when that was last changed.
_RESOURCE, _UPDATED = "#resource", "#updated"


def _json_files(extract: Extract) -> list[DataFile]:
    return [file for file in extract.files if file.suffix in (*NDJSON, ".json")]


def recognises(extract: Extract, settings: ReadSettings) -> bool:
    """Asked last, so JSON that is broken is refused as such."""
    return any(
        text(entry.resource, "resourceType")
        for file in _json_files(extract)
        for entry, _ in zip(entries(file, settings.encoding), range(1), strict=False)
    )


class _Spool:
    """One table's rows, in a temporary file that has no name."""

    def __init__(self, table: str) -> None:
        own = (FILE, ROW, REJECT, OMIT, NOTICE, MEDICATION, _RESOURCE, _UPDATED)
        self._schema = dict.fromkeys((*COLUMNS[table], *own), pl.String)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)  # where reading stops before `batches` has closed it
        self._sizes: list[int] = []
        self._rows: list[Row] = []
        self._characters = 0
        self._versions: list[pl.DataFrame] = []

    def add(self, row: Row) -> None:
        self._rows.append(row)
        self._characters += len(row.get("text") or "")
        if len(self._rows) >= _BATCH_ROWS or self._characters >= _BATCH_CHARACTERS:
            self._flush()

    def _flush(self) -> None:
        rows = pl.DataFrame(
            {name: [row.get(name) for row in self._rows] for name in self._schema}, self._schema
        )
        self._rows, self._characters = [], 0
        self._versions.append(
            rows.select(
                resource=pl.when(pl.col(_RESOURCE).is_not_null()).then(
                    pl.struct(_RESOURCE, "patient_id").hash()
                ),
                content=pl.struct(pl.exclude(FILE, ROW)).hash(),
                updated=pl.col(_UPDATED).str.to_datetime("%+", time_unit="us", strict=False).dt.epoch(),
            )
        )
        buffer = BytesIO()
        rows.drop(_RESOURCE, _UPDATED).write_ipc(buffer, compression="lz4")
        self._sizes.append(self._file.write(buffer.getvalue()))

    def batches(self) -> Iterator[pl.DataFrame]:
        """Exports overlap, and hold earlier versions: each resource counts once, as it was last."""
        self._flush()
        outdated = pl.col("updated") < pl.col("updated").max().over("resource")
        repeated = pl.col("resource").is_not_null() & (outdated | ~pl.col("content").is_first_distinct())
        copies = pl.concat(self._versions).select(repeated).to_series()
        with self._file as file:
            file.seek(0)
            for size in self._sizes:
                rows = pl.read_ipc(file.read(size))
                copy, copies = copies[: rows.height], copies[rows.height :]
                reason = pl.when(copy).then(pl.lit("copy or earlier version of another resource"))
                yield rows.with_columns(pl.coalesce(reason, OMIT).alias(OMIT))


class _Export:
    """The rows of all resources, and what is needed to follow references between files."""

    def __init__(self) -> None:
        self.spools: dict[str, _Spool] = {}
        self.drugs: dict[str, str | None] = {}  # by the Medication's id
        # Patients' ids by identifier; None where several share it.
        self.identified: dict[str, str | None] = {}
        self.unread: Counter[str] = Counter()

    def add(self, entry: Entry, file: str) -> None:
        resource = entry.resource
        kind, name = text(resource, "resourceType"), own_id(resource, entry.url)
        if kind == "Medication" and name:
            self.drugs[name] = concept_name(at(resource, "code"))
        if kind is None or kind not in TABLE_OF:
            self.unread["resource of a type that no table holds" if kind else "JSON that is no resource"] += 1
            return
        if kind == "Patient":
            for key in filter(None, map(identifier, objects(resource, "identifier"))):
                self.identified[key] = name if self.identified.get(key, name) == name else None
        table = TABLE_OF[kind]
        spool = self.spools.get(table) or self.spools.setdefault(table, _Spool(table))
        updated = text(resource, "meta", "lastUpdated")
        for part, row in enumerate(rows_of(entry, kind)):
            row[FILE], row[ROW], row[_UPDATED] = file, str(entry.number), updated
            row[_RESOURCE] = name and f"{kind}/{name}/{part}"
            spool.add(row)

    def batches(self, table: str) -> Iterator[pl.DataFrame]:
        for rows in self.spools[table].batches():
            if table == "medications":
                named = pl.col(MEDICATION).replace_strict(self.drugs, default=None, return_dtype=pl.String)
                rows = rows.with_columns(drug=pl.coalesce(named, "drug"))
            if rows["patient_id"].str.starts_with("?").any():
                rows = rows.with_columns(self._identified(pl.col("patient_id")))
            yield rows.drop(MEDICATION)

    def _identified(self, ids: pl.Expr) -> pl.Expr:
        found = ids.replace_strict(self.identified, default=None, return_dtype=pl.String)
        return pl.when(ids.str.starts_with("?")).then(found).otherwise(ids)


def _distinct_patients(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Servers number their patients alike, so exports of two must not merge."""
    rows = pl.concat(batches)
    known = rows.filter(pl.col(OMIT).is_null()).drop_nulls(["patient_id", "birth_date"])
    clashes = known.filter(pl.col("birth_date").n_unique().over("patient_id") > 1).sort("patient_id", FILE)
    if clashes.height:
        first, second = (f"{file}, row {row}" for file, row in clashes.select(FILE, ROW).rows()[:2])
        raise InputError(
            f"Two patients with different birth dates have one id ({first}, and {second}). Read each "
            "server's export by itself, or give them ids of their own."
        )
    yield rows


def dataset(extract: Extract, settings: ReadSettings) -> Dataset:
    export = _Export()
    files = _json_files(extract)
    for file in track(files, "Parsing FHIR", len(files)):
        for entry in entries(file, settings.encoding):
            export.add(entry, file.name)
    feeds = []
    for table in export.spools:
        batches = export.batches(table)
        kinds = ", ".join(kind for kind in TABLE_OF if TABLE_OF[kind] == table)
        feeds.append(
            Feed(table, f"{kinds} resources", _distinct_patients(batches) if table == "patients" else batches)
        )
    unread = [RowCount("other", f"{what}: not read", rows) for what, rows in sorted(export.unread.items())]
    return Dataset("fhir", feeds, noticed=unread)
