"""The manual: its commands run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import polars as pl
import pytest

import phenoloom as ph
from scripts.build_reference import PATH, reference
from tests.leaks import leaks

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_the_tutorial_ends_with_a_replicated_finding(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    for command in re.findall(r"^phenoloom (.*)$", text, re.MULTILINE):
        if command.startswith("apply"):
            shutil.rmtree("north-topics/patients")
            names = Path("north-topics/names.toml")
            names.write_text(re.sub(r"(?m)^1 = .*$", '1 = "<Frail> 血糖"', names.read_text("utf-8")), "utf-8")
        run = cli(*shlex.split(command))
        assert run.status == 0, run.err
    matches = ph.load("compared").tables["matches"].filter(kind="factor", result="first")
    assert sorted(matches["verdict"]) == ["not found"] + ["replicated"] * 6
    assert ph.load("validated").metrics["survival_p"] < 0.05
    assert "&lt;Frail&gt; 血糖" in Path("validated/report.html").read_text(encoding="utf-8")
    ids = pl.read_csv("south/patients.csv")["patient_id"]
    assert leaks(Path("validated"), ids) + leaks(Path("compared"), ids) == []


def test_the_reference_is_current():
    assert PATH.read_text(encoding="utf-8") == reference(), "run: python -m scripts.build_reference"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_page_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)$", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
