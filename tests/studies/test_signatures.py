import shutil
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import phenoloom as ph
from phenoloom.runtime.errors import InputError, Unsupported
from phenoloom.settings.signatures import SignaturesSettings
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate.population import SIGNATURES_INDEX, SIGNATURES_OUTCOME, simulate
from phenoloom.studies.pages import own_page
from phenoloom.studies.signatures.cohort import study_cohort
from phenoloom.studies.signatures.patient import patient_figure
from tests.leaks import leaks
from tests.planted_sources import planted, recovered

QUICK = {"repeats": 1, "tuning": 1, "folds": 2, "quiet": True}
AWKWARD = {"t0": "<b>x</b>", "t1": "=1+1", "t2": "血糖"}
EVENTS = ("diagnoses", "labs", "medications")
SCORES = pl.col("patient_id", r"^factor_\d+$", "^risk.*$")


def written(frame, path):
    frame.write_csv(path)
    return path


def of_patients(tables, ids):
    return {name: rows.filter(pl.col("patient_id").is_in(list(ids))) for name, rows in tables.items()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("signatures")


@pytest.fixture(scope="module")
def data(folder):
    tables, labels, truth = planted(patients=900, noise_codes=15)
    tables["labs"] = tables["labs"].with_columns(pl.col("test").replace(AWKWARD))
    renamed = {f"lab:{old}": f"lab:{new}" for old, new in AWKWARD.items()}
    truth = [{renamed.get(variable, variable) for variable in source} for source in truth]
    return tables, written(labels, folder / "labels.csv"), truth


@pytest.fixture(scope="module")
def result(data, folder):
    causes = {
        "name": ["First", "First", "Common", "Absent"],
        "codes": ["drug:druga", "local:s1", "local:n0", "icd10:B39"],
    }
    reference = written(pl.DataFrame(causes), folder / "reference.csv")
    return ph.signatures(data[0], labels=data[1], reference=reference, sources=5, **QUICK)


@pytest.fixture(scope="module")
def public(result, folder):
    """The result as another hospital would get it."""
    result.save(folder / "out")
    shutil.rmtree(folder / "out" / "patients")
    return ph.load(folder / "out")


@pytest.fixture(scope="module")
def small():
    return planted(patients=250, sources=2, noise_codes=6, seed=1)


def test_planted_variables_are_recovered_and_the_drivers_of_the_label_rank_first(result, data):
    share, factors = recovered(result.tables["loadings"], data[2])
    assert share >= 0.9
    assert result.metrics["stable"]
    assert result.metrics["stable_factors"] == 5
    first = result.tables["attribution"].top_k(2, by="mean_positive")
    assert set(first["factor"]) == set(factors[:2])
    assert first["direction"].min() > 0.7
    assert result.metrics["auc_low"] > 0.6
    assert result.tables["models"].height == 6


def test_attribution_is_each_polaritys_sum_over_all_patients(result):
    values = result.patients["attributions"].select(r"^factor_\d+$").to_numpy()
    table = result.tables["attribution"]
    np.testing.assert_allclose(table["mean_positive"], (values * (values > 0)).sum(axis=0) / 900, rtol=1e-4)
    np.testing.assert_allclose(table["mean_negative"], (values * (values < 0)).sum(axis=0) / 900, rtol=1e-4)


def test_a_plot_holds_the_fewest_variables_that_make_its_share_in_their_own_units(result):
    for factor, weights in result.tables["loadings"].group_by("factor").agg("weight").rows():
        plotted = result.tables["signatures"].filter(factor=factor)["weight"].to_numpy()
        assert (
            np.linalg.norm(plotted[:-1]) < 0.975 * np.linalg.norm(weights) <= np.linalg.norm(plotted) + 1e-4
        )
    # A source at its usual level shifts this lab by 2, and is one unit of expression at about that level.
    assert 1 < result.tables["signatures"].filter(label=AWKWARD["t0"])["change"][0] < 2.5


def test_known_causes_are_matched(result):
    assert result.tables["reference"].select("name", "in_model", pl.col("factor").is_not_null()).rows() == [
        ("First", True, True),
        ("Common", True, False),
        ("Absent", False, False),
    ]
    assert (result.metrics["completeness"], result.metrics["decomposition"]) == (1 / 3, 1)


def test_nothing_leaks_and_names_stay_text(public, result, folder):
    assert leaks(folder / "out", result.scores["patient_id"]) == []
    assert set(AWKWARD.values()) <= set(public.tables["loadings"]["label"])
    assert "<b>x</b>" not in (folder / "out" / "report.html").read_text(encoding="utf-8")
    covers = [array for name, array in public.model.arrays.items() if name.endswith("cover")]
    assert all(cover.min() >= 11 and not (cover % 11).any() for cover in covers)


def test_applied_to_its_test_patients_alone_the_model_gives_their_scores(public, result, data):
    test = result.scores.filter(split="test")
    tables = {
        name: rows.reverse()[::1, ::-1] for name, rows in of_patients(data[0], test["patient_id"]).items()
    }
    applied = ph.apply(public, tables, labels=data[1], recalibrate=True, quiet=True)
    assert_frame_equal(
        applied.scores.drop("risk_recalibrated").select(SCORES), test.select(SCORES), check_exact=True
    )
    assert applied.metrics["auc"] == pytest.approx(result.metrics["auc"])
    assert applied.metrics["coverage"] == 1
    assert applied.scores["risk_recalibrated"].mean() == pytest.approx(test["label"].mean(), abs=0.005)
    assert "new patients" in own_page(applied).findings[0].text


@settings(max_examples=6)
@given(seed=st.integers(0, 2**31), stated=st.booleans())
def test_no_event_after_the_index_date_changes_a_feature(public, data, folder, seed, stated):
    random, labels = np.random.default_rng(seed), pl.read_csv(data[1], try_parse_dates=True)
    labels = labels.sample(25, seed=seed)
    tables = of_patients(data[0], labels["patient_id"])
    if not stated:
        tables["patients"] = tables["patients"].drop("end_date")
    changed = dict(tables)
    for name in EVENTS:
        rows = tables[name].join(labels.select("patient_id", index="date"), on="patient_id")
        past = rows.filter(pl.col("date") <= pl.col("index"))
        future = rows.sample(fraction=random.uniform(0, 2), with_replacement=True, seed=seed)
        seconds = pl.Series(np.exp(random.uniform(0, 18, future.height)).astype(int))
        future = future.with_columns(
            pl.col("^value$") * 1.5, date=pl.col("index") + pl.duration(seconds=seconds)
        )
        changed[name] = pl.concat([past, future]).drop("index")
    path = written(labels, folder / "some.csv")
    before, after = (ph.apply(public, each, labels=path, quiet=True).scores for each in (tables, changed))
    assert_frame_equal(before, after, check_exact=True)


def test_at_a_date_later_events_are_unseen_and_an_empty_record_is_marked(public, data):
    tables = of_patients(data[0], data[0]["patients"]["patient_id"][:30])
    for name in EVENTS:
        tables[name] = tables[name].filter(pl.col("patient_id") != "patient0")
    earlier = tables | {name: tables[name].filter(pl.col("date") <= date(2008, 6, 30)) for name in EVENTS}
    whole, cut = (ph.apply(public, each, at="2008-06-30", quiet=True).scores for each in (tables, earlier))
    assert_frame_equal(whole, cut, check_exact=True)
    assert whole.filter("no_events")["patient_id"].to_list() == ["patient0"]


def test_apply_refuses_what_it_cannot_do(public, data):
    tables = of_patients(data[0], data[0]["patients"]["patient_id"][:30])
    other = {
        "patients": tables["patients"],
        "labs": tables["labs"].with_columns(test="other " + pl.col("test")),
    }
    with pytest.raises(InputError, match="shares too little"):
        ph.apply(public, other, quiet=True)
    assert "Recalibration" in ph.apply(public, tables, recalibrate=True, quiet=True).summary["left_out"]
    arrays = {
        name: each + 99 if name.endswith("feature") else each for name, each in public.model.arrays.items()
    }
    with pytest.raises(InputError, match="damaged"):
        ph.apply(replace(public, model=replace(public.model, arrays=arrays)), tables, quiet=True)


def test_one_patients_figure_shows_their_scores(public, result, data):
    row = result.scores.top_k(1, by="risk").row(0, named=True)
    figure = patient_figure(
        public, of_patients(data[0], [row["patient_id"]]), row["patient_id"], at=row["date"]
    )
    for factor, expression in figure.sources.select("factor", "expression").rows():
        assert expression == row[f"factor_{factor}"]
    assert figure.svg.startswith("<svg")


def test_test_patients_row_order_jobs_and_an_outcome_change_no_source(small, tmp_path):
    tables, labels, _ = small
    first = ph.signatures(tables, jobs=2, quiet=True)
    held = pl.col("patient_id").is_in(first.scores.filter(split="test")["patient_id"].implode())
    changed = {name: rows.reverse() for name, rows in tables.items()}
    changed["labs"] = changed["labs"].with_columns(
        value=pl.when(held).then(pl.col("value") * 1.1).otherwise("value")
    )
    second = ph.signatures(changed, jobs=1, labels=written(labels, tmp_path / "labels.csv"), **QUICK)
    assert first.facts["patterns"] == 2
    assert_frame_equal(first.tables["loadings"], second.tables["loadings"], abs_tol=1e-4)


def test_noise_is_not_stable_and_predicts_nothing(tmp_path):
    tables, labels, _ = planted(patients=400, sources=2, noise_codes=10, strength=0)
    found = ph.signatures(tables, labels=written(labels, tmp_path / "labels.csv"), sources=5, **QUICK)
    assert found.metrics["stable"] is False
    assert found.metrics["auc_low"] < 0.5
    assert any("do not interpret" in finding.text for finding in own_page(found).findings)


def test_the_papers_design_on_the_simulated_population(tmp_path):
    population = simulate(SimulateSettings(patients=900, parts=("signatures",), sources=4))
    records, paper = ph.read(population.tables), Path(__file__).parents[2] / "examples/papers/signatures.toml"
    found = ph.run(
        paper,
        data=records,
        sources=8,
        index=SIGNATURES_INDEX,
        outcome=SIGNATURES_OUTCOME,
        grouping="ccs",
        **QUICK,
    )
    truth = population.truth["source_expression"].select("patient_id", "index_date", true="label")
    scores = found.scores.filter("evaluated").join(truth, on="patient_id")
    assert scores.height == found.summary["cohort"]["patients"] < found.scores.height == 900
    assert found.scores.filter(~pl.col("evaluated"))["label"].is_null().all()
    assert found.patients["attributions"]["patient_id"].equals(found.scores.filter("evaluated")["patient_id"])
    assert (scores["date"].dt.date() == scores["index_date"]).all()
    assert not (scores["label"] > scores["true"]).any()  # A cancer goes uncoded where death comes first.
    assert (scores["label"] == scores["true"]).mean() > 0.9
    assert found.tables["later_diagnoses"]["variable"][0] == "ccs:19"

    assert_frame_equal(
        ph.apply(found, records, quiet=True).scores, found.scores.drop("split"), check_exact=True
    )
    dry = ph.run(paper, data=records, index=SIGNATURES_INDEX, outcome=SIGNATURES_OUTCOME, dry_run=True)
    assert_frame_equal(dry.tables["attrition"], found.tables["attrition"])


def test_cohort_options_read_only_what_preceded_the_index_date(small, tmp_path):
    tables, labels, _ = small
    late = labels.select(
        "patient_id", pl.col("date") + timedelta(days=1), code=pl.lit("late"), system=pl.lit("local")
    )
    tables = tables | {"diagnoses": pl.concat([tables["diagnoses"], late])}
    path = written(labels, tmp_path / "labels.csv")
    dry = ph.signatures(tables, labels=path, exclude="local:late", dry_run=True)
    assert dry.summary["cohort"]["patients"] == 250


def test_a_split_by_time_holds_out_the_latest_with_or_without_a_label(small, tmp_path):
    tables, labels, _ = small
    people = tables["patients"].with_columns(pl.col("start_date") + pl.duration(days=pl.int_range(250)))
    # The latest fifty have no label, so the test patients with one must come before them.
    path = written(labels.head(200), tmp_path / "labels.csv")
    chosen = SignaturesSettings(labels=path, split="time")
    patients = study_cohort(ph.read(tables | {"patients": people}), chosen).records.patients.sort("start")
    assert patients["split"].to_list() == ["train"] * 160 + ["test"] * 90
    assert patients["evaluated"].to_list() == [True] * 200 + [False] * 50


def test_a_source_that_is_one_patients_record_is_not_published(small):
    tables = small[0]
    codes = [f"rare{number}" for number in range(8)]
    ids = tables["patients"]["patient_id"]
    # Twenty others have each code once, so that it is a variable. One patient has them all, every week.
    rows = [
        (ids[20 * at + k + 10], date(2006, 1, 1), code) for at, code in enumerate(codes) for k in range(20)
    ]
    rows += [
        (ids[0], date(2005, 1, 1) + timedelta(weeks=week), code) for code in codes for week in range(200)
    ]
    extra = pl.DataFrame(rows, ["patient_id", "date", "code"], orient="row").with_columns(
        system=pl.lit("local")
    )
    tables = tables | {"diagnoses": pl.concat([tables["diagnoses"], extra], how="vertical_relaxed")}
    tables["patients"] = tables["patients"].with_columns(part=pl.Series(["train"] * 240 + ["test"] * 10))

    def rare_together(**options):
        loadings = ph.signatures(tables, sources=4, split="part", quiet=True, **options).tables["loadings"]
        rare = pl.col("weight").filter(pl.col("variable").str.starts_with("local:rare")).min()
        return loadings.group_by("factor").agg(share=rare / pl.col("weight").max())["share"].max()

    assert rare_together(min_cell=1) > 0.5
    assert rare_together() < 0.2


def test_constant_variables_and_an_unfinished_fit_are_named(small):
    labs = small[0]["labs"].with_columns(value=pl.when(test="t5").then(7.0).otherwise("value"))
    warnings = " ".join(ph.signatures(small[0] | {"labs": labs}, sources=6, max_iter=1, quiet=True).warnings)
    assert "Constant variables were dropped, as they cannot show a source: t5." in warnings
    assert "ICA did not converge" in warnings


def test_what_cannot_be_studied_is_refused_with_the_reason(small, tmp_path):
    tables, labels, _ = small
    records = ph.read(tables)
    with pytest.raises(InputError, match="too few patients for 100 sources"):
        ph.signatures(records, sources=100)
    with pytest.raises(InputError, match=r"--sources is 50, but only \d+ variables"):
        ph.signatures(records, sources=50)
    with pytest.raises(Unsupported, match="only one class"):
        ph.signatures(records, labels=written(labels.with_columns(label=0), tmp_path / "labels.csv"))
    with pytest.raises(Unsupported, match="too few patients"):
        ph.signatures(records.keep(pl.int_range(pl.len()) < 15))
    with pytest.raises(Unsupported, match="constant"):
        ph.signatures({"labs": tables["labs"].with_columns(value=1.0)})
    with pytest.raises(Unsupported, match="no dates"):
        ph.signatures({"diagnoses": tables["diagnoses"].drop("date")})


def test_it_runs_on_real_records(shared):
    found = ph.signatures(shared / "mimic4_demo", quiet=True)
    assert found.scores.height == 100
    assert found.tables["loadings"]["variable"].str.starts_with("lab:").any()
    assert own_page(found).findings


def test_a_signature_of_one_test_and_its_copy_does_not_hold(shared):
    found = ph.signatures(
        shared / "nafld", mapping=Path(__file__).parents[2] / "examples/nafld.toml", quiet=True
    )
    lone = found.tables["factors"].filter("single_variable")
    assert not lone["stable"].any()
    assert ["sbp" in found.name("factor", number) for number in lone["factor"]] == [True]
