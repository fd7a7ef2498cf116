"""A population too large for memory, in small: many shards, and the limits on samples lowered."""

import gc
import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import phenoloom as ph
from phenoloom.records import writer
from phenoloom.results import patients
from phenoloom.settings.simulate import SimulateSettings
from phenoloom.simulate import population
from phenoloom.studies.onset import rows
from phenoloom.studies.topics import cohort
from tests.leaks import leaks
from tests.planted_counts import plant
from tests.planted_diagnoses import as_tables
from tests.planted_onsets import planted_onsets

OPTIONS = {
    "topics": {"topics": 6},
    "journeys": {"mode": "dbow", "size": 16, "repeats": 2},
    "signatures": {
        "sources": 6,
        "index": population.SIGNATURES_INDEX,
        "outcome": population.SIGNATURES_OUTCOME,
    },
    "screen": {"outcome": population.SCREEN_OUTCOME},
    "onset": {"leads": "0"},
}


def assert_same_tables(first, second, tolerance=1e-5):
    assert set(first) == set(second)
    for name in first:
        ids = first[name].select("^(patient_id|visit_id|lead|index_date|period)$").columns
        assert_frame_equal(
            *(each[name].sort(ids) if ids else each[name] for each in (first, second)), abs_tol=tolerance
        )


def in_shards(tables, events):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "SHARD_EVENTS", events)
        return ph.read(tables)


@pytest.fixture(scope="module")
def stores():
    tables = population.simulate(SimulateSettings(patients=1500, seed=9, quiet=True)).tables
    whole, parted = in_shards(tables, 10**9), in_shards(tables, 150_000)
    assert len(whole.files) == 1 and len(parted.files) > 3
    return whole, parted


@pytest.mark.parametrize("study", OPTIONS)
def test_shards_and_tables_on_disk_change_nothing(stores, study, monkeypatch, tmp_path):
    whole = getattr(ph, study)(stores[0], **OPTIONS[study])
    applied = ph.apply(whole, stores[0])
    monkeypatch.setattr(patients, "HELD_BYTES", 0)
    getattr(ph, study)(stores[1], **OPTIONS[study]).save(tmp_path / "out")
    parted = ph.load(tmp_path / "out")
    assert_same_tables(whole.patients, parted.patients, 1e-3)
    assert whole.metrics == pytest.approx(parted.metrics, abs=1e-3)

    result = ph.apply(whole, stores[1])
    copy = pickle.dumps(result.patients)
    del result
    gc.collect()
    assert_same_tables(applied.patients, pickle.loads(copy))


@pytest.mark.parametrize("model", ["pdm", "lda"])
def test_patients_beyond_the_sample_have_their_say_in_the_topics(model, monkeypatch):
    records = in_shards(as_tables(plant(2000, 40, 3, total=40)), 20_000)

    def distance(records, sample):
        monkeypatch.setattr(cohort, "SAMPLE", sample)
        found = ph.topics(records, topics=3, subgroups=3, model=model).scores.head(200)
        return found.select("^factor_.*$").to_numpy()

    everyone = distance(records, 2000)
    carried_on, alone = (
        np.abs(each.T[:, None] - everyone.T).mean(axis=2).min(axis=1).mean()
        for each in (distance(records, 200), distance(records.sample(200), 200))
    )
    assert carried_on < min(0.02, alone / 2)


def test_onset_on_parts_of_a_large_cohort_scores_everyone_and_keeps_the_level_of_risk(monkeypatch, tmp_path):
    tables = planted_onsets(3000, 2)
    records = in_shards(tables, 40_000)
    whole = ph.onset(records, leads=[0])
    cases = whole.scores.filter(label=1)["patient_id"].n_unique()
    limits = {
        "MOST_CASES": cases * 3 // 4,
        "MOST_CALIBRATING": 500,
        "TESTED_PATIENTS": 300,
        "TESTED_CASES": 10,
    }
    for name, limit in limits.items():
        monkeypatch.setattr(rows, name, limit)
    part = ph.onset(records, leads=[0])

    assert sum("a random part" in warning for warning in part.summary["warnings"]) == 2
    known = pl.exclude("^(risk|score|flag|model).*$")
    assert_frame_equal(whole.scores.select(known), part.scores.select(known))
    assert part.scores["risk"].mean() == pytest.approx(part.scores["label"].mean(), rel=0.2)
    assert part.metrics["auc"] > part.metrics["auc_baseline"] + 0.1
    assert leaks(part.save(tmp_path / "out").parent, tables["patients"]["patient_id"]) == []
