"""The planted truth is looked for with plain statistics, and with none of the product's models."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

from phenoloom.audit.checks import audit
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate import population
from phenoloom.simulate.catalogue import CONDITIONS
from phenoloom.vocab.grouping import Grouping
from tests.extracts import read_with

patient = "patient_id"


def simulated(**options):
    return population.simulate(SimulateSettings(**options))


@pytest.fixture(scope="module")
def planted():
    return simulated(patients=1200, seed=5)


def test_the_command_writes_the_plain_layout_with_its_truth_beside_it(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(population, "CHUNK", 100)
    command = ("simulate", "-o", tmp_path, "--patients", 250, "--seed", 3)
    assert cli(*command, "--quiet") == (0, f"{tmp_path}\n", "")
    first = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert cli(*command).status == 2
    assert cli(*command, "--overwrite").status == 0
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == first

    again = simulated(**json.loads((tmp_path / "truth/simulation.json").read_text()))
    assert {path.stem for path in tmp_path.glob("truth/*.csv")} == set(again.truth)
    assert_frame_equal(pl.read_csv(tmp_path / "truth/topic_shares.csv"), again.truth["topic_shares"])
    records = read_with(tmp_path)
    assert (len(records), records.provenance.rejected) == (250, ())
    for name, rows in again.tables.items():
        assert name == "patients" or records.provenance.events[name] == rows.height


@pytest.mark.parametrize("options", [{"patients": 1}, {"topics": 0, "pathways": 0}, {"parts": "journeys"}])
def test_the_edges_of_the_options(options):
    assert len(read_with(simulated(**{"patients": 5} | options).tables)) == options.get("patients", 5)


def test_the_audit_finds_nothing_wrong(planted):
    assert [concern.message for concern in audit(read_with(planted.tables)).concerns if concern.warning] == []


@pytest.mark.parametrize(("system", "column"), [("ICD9CM", "icd9"), ("ICD10CM", "icd10")])
def test_each_condition_is_a_real_code_with_a_ccs_group_of_its_own(system, column):
    codes = CONDITIONS.select(system=pl.lit(system), code=pl.col(column).str.replace(r"\.", ""))
    found = codes.join(Grouping("ccs").variables("diagnoses", codes), on="code", maintain_order="left")
    assert found["variable"].equals(CONDITIONS["variable"])
    assert (set(found["match"]), found["variable"].is_unique().all()) == ({"exact"}, True)


def topic_correlations(population):
    """Between each topic's true share, and the share of a patient's diagnoses that are its codes."""
    codes = (
        population.truth["topic_codes"].select("topic", code=pl.concat_list("icd9", "icd10")).explode("code")
    )
    topics = population.tables["diagnoses"].join(codes, on="code", how="left")
    seen = topics.group_by(patient).agg(
        pl.col("topic").eq_missing(k).mean().alias(str(k)) for k in range(1, 7)
    )
    both = population.truth["topic_shares"].join(seen, on=patient)
    return np.array([both.select(pl.corr(f"topic_{k}", str(k))).item() for k in range(1, 7)])


def test_topics_raise_their_codes_unless_they_have_no_strength(planted):
    assert topic_correlations(planted).min() > 0.8
    null = simulated(patients=1200, parts="topics", topic_strength=0)
    assert np.abs(topic_correlations(null)).max() < 0.12


def test_death_follows_age_and_subgroup(planted):
    people = planted.tables["patients"].join(planted.truth["topic_shares"], on=patient)
    died, born = people["death_date"].is_not_null(), people["birth_date"].cast(int)
    assert roc_auc_score(died, -born) > 0.65
    assert died.filter(people["subgroup"] == 2).mean() > 1.8 * died.filter(people["subgroup"] == 1).mean()


def test_pathways_have_their_drugs_and_labs(planted):
    stays = planted.truth["stay_pathways"].select(patient, "pathway")
    labs = planted.tables["labs"].with_columns(
        token=pl.when(pl.col("value") > pl.col("high"))
        .then(pl.col("test") + ":high")
        .when(pl.col("value") < pl.col("low"))
        .then(pl.col("test") + ":low")
    )
    drugs = planted.tables["medications"].with_columns(
        token=pl.col("drug").str.extract(r"(\w+)").str.to_lowercase()
    )
    seen = pl.concat([rows.select(patient, "token") for rows in (labs, drugs)]).join(stays, on=patient)
    for pathway, token in planted.truth["pathway_tokens"].select("pathway", "token").rows():
        assert seen.filter(token=token)["pathway"].mode().to_list() == [pathway], token


def test_sources_move_their_labs_and_drive_the_outcome(planted):
    truth = planted.truth["source_expression"]
    means = planted.tables["labs"].group_by(patient, "test").agg(pl.mean("value")).join(truth, on=patient)
    labs = planted.truth["source_variables"].filter(pl.col("variable").str.starts_with("lab:"))
    for source, variable, direction in labs.select("source", "variable", "direction").rows():
        rows = means.filter(test=variable.removeprefix("lab:"))
        assert direction * rows.select(pl.corr("value", f"source_{source}")).item() > 0.5, variable
    indexed = truth.drop_nulls("label")
    assert roc_auc_score(indexed["label"], indexed["source_1"] + indexed["source_2"]) > 0.7
    coded = planted.tables["diagnoses"].filter(pl.col("code").str.contains("^(162|C34)"))
    assert set() < set(coded[patient]) <= set(indexed.filter("label")[patient])


def test_the_best_risk_of_the_lab_pattern_is_calibrated(planted):
    truth = planted.truth["admissions"]
    assert ((truth["best_risk"] > 0.5) == truth["label"]).mean() == pytest.approx(0.86, abs=0.03)
    assert truth["best_risk"].mean() == pytest.approx(truth["label"].mean(), abs=0.03)
    coded = planted.tables["diagnoses"].filter(pl.col("code").str.contains("^(41[0-4]|I2[0-5])"))
    assert set(coded[patient]) == set(truth.filter("label")[patient])


def test_notes_foretell_dementia_only_in_those_with_a_prodrome(planted):
    phrases = "|".join(planted.truth["phrases"].filter("prodrome")["term"])
    notes = planted.tables["notes"].join(planted.truth["onsets"], on=patient)
    before = notes.filter((pl.col("onset") - pl.col("date")).dt.total_days().is_between(1, 1500))
    affirmed = pl.col("text").str.contains(f"(Reports|Complains of|Presents with|Ongoing) ({phrases})")
    shares = dict(before.group_by("prodrome").agg(affirmed.mean()).rows())
    assert shares[True] > 5 * shares[False]
