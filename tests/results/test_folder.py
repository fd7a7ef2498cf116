import csv
import json
from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from phenoloom.results.draft import Draft
from phenoloom.results.folder import is_result, read_folder, write_folder
from phenoloom.results.model import SavedModel
from phenoloom.runtime.errors import InputError
from phenoloom.settings.study import StudySettings

AWKWARD = ["=1+1", "'=1+1", "-", "@dementia", "<b>x</b>", "血糖", 'a "b", c\nd', "007", "", None]


@pytest.fixture
def result():
    draft = Draft("topics", StudySettings())
    draft.attrition([("In the data", 500), ("Has a diagnosis", 400)])
    draft.table("words", pl.DataFrame({"label": AWKWARD, "weight": np.r_[np.nan, -np.arange(9) / 7]}))
    draft.model = SavedModel({"knots": (1, 2)}, {"weights": np.eye(2)})
    draft.names["factor"] = {1: 'A "quoted" 血糖'}
    draft.metrics["auc"] = np.float64("nan")
    draft.patients["scores"] = pl.DataFrame({"patient_id": ["a"]})
    return draft.finish("topics", {})


@pytest.fixture
def folder(result, tmp_path):
    write_folder(result, tmp_path)
    return tmp_path


def test_a_result_comes_back_as_it_was_saved(result, folder):
    loaded = read_folder(folder)
    assert (loaded.summary, loaded.names, loaded.metrics) == (result.summary, result.names, {"auc": None})
    assert_frame_equal(loaded.tables["words"], result.tables["words"], check_exact=True)
    assert loaded.model.parameters == {"knots": [1, 2]}
    assert np.array_equal(loaded.model.arrays["weights"], np.eye(2))


def test_no_text_cell_starts_like_a_formula(folder):
    with (folder / "tables" / "words.csv").open(encoding="utf-8", newline="") as file:
        labels = [row["label"] for row in csv.DictReader(file)]
    assert labels[0] == "'=1+1"
    assert not any(label.startswith(tuple("=+-@")) for label in labels)


def test_patient_level_columns_cannot_be_published():
    draft = Draft("topics", StudySettings())
    for table in ({"patient_id": ["a"]}, {"day": [date(2020, 1, 1)]}):
        with pytest.raises(TypeError):
            draft.table("x", pl.DataFrame(table))
    assert draft.table("x", pl.DataFrame({"deaths": [3, 30]}))["deaths"].to_list() == [None, 30]


@pytest.mark.parametrize("name", ["summary.json", "model/model.json"])
def test_a_later_format_asks_for_an_upgrade(folder, name):
    path = folder / name
    path.write_text(json.dumps({**json.loads(path.read_text()), "format": 99}))
    with pytest.raises(InputError, match="Upgrade phenoloom"):
        read_folder(folder)


@pytest.mark.parametrize("name", ["model.json", "parameters.json", "arrays.npz"])
@pytest.mark.parametrize("damage", [lambda content: content[: len(content) // 2], lambda content: b""])
def test_a_damaged_model_is_named(folder, name, damage):
    path = folder / "model" / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"{name} is damaged"):
        read_folder(folder)


@pytest.mark.parametrize("name", ["manuscript.docx", "tables/my_table.csv", "patients/mine.parquet"])
def test_a_folder_with_the_users_own_file_is_not_only_a_result(folder, name):
    assert is_result(folder)
    (folder / name).write_text("mine")
    assert not is_result(folder)


def test_a_result_that_the_user_put_inside_another_is_not_part_of_it(result, folder):
    (folder / "validated").mkdir()
    write_folder(result, folder / "validated")
    assert not is_result(folder)
