import re
import shutil
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import phenoloom as ph
from phenoloom.cohorts import stays as stays_module
from phenoloom.features.tokens import all_events
from phenoloom.runtime.errors import InputError, Unsupported
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate.population import simulate
from phenoloom.studies.journeys.choice import elbow
from phenoloom.studies.journeys.similar import similar_stays
from phenoloom.studies.pages import full_page
from tests.leaks import leaks
from tests.planted_stays import planted_stays, stays_of_counts

AWKWARD = {"test 0": "<b>x</b>", "test 1": "=1+1", "test 2": "血糖", "test 3": "Sodium [Moles/volume]"}
TABLES, TRUTH = planted_stays(500, 3)
TABLES["labs"] = TABLES["labs"].with_columns(pl.col("test").replace(AWKWARD))
QUICK = {"quiet": True, "mode": "dbow", "size": 16, "clusters": 3, "repeats": 2}
RISKS = ["visit_id", "risk", "risk_baseline"]


def only(patients):
    return {name: table.filter(pl.col("patient_id").is_in(list(patients))) for name, table in TABLES.items()}


def without(*names):
    return {name: table for name, table in TABLES.items() if name not in names}


@pytest.fixture(scope="module")
def result():
    return ph.journeys(TABLES, quiet=True)


@pytest.fixture(scope="module")
def folder(result, tmp_path_factory):
    return result.save(tmp_path_factory.mktemp("journeys") / "out").parent


@pytest.fixture(scope="module")
def public(folder, tmp_path_factory):
    copy = tmp_path_factory.mktemp("public") / "out"
    return ph.load(shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("patients")))


def test_planted_pathways_are_found_and_not_the_monitors(result):
    scores = result.scores.join(TRUTH, on="visit_id")
    assert scores.height == 600 and adjusted_rand_score(scores["pathway"], scores["subgroup"]) >= 0.9
    assert (result.metrics["subgroups"], result.metrics["stable"]) == (3, True)
    assert result.tables["tracking"]["r2"].max() < 0.1
    assert result.tables["diagnoses_tests"]["below_threshold"].to_list() == [True] * 3
    assert not result.tables["characteristics_tests"]["below_threshold"].any()


def test_a_continuum_is_not_stable():
    result = ph.journeys(planted_stays(500, 0)[0], **QUICK | {"clusters": "auto"})
    assert result.metrics["stable"] is False


def test_severity_seen_through_lab_levels_is_not_two_groups():
    stays = simulate(SimulateSettings(parts="journeys", pathways=0, seed=31)).tables
    assert ph.journeys(stays, repeats=2, quiet=True).metrics["stable"] is False


@pytest.mark.parametrize("log_scale", [False, True])
def test_stays_spread_evenly_between_two_kinds_are_not_stable(log_scale):
    rng = np.random.default_rng(1)
    first, second = rng.lognormal(size=(2, 60))
    share = rng.random((900, 1))
    means = first * second ** (3 * share - 1.5) if log_scale else share * first + (1 - share) * second
    assert ph.journeys(stays_of_counts(means), **QUICK | {"clusters": 2}).metrics["stable"] is False


def test_small_pathways_are_found_beside_a_large_one():
    rng = np.random.default_rng(2)
    pathway = rng.choice(3, 700, p=[0.75, 0.18, 0.07])
    tables = stays_of_counts(rng.lognormal(0, 0.7, (3, 80))[pathway])
    result = ph.journeys(tables, **QUICK | {"clusters": "auto"})
    assert result.metrics["subgroups"] == 3
    assert adjusted_rand_score(pathway, result.scores.sort("patient_id")["subgroup"]) > 0.9


def test_the_model_holds_no_centre_of_a_few_patients():
    rng = np.random.default_rng(3)
    tables = stays_of_counts(rng.lognormal(0, 1, (2, 60))[(np.arange(100) < 8).astype(int)])
    result = ph.journeys(tables, **QUICK | {"clusters": 2})
    assert "fewer than 11" in result.summary["left_out"]["Clusters"]
    assert not result.model.arrays["centres"].size and full_page(result, {}).findings


def test_the_headline_auc_is_that_of_the_test_patients_scores(result):
    test = result.scores.filter(split="test").drop_nulls("risk")
    assert result.metrics["auc"] == pytest.approx(roc_auc_score(test["label"], test["risk"]))
    assert result.metrics["auc_baseline"] == pytest.approx(
        roc_auc_score(test["label"], test["risk_baseline"])
    )
    assert result.metrics["auc"] > 0.6
    assert result.scores.group_by("patient_id").agg(pl.n_unique("split"))["split"].max() == 1


def test_rows_threads_and_parts_change_nothing(result, monkeypatch):
    monkeypatch.setattr(stays_module, "_PART_STAYS", 250)
    shuffled = {name: table.sample(fraction=1, shuffle=True, seed=1) for name, table in TABLES.items()}
    again = ph.journeys(shuffled, quiet=True, jobs=1)
    assert_frame_equal(again.scores, result.scores, abs_tol=1e-4)
    for name, table in result.tables.items():
        assert_frame_equal(again.tables[name], table, abs_tol=2e-3)


def test_nothing_after_the_horizon_reaches_a_risk_or_decides_who_gets_one(result):
    late = TABLES["visits"].filter("died").select("patient_id", date=pl.col("start") + timedelta(hours=48.5))
    drugs = pl.concat([TABLES["medications"], late.with_columns(drug=pl.lit("morphine"))])
    returning = TABLES["visits"].filter(pl.col("patient_id").is_duplicated())["patient_id"]
    drugs = drugs.filter((pl.col("drug") != "morphine") | ~pl.col("patient_id").is_in(returning.implode()))
    options = {"quiet": True, "clusters": 3, "repeats": 2, "window": 5, "exclude": "drug:morphine"}
    again = ph.journeys(TABLES | {"medications": drugs}, **options)
    assert again.summary["cohort"]["patients"] < 450 and "no subgroup" in " ".join(again.warnings)
    assert_frame_equal(*(each.scores.select(RISKS).drop_nulls() for each in (again, result)))


def test_nothing_is_learned_from_test_patients(result):
    held = pl.col("patient_id").is_in(result.scores.filter(split="test")["patient_id"].implode())
    labs = TABLES["labs"].with_columns(pl.col("value") + 30 * held)
    again = ph.journeys(
        TABLES | {"labs": labs, "visits": TABLES["visits"].with_columns(pl.col("died") ^ held)}, quiet=True
    )
    assert again.model.parameters == result.model.parameters
    assert all(np.array_equal(again.model.arrays[name], array) for name, array in result.model.arrays.items())


def test_the_public_files_hold_no_patient_and_show_names_as_text(folder):
    assert leaks(folder, [*TABLES["patients"]["patient_id"], *TRUTH["visit_id"]]) == []
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "<b>x</b>" not in page and "血糖" in page and "Sodium [Moles/volume]" in page


def test_apply_gives_test_patients_their_scores_whoever_comes_with_them(result, public):
    test = result.scores.filter(split="test").drop("split")
    applied = ph.apply(public, only(test["patient_id"]), quiet=True, recalibrate=True)
    assert_frame_equal(applied.scores.drop("risk_recalibrated"), test)
    assert applied.metrics["auc"] == pytest.approx(result.metrics["auc"]) and applied.metrics["coverage"] == 1
    known = applied.scores.drop_nulls("risk")
    assert known["risk_recalibrated"].mean() == pytest.approx(known["label"].mean(), abs=0.01)
    one = test.drop_nulls("risk")["patient_id"][0]
    alone = ph.apply(public, only([one]), quiet=True)
    assert_frame_equal(alone.scores, test.filter(patient_id=one))
    assert "saved model" in applied.html() and full_page(alone, {}).findings


def test_apply_at_a_date_sees_no_later_stay_and_takes_labels(result, public, tmp_path):
    labels = TABLES["visits"].select("patient_id", "visit_id", label=(~pl.col("died")).cast(int))
    labels.write_csv(tmp_path / "labels.csv")
    applied = ph.apply(public, TABLES, at="2015-06-30", labels=tmp_path / "labels.csv", quiet=True)
    assert applied.scores["date"].max().date() <= date(2015, 6, 30) and applied.metrics["auc"] < 0.4
    both = applied.scores.drop_nulls("risk").join(result.scores, on="visit_id")
    assert np.allclose(both["risk"], both["risk_right"])


def test_apply_flags_a_stay_of_unknown_tokens_and_refuses_data_of_them(public):
    def renamed(rows):
        columns = {"labs": "test", "medications": "drug"}
        return TABLES | {
            table: TABLES[table].with_columns(pl.when(rows).then(pl.lit("other")).otherwise(name).alias(name))
            for table, name in columns.items()
        }

    applied = ph.apply(public, renamed(pl.col("patient_id") == "person-000001"), quiet=True)
    stranger = applied.scores.filter(patient_id="person-000001")
    assert stranger.select("tokens", "subgroup", "risk").rows() == [(0, None, None)]
    assert applied.patients["vectors"].height == 599 and "no vector" in " ".join(applied.warnings)
    with pytest.raises(InputError, match="shares too little"):
        ph.apply(public, renamed(pl.lit(True)), quiet=True)


def test_similar_stays_share_a_pathway(folder, public):
    nearest = similar_stays(ph.load(folder), "visit-000003", 8).join(
        TRUTH, on="visit_id", maintain_order="left"
    )
    assert nearest["pathway"].to_list() == [TRUTH["pathway"][3]] * 8
    assert nearest["similarity"].is_sorted(descending=True) and "visit-000003" not in nearest["visit_id"]
    with pytest.raises(InputError, match="No stay"):
        similar_stays(ph.load(folder), "nowhere")
    with pytest.raises(InputError, match="patients folder"):
        similar_stays(public, "visit-000003")


@pytest.mark.parametrize(
    ("tables", "options", "part", "reason"),
    [
        (without("labs"), {}, "Lab results", "drugs alone"),
        (without("medications", "diagnoses", "patients"), {}, "Drugs", "lab results alone"),
        (TABLES | {"visits": TABLES["visits"].drop("died")}, {}, "The prediction of death", "No death"),
        (TABLES, {"horizon": 5000}, "The prediction of death", "shorter --horizon"),
        (only(TABLES["patients"]["patient_id"][:20]), {}, "Clusters", "too few patients"),
    ],
)
def test_what_can_run_runs_and_the_rest_says_why_not(tables, options, part, reason):
    result = ph.journeys(tables, **QUICK | options)
    assert reason in result.summary["left_out"][part] and full_page(result, {}).findings


@pytest.mark.parametrize(
    ("tables", "reason"),
    [
        (without("visits"), "no stays"),
        (without("labs", "medications"), "lab result or a drug"),
        (only(["person-000001", "person-000002"]), "too few"),
    ],
)
def test_without_stays_or_tokens_the_study_says_why_not(tables, reason):
    with pytest.raises(Unsupported, match=reason):
        ph.journeys(tables, **QUICK)


def test_the_elbow_takes_the_first_setting_that_gives_up_little():
    tried = {"informativeness": [0.40, 0.49, 0.49, 0.50], "conformity": [0.9, 0.2, 0.58, 0.6]}
    assert elbow(pl.DataFrame(tried)) == 2


def test_the_paper_s_settings_run_and_the_study_file_reproduces_them(tmp_path, cli):
    (tmp_path / "data").mkdir()
    for name, table in only(TABLES["patients"]["patient_id"][:120]).items():
        table.write_csv(tmp_path / "data" / f"{name}.csv")
    paper = Path(__file__).parents[2] / "examples" / "papers" / "journeys.toml"
    first = ph.run(paper, data=tmp_path / "data", quiet=True, repeats=2, clusters=3, size=8, split="time")
    assert first.tables["vector_choice"].height == 6
    latest = first.scores.group_by("patient_id", "split").agg(pl.min("date"))
    assert latest.filter(split="test")["date"].min() >= latest.filter(split="train")["date"].max()
    first.save(tmp_path / "out")
    assert_frame_equal(ph.run(tmp_path / "out" / "study.toml", quiet=True).scores, first.scores)
    assert cli("journeys", tmp_path / "data", "-o", tmp_path / "dry", "--dry-run").status == 0


def test_the_mimic_demo_runs_and_its_drugs_have_no_dose(shared):
    records = ph.read(shared / "mimic4_demo")
    assert ph.journeys(records, quiet=True, repeats=5).scores.height == 140
    names = all_events(stays_module.find_stays(records, ["icu"]))["variable"].unique()
    drugs = names.filter(names.str.starts_with("drug:"))
    dose = re.compile(r"\d\s*(%|(mg|mcg|g|ml|meq|units?)\b)|\b\d[\d.]*( |$)")
    assert len(drugs) > 300 and [name for name in drugs if dose.search(name)] == []
