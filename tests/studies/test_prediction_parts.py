import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from phenoloom.evaluate.discrimination import Outcomes
from phenoloom.results.draft import Draft
from phenoloom.settings.study import StudySettings
from phenoloom.studies.parts.prediction import FLOOR, Predictor, add_prediction, public_auc, recalibration
from phenoloom.studies.parts.prediction_report import prediction_findings, prediction_section


def judged(size, effect, base=-1.0, seed=0):
    random = np.random.default_rng(seed)
    signal, age = random.normal(size=size), random.uniform(20, 90, size)
    rows = pl.DataFrame(
        {
            "patient_id": np.arange(size).astype(str),
            "label": (random.random(size) < expit(base + effect * signal)).astype(int),
            "age": age,
            "sex": random.choice(["F", "M"], size),
            "race": ["Rare"] * 3 + random.choice(["A", "B"], size - 3).tolist(),
        }
    )
    draft = Draft("screen", StudySettings())
    models = [Predictor("Ours", "study", expit(base + signal)), Predictor(FLOOR, "floor", age / 200)]
    add_prediction(draft, rows, models, threshold=0.3)
    return draft.finish("screen", {})


def test_a_real_signal_is_said_to_beat_the_floor_with_calibrated_risks():
    result = judged(4000, 1.0)
    assert [finding.tone for finding in prediction_findings(result, "it")] == ["plain", "good"]
    assert result.tables["test_set"]["calibration_slope"].item() == pytest.approx(1, abs=0.12)
    assert {"roc", "calibration", "decision_curve"} <= {
        getattr(block, "name", None) for block in prediction_section(result, "Prediction").blocks
    }


def test_noise_is_said_to_be_nothing():
    assert prediction_findings(judged(1000, 0.0), "it")[0].text.startswith("Nothing was found")


def test_without_cases_the_auc_is_null_with_its_reason():
    result = judged(100, 0.0, base=-30)
    assert result.metrics["auc"] is None
    assert "none of them has it" in result.warnings[0]


@pytest.mark.parametrize("seed", range(8))
def test_no_small_count_can_be_read_off_the_curves_or_the_groups(seed):
    result = judged(150 * (seed + 1), 1.0, seed=seed)
    test = result.tables["test_set"].row(0, named=True)
    for curve in result.tables["risk_curves"].partition_by("model"):
        for rate, total in (
            ("sensitivity", test["cases"]),
            ("false_positive_rate", test["rows"] - test["cases"]),
        ):
            steps = np.diff(np.r_[0, curve[rate].to_numpy() * total]).round()
            assert ((steps == 0) | (steps >= 11)).all()
    groups = result.tables["performance_by_group"]
    assert "Rare" not in groups["group"]
    for part in groups.partition_by("by"):
        for count in ("rows", "cases"):
            assert not 0 < test[count] - part[count].sum() < 11


@pytest.mark.parametrize("area", [1.0, 0.5])
def test_an_auc_on_few_cases_does_not_say_how_few(area):
    def published(cases):
        label = np.arange(60) < cases
        return public_auc(Outcomes.of(label), label * (area - 0.5), 11)

    assert len({published(cases) for cases in range(1, 5)}) == 1
    assert len({published(cases) for cases in range(5, 11)}) == 1
    assert published(3).value == area and published(3).low < 0.5


def test_the_many_rows_of_a_few_patients_show_no_rates():
    random = np.random.default_rng(0)
    ids = ["often"] * 30 + np.arange(400).astype(str).tolist()
    rows = pl.DataFrame({"patient_id": ids, "label": np.arange(430) % 2, "age": 50.0, "sex": "F"})
    rows = rows.with_columns(race=pl.Series(["Rare"] * 30 + ["A", "A", "B", "B"] * 100))
    draft = Draft("onset", StudySettings())
    add_prediction(draft, rows, [Predictor("Ours", "study", random.random(430))])
    rare = draft.tables["performance_by_group"].filter(group="Smaller groups").drop("by", "group")
    assert set(rare.row(0)) == {None}


def test_recalibration_finds_a_planted_shift_and_declines_a_handful_of_cases():
    random = np.random.default_rng(0)
    signal = random.normal(size=20_000)
    known = pl.DataFrame({"risk": expit(signal), "label": random.random(20_000) < expit(signal / 2 - 1)})
    draft = Draft("screen", StudySettings())
    local = recalibration(draft, known)(known)["risk_recalibrated"]
    assert draft.tables["recalibration"].row(0) == pytest.approx((-1, 0.5), abs=0.05)
    assert local.mean() == pytest.approx(known["label"].mean(), abs=1e-3)
    assert recalibration(draft, known.head(8))(known).columns == known.columns
    assert draft.finish("apply", {}).warnings[0].startswith("Recalibration left out")
