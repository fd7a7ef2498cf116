"""What a release saved keeps opening, and what is damaged says so."""

import json
import random
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import phenoloom as ph
from phenoloom.settings.commands import COMMANDS, STUDIES
from phenoloom.settings.study_file import read_study

ODD = [None, -1, 0, 1e308, 10**30, "", "x", "\0", "a" * 5000, "../..", [], [[1]], {}, {"a": 1}, True]


@pytest.fixture(
    scope="module", params=sorted(Path(__file__).parent.glob("format_*.zip")), ids=lambda p: p.stem
)
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(request.param, folder)
    return folder


@pytest.mark.parametrize("study", STUDIES)
def test_a_saved_model_gives_the_scores_that_it_gave(stored, study):
    scores = ph.apply(stored / study, stored / "data", quiet=True).scores
    saved = pl.read_csv(stored / f"{study}.csv")
    assert_frame_equal(scores.select(saved.columns), saved, check_dtypes=False, abs_tol=2e-3)


@pytest.mark.parametrize("study", STUDIES)
def test_a_saved_result_draws_and_its_study_file_is_understood(stored, study):
    assert "Findings" in ph.load(stored / study).html()
    values = read_study(stored / study / "study.toml")
    assert COMMANDS[values.pop("study")].settings().check(values).min_cell == 11


def _with_an_odd_value(value, draw):
    if not isinstance(value, dict | list) or not value or draw.random() < 0.15:
        return draw.choice(ODD)
    key = draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if draw.random() < 0.3:
        del value[key]
    else:
        value[key] = _with_an_odd_value(value[key], draw)
    return value


def _with_odd_bytes(content, draw):
    start = draw.randrange(len(content))
    return (
        content[:start] + draw.randbytes(draw.randrange(4)) + content[start + draw.choice([1, 20, 10**9]) :]
    )


@pytest.mark.parametrize("study", STUDIES)
def test_a_damaged_result_gives_its_scores_or_a_message(stored, study, tmp_path):
    draw, records = random.Random(study), ph.read(stored / "data")
    scores = ph.apply(stored / study, records, quiet=True).scores
    folder = Path(shutil.copytree(stored / study, tmp_path / study))
    files = [*sorted(folder.glob("model/*")), folder / "names.toml", *sorted(folder.glob("tables/*"))[:3]]
    refused = 0
    for path in [file for file in files if file.exists()] * 2 + [folder / "summary.json"] * 12:
        content = path.read_bytes()
        if path.suffix == ".json" and draw.random() < 0.8:
            path.write_text(json.dumps(_with_an_odd_value(json.loads(content), draw)))
        else:
            path.write_bytes(_with_odd_bytes(content, draw))
        try:
            assert_frame_equal(ph.apply(folder, records, quiet=True).scores, scores)
        except ph.InputError:
            refused += 1
        path.write_bytes(content)
    assert refused


def test_a_damaged_study_file_gives_a_cohort_or_exit_2(cli, stored, tmp_path):
    draw, statuses = random.Random(0), set()
    for _ in range(200):
        study = draw.choice(STUDIES)
        names = ["study", "data", "format", *COMMANDS[study].settings().model_fields]
        values = {"study": study, "data": str(stored / "data"), draw.choice(names): draw.choice(ODD[1:])}
        values.pop("scheduler", None)
        text = "\n".join(f"{name} = {json.dumps(value)}" for name, value in values.items()).encode()
        (tmp_path / "study.toml").write_bytes(_with_odd_bytes(text, draw) if draw.random() < 0.2 else text)
        statuses.add(cli("run", tmp_path / "study.toml", "--dry-run").status)
    assert statuses == {0, 2}
