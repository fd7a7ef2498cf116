from pathlib import Path

import numpy as np
import polars as pl
import pytest

import phenoloom as ph
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate.population import simulate
from phenoloom.studies import result as results
from phenoloom.studies import topics
from tests.leaks import leaks

ONE = pl.DataFrame({"a": [1]})


@pytest.fixture(scope="module")
def extract(tmp_path_factory):
    settings = SimulateSettings(patients=300, parts=("topics", "screen"), seed=3, quiet=True)
    return simulate(settings).write(tmp_path_factory.mktemp("extract"))


def test_real_hospital_records_give_a_report_that_can_leave(cli, shared, tmp_path):
    run = cli("discover", shared / "mimic4_demo", "-o", tmp_path)
    assert (run.status, run.out.strip()) == (0, str(tmp_path / "report.html"))
    result = ph.load(tmp_path)
    assert list(result.studies) == ["topics", "journeys", "signatures", "screen"]
    assert list(result.summary["left_out"]) == ["onset"]
    assert leaks(tmp_path, result.studies["topics"].scores["patient_id"]) == []
    # Screen lacks one of the 100 patients.
    assert any("disclosure officer" in warning for warning in result.warnings)
    # No share can be shown of a subgroup of 18, and its rows must not read as 0%.
    assert ">0%</text>" not in (tmp_path / "journeys/figures/course.svg").read_text(encoding="utf-8")


def test_one_studys_failure_does_not_lose_the_others(cli, extract, tmp_path, monkeypatch):
    monkeypatch.setattr(topics, "run", lambda *_: 1 / 0)
    run = cli("discover", extract, "-o", tmp_path, "--outcome", "@cvd")
    result = ph.load(tmp_path)
    assert run.status == 1
    assert "fault in phenoloom" in result.summary["left_out"]["topics"]
    assert result.studies["screen"].metrics["auc"] > 0.5


def test_a_wide_table_goes_to_screen_alone():
    random = np.random.default_rng(0)
    ill = random.random(400) < 0.4
    table = pl.DataFrame({"ill": ill.astype(int), **{name: random.normal(2 * ill) for name in "abc"}})
    result = ph.discover(table, outcome="ill", quiet=True)
    assert list(result.studies) == ["screen"]
    assert result.metrics["screen"]["auc"] > 0.9


@pytest.mark.parametrize("command", ["discover", "topics"])
@pytest.mark.parametrize(
    ("options", "said"),
    [(["--include", "@dementai"], "@dementia"), (["--min-age", "200"], "cohort is empty"), (None, "nowhere")],
)
def test_bad_input_exits_2_and_leaves_nothing(cli, extract, tmp_path, command, options, said):
    run = cli(command, extract if options else "nowhere", "-o", tmp_path / "out", "--quiet", *(options or []))
    assert (run.status, run.err.count("\n"), list(tmp_path.iterdir())) == (2, 1, [])
    assert said in run.err


def test_a_missing_column_is_named(cli, tmp_path):
    (tmp_path / "diagnoses.csv").write_text("patient_id,date\nA,2020-01-01\n")
    run = cli("discover", tmp_path, "-o", tmp_path / "out", "--quiet")
    assert run.status == 2 and "code" in run.err and "diagnoses.csv" in run.err
    assert not (tmp_path / "out").exists()


def test_a_dry_run_prints_each_cohort_and_writes_nothing(cli, extract, tmp_path):
    run = cli("discover", extract, "-o", tmp_path / "out", "--dry-run", "--sex", "F")
    assert run.status == 0 and "Female" in run.out and "topics" in run.out
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("write", [ONE.write_parquet, ONE.write_ipc, lambda path: path.write_text("a")])
def test_a_full_disk_is_said_to_be_full(cli, extract, tmp_path, monkeypatch, write):
    monkeypatch.setattr(results, "write_folder", lambda *_: write(Path("/dev/full")))
    run = cli("inspect", extract, "-o", tmp_path / "out", "--quiet")
    assert (run.status, list(tmp_path.iterdir())) == (2, [])
    assert "disk is full" in run.err
