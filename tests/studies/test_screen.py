import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

import phenoloom as ph
from phenoloom.runtime.errors import InputError, Unsupported
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate.population import simulate
from phenoloom.studies.screen import page
from tests.leaks import leaks
from tests.planted_labs import LABS, lab_table

EXAMPLES = Path(__file__).parents[2] / "examples"
AWKWARD = dict(zip(LABS, ["Sodium [Moles/volume]", "<b>x</b>", "=1+1", "血糖", "^a.*$", "*"], strict=False))
TABLE, BEST = lab_table(4000, seed=3)
TABLE = TABLE.rename(AWKWARD)
SMALL = lab_table(400, seed=4)[0]


def screen(data, **options):
    return ph.screen(data, quiet=True, **options)


def apply(result, data, **options):
    return ph.apply(result, data, quiet=True, **options)


def said(result):
    return [finding.text for finding in page(result).findings]


@pytest.fixture(scope="module")
def result():
    return screen(TABLE, outcome="disease")


@pytest.fixture(scope="module")
def folder(result, tmp_path_factory):
    return result.save(tmp_path_factory.mktemp("screen") / "out").parent


@pytest.fixture(scope="module")
def small():
    return screen(SMALL, outcome="disease", clusters=2)


def test_planted_groups_are_found_about_as_well_as_is_possible(result):
    label, risk = result.scores["label"].to_numpy(), result.scores["risk"].to_numpy()
    flagged = risk >= result.facts["detection"]["threshold"]
    assert np.mean(flagged == label) > np.mean((BEST > 0.5) == label) - 0.02
    assert np.abs(risk - BEST).mean() < 0.06
    assert (result.metrics["subgroups"], result.metrics["stable"]) == (2, True)


def test_the_metrics_are_those_of_the_held_out_scores(result):
    test = result.scores.filter(split="test")
    assert len(result.scores) == 4000
    assert len(test) == pytest.approx(400, abs=60)
    assert result.metrics["auc"] == pytest.approx(roc_auc_score(test["label"], test["risk"]))
    assert result.metrics["auc_baseline"] == pytest.approx(
        roc_auc_score(test["label"], test["risk_baseline"])
    )
    assert np.corrcoef(result.scores["risk_baseline"], TABLE["age"])[0, 1] > 0.5
    models = result.tables["performance"]
    assert len(models) == 6
    assert models.filter(pl.col("role") != "floor")["auc"].min() > 0.88


def test_the_papers_table_counts_the_scores(result):
    counted = result.scores.group_by("split", cluster="subgroup").agg(cases=pl.col("label").cast(int).sum())
    table = result.tables["cluster_outcomes"].filter(k=2).select("split", "cluster", "cases")
    assert sorted(table.rows()) == sorted(counted.rows())


def test_skewed_labs_are_transformed_and_described_in_their_own_units(result):
    names = [AWKWARD.get(name, name) for name in LABS]
    skewed = result.tables["features"].filter(pl.col("transformation") != "none")
    assert set(skewed["label"]) == set(names[::3])
    first = TABLE.filter(result.scores["subgroup"] == 1)["lab06"].median()
    assert result.tables["lab_values"].filter(variable="lab06")["median"][0] == pytest.approx(first, rel=0.01)


def test_nothing_leaks_and_names_stay_text(folder):
    assert leaks(folder, TABLE["patient_id"]) == []
    html = (folder / "report.html").read_text(encoding="utf-8")
    assert "<b>x</b>" not in html
    assert all(name in html for name in ("&lt;b&gt;x&lt;/b&gt;", "血糖", "=1+1", "Sodium [Moles/volume]"))


def test_a_disease_that_no_cluster_shows_is_found_in_a_chain_of_correlated_labs():
    rng = np.random.default_rng(0)
    covariance = 0.7 ** np.abs(np.subtract.outer(np.arange(10), np.arange(10)))
    shift, label = 0.5 * np.array([0, 1, -1, 0, 0, 1, 0, -1, 1, 0]), rng.random(2000) < 0.42
    z = rng.multivariate_normal(np.zeros(10), covariance, 2000) + np.outer(label, shift)
    result = screen(
        pl.DataFrame(z).with_columns(disease=label, visit_year=rng.integers(2010, 2020, 2000)),
        outcome="disease",
    )
    best = roc_auc_score(label, z @ np.linalg.solve(covariance, shift))
    assert roc_auc_score(label, result.scores["risk"]) > best - 0.01
    assert result.facts["passed_over"] == ["visit_year"]


def test_times_of_follow_up_are_not_taken_for_tests():
    times = ["age_at_death", "days_to_death", "follow_up_days", "futime", "time"]
    table = SMALL.with_columns(*(pl.col(LABS[0]).alias(name) for name in [*times, "prothrombin_time"]))
    assert screen(table, outcome="disease").facts["passed_over"] == times


def test_a_disease_behind_strong_correlations_is_found():
    table, best = lab_table(4000, seed=5, shared=1.5)
    result = screen(table, outcome="disease")
    assert "close to a supervised model" in result.html()
    assert (
        roc_auc_score(table["disease"], result.scores["risk"]) > roc_auc_score(table["disease"], best) - 0.01
    )
    assert apply(result, table.head(5)).scores["risk"].to_list() == pytest.approx(result.scores["risk"][:5])


def test_no_groups_and_no_signal_find_nothing():
    result = screen(lab_table(2500, seed=6, distance=0, shared=1)[0], outcome="disease")
    assert result.metrics["auc"] == pytest.approx(0.5, abs=0.1)
    assert result.metrics["stable"] is False
    assert said(result)[0].startswith("Nothing was found")


def test_nothing_is_learned_from_test_patients(small):
    held = small.scores["split"] == "test"
    changed = SMALL.with_columns(
        pl.when(held).then(1 - pl.col("disease")).otherwise("disease").alias("disease"),
        pl.when(held).then(pl.col(LABS) * 3).otherwise(pl.col(LABS)).name.keep(),
    )
    again = screen(changed, outcome="disease", clusters=2)
    assert_frame_equal(again.scores.filter(~held), small.scores.filter(~held))


def test_the_order_of_rows_and_columns_and_the_threads_change_nothing(small):
    again = screen(SMALL.reverse().select(SMALL.columns[::-1]), outcome="disease", clusters=2, jobs=1)
    assert_frame_equal(again.scores, small.scores)
    assert again.metrics == pytest.approx(small.metrics)


def test_without_an_outcome_there_are_clusters_alone(small):
    result = screen(SMALL.drop("disease", "patient_id").to_pandas(), clusters=2)
    assert result.scores.columns == ["patient_id", "split", "measured", "subgroup"]
    assert result.scores["patient_id"].to_list() == [str(row) for row in range(1, 401)]
    assert abs(np.corrcoef(result.scores["subgroup"], small.scores["subgroup"])[0, 1]) > 0.7
    assert "auc" not in result.metrics
    assert "2 clusters" in said(result)[0]
    assert "placed in" in said(apply(result, SMALL))[0]


def test_features_that_give_the_outcome_away_are_pointed_out():
    case = pl.col("disease") == 1
    table = SMALL.with_columns(
        stents=case * 2.0 + pl.int_range(400) / 1000, surgery=(case & (pl.int_range(400) % 4 == 0)).cast(int)
    )
    result = screen(table, outcome="disease", clusters=2)
    assert result.facts["detection"]["give_aways"] == ["stents", "surgery"]
    assert "give the outcome away" in said(result)[1]


def test_features_can_be_named_and_useless_ones_are_dropped():
    table = SMALL.with_columns(flat=1.0, rare=pl.when(pl.int_range(400) < 200).then(pl.col("lab01")))
    result = screen(table, features="LAB01,lab02,age,flat,rare", clusters=2)
    assert dict(result.tables["missingness"].select("label", "status").rows()) == {
        **dict.fromkeys(("lab01", "lab02", "age"), "used"),
        **{"flat": "does not vary", "rare": "too often missing"},
    }


def test_unknown_outcomes_are_left_out_and_patients_without_results_are_flagged():
    row = pl.int_range(400)
    table = SMALL.with_columns(
        pl.when(row >= 20).then("disease"), pl.when(row < 397).then(pl.col(LABS)).name.keep()
    )
    result = screen(table, outcome="disease", clusters=2)
    assert result.tables["attrition"].rows()[-1] == ("The outcome is known", 380, 20)
    empty = result.scores.tail(3).select("measured", "subgroup", "risk").unique()
    assert empty.rows() == [(0, None, result.facts["detection"]["threshold"])]
    assert result.tables["subgroups"]["patients"].sum() == 380


def test_ids_dates_and_sites_are_no_features():
    row = pl.int_range(400)
    table = SMALL.with_columns(
        number=row, visit_id=row % 50, seen=44_000 + row % 90, site=row % 3, year=row % 9
    )
    assert screen(table.drop("disease"), clusters=2).tables["features"]["label"].to_list() == LABS


def test_the_cohort_options_read_a_wide_tables_age_and_sex():
    kept = screen(SMALL, min_age=50, max_age=70, sex="M", dry_run=True).summary["cohort"]["patients"]
    assert kept == SMALL.filter(pl.col("age").is_between(50, 70), sex="M").height


def test_a_column_can_name_the_split_and_the_cases():
    table = SMALL.with_columns(pl.col("disease") + 1, fold=pl.Series(["train"] * 300 + ["test"] * 100))
    result = screen(table, outcome="disease", event_value=2, split="fold", clusters=2)
    assert result.scores["split"].to_list() == table["fold"].to_list()
    assert apply(result, table).scores["label"].to_list() == SMALL["disease"].to_list()


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (
            SMALL.with_columns(SMALL["lab01"].cast(pl.String).scatter(6, "haemolysed")),
            ["lab01", "row 8", "haemolysed", "--missing"],
        ),
        (SMALL.with_columns(disease=0), ["one class", "--outcome"]),
        (SMALL.with_columns(pl.col("disease") + 1), ["'1', '2'", "--event-value"]),
        (SMALL.with_columns(pl.col(LABS) * 0), ["All features were dropped", "the same in all"]),
        (lab_table(400, missing=0.5)[0], ["All features were dropped", "--max-missing"]),
        (SMALL.rename({"disease": "diseased"}), ["Did you mean 'diseased'"]),
        (SMALL.drop(LABS), ["nothing to cluster"]),
        (SMALL.head(16), ["few"]),
    ],
)
def test_bad_input_gets_one_clear_message(cli, tmp_path, table, words):
    table.write_csv(tmp_path / "labs.csv")
    run = cli("screen", tmp_path / "labs.csv", "--outcome", "disease", "-o", tmp_path / "out", "--quiet")
    assert run.status == 2
    assert all(word in run.err for word in words), run.err
    assert not (tmp_path / "out").exists()


def test_too_few_cases_leave_the_clusters():
    result = screen(SMALL.head(60).with_columns(disease=pl.int_range(60) < 4), outcome="disease", clusters=2)
    assert result.metrics["auc"] is None
    assert "training patients with the outcome" in result.summary["left_out"]["Detection"]
    assert said(result)


def test_a_saved_model_gives_the_studys_scores_in_any_company(result, folder, tmp_path):
    shutil.copytree(folder, tmp_path / "public", ignore=shutil.ignore_patterns("patients"))
    held = result.scores["split"] == "test"
    applied = apply(tmp_path / "public", TABLE.filter(held).reverse()[:, ::-1])
    assert_frame_equal(applied.scores, result.scores.filter(held).drop("split"), check_column_order=False)
    assert applied.metrics["auc"] == pytest.approx(result.metrics["auc"])
    alone = apply(result, TABLE.head(1).drop("disease"))
    assert alone.scores["risk"].item() == pytest.approx(result.scores["risk"][0])
    assert leaks(alone.save(tmp_path / "alone").parent, TABLE["patient_id"]) == []


def test_recalibration_follows_a_site_with_fewer_cases(result, tmp_path):
    site = TABLE.filter((pl.col("disease") == 0) | (pl.int_range(4000) % 5 == 0))
    site.select("patient_id", label="disease").write_csv(tmp_path / "labels.csv")
    applied = apply(result, site.drop("disease"), labels=tmp_path / "labels.csv", recalibrate=True)
    assert any("risks are off" in text for text in said(applied))
    assert applied.scores["risk_recalibrated"].mean() == pytest.approx(site["disease"].mean(), abs=0.002)


def test_other_tests_or_other_units_are_refused(small):
    with pytest.raises(InputError, match="too little"):
        apply(small, SMALL.drop(LABS[:14]))
    with pytest.raises(InputError, match=r"lab01.*another unit"):
        apply(small, SMALL.with_columns(pl.col("lab01") / 18))
    assert "No patient here has lab01" in apply(small, SMALL.drop("lab01")).warnings[0]


@pytest.fixture(scope="module")
def hospital():
    return simulate(SimulateSettings(patients=700, seed=2, parts=("screen",)))


@pytest.fixture(scope="module")
def admitted(hospital, tmp_path_factory):
    data = hospital.write(tmp_path_factory.mktemp("hospital") / "data")
    return ph.run(EXAMPLES / "papers" / "screen.toml", data=data, quiet=True)


def test_the_papers_settings_run_on_admissions_and_the_result_runs_again(hospital, admitted, tmp_path):
    truth = admitted.scores.join(hospital.truth["admissions"], on="patient_id", suffix="_true")
    assert (truth["label"] == truth["label_true"]).all()
    assert np.corrcoef(truth["risk"], truth["best_risk"])[0, 1] > 0.9
    folder = admitted.save(tmp_path / "out").parent
    assert leaks(folder, truth["patient_id"]) == []
    assert_frame_equal(ph.run(folder / "study.toml", quiet=True).scores, admitted.scores)


def test_a_model_from_admissions_converts_units_and_stops_at_a_date(hospital, admitted):
    glucose = pl.col("test") == "glucose"
    labs = hospital.tables["labs"].with_columns(
        value=pl.when(glucose).then(pl.col("value") / 100).otherwise("value"),
        unit=pl.when(glucose).then(pl.lit("g/L")).otherwise("unit"),
    )
    day = hospital.tables["visits"]["start"].median().date()
    applied = apply(admitted, hospital.tables | {"labs": labs}, at=day)
    both = applied.scores.drop_nulls("label").join(admitted.scores, on="patient_id")
    assert len(both) == pytest.approx(350, abs=15)
    assert both["risk"].to_list() == pytest.approx(both["risk_right"].to_list())


def test_a_dry_run_and_a_split_by_time(hospital):
    records = ph.read(hospital.tables)
    women = (hospital.tables["patients"]["sex"] == "F").sum()
    assert screen(records, sex="F", dry_run=True).summary["cohort"]["patients"] == women
    starts = screen(records, split="time", clusters=2).scores.join(records.patients, on="patient_id")
    assert starts.filter(split="test")["start"].min() >= starts.filter(split="train")["start"].max()
    with pytest.raises(Unsupported, match="one class"):
        screen(records, outcome="@dementia")


def test_one_survey_cycle_finds_cases_in_the_next_where_the_papers_rule_finds_none(shared):
    options = {"mapping": EXAMPLES / "nhanes.toml", "min_age": 20}
    first = ph.read(shared / "nhanes" / "cycle_H", mapping=options["mapping"])
    labs = set(first.table("labs")["code"]) - {"BMI", "waist", "systolic pressure", "diastolic pressure"}
    result = screen(first, outcome="cvd", features=sorted(labs), min_age=20)
    assert any("no case at all" in text for text in said(result))
    applied = apply(result, shared / "nhanes" / "cycle_I", **options)
    assert applied.metrics["auc"] >= 0.74
    assert applied.tables["operating_point"].filter(measure="sensitivity")["value"].item() > 0.55
    assert f"“Age and sex alone” (AUC {applied.metrics['auc_baseline']:.2f})" in said(applied)[1]
