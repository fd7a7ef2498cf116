"""The store, and the round trips through MEDS and the plain layout."""

import csv
import gc
import json
import shutil
from datetime import datetime
from pathlib import Path

import meds
import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from phenoloom.records import spill, writer
from phenoloom.records.folder import MANIFEST
from phenoloom.records.schema import PATIENTS, TABLES
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.shards import workers
from phenoloom.sources import plain
from phenoloom.sources.convert import convert
from tests.extracts import cells, read_with, sample, written


@pytest.fixture(scope="module")
def frames():
    random = np.random.default_rng(0)

    def events(rows, **choices):
        days = pl.Series(random.integers(15_000, 15_020, rows, dtype=np.int32)).cast(pl.Date)
        columns = {name: random.choice(values, rows) for name, values in choices.items()}
        return pl.DataFrame(
            {"patient_id": [f"p{n}" for n in random.integers(50, size=rows)], "date": days, **columns}
        )

    return {
        "patients": pl.DataFrame(
            {"patient_id": [f"p{n}" for n in range(60)], "age": "> 89", "=site": "@home"}
        ),
        "visits": events(90, visit_id=["a", "b"], died=[0, 0, 0, 1], cost=[0.1, 2]).rename({"date": "start"}),
        "diagnoses": events(400, code=["I10", "F32.9"], label=["=cmd()"]),
        "labs": events(400, test=["creatinine", "x"], value=["0.1", "<2", "+ve"], unit=["mg/dL", "umol/L"]),
        "medications": events(50, drug=["=1+1", "'=1+1"]),
        "notes": events(9, text=["- one\r\n- two\n"]),
        "terms": events(50, term=["fever"], family_member=["mother", ""]),
    }


def assert_same(first, second):
    assert_frame_equal(first.patients, second.patients, check_exact=True)
    assert_frame_equal(first.labels, second.labels)
    for table in TABLES:
        assert_frame_equal(first.table(table), second.table(table), check_exact=True)
    assert first.provenance.time_kind == second.provenance.time_kind
    assert first.provenance.fingerprint == second.provenance.fingerprint


def test_the_store_does_not_depend_on_row_order_batches_or_threads(frames, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_EVENTS", 400)
    with workers(1):
        first = read_with(frames)
    monkeypatch.setattr(plain, "BATCH_ROWS", 150)
    with workers(3):
        second = read_with(
            {table: rows.sample(fraction=1, shuffle=True, seed=1) for table, rows in frames.items()}
        )
    assert_same(first, second)
    assert len(first.files) == 4
    assert first.patients["key"].is_sorted()
    assert set(PATIENTS.items()) <= set(first.patients.schema.items())
    assert first.table("procedures").schema == TABLES["procedures"]
    assert cells(first, "diagnoses", "patient_id") == sorted(frames["diagnoses"]["patient_id"])
    changed = frames | {"terms": frames["terms"].with_columns(term=pl.lit("cough"))}
    assert read_with(changed).provenance.fingerprint != first.provenance.fingerprint


@pytest.mark.parametrize("shard_events", [30, 400])
def test_regrouping_many_batches_for_many_shards_changes_nothing(frames, monkeypatch, shard_events):
    monkeypatch.setattr(writer, "SHARD_EVENTS", shard_events)
    first, slices = read_with(frames), []
    monkeypatch.setattr(plain, "BATCH_ROWS", 13)
    monkeypatch.setattr(spill, "_slice", lambda *at, own=spill._slice: slices.append(at) or own(*at))
    read_with(frames)
    plainly = len(slices)
    monkeypatch.setattr(spill, "FAN", 4)
    monkeypatch.setattr(spill, "MOST_READS", 2)
    assert_same(first, read_with(frames))
    assert shard_events == 400 or len(slices) - plainly < plainly / 2


def test_a_temporary_store_lasts_as_long_as_any_view(frames):
    view = read_with(frames).keep(pl.col("patient_id") == "p1")
    gc.collect()
    folder = view.files[0].parents[1]
    assert view.table("labs").height > 0
    del view
    gc.collect()
    assert not folder.exists()


@pytest.mark.parametrize("to", ["meds", "plain"])
def test_converting_loses_nothing(frames, tmp_path, to):
    records = read_with(frames)
    assert_same(records, read_with(convert(records, tmp_path / "out", to)))
    assert_same(records, read_with(shutil.make_archive(tmp_path / "out", "zip", tmp_path / "out")))
    one = read_with(convert(records.keep(pl.col("patient_id") == "p1"), tmp_path / "out", to, overwrite=True))
    assert pl.read_parquet(one.files)["patient_id"].unique().to_list() == ["p1"]


def test_a_store_is_valid_meds(frames, tmp_path):
    out = convert(read_with(frames), tmp_path / "out")
    data = pq.read_table(out / "data" / "0.parquet")
    codes = pq.read_table(out / meds.code_metadata_filepath)
    meds.DataSchema.validate(data)
    meds.CodeMetadataSchema.validate(codes)
    meds.SubjectSplitSchema.validate(pq.read_table(out / meds.subject_splits_filepath))
    meds.DatasetMetadataSchema.validate(json.loads((out / meds.dataset_metadata_filepath).read_bytes()))
    rows = pl.DataFrame(data)
    assert set(rows["code"]) == set(codes["code"].to_pylist()) >= {"MEDS_BIRTH", "DIAGNOSIS//ICD10CM//F329"}
    assert rows["subject_id"].rle().len() == rows["subject_id"].n_unique() == 60
    assert all(subject["time"].is_sorted() for subject in rows.partition_by("subject_id"))


def test_no_cell_of_the_plain_layout_is_a_formula(frames, tmp_path):
    for path in convert(read_with(frames), tmp_path / "out", "plain").glob("*.csv"):
        with path.open(encoding="utf-8", newline="") as file:
            assert not [
                cell for row in csv.reader(file) for cell in row if cell.startswith(("=", "+", "-", "@"))
            ]


def test_a_store_beside_the_data_is_no_part_of_it(frames, tmp_path):
    convert(read_with(frames), tmp_path / "store")
    assert len(read_with(written(tmp_path, patients="patient_id\nA"))) == 1


def test_only_an_earlier_conversion_is_replaced(frames, tmp_path):
    with pytest.raises(InputError, match="not earlier output"):
        convert(read_with(frames), written(tmp_path, labs="mine"), "plain", overwrite=True)


def test_a_later_or_damaged_store_gets_a_message(frames, tmp_path):
    out = convert(read_with(frames), tmp_path / "out")
    (out / "data" / "0.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"damaged: data/0\.parquet"):
        read_with(out)
    for text, message in [
        ('{"version": 99}', "format 99.*Upgrade"),
        ('{"version": 1}', "damaged"),
        ("{", "damaged"),
    ]:
        (out / MANIFEST).write_text(text, encoding="utf-8")
        with pytest.raises(InputError, match=message):
            read_with(out)


NAMES = st.text("aé血 ,;\t\n\"'=+-@01", min_size=1, max_size=6).map(lambda text: text + "x")
TIMES = st.none() | st.datetimes(datetime(1901, 1, 1), datetime(2300, 1, 1))
LAB = st.tuples(NAMES, TIMES, NAMES, st.none() | st.floats(allow_nan=False, allow_infinity=False), NAMES)


@settings(max_examples=10)
@given(st.lists(LAB, min_size=3, max_size=12))
def test_any_table_survives_the_plain_layout(tmp_path_factory, rows):
    schema = {"patient_id": str, "date": pl.Datetime, "test": str, "value": float, "text": str}
    table = pl.DataFrame(rows, schema, orient="row")
    records = read_with({"labs": table, "notes": table})
    assert_same(records, read_with(convert(records, tmp_path_factory.mktemp("plain"), "plain")))


def test_the_mimic_demo_survives_the_plain_layout(shared, tmp_path):
    records = sample(shared / "mimic4_demo")
    assert_same(records, read_with(convert(records, tmp_path / "out", "plain")))


def test_a_store_of_format_1_still_opens():
    """The folder holds CLINIC, as the first release converted it. Never write it again."""
    stored = read_with(Path(__file__).with_name("store_format_1"))
    assert stored.provenance.events == dict(zip(TABLES, [3, 5, 3, 5, 3, 3, 3], strict=True))
    assert all(stored.table(table).drop("^extra:.*$").schema == schema for table, schema in TABLES.items())
    assert set(PATIENTS.items()) <= set(stored.patients.schema.items())
    assert cells(stored, "patients", "sex", "death", "extra:bmi")[1] == ("M", datetime(2019, 6, 20), 31.25)
    assert cells(stored, "diagnoses", "code") == ["I509", "4280", "F329", "0389", "25000"]
    assert cells(stored, "labs", "code", "comparator", "value")[2] == ("troponin", "<", 0.01)
    assert cells(stored, "notes", "text")[2] == "Low mood."


def test_a_status_coded_1_2_survives_the_plain_layout(tmp_path):
    written(tmp_path / "data", patients="patient_id,end_date,died\nA,2020-01-01,1\nB,2020-01-01,2")
    records = read_with(tmp_path / "data", event_value=2)
    assert_same(records, read_with(convert(records, tmp_path / "out", "plain")))
