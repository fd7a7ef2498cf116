"""The demo, checked as a user and as a disclosure officer would."""

import json
import re
import socket

import polars as pl
import pytest

import phenoloom as ph
from phenoloom.settings.commands import STUDIES
from tests.browser import chromium, opened
from tests.leaks import leaks, public_files


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo") / "études [de] cas"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the demo used the network"))
        ph.demo(out, seed=5, quiet=True)
    return out


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def test_all_five_studies_run_and_find_what_was_planted(demo):
    metrics = ph.load(demo).metrics
    assert tuple(metrics) == STUDIES
    assert metrics["topics"]["stable"] and metrics["journeys"]["stable"]
    assert metrics["topics"]["survival_p"] < 0.05
    assert all(metrics[name]["auc_low"] > 0.5 for name in ("signatures", "screen", "onset"))


@pytest.mark.parametrize("study", STUDIES)
def test_a_result_has_the_documented_files_and_keys(demo, study):
    for name in ("report.html", "study.toml", "tables", "figures", "model", "patients/scores.parquet"):
        assert (demo / study / name).exists()
    summary = json.loads((demo / study / "summary.json").read_text(encoding="utf-8"))
    assert {"study", "version", "versions", "settings", "cohort", "metrics", "warnings"} <= set(summary)
    assert summary["data"]["fingerprint"] and summary["cohort"]["patients"] > 0


def test_nothing_about_a_patient_lies_outside_the_patients_folders(demo):
    data = demo / "patients" / "simulated"
    visits, notes = (
        pl.read_csv(data / f"{name}.csv", infer_schema=False, glob=False) for name in ("visits", "notes")
    )
    secrets = [*visits["patient_id"], *visits["visit_id"].drop_nulls(), *notes["text"].head(30)]
    assert leaks(demo, secrets) == []
    assert {path.suffix for path in public_files(demo)} <= {
        ".html", ".json", ".toml", ".csv", ".svg", ".npz", ".txt",
    }  # fmt: skip


def test_no_saved_tree_has_a_small_leaf(demo):
    arrays = [each for result in ph.load(demo).studies.values() for each in result.model.arrays.items()]
    covers = [cover for name, array in arrays if name.endswith("cover") for cover in array]
    assert covers and min(covers) >= 11


@pytest.mark.parametrize("width", [1200, 400])
@pytest.mark.parametrize("study", ["", *STUDIES])
def test_every_chart_draws_offline_and_the_page_fits(demo, browser, study, width):
    with opened(browser, demo / study / "report.html", width) as page:
        marks = page.locator("figure").evaluate_all(
            "all => all.map(figure => figure.querySelectorAll('svg .role-mark > *').length)"
        )
        assert marks and min(marks) > 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert not re.search(
            r"\b(nan|NaN|undefined|(?<!the )(?<!that )(?<!a )null)\b", page.inner_text("body")
        )
        for link in page.locator("a:not([href^='#'])").evaluate_all(
            "all => all.map(a => a.getAttribute('href'))"
        ):
            assert (demo / study / link).is_file()


def test_the_front_page_puts_what_holds_first(demo, browser):
    with opened(browser, demo / "report.html") as page:
        verdicts = page.locator(
            "section:has(h2:text('What can be trusted')) td:first-child"
        ).all_inner_texts()
    order = ["Holds", "Holds in part", "Does not hold"]
    assert verdicts[0] == "Holds" and verdicts == sorted(verdicts, key=order.index)


def test_a_result_replicates_itself_with_a_warning(demo):
    compared = ph.compare(demo, demo, quiet=True)
    factors = compared.tables["matches"].filter(kind="factor")
    assert set(factors["study"]) == {"topics", "signatures"}
    assert set(factors["verdict"]) == {"replicated"}
    assert any("same dataset" in warning for warning in compared.warnings)
