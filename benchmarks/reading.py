"""Reading CSV into the store: rows a second and peak memory, at 2M and 20M rows, plain and gzipped."""

import gzip
import sys
import tempfile
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import measured, print_table, timed
from phenoloom.sources.convert import convert
from phenoloom.sources.read import read

EVENTS_EACH = 280  # as in a population followed for decades
READ = "import sys; from phenoloom.sources.read import read; r = read(sys.argv[1]); assert r.has('diagnoses')"
# The least that any tool must do to group events by patient: parse, sort, write. It checks nothing.
BARE = (
    "import sys, polars as pl; pl.scan_csv(sys.argv[1], schema_overrides={'code': pl.String, 'date': pl.Date})"
    ".sort('patient_id', 'date').sink_parquet(sys.argv[2])"
)


def write_extract(folder, rows, gzipped):
    """Diagnoses in no order at all, which is the hardest case."""
    random = np.random.default_rng(rows)
    ids = pl.Series("patient_id", [f"P{number:08}" for number in range(rows // EVENTS_EACH)])
    codes = pl.Series("code", [f"{letter}{n // 10:02}.{n % 10}" for letter in "EFIJKMN" for n in range(1000)])
    folder.mkdir()
    ids.to_frame().with_columns(birth_date=date(1950, 1, 1), sex=pl.lit("F")).write_csv(
        folder / "patients.csv"
    )
    path = folder / ("diagnoses.csv.gz" if gzipped else "diagnoses.csv")
    with gzip.open(path, "wb", compresslevel=1) if gzipped else path.open("wb") as file:
        for start in range(0, rows, 1_000_000):
            size = min(1_000_000, rows - start)
            part = pl.select(
                ids.gather(random.integers(len(ids), size=size)),
                pl.Series("date", random.integers(11_000, 18_000, size, dtype=np.int32)).cast(pl.Date),
                codes.gather(random.zipf(1.3, size) % len(codes)),
                system=pl.lit("ICD10CM"),
            )
            file.write(part.write_csv(include_header=start == 0).encode())
    return path


def write_labs(folder, rows):
    """Timed results of 40 tests, in the order of their patients, and no patients table."""
    random = np.random.default_rng(rows)
    tests = random.integers(40, size=rows)
    folder.mkdir()
    pl.select(
        patient_id=10**7 + pl.int_range(rows) // EVENTS_EACH,
        date=pl.Series(random.integers(10**9, 16 * 10**8, rows) * 1000).cast(pl.Datetime("ms")),
        test=pl.Series([f"laboratory test {number}" for number in range(40)]).gather(tests),
        value=random.lognormal(2, 1, rows).round(2),
        unit=pl.Series(["mg/dL", "mmol/L"] * 20).gather(tests),
    ).write_csv(folder / "labs.csv", datetime_format="%Y-%m-%d %H:%M:%S")
    return folder


def calls():
    """`read` in a process that has imported it, as in a notebook."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        large = write_extract(folder / "large", 2_000_000, False).parent
        inputs = {
            "1,000 diagnoses": write_extract(folder / "small", 1_000, False).parent,
            "2M diagnoses": large,
            "2M labs": write_labs(folder / "labs", 2_000_000),
            "a store of 2M diagnoses": convert(read(large), folder / "store"),
        }
        table = [
            {"input": name, "seconds": timed(partial(read, path), 2)[1]} for name, path in inputs.items()
        ]
    print_table("The Python call", table)


def main(sizes=(2_000_000, 20_000_000)):
    calls()
    table = []
    for gzipped in (False, True):
        for rows in sizes:
            with tempfile.TemporaryDirectory() as scratch:
                path = write_extract(Path(scratch, "data"), rows, gzipped)
                seconds, peak = measured("-c", READ, path.parent)
                bare_seconds, bare_peak = measured("-c", BARE, path, Path(scratch, "sorted.parquet"))
            table.append(
                {
                    "file": path.name,
                    "rows": f"{rows:,}",
                    "seconds": seconds,
                    "million rows a second": rows / seconds / 1e6,
                    "peak MB": peak,
                    "bare Polars sort, seconds": bare_seconds,
                    "its peak MB": bare_peak,
                }
            )
    print_table("Reading CSV into the store, from the start of Python", table)


if __name__ == "__main__":
    main(*([tuple(map(int, sys.argv[1:]))] if sys.argv[1:] else []))
