"""Reading OMOP, MEDS and FHIR into the store, and auditing it: rows a second and peak memory.

Each is timed from the start of Python, beside a bare parse of the same input, which checks and keeps nothing.
"""

import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from datetime import date, datetime
from pathlib import Path

import duckdb
import numpy as np
import polars as pl

from benchmarks.harness import measured, print_table, timed
from phenoloom.audit.checks import audit
from phenoloom.sources.read import read

EVENTS_EACH = 280
CODES, TESTS, DRUGS, VOCABULARY = 5000, 300, 1000, 300_000
READ = "import sys; from phenoloom.sources.read import read; assert read(sys.argv[1]).has('labs')"
BARE = {
    "csv": "import sys, pathlib, polars as pl\nfor f in pathlib.Path(sys.argv[1]).iterdir(): pl.read_csv(f)",
    "parquet": "import sys, polars as pl; pl.read_parquet(sys.argv[1] + '/data/*.parquet')",
    "duckdb": "import sys, duckdb; db = duckdb.connect(sys.argv[1], read_only=True)\n"
    "for (t,) in db.sql('show tables').fetchall(): db.table(t).pl()",
    "sqlite": "import sys, sqlite3; db = sqlite3.connect(sys.argv[1])\n"
    "for (t,) in db.execute('select name from sqlite_master').fetchall():\n"
    "    for row in db.execute(f'select * from {t}'): pass",
    "ndjson": "import sys, json, pathlib\nfor f in pathlib.Path(sys.argv[1]).iterdir():\n"
    "    for line in f.open(): json.loads(line)",
}
ICD = pl.Series([f"{letter}{n // 10:02}.{n % 10}" for letter in "EFIJK" for n in range(1000)])


def events(rows):
    """Diagnoses, labs and drugs, as 3 : 5 : 2. `item` numbers the code, test or drug."""
    random = np.random.default_rng(rows)

    def table(share, items):
        size = int(rows * share)
        seconds = random.integers(11_000 * 86_400, 18_000 * 86_400, size)
        return pl.DataFrame(
            {
                "patient": np.sort(random.integers(rows // EVENTS_EACH, size=size)),
                "time": pl.Series(seconds * 1_000_000).cast(pl.Datetime("us")),
                "item": random.zipf(1.3, size) % items,
                "value": random.lognormal(2, 0.3, size).round(2),
            }
        )

    people = pl.DataFrame({"patient": np.arange(rows // EVENTS_EACH)})
    return people, table(0.3, CODES), table(0.5, TESTS), table(0.2, DRUGS)


def omop_tables(rows):
    people, diagnoses, labs, drugs = events(rows)
    number, item = pl.int_range(VOCABULARY), pl.col("item")
    concept = pl.select(
        concept_id=number + 1,
        concept_name=pl.format("Concept {}", number),
        vocabulary_id=pl.when(number < CODES).then(pl.lit("ICD10CM")).otherwise(pl.lit("SNOMED")),
        concept_code=pl.concat([ICD, pl.int_range(CODES, VOCABULARY, eager=True).cast(pl.String)]),
    )

    def coded(table, prefix, time, first, **more):
        columns = {
            f"{prefix}_concept_id": item + first,
            f"{prefix}_source_concept_id": item + 1 if prefix == "condition" else pl.lit(0),
            f"{prefix}_source_value": pl.format("x{}", item),
            f"{time}_date": pl.col("time").dt.date(),
            f"{time}_datetime": "time",
        }
        return table.select(person_id="patient", visit_occurrence_id="patient", **columns, **more)

    return {
        "person": people.select(person_id="patient", gender_concept_id=8532, year_of_birth=1950),
        "concept": concept,
        "condition_occurrence": coded(diagnoses, "condition", "condition_start", 10_000),
        "measurement": coded(
            labs, "measurement", "measurement", 20_000, value_as_number="value", unit_concept_id=8840
        ),
        "drug_exposure": coded(drugs, "drug", "drug_exposure_start", 30_000),
    }


def omop_csv(path, rows):
    path.mkdir()
    for name, table in omop_tables(rows).items():
        table.write_csv(path / f"{name}.csv", datetime_format="%Y-%m-%d %H:%M:%S")


def omop_duckdb(path, rows):
    with duckdb.connect(path) as database:
        for name, table in omop_tables(rows).items():
            database.from_arrow(table.to_arrow()).create(name)


def omop_sqlite(path, rows):
    with closing(sqlite3.connect(path)) as database, database:
        for name, table in omop_tables(rows).items():
            database.execute(f"CREATE TABLE {name} ({', '.join(table.columns)})")
            cells = table.with_columns(pl.selectors.temporal().cast(pl.String)).iter_rows()
            database.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * table.width)})", cells)


def meds(path, rows):
    people, diagnoses, labs, drugs = events(rows)
    parts = [
        people.with_columns(time=datetime(1950, 1, 1), code=pl.lit("MEDS_BIRTH")),
        diagnoses.with_columns(code="DIAGNOSIS//ICD//10//" + ICD[diagnoses["item"]]).drop("value"),
        labs.with_columns(code=pl.format("LAB//{}//mg/dL", "item")),
        drugs.with_columns(code=pl.format("MEDICATION//START//drug {}", "item")).drop("value"),
    ]
    table = pl.concat(parts, how="diagonal").sort("patient", "time")
    table = table.select("time", "code", subject_id="patient", numeric_value=pl.col("value").cast(pl.Float32))
    (path / "data").mkdir(parents=True)
    for number, part in enumerate(table.iter_slices(1_000_000)):
        part.write_parquet(path / "data" / f"{number}.parquet")


def fhir(path, rows):
    people, diagnoses, labs, drugs = events(rows)

    def concept(system, code):
        return {"coding": [{"system": system, "code": str(code), "display": f"Concept {code}"}]}

    def resources(table, time, content):
        for number, (patient, at, item, value) in enumerate(table.iter_rows()):
            yield {
                "id": str(number),
                "status": "final",
                "subject": {"reference": f"Patient/{patient}"},
                "encounter": {"reference": f"Encounter/{patient}"},
                time: f"{at.isoformat()}-05:00",
                **content(item, value),
            }

    icd, born = ICD.to_list(), str(date(1950, 1, 1))
    files = {
        "Patient": ({"id": str(n), "gender": "female", "birthDate": born} for n in people["patient"]),
        "Condition": resources(
            diagnoses,
            "onsetDateTime",
            lambda item, _: {"code": concept("http://hl7.org/fhir/sid/icd-10-cm", icd[item])},
        ),
        "Observation": resources(
            labs,
            "effectiveDateTime",
            lambda item, value: {
                "code": concept("http://loinc.org", item),
                "valueQuantity": {"value": value, "code": "mg/dL"},
            },
        ),
        "MedicationRequest": resources(
            drugs, "authoredOn", lambda item, _: {"medicationCodeableConcept": concept("rxnorm", item)}
        ),
    }
    path.mkdir()
    for kind, items in files.items():
        with (path / f"{kind}.ndjson").open("w") as file:
            file.writelines(json.dumps({"resourceType": kind, **item}) + "\n" for item in items)


# Each input's writer, its kind of file, and its share of the rows.
INPUTS = {
    "OMOP, CSV": (omop_csv, "csv", 1),
    "OMOP, DuckDB": (omop_duckdb, "duckdb", 1),
    "OMOP, SQLite": (omop_sqlite, "sqlite", 0.25),
    "MEDS": (meds, "parquet", 1),
    "FHIR, NDJSON": (fhir, "ndjson", 0.1),
}


def main(sizes=(1_000_000, 10_000_000)):
    reading, auditing = [], []
    for name, (write, kind, share) in INPUTS.items():
        for rows in (int(size * share) for size in sizes):
            with tempfile.TemporaryDirectory() as scratch:
                path = Path(scratch, f"data.{kind}" if kind in ("duckdb", "sqlite") else "data")
                write(path, rows)
                seconds, peak = measured("-c", READ, path)
                bare_seconds, bare_peak = measured("-c", BARE[kind], path)
                if write is meds:
                    records = read(path)
                    _, audit_seconds = timed(lambda records=records: audit(records))
                    auditing.append({"rows": f"{rows:,}", "seconds": audit_seconds})
            reading.append(
                {
                    "input": name,
                    "rows": f"{rows:,}",
                    "seconds": seconds,
                    "thousand rows a second": rows / seconds / 1e3,
                    "peak MB": peak,
                    "bare parse, seconds": bare_seconds,
                    "its peak MB": bare_peak,
                }
            )
    print_table("Reading the standard formats into the store", reading)
    print_table("The audit of all tables", auditing)


if __name__ == "__main__":
    main(*([tuple(map(int, sys.argv[1:]))] if sys.argv[1:] else []))
