"""The topics study and its saved model, from raw events."""

import shutil
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import phenoloom as ph
from phenoloom.evaluate.subgroups import find_subgroups
from phenoloom.models.topics.table import CountTable
from phenoloom.runtime.errors import InputError, Unsupported
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate.population import simulate
from phenoloom.studies.topics.together import co_occurrence
from tests.leaks import leaks
from tests.planted_counts import plant, plant_chronic, plant_illnesses
from tests.planted_diagnoses import as_tables, disease_groups, recovered

EXAMPLES = Path(__file__).parents[2] / "examples"
QUICK = {"topics": 3, "subgroups": 3, "starts": 1, "quiet": True}


def site(**options):
    return simulate(SimulateSettings(parts="topics", **{"patients": 1200, "topics": 4, **options}))


def same(first, second, tolerance=1e-5):
    assert_frame_equal(first.sort("patient_id"), second.sort("patient_id"), abs_tol=tolerance)


@pytest.fixture(scope="module")
def first():
    return site(seed=1, coding="icd9")


@pytest.fixture(scope="module")
def second():
    return site(seed=2, coding="icd10", topics=3)


@pytest.fixture(scope="module")
def result(first):
    return ph.topics(first.tables, quiet=True)


@pytest.fixture(scope="module")
def saved(result, tmp_path_factory):
    """The result as it leaves the hospital."""
    folder = tmp_path_factory.mktemp("topics") / "out"
    result.save(folder)
    shutil.rmtree(folder / "patients")
    return folder


@pytest.fixture(scope="module")
def planted():
    return plant(300, 30, 3, total=80)


@pytest.fixture(scope="module")
def small(planted):
    return as_tables(planted)


@pytest.fixture(scope="module")
def quick(small):
    return ph.topics(small, **QUICK)


def test_planted_subgroups_and_their_survival_are_found(first, result):
    assert (result.metrics["factors"], result.metrics["stable_factors"], result.metrics["subgroups"]) == (
        4,
        4,
        4,
    )
    assert result.metrics["stable"]
    assert result.metrics["survival_p"] < 0.001
    both = result.scores.join(first.truth["topic_shares"], on="patient_id")
    assert (
        both.group_by("subgroup").agg(pl.col("subgroup_right").unique_counts().max())["subgroup_right"].sum()
        > 0.9 * both.height
    )
    explained = dict(
        result.tables["age_and_sex"].filter(pl.col("factor").is_null()).select("model", "r2").rows()
    )
    assert explained["pdm"] < 0.02 < explained["lda"]


@pytest.mark.parametrize(("make", "count", "topics"), [(plant, 6, "auto"), (plant_illnesses, 20, 20)])
def test_planted_topics_are_recovered_from_raw_events(make, count, topics):
    planted = make(*((500, 80) if count == 6 else (700, 190)), count, total=300, seed=3)
    result = ph.topics(as_tables(planted), topics=topics, subgroups=2, period=100, starts=1, quiet=True)
    codes, correlation, explained = recovered(planted, result)
    assert abs(result.metrics["factors"] - count) <= 2
    assert codes >= 0.95 and correlation >= 0.85 and explained < 0.02


def test_subgroups_of_recurring_topics_need_no_border_to_be_stable():
    shares = np.random.default_rng(0).dirichlet([2, 2], 600)
    plain, found = (find_subgroups(shares, [2], shares=kind).best for kind in (False, True))
    assert found.stable and not found.distinct and not plain.stable


def test_nothing_is_found_where_nothing_was_planted():
    results = [
        ph.topics(site(patients=300, topics=0, seed=seed).tables, subgroups=2, period=100, quiet=True)
        for seed in range(3)
    ]
    assert not any(result.metrics["stable"] or result.metrics["stable_factors"] for result in results)
    assert sum(result.metrics["survival_p"] < 0.05 for result in results) <= 1


def test_topics_that_recur_only_because_records_are_short_are_not_called_stable():
    result = ph.topics(
        as_tables(plant(4000, 12, 1, total=1.5)), topics=2, subgroups=2, period=100, quiet=True
    )
    assert not result.metrics["stable"] and not result.metrics["stable_factors"]


def test_co_occurrence_is_standard_normal_for_independent_diseases_however_they_repeat():
    scores = []
    for seed in range(60):
        null = plant(500, 12, 1, total=8, dispersion=1, seed=seed)
        table = CountTable.of(null.counts, null.expected.astype(np.float32))
        scores.append(co_occurrence(table, np.random.default_rng(seed).normal(size=(2, 12))))
    assert abs(np.mean(scores)) < 0.5 and 0.7 < np.std(scores) < 1.3


def test_nothing_private_leaves(first, saved):
    assert leaks(saved, first.tables["patients"]["patient_id"]) == []


def test_row_order_and_threads_change_nothing(small, quick):
    shuffled = {name: table.sample(fraction=1, shuffle=True, seed=0) for name, table in small.items()}
    again = ph.topics(shuffled, jobs=1, **QUICK)
    same(quick.scores, again.scores, 1e-4)
    assert again.metrics == pytest.approx(quick.metrics, abs=1e-3)


def test_the_survival_analysis_sees_nothing_after_the_landmark(small, quick):
    """Later diagnoses are swapped for one code, which would change subgroups and who has the --include code."""
    code, variable = disease_groups(30).row(0)
    start = small["diagnoses"].join(small["patients"], on="patient_id", maintain_order="left")["start_date"]
    late = (pl.col("date") - start).dt.total_days() > quick.facts["landmark"] * 365.25
    changed = small["diagnoses"].with_columns(code=pl.when(late).then(pl.lit(code)).otherwise("code"))
    before, after = (
        ph.apply(quick, {**small, "diagnoses": diagnoses}, include=variable, quiet=True)
        for diagnoses in (small["diagnoses"], changed)
    )
    assert len(after.scores) > len(before.scores)
    same(before.patients["landmark"], after.patients["landmark"])


def test_a_saved_model_gives_the_studys_scores_whoever_else_is_in_the_file(first, result, saved):
    again = ph.apply(saved, first.tables, quiet=True)
    same(again.scores, result.scores)
    assert again.metrics["survival_p"] == pytest.approx(result.metrics["survival_p"], rel=1e-6, abs=0)
    chosen = pl.col("patient_id") == result.scores["patient_id"][5]
    alone = ph.apply(
        saved,
        {name: table.filter(chosen).select(table.columns[::-1]) for name, table in first.tables.items()},
        quiet=True,
    )
    same(alone.scores, result.scores.filter(chosen))
    assert "too few" in alone.html()


def test_an_icd9_model_holds_at_an_icd10_site(saved, tmp_path):
    other = site(seed=2, coding="icd10")
    applied, local = (ph.apply(saved, other.tables, rates=rates, quiet=True) for rates in ("saved", "local"))
    assert applied.metrics["coverage"] > 0.95
    assert applied.metrics["survival_p"] < 0.001
    assert applied.facts["hazard_contrast"]["ratio_low"] > 1
    both = applied.scores.join(other.truth["topic_shares"], on="patient_id")
    found, truth = (both.select(f"^{name}_\\d$").to_numpy() for name in ("factor", "topic"))
    assert np.corrcoef(found.T, truth.T)[:4, 4:].max(axis=1).min() > 0.85
    assert 0.99 < np.corrcoef(applied.scores["factor_1"], local.scores["factor_1"])[0, 1] < 1
    applied.save(tmp_path / "out")
    assert leaks(tmp_path / "out", other.tables["patients"]["patient_id"]) == []


def test_shared_topics_replicate_and_one_planted_at_one_site_does_not(saved, second):
    matches = ph.compare(saved, ph.topics(second.tables, **QUICK)).tables["matches"]
    verdicts = matches.filter(kind="factor", result="first")["verdict"]
    assert sorted(verdicts) == ["not found", "replicated", "replicated", "replicated"]


def test_scores_at_a_date_see_nothing_later(small, quick):
    day = date(2003, 6, 30)
    earlier = {**small, "diagnoses": small["diagnoses"].filter(pl.col("date") <= day)}
    at, cut = (ph.apply(quick, data, at=day, quiet=True) for data in (small, earlier))
    same(at.scores, cut.scores)
    assert "survival_p" in at.metrics


def test_a_patient_with_no_known_diagnosis_stays_and_is_flagged(small, quick):
    patient = small["patients"]["patient_id"][0]
    unknown = pl.when(pl.col("patient_id") == patient).then(pl.lit("x1")).otherwise("code")
    system = pl.when(pl.col("patient_id") == patient).then(pl.lit("local")).otherwise("system")
    tables = {**small, "diagnoses": small["diagnoses"].with_columns(code=unknown, system=system)}
    for found in (ph.apply(quick, tables, quiet=True), ph.topics(tables, **QUICK)):
        assert len(found.scores) == 300
        [row] = found.scores.filter(~pl.col("has_diagnosis")).drop("has_diagnosis").rows()
        assert row == (patient, *[pytest.approx(1 / 3)] * 3, None)
        assert not any("1 " in warning for warning in found.warnings)


def test_the_few_who_leave_before_the_landmark_cannot_be_counted(small):
    third = small["patients"].select((pl.col("end_date") - pl.col("start_date")).dt.total_days().sort())[2, 0]
    result = ph.topics(small, landmark=(third + 0.5) / 365.25, period=5, **QUICK)
    assert 0 < 300 - result.patients["landmark"].height < 11
    [hidden] = result.tables["hazard_ratios"].filter(pl.col("patients").is_null())["subgroup"]
    curve = result.tables["survival_curves"].filter(subgroup=hidden)
    assert curve.height > 1 and curve["at_risk"].count() == 0
    assert "Number at risk" in result.html()


def test_data_that_the_model_cannot_read_is_refused(small, quick):
    with pytest.raises(InputError, match=r"shares too little.*ccs:"):
        ph.apply(
            quick, {**small, "diagnoses": small["diagnoses"].with_columns(system=pl.lit("local"))}, quiet=True
        )
    with pytest.raises(InputError, match="--rates local"):
        ph.apply(quick, undated(small), quiet=True)
    assert len(ph.apply(quick, undated(small), rates="local", quiet=True).scores) == len(quick.scores)


def undated(tables):
    return {
        "patients": tables["patients"].select("patient_id", "sex", age=2000 - pl.col("birth_date").dt.year()),
        "diagnoses": tables["diagnoses"].select(
            "patient_id", "code", "system", visit_id=pl.col("date").dt.year()
        ),
    }


def test_without_dates_survival_and_periods_are_left_out_and_awkward_names_stay_text(small, tmp_path):
    names = dict(
        zip(disease_groups(4)["code"], ["<b>x</b>", "=1+1", "血糖", "Sodium [Moles/volume]"], strict=True)
    )
    tables = undated(small)
    tables["diagnoses"] = tables["diagnoses"].with_columns(
        pl.col("code").replace(names), system=pl.lit("local")
    )
    result = ph.topics(tables, model="lda", **QUICK)
    assert set(result.summary["left_out"]) == {"Survival", "Topics by period", "Elixhauser's comorbidities"}
    html = result.save(tmp_path / "out").read_text(encoding="utf-8")
    assert "<b>x</b>" not in html and "&lt;b&gt;x" in html and "血糖" in html
    assert set(names.values()) <= set(ph.load(tmp_path / "out").tables["loadings"]["label"])
    assert result.tables["loadings"].group_by("factor").agg(pl.col("weight").sum())[
        "weight"
    ].to_numpy() == pytest.approx(1)


def test_held_out_patients_take_no_part_in_the_fit(small):
    patients = small["patients"].with_columns(part=pl.Series(["train", "train", "test"] * 100))
    held = patients.filter(part="test")["patient_id"].implode()
    fewer = small["diagnoses"].filter(~pl.col("patient_id").is_in(held) | (pl.int_range(pl.len()) % 2 == 0))
    one, other = (
        ph.topics({"patients": patients, "diagnoses": diagnoses}, split="part", model="additive", **QUICK)
        for diagnoses in (small["diagnoses"], fewer)
    )
    for name in ("weights", "rates", "centres"):
        assert np.array_equal(one.model.arrays[name], other.model.arrays[name])
    assert one.scores["split"].value_counts(sort=True).rows() == [("train", 200), ("test", 100)]
    assert one.tables["topics"]["recurrence_held_out"].min() > 0.75
    same(ph.apply(one, small, quiet=True).scores, one.scores.drop("split"))


def test_rates_come_from_the_whole_population_and_the_index_disease_has_its_companions(planted, small, quick):
    variables = disease_groups(30)["variable"]
    index = variables[int(planted.codes[0, 0])]
    result = ph.topics(small, include=index, **QUICK)
    assert len(result.scores) < len(quick.scores)
    assert_frame_equal(
        result.tables["rates"], quick.tables["rates"].join(result.tables["rates"], on="variable", how="semi")
    )
    assert set(result.tables["index_comorbidities"]["variable"]) <= set(variables.gather(planted.codes[0]))


def test_the_users_rates_scale_the_weights(small, quick, tmp_path):
    variable = quick.tables["rates"]["variable"][0]
    halved = pl.when(pl.col("variable") == variable).then(pl.col("rate") / 2).otherwise("rate")
    quick.tables["rates"].with_columns(halved).write_csv(tmp_path / "rates.csv")
    result = ph.topics(small, rates=tmp_path / "rates.csv", **QUICK)
    ours, theirs = (
        each.tables["loadings"].filter(variable=variable)["weight"].sum() for each in (quick, result)
    )
    assert theirs / ours == pytest.approx(2, rel=0.1)
    (tmp_path / "rates.csv").write_text("variable,rate\nccsr:CIR019,1")
    with pytest.raises(InputError, match="--rates has no rate for"):
        ph.topics(small, rates=tmp_path / "rates.csv", **QUICK)


def test_the_topics_rates_by_age_add_up_to_the_rate_of_all_diagnoses(small, quick):
    age = (pl.col("date") - pl.col("birth_date")).dt.total_days() / 365.25
    band = age.is_between(60, 65, closed="left")
    events = small["diagnoses"].join(small["patients"], on="patient_id").filter(band).height
    days = (
        small["patients"]
        .with_columns(date=pl.date_ranges("start_date", "end_date"))
        .explode("date")
        .filter(band)
    )
    assert quick.tables["rates_by_age"].filter(age=60)["rate"].sum() == pytest.approx(
        events / days.height * 365.25, rel=0.01
    )


def test_a_planted_change_of_topic_shows_in_the_flow():
    """Each patient has the codes of one topic for five years. Then those of topic 0 take up topic 1."""
    rng = np.random.default_rng(0)
    patient, period = rng.integers(300, size=24_000), rng.integers(2, size=24_000)
    topic = np.where((patient % 3 == 0) & (period == 1), 1, patient % 3)
    codes = np.where(
        rng.random(24_000) < 0.8, 5 * topic + rng.integers(5, size=24_000), rng.integers(15, size=24_000)
    )
    days = pl.Series(10957 + 1827 * period + rng.integers(1827, size=24_000), dtype=pl.Int32).cast(pl.Date)
    diagnoses = pl.DataFrame(
        {"patient_id": patient, "date": days, "code": [f"x{code}" for code in codes], "system": "local"}
    )
    patients = pl.DataFrame(
        {"patient_id": range(300), "start_date": date(2000, 1, 1), "end_date": date(2010, 1, 1)}
    )
    result = ph.topics({"patients": patients, "diagnoses": diagnoses}, period=5, **QUICK)
    flow = result.tables["flow"].filter(pl.col("patients") > 0)
    assert flow["patients"].to_list() == [100, 100, 100]
    assert flow.filter(pl.col("from") != pl.col("to")).height == 1
    assert result.facts["periods"]["stayed"] == 0.67
    assert result.patients["periods"].height == 600


def test_the_papers_settings_run_and_the_study_file_reproduces_them(cli, tmp_path):
    tables = as_tables(plant(150, 40, 3, total=400))
    code = disease_groups(40)["code"][0]
    start = tables["patients"].select(
        "patient_id", date=pl.date_ranges("start_date", pl.col("start_date") + pl.duration(days=29))
    )
    index = start.explode("date").with_columns(code=pl.lit("73300"), system=pl.lit("ICD9CM"))
    tables["diagnoses"] = pl.concat([tables["diagnoses"].filter(pl.col("code") != code), index])
    for name, table in tables.items():
        table.write_csv(tmp_path / f"{name}.csv")
    result = ph.run(EXAMPLES / "papers" / "topics.toml", data=tmp_path, burn_in=20, draws=40, quiet=True)
    loadings = result.tables["loadings"]
    assert (loadings["credible_low"] <= loadings["credible_high"]).all() and result.metrics["r_hat"] >= 1
    assert "credible interval" in result.save(tmp_path / "out").read_text(encoding="utf-8")
    same(ph.run(tmp_path / "out" / "study.toml", quiet=True).scores, result.scores)


def test_too_little_data_is_refused_and_a_dry_run_still_counts_it(small):
    few = pl.col("patient_id").is_in(small["patients"]["patient_id"].head(8).implode())
    tables = {name: table.filter(few) for name, table in small.items()}
    with pytest.raises(Unsupported, match="at least 4 disease groups"):
        ph.topics(tables, quiet=True)
    assert ph.topics(tables, dry_run=True, min_cell=1, quiet=True).summary["cohort"]["patients"] == 8
    with pytest.raises(Unsupported, match="has none"):
        ph.topics({"patients": small["patients"]}, quiet=True)


def test_a_dry_run_gives_the_studys_attrition(small, quick):
    assert_frame_equal(ph.topics(small, dry_run=True, **QUICK).tables["attrition"], quick.tables["attrition"])


def test_a_model_of_the_mimic_demo_applies_to_its_meds_form(shared):
    result = ph.topics(shared / "mimic4_demo", **QUICK)
    applied = ph.apply(result, shared / "mimic4_demo_meds", quiet=True)
    same(applied.scores, result.scores, 0.02)


def test_it_runs_on_snomed_codes_under_their_names(shared):
    result = ph.topics(shared / "omop_synthea27nj", quiet=True)
    assert result.tables["loadings"]["variable"].str.starts_with("snomed:").all()
    assert "Acute viral pharyngitis" in result.tables["loadings"]["label"]


def test_time_before_recruitment_and_an_unsupported_number_of_topics_are_pointed_out(shared):
    records = ph.read(shared / "nafld", mapping=EXAMPLES / "nafld.toml")
    early = " ".join(ph.topics(records, subgroups=2, starts=1, quiet=True).warnings)
    assert "no one dies before day 0" in early and "does not say how many" in early
    later = ph.topics(records, topics=2, subgroups=2, starts=1, landmark=10, quiet=True)
    assert "day 0" not in " ".join(later.warnings)


def test_repeats_that_say_nothing_do_not_hide_the_topics(tmp_path):
    planted = plant_chronic(1200, 120, 4, diseases=40, seed=3)
    tables = as_tables(planted)
    found = ph.topics(tables, quiet=True)
    codes, correlation, explained = recovered(planted, found)
    assert found.facts["counts"]["once"] and found.metrics["stable_factors"] == found.metrics["factors"] == 4
    assert codes >= 0.95 and correlation > 0.8 and explained < 0.02
    assert "Each disease counts once" in found.html()

    found.save(tmp_path / "out")
    ids = tables["patients"]["patient_id"].head(100).implode()
    few = {name: table.filter(pl.col("patient_id").is_in(ids)) for name, table in tables.items()}
    once = few | {"diagnoses": few["diagnoses"].unique(["patient_id", "code"])}
    own = found.scores.filter(pl.col("patient_id").is_in(ids))
    same(ph.apply(ph.load(tmp_path / "out"), once, quiet=True).scores, own)
    same(ph.apply(found, tables, rates="local", quiet=True).scores, found.scores, 1e-3)


def test_repeats_count_where_topics_raise_them(result, quick):
    assert not result.facts["counts"]["once"] and not quick.facts["counts"]["once"]


@pytest.mark.parametrize("model", ["pdm", "additive", "lda"])
def test_diseases_that_nearly_everyone_has_make_no_topic_when_counted_once(model):
    tables = as_tables(plant(1500, 40, 1, total=60, dispersion=0.5, seed=4))
    found = ph.topics(tables, count="once", model=model, topics=2, quiet=True)
    assert found.metrics["stable_factors"] == 0 or model == "lda"  # LDA finds age and sex
    assert found.scores["factor_1"].is_finite().all()
