import json

import polars as pl
import pytest

import phenoloom as ph
from tests.audit.clinic import clinic
from tests.extracts import written
from tests.leaks import leaks, public_files

AWKWARD = "=<b>血糖</b>\x1b[2J"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Clean records, but for an awkward name, an impossible pH, an orphan and one patient's rare test."""
    tables = clinic(0, 200)
    one = tables["labs"].head(1)
    tables["labs"] = pl.concat(
        [
            tables["labs"].with_columns(pl.col("test").replace("glucose", AWKWARD)),
            tables["labs"].filter(test="glucose"),
            one.with_columns(test=pl.lit("ph"), value=735.2),
            one.with_columns(test=pl.lit("viral_load"), value=5.0),
            one.with_columns(patient_id=pl.lit("stranger")),
        ]
    )
    files = {name: table.write_csv() for name, table in tables.items()}
    return written(tmp_path_factory.mktemp("clinic"), **files), tables


def test_json(data, cli):
    folder, tables = data
    said = json.loads(cli("inspect", folder, "--json").out)
    assert (said["format"], said["patients"], said["deaths"]) == ("plain", 200, 0)
    assert said["events"]["diagnoses"] == tables["diagnoses"].height
    assert said["events"]["labs"] == tables["labs"].height - 1
    assert said["rejected"] == [
        {"table": "labs", "reason": "patient is not in the patients table", "rows": 1}
    ]


def test_the_terminal_hides_nothing_and_passes_on_no_control_character(data, cli):
    run = cli("inspect", data[0], "--sex", "F")
    assert run.status == 0
    assert f"Patients: {data[1]['patients'].filter(sex='F').height}." in run.out
    assert "=<b>血糖</b>" in run.out
    assert "\x1b" not in run.out
    assert "Seen: 735.2" in cli("inspect", data[0]).out


def test_the_report_can_leave_the_hospital(data, cli, tmp_path):
    folder, tables = data
    assert cli("inspect", folder, "-o", tmp_path).status == 0
    assert leaks(tmp_path, [*tables["patients"]["patient_id"], "stranger", "viral_load"]) == []
    assert not [path for path in public_files(tmp_path) if "735.2" in path.read_text(encoding="utf-8")]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "has values outside 6 to 8.2" in page
    assert "&lt;b&gt;血糖" in page
    assert "<b>血糖" not in page


@pytest.mark.parametrize("table", ["patients", "diagnoses", "labs", "notes", "visits"])
def test_one_patient_with_one_table(table):
    row = {"patient_id": "a", "date": "2020-01-01", "code": "I509", "test": "x", "text": "x", "start": "2020"}
    result = ph.inspect({table: pl.DataFrame([row])})
    assert result.summary["cohort"]["patients"] is None
    assert "too few patients to count" in result._repr_html_()
