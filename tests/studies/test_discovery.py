"""What `discover` and `run` add to the studies, on a small wide table and a small extract."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import phenoloom as ph
from phenoloom.studies.discovery.claims import FAILS, HOLDS, IN_PART, claims


@pytest.fixture
def extract(tmp_path):
    """300 patients with labs, of whom 4 have no diagnosis. One result in ten is written as -1."""
    random, ids = np.random.default_rng(0), [f"p{number}" for number in range(300)]
    folder = tmp_path / "site" / "extract"
    folder.mkdir(parents=True)
    rows = pl.DataFrame({"patient_id": ids, "date": "2020-01-01"})
    rows.select("patient_id", start="date", end=pl.lit("2020-01-05"), kind=pl.lit("inpatient")).write_csv(
        folder / "visits.csv"
    )
    values = np.where(random.random((3, 300)) < 0.1, -1, random.normal(5, 1, (3, 300)))
    pl.concat(
        rows.with_columns(test=pl.lit(test), value=each)
        for test, each in zip("abc", values.round(2), strict=True)
    ).write_csv(folder / "labs.csv")
    codes = pl.concat(rows[4:].with_columns(code=random.choice(list("abcdefghij"), 296)) for _ in range(4))
    codes.with_columns(system=pl.lit("local")).write_csv(folder / "diagnoses.csv")
    return folder


def test_no_attrition_shows_what_another_studys_hides(extract):
    result = ph.discover(extract, dry_run=True, quiet=True)
    assert result.studies["topics"].summary["cohort"]["patients"] == 296
    for each in (result, *result.studies.values()):
        first, *later = each.summary["cohort"]["attrition"]
        if later or each is result:
            assert first["patients"] is None and each.tables["attrition"]["patients"][0] is None


def test_a_study_file_holds_the_options_that_its_records_were_read_with(extract, tmp_path):
    result = ph.screen(ph.read(extract, missing="-1.0"), quiet=True)
    result.save(tmp_path / "out")
    again = ph.run(tmp_path / "out" / "study.toml", quiet=True)
    assert again.settings["missing"] == ["-1.0"]
    assert again.scores.equals(result.scores)


def test_a_file_among_one_studys_options_lies_beside_the_study_file(extract, tmp_path):
    pl.DataFrame({"patient_id": [f"p{number}" for number in range(100, 200)]}).write_csv(
        extract.parent / "few.csv"
    )
    study = extract.parent / "study.toml"
    study.write_text(
        'study = "discover"\ndata = "extract"\n[studies.topics]\npatients = "few.csv"\nmin-events = 1'
    )
    ph.run(study, dry_run=True, quiet=True).save(tmp_path / "out")
    again = ph.run(tmp_path / "out" / "study.toml", quiet=True)
    assert again.studies["topics"].summary["cohort"]["patients"] == 100


def test_the_outcome_may_be_death_in_the_admission(extract):
    with pytest.raises(ph.InputError, match="no visit says how it ended"):
        ph.screen(extract, outcome="died", quiet=True)
    visits = pl.read_csv(extract / "visits.csv")
    visits.with_columns(died=(pl.int_range(pl.len()) % 3 == 0)).write_csv(extract / "visits.csv")
    result = ph.discover(extract, outcome="died", dry_run=True, quiet=True)
    assert result.studies["screen"].settings["outcome"] == "died"
    with pytest.raises(ph.InputError, match="'dead' is not a column"):
        ph.discover(extract, outcome="dead", dry_run=True, quiet=True)


@pytest.mark.parametrize(
    ("stable", "distinct", "verdict"), [(False, True, FAILS), (True, False, IN_PART), (True, True, HOLDS)]
)
def test_topics_that_recur_hold_whatever_their_subgroups_do(stable, distinct, verdict):
    metrics = {"factors": 4, "stable_factors": 4, "recurrence": 0.9, "subgroups": 3, "stable": stable}
    result = SimpleNamespace(study="topics", metrics=metrics, facts={"subgroups": {"distinct": distinct}})
    assert {claim.claim: claim.verdict for claim in claims({"topics": result})} == {
        "The 4 topics are real patterns": HOLDS,
        "The 3 subgroups by topic are distinct": verdict,
    }


def test_a_claim_counts_only_the_signatures_that_hold():
    metrics = {"factors": 52, "stable_factors": 6, "stable": False}
    (claim,) = claims({"signatures": SimpleNamespace(study="signatures", metrics=metrics)})
    assert (claim.verdict, claim.claim) == (IN_PART, "6 of the 52 signatures are real patterns")
