import json
import sqlite3
from contextlib import closing
from datetime import datetime
from urllib.parse import quote

import duckdb
import pytest

from phenoloom.runtime.errors import InputError
from phenoloom.sources import database_engines
from phenoloom.sources.database_urls import parse_url
from phenoloom.sources.databases import database_at
from tests import postgres
from tests.extracts import cells, read_with, written

BIG = "-9066461348710750663"
SCRIPT = f"""
CREATE TABLE person (person_id BIGINT, gender_concept_id INTEGER, year_of_birth INTEGER);
INSERT INTO person VALUES ({BIG}, 8532, 1950), (2, 8507, 1961);
CREATE TABLE death (person_id BIGINT, death_date DATE);
INSERT INTO death VALUES (2, '2021-03-04');
CREATE TABLE condition_occurrence (
    person_id BIGINT, condition_concept_id INTEGER, condition_start_date DATE, condition_source_value TEXT);
INSERT INTO condition_occurrence VALUES ({BIG}, 316139, '2020-01-02', 'I50.9'), (2, 0, '2020-02-01', 'E11.9');
CREATE TABLE measurement (
    person_id BIGINT, measurement_date DATE, measurement_datetime TIMESTAMP, measurement_source_value TEXT,
    value_as_number NUMERIC(8, 3));
INSERT INTO measurement VALUES (2, '2020-01-03', '2020-01-03 23:30:00', '血糖', 5.25);
"""
FILES = {
    "person": f"person_id,gender_concept_id,year_of_birth\n{BIG},8532,1950\n2,8507,1961\n",
    "death": "person_id,death_date\n2,2021-03-04\n",
    "condition_occurrence": "person_id,condition_concept_id,condition_start_date,condition_source_value\n"
    f"{BIG},316139,2020-01-02,I50.9\n2,0,2020-02-01,E11.9\n",
    "measurement": "person_id,measurement_date,measurement_datetime,measurement_source_value,value_as_number\n"
    "2,2020-01-03,2020-01-03 23:30:00,血糖,5.25\n",
}


@pytest.fixture(scope="module")
def from_files(tmp_path_factory):
    records = read_with(written(tmp_path_factory.mktemp("omop"), **FILES))
    assert cells(records, "diagnoses", "patient_id", "code") == [(BIG, "I509"), ("2", "E119")]
    assert cells(records, "labs", "time", "value") == [(datetime(2020, 1, 3, 23, 30), 5.25)]
    return records.provenance


def database(path, script=SCRIPT):
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(script)
    else:
        with duckdb.connect(path) as connection:
            connection.execute(script)
    return path


@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
def test_a_database_file_reads_as_its_tables_do_and_is_left_as_it_was(tmp_path, from_files, kind):
    path = database(tmp_path / f"my #1.{kind}")
    before = path.read_bytes()
    for data in (path, f"{kind}:///{quote(str(path))}"):
        assert read_with(data).provenance == from_files
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == {path: before}


@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
def test_a_database_file_is_streamed_and_cannot_be_written(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(database_engines, "_ROWS", 1)
    engine = database_at(parse_url(f"{kind}:///{database(tmp_path / f'a.{kind}')}")).engine
    assert [rows.height for rows in engine.query("SELECT CAST(person_id AS TEXT) FROM person")] == [1, 1]
    with pytest.raises(InputError, match=r"read.?only"):
        list(engine.query("DELETE FROM person"))


def test_sqlite_dates_as_ohdsis_tools_store_them(tmp_path):
    script = SCRIPT + "UPDATE condition_occurrence SET condition_start_date = 1577923200.0;"
    records = read_with(database(tmp_path / "a.sqlite", script))
    assert cells(records, "diagnoses", "time") == [datetime(2020, 1, 2)] * 2


def test_the_plain_layout_and_a_mapping_work_in_a_database_too(tmp_path):
    script = """CREATE TABLE diagnoses (patient_id TEXT, code TEXT, "x""; DROP" TEXT);
    INSERT INTO diagnoses VALUES ('007', 'I50.9', 'E11.9');"""
    path = database(tmp_path / "a.sqlite", script)
    assert cells(read_with(path), "diagnoses", "patient_id", "code") == [("007", "I509")]
    written(
        tmp_path, dataset="""[diagnoses]\nfile = "diagnoses"\npatient_id = "patient_id"\ncode = 'x"; DROP'"""
    )
    assert cells(read_with(tmp_path), "diagnoses", "code") == ["E119"]


@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
@pytest.mark.parametrize("kept", [5, 5000])
def test_a_damaged_database_exits_2(tmp_path, cli, kind, kept):
    path = database(tmp_path / f"a.{kind}")
    path.write_bytes(path.read_bytes()[:kept])
    run = cli("inspect", path)
    assert (run.status, path.name in run.err) == (2, True)


@pytest.mark.parametrize(
    "data",
    [
        "mysql://me:hunter2@127.0.0.1/db",
        "postgresql:/me:hunter2@127.0.0.1/db",
        "postgresql://me:hunter2/db",
        "me:hunter2@127.0.0.1/db",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_a_mistyped_url_is_refused_without_its_password(cli, data):
    run = cli("inspect", data)
    assert run.status == 2
    assert "hunter2" not in run.out + run.err


@pytest.fixture(scope="module")
def port():
    dbapi = pytest.importorskip("adbc_driver_postgresql.dbapi")
    with postgres.server() as port:
        owner = f"postgresql://owner:{quote(postgres.PASSWORD, safe='')}@127.0.0.1:{port}/postgres"
        with dbapi.connect(owner, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.executescript(
                f"CREATE SCHEMA cdm; SET search_path = cdm; {SCRIPT}"
                "ALTER TABLE measurement ALTER measurement_datetime TYPE timestamptz "
                "USING measurement_datetime AT TIME ZONE 'UTC';"
                "CREATE SCHEMA old; CREATE MATERIALIZED VIEW old.person AS SELECT * FROM person;"
                "CREATE SCHEMA faulty; CREATE VIEW faulty.diagnoses AS SELECT n AS patient_id, "
                "1 / (n - 100000) AS code FROM generate_series(1, 100000) n;"
            )
        yield port


def url(port, password=postgres.PASSWORD, schema="cdm"):
    return f"postgresql://owner:{password}@127.0.0.1:{port}/postgres?schema={schema}"


def test_postgresql_reads_as_files_do_whatever_the_servers_zone_and_date_style(port, from_files):
    assert read_with(url(port)).provenance == from_files


def test_the_password_may_be_escaped_a_parameter_or_in_the_environment(port, monkeypatch):
    escaped, bare = quote(postgres.PASSWORD, safe=""), url(port, "").replace(":@", "@")
    for data in (url(port, escaped), f"{bare}&password={escaped}"):
        assert parse_url(data).shown == bare
        assert database_at(parse_url(data)).table("person")
    monkeypatch.setenv("PGPASSWORD", postgres.PASSWORD)
    assert database_at(parse_url(bare)).table("person")


def test_postgresql_is_streamed_and_cannot_be_written_even_by_its_owner(port):
    engine = database_at(parse_url(url(port))).engine
    # The last row divides by zero, so a first batch can only come before the query has ended.
    batches = engine.query("SELECT repeat('x', 400) || 1 / (n - 100000) FROM generate_series(1, 100000) n")
    assert next(batches).height
    batches.close()
    with pytest.raises(InputError, match="read-only"):
        list(engine.query("SELECT person_id::text FROM cdm.person FOR UPDATE"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"password": "s3cr3t-but-wrong"}, "password authentication failed"),
        ({"schema": "cdn"}, "Did you mean 'cdm'"),
        ({"schema": ""}, "has both cdm.person and old.person"),
        ({"schema": "faulty"}, "division by zero"),
        ({"schema": "cdm&sslmod=x"}, "sslmod"),
        ({"schema": "cdm&application_name=%zz"}, "percent-encoded"),
    ],
)
def test_a_refusal_exits_2_and_never_shows_the_password(port, cli, change, message):
    run = cli("inspect", url(port, **change))
    assert (run.status, message in run.err) == (2, True), run.err
    assert "s3cr3t" not in run.out + run.err


def test_the_password_is_saved_nowhere(port, cli, tmp_path):
    runs = [cli(command, url(port), "-o", tmp_path / command) for command in ("inspect", "convert")]
    assert [run.status for run in runs] == [0, 0]
    assert "s3cr3t" not in str(runs)
    assert not [path for path in tmp_path.rglob("*.*") if b"s3cr3t" in path.read_bytes()]
    source = json.loads((tmp_path / "inspect/summary.json").read_text())["inputs"]["data"]
    assert source == f"postgresql://owner@127.0.0.1:{port}/postgres?schema=cdm"
