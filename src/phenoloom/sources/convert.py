"""Writing records out: as a store, which is a MEDS dataset, or in the plain layout. Neither loses anything."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

import polars as pl
import pyarrow as pa
lazy import pyarrow.parquet as pq

from phenoloom.records.folder import STATED, folder_of, is_store, save_metadata, shard_path, stored_patients
from phenoloom.records.schema import EXTRA, TABLES, TIME
from phenoloom.records.shard_file import MEDS_COLUMNS, meds_code
from phenoloom.records.store import Records
from phenoloom.records.writer import subject_ids
from phenoloom.runtime.progress import track
from phenoloom.runtime.seeds import keyed_uniform
from phenoloom.runtime.staging import staged_folder
from phenoloom.runtime.version import __version__
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.feed import CODE_NAMES, COLUMNS, SUBJECT, Dataset, Feed
from phenoloom.sources.loading import load
from phenoloom.sources.mapping_file import NAME

_MEDS_VERSION = "0.4.1"
_HEADING = "# The plain layout, as written by `phenoloom convert`.\n"
_PATIENT_NAMES = {"birth": "birth_date", "death": "death_date"} | dict(
    zip(STATED, ("start_date", "end_date"), strict=True)
)
_FORMULA = r"^'*[=+\-@\t\r]"
_NUMBER = r"^[+-]?\d+(\.\d+)?$"


def convert(
    records: Records, out: Path | str, to: Literal["meds", "plain"] = "meds", overwrite: bool = False
) -> Path:
    """Write records to a new folder, which `overwrite` lets replace an earlier conversion."""
    out = Path(out)
    with staged_folder(out, overwrite, is_conversion) as stage:
        (_write_plain if to == "plain" else _write_store)(records, stage)
    return out


def is_conversion(folder: Path) -> bool:
    """Whether a folder holds what `convert` writes, and nothing else."""
    names = {entry.name for entry in folder.iterdir()}
    if is_store(folder):
        return names == {"data", "metadata"}
    ours = {NAME, *(f"{table}.csv" for table in COLUMNS)}
    return (
        NAME in names and names <= ours and (folder / NAME).read_bytes().startswith(_HEADING.strip().encode())
    )


def _plain_rows(records: Records, table: str) -> Iterator[pl.DataFrame]:
    """A table in the columns of the plain layout, a shard at a time."""
    if table == CODE_NAMES:
        yield records.labels
    elif table == "patients":
        stated = stored_patients(folder_of(records)).select("patient_id", *STATED)
        patients = records.patients.join(stated, on="patient_id", maintain_order="left").rename(
            _PATIENT_NAMES
        )
        masked = pl.when("age_masked").then(1).alias("age_masked")
        unused = [] if patients["age_masked"].any() else ["age_masked"]
        yield _in_plain_order(patients.with_columns(masked).drop(unused), table)
    else:
        names = {"time": "start", "code": "kind"} if table == "visits" else {"time": "date"}
        names |= {"code": SUBJECT[table]} if table not in ("visits", "notes") else {}
        for shard in records.shards():
            rows = shard.scan(table)
            if table == "labs":
                rows = rows.with_columns(value=pl.coalesce(pl.col("value").cast(pl.String), "text"))
            if table == "visits":
                rows = rows.with_columns(pl.col("died").cast(pl.Int8))
            yield _in_plain_order(
                rows.rename(names | {"occurrence": "occurrence_date"}, strict=False).collect(), table
            )


def _in_plain_order(rows: pl.DataFrame, table: str) -> pl.DataFrame:
    own = [name for name in COLUMNS[table] if name in rows.columns]
    return rows.select(pl.selectors.by_name(own), pl.selectors.starts_with(EXTRA))


def _tables(records: Records) -> list[str]:
    return ["patients", *filter(records.has, TABLES), *([CODE_NAMES] if records.labels.height else [])]


def _write_plain(records: Records, folder: Path) -> None:
    settings = f'time = "{records.provenance.time_kind}"\ndecimal = "point"\n'
    (folder / NAME).write_text(_HEADING + settings, encoding="utf-8")
    for table in track(_tables(records), "Writing tables"):
        formats = _time_formats(_plain_rows(records, table))
        with (folder / f"{table}.csv").open("wb") as file:
            for number, rows in enumerate(_plain_rows(records, table)):
                cells = [
                    column.dt.to_string(formats[column.name]) if column.dtype == TIME else _inert(column)
                    for column in rows
                ]
                header = _inert(pl.Series([name.removeprefix(EXTRA) for name in rows.columns]))
                pl.DataFrame(dict(zip(header, cells, strict=True))).write_csv(
                    file, include_header=number == 0
                )


def _time_formats(parts: Iterator[pl.DataFrame]) -> dict[str, str]:
    """For each column of times, the shortest ISO format that loses nothing."""
    formats = ("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%S%.6f")
    finest: dict[str, int] = {}
    for rows in parts:
        for times in rows.select(pl.col(TIME)):
            needed = sum(bool((times != times.dt.truncate(step)).any()) for step in ("1d", "1s"))
            finest[times.name] = max(needed, finest.get(times.name, 0))
    return {name: formats[level] for name, level in finest.items()}


def _inert(cells: pl.Series) -> pl.Series:
    """An apostrophe before text that a spreadsheet would run. Reading takes it off again."""
    if cells.dtype != pl.String:
        return cells
    formula = cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)
    return ("'" + cells).zip_with(formula, cells).alias(cells.name) if formula.any() else cells


def _write_store(records: Records, folder: Path) -> None:
    if not records.whole:  # a cohort's files hold other patients too
        feeds = [Feed(table, table, _plain_rows(records, table)) for table in _tables(records)]
        records = load(Dataset("meds", feeds, records.provenance.time_kind), ReadSettings())
    shard_path(folder, 0).parent.mkdir()
    for number, path in enumerate(records.files):
        shutil.copyfile(path, shard_path(folder, number))
    patients = stored_patients(folder_of(records))
    provenance = replace(records.provenance, format="meds")
    save_metadata(folder, len(records.files), patients, records.labels, provenance)
    _write_meds_metadata(records, folder)


def _write_meds_metadata(records: Records, folder: Path) -> None:
    def write(rows: pl.DataFrame, name: str, **types: pa.DataType) -> None:
        pq.write_table(rows.select(*types).to_arrow().cast(pa.schema(types)), folder / "metadata" / name)

    named = pl.concat(
        records.labels.filter(table=table).select(code=meds_code(table), description="label")
        for table in TABLES
    )
    scans = (pl.scan_parquet(path, glob=False, hive_partitioning=False) for path in records.files)
    codes = pl.concat(scan.select("code").unique().collect() for scan in scans).unique()
    codes = codes.join(named.unique("code", keep="first"), on="code", how="left").sort("code")
    codes = codes.with_columns(parent_codes=pl.lit(None, pl.List(pl.String)))
    text = pa.string()
    write(codes, "codes.parquet", code=text, description=text, parent_codes=pa.list_(text))

    draw = pl.Series(keyed_uniform(records.patients["key"].to_numpy(), 0, "meds split"))
    split = pl.Series(["train", "tuning", "held_out"]).gather(pl.Series([0.8, 0.9]).search_sorted(draw))
    splits = pl.DataFrame({"subject_id": subject_ids(records.patients), "split": split}).sort("subject_id")
    write(splits, "subject_splits.parquet", subject_id=pa.int64(), split=text)

    columns = pq.read_schema(records.files[0]).names
    about = {
        "etl_name": "phenoloom",
        "etl_version": __version__,
        "meds_version": _MEDS_VERSION,
        "raw_source_id_columns": [name for name in ("patient_id", "visit_id") if name in columns],
        "other_extension_columns": [n for n in columns if n not in (*MEDS_COLUMNS, "patient_id", "visit_id")],
    }
    (folder / "metadata" / "dataset.json").write_text(json.dumps(about, indent=2), encoding="utf-8")
