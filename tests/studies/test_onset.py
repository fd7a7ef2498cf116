from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import sparse
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import phenoloom as ph
from phenoloom.runtime.errors import InputError, Unsupported
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate.population import simulate
from phenoloom.studies.onset.search import paper_settings
from phenoloom.studies.onset.thresholds import AgeThresholds
from phenoloom.studies.onset.training import follows_matching
from tests.leaks import leaks
from tests.planted_onsets import planted_onsets, term

EXAMPLES = Path(__file__).parents[2] / "examples"
AWKWARD = {term(0, 0): "<b>x</b>", term(0, 1): "=1+1", term(0, 2): "血糖"}
DAY = date(2010, 12, 31)


def site(patients, seed, **options):
    tables = planted_onsets(patients, seed, **options)
    return tables | {"terms": tables["terms"].with_columns(pl.col("term").replace(AWKWARD))}


def of_patients(tables, ids):
    return {name: table.filter(pl.col("patient_id").is_in(ids.implode())) for name, table in tables.items()}


@pytest.fixture(scope="module")
def tables():
    return site(1500, seed=0)


@pytest.fixture(scope="module")
def result(tables):
    return ph.onset(tables, leads=[0, 3, 18])


@pytest.fixture(scope="module")
def folder(result, tmp_path_factory):
    return result.save(tmp_path_factory.mktemp("onset") / "out").parent


@pytest.fixture(scope="module")
def small():
    return site(400, seed=1)


@pytest.mark.parametrize("lead", [0, 3])
def test_notes_raise_the_auc_and_risks_come_true(result, lead):
    test = result.scores.filter(split="test", lead=lead)
    own, baseline = (
        roc_auc_score(test["label"], test[risk], sample_weight=test["weight"])
        for risk in ("risk", "risk_baseline")
    )
    assert own > baseline + 0.1
    row = result.tables["leads"].filter(lead=lead, model="With notes").row(0, named=True)
    assert (row["auc"], row["gain"]) == pytest.approx((own, own - baseline), abs=1e-4)
    assert row["gain_low"] > 0
    assert test["risk"].mean() == pytest.approx(test["label"].mean(), rel=0.3)
    if lead == 0:
        assert (result.metrics["auc"], result.metrics["auc_baseline"]) == pytest.approx((own, baseline))


@pytest.mark.parametrize("lead", [0, 3])
def test_the_level_of_risk_is_learned_from_more_than_the_validation_cases(result, lead):
    rows = result.scores.filter(split="validation", lead=lead)
    assert rows["risk"].dot(rows["weight"]) == pytest.approx(rows["risk_floor"].dot(rows["weight"]), rel=0.01)
    bins = result.tables["calibration_by_lead"].filter(lead=lead, model="With notes")
    assert bins.height > 2
    assert bins["observed"][0] > 3 * bins["observed"][-1]


def test_rare_synonyms_land_in_one_cluster(result):
    clusters = result.tables["term_clusters"].filter(pl.col("term") != "giveaway")
    family = clusters["term"].replace(list(AWKWARD.values()), list(AWKWARD)).str.head(3)
    assert clusters.height == 120
    assert adjusted_rand_score(family, clusters["cluster"]) > 0.9


def test_the_planted_terms_explain_it(result):
    planted = result.tables["term_clusters"].filter(term="血糖")["cluster"].item()
    assert f"cluster:{planted}" in result.tables["important_features"].filter(lead=0)["variable"].head(3)
    risks = result.tables["relative_risks"].filter(label="=1+1")
    assert risks["low"].min() > 1
    assert risks.filter(lead=0)["share_of_cases"].item() > risks.filter(lead=3)["share_of_cases"].item()
    assert result.tables["balance"]["after"].abs().max() < 0.15


def test_with_nothing_planted_notes_add_nothing_despite_backdating_and_unequal_follow_up():
    result = ph.onset(planted_onsets(1500, seed=2, prodrome=False, unequal=True), leads=[0, 3])
    assert result.tables["leads"].filter(model="With notes")["gain"].abs().max() < 0.02
    assert result.tables["case_control"].filter(model="With notes")["auc"].max() < 0.62
    assert "term:giveaway" not in result.tables["relative_risks"]["variable"]


def test_raw_notes_with_a_prodrome():
    tables = simulate(SimulateSettings(patients=1500, parts=("onset",))).tables
    result = ph.onset(tables, leads=0)
    assert result.metrics["auc"] > result.metrics["auc_baseline"] + 0.05
    without = result.scores.filter(~pl.col("notes"))
    assert without.height
    assert without["risk"].equals(without["risk_baseline"])


def test_a_lead_with_too_few_cases_is_skipped_with_its_reason(result):
    assert "at least 20 cases" in result.summary["left_out"]["Lead 18"]
    assert set(result.scores["lead"]) == {0, 3}


def test_everyone_in_the_cohort_has_a_score_and_one_split(result):
    splits = result.scores.select("patient_id", "split").unique()
    assert splits.height == splits["patient_id"].n_unique() == result.summary["cohort"]["patients"]


def test_the_recruitment_list_ranks_the_undiagnosed_with_reasons(result, tables):
    listed = result.patients["recruitment"]
    assert listed["risk"].is_sorted(descending=True)
    assert (
        not listed["patient_id"].is_in(tables["diagnoses"].filter(code="G309")["patient_id"].implode()).any()
    )
    assert listed["date"].min() >= listed["date"].max() - timedelta(days=365)
    reasons = listed.head(5).select(pl.concat_str("^reason_.*$", ignore_nulls=True)).to_series()
    assert reasons.str.contains("Terms like <b>x</b>").all()


def test_nothing_private_leaves_and_names_stay_text(folder, tables, result):
    assert leaks(folder, tables["patients"]["patient_id"]) == []
    html = (folder / "report.html").read_text(encoding="utf-8")
    assert "<b>x</b>" not in html
    assert "&lt;b&gt;x&lt;/b&gt;" in html
    assert "血糖" in html
    assert (
        min(array.min() for name, array in result.model.arrays.items() if "cover" in name and array.size)
        >= 11
    )


def test_row_order_jobs_and_the_study_file_change_nothing(small, tmp_path):
    (tmp_path / "data").mkdir()
    for name, table in small.items():
        table.sample(fraction=1, shuffle=True, seed=0).write_parquet(tmp_path / "data" / f"{name}.parquet")
    first = ph.onset(small, leads=0, jobs=2, washout=3)
    again = ph.run(first.save(tmp_path / "out").parent / "study.toml", data=tmp_path / "data", jobs=1)
    assert_frame_equal(first.scores, again.scores)
    for name, table in first.tables.items():
        assert_frame_equal(table, again.tables[name])


def test_the_papers_settings_run_without_notes(small):
    result = ph.run(
        EXAMPLES / "papers" / "onset.toml",
        data={"patients": small["patients"], "diagnoses": small["diagnoses"]},
        leads=0,
    )
    assert result.scores["risk"].equals(result.scores["risk_baseline"])
    assert "No model with notes" in result.html()


def test_a_dry_run_gives_the_same_attrition(result, tables):
    assert_frame_equal(
        ph.onset(tables, leads=[0, 3, 18], dry_run=True).tables["attrition"], result.tables["attrition"]
    )


def test_data_that_cannot_support_it_says_why(small):
    with pytest.raises(Unsupported, match="No one in the cohort has icd10:C34"):
        ph.onset(small, outcome="icd10:C34")
    with pytest.raises(Unsupported, match="too few cases"):
        ph.onset(of_patients(small, small["patients"]["patient_id"].head(30)))
    with pytest.raises(Unsupported, match="no dates"):
        ph.onset({"diagnoses": small["diagnoses"].drop("date")})


def test_paquid(shared):
    result = ph.onset(shared / "paquid", mapping=EXAMPLES / "paquid.toml", confirmations=1, leads=[0, 3])
    # The last visit, were it to leak, would give 0.94.
    assert 0.7 < result.metrics["auc"] < 0.9
    assert result.tables["important_features"]["label"].str.contains("MMSE").any()


def test_apply_gives_its_own_test_patients_the_studys_scores(result, folder, tables):
    study = result.scores.filter(split="test", date=DAY)
    known = of_patients(tables, study["patient_id"])
    # What came after the day is gone, and so is everyone else.
    known |= {name: known[name].filter(pl.col("date") <= DAY) for name in ("terms", "diagnoses")}
    applied = ph.apply(ph.load(folder), known, at=DAY).scores
    columns = ["patient_id", "lead", "risk", "risk_baseline", "flagged"]
    assert_frame_equal(applied.join(study, on=["patient_id", "lead"], how="semi")[columns], study[columns])


def test_apply_at_a_date_does_not_ask_who_came_back(result, small):
    tables = small | {"patients": small["patients"].drop("end_date")}
    known = tables | {name: tables[name].filter(pl.col("date") <= DAY) for name in ("terms", "diagnoses")}
    whole, cut = (ph.apply(result, each, at=DAY) for each in (tables, known))
    assert_frame_equal(whole.scores["patient_id", "date", "risk"], cut.scores["patient_id", "date", "risk"])
    assert cut.metrics["auc"] is None
    assert not cut.summary["left_out"]


def test_apply_validates_and_recalibrates_at_a_new_site(result, small, tmp_path):
    applied = ph.apply(result, small, recalibrate=True)
    assert applied.metrics["auc"] > applied.metrics["auc_baseline"] + 0.1
    assert applied.metrics["coverage"] == 1
    assert applied.scores["risk_recalibrated"].is_between(0, 1).all()
    diagnosed = small["diagnoses"].filter(code="G309")["patient_id"].n_unique()
    assert applied.scores.height == 2 * (400 - diagnosed)
    assert leaks(applied.save(tmp_path / "out").parent, small["patients"]["patient_id"]) == []

    one = applied.scores["patient_id"].head(1)
    alone = ph.apply(result, of_patients(small, one))
    assert alone.scores["risk"].to_list() == pytest.approx(applied.scores["risk"].head(2).to_list())
    assert alone.metrics["auc"] is None
    assert "No one in this data" in alone.summary["left_out"]["AUC"]
    assert "not validated" in alone.html()


def test_apply_takes_labels(result, tables, tmp_path):
    test = result.scores.filter(split="test", lead=0)
    test.select("patient_id", "date", "label").write_csv(tmp_path / "labels.csv")
    applied = ph.apply(result, of_patients(tables, test["patient_id"]), labels=tmp_path / "labels.csv")
    assert_frame_equal(applied.scores["patient_id", "date", "risk"], test["patient_id", "date", "risk"])
    assert applied.metrics["auc"] == pytest.approx(roc_auc_score(test["label"], test["risk"]))


def test_apply_without_notes_falls_back_and_with_other_terms_refuses(result, small):
    applied = ph.apply(result, {"patients": small["patients"], "diagnoses": small["diagnoses"]})
    assert applied.scores["risk"].equals(applied.scores["risk_baseline"])
    assert any("no notes" in warning for warning in applied.warnings)
    with pytest.raises(InputError, match="shares too little"):
        ph.apply(result, small | {"terms": small["terms"].with_columns(term="other " + pl.col("term"))})


def test_at_the_papers_size_the_settings_are_its_54():
    settings = paper_settings(130_000, 11)
    assert len(settings) == 54
    assert {each.min_data_in_leaf for each in settings} == {1000, 800, 500}
    assert min(each.min_data_in_leaf for each in paper_settings(100, 25)) == 25


def test_the_odds_ratio_filter_drops_what_follows_age_and_keeps_a_rare_strong_sign():
    rng = np.random.default_rng(0)
    row = np.arange(5000)
    is_case, old = row < 200, row < 1000
    young_only = rng.random(5000) < np.where(old, 0.05, 0.5)
    sign = (row < 60) | (row >= 4975)  # in no matched control
    rows = pl.DataFrame({"label": is_case * 1, "weight": old * 1.0, "sampled": True, "split": "train"})
    features = sparse.csr_array(np.column_stack([young_only, sign, rng.random(5000) < 0.2]) * 1.0)
    assert follows_matching(features, rows).tolist() == [True, False, False]


def test_each_age_group_flags_as_many_as_it_has_cases():
    rng = np.random.default_rng(0)
    age = rng.uniform(50, 84, 4000)
    rows = pl.DataFrame(
        {"age": age, "label": 1 * (rng.random(4000) < age / 500), "weight": 1.0, "risk": rng.random(4000)}
    )
    limits = AgeThresholds.fit(rows, "risk", 11)
    assert limits.names() == ["Under 65", "65 to 74", "75 and over"]
    flagged, group = limits.flags(age, rows["risk"].to_numpy()), np.digitize(age, [65, 75])
    assert np.bincount(group, flagged) == pytest.approx(np.bincount(group, rows["label"]), abs=3)
