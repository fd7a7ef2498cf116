from datetime import datetime

import polars as pl
import pytest

import phenoloom as ph
from phenoloom.cohorts.cohort import Cohort, select
from phenoloom.cohorts.splits import with_splits
from phenoloom.runtime.errors import InputError
from phenoloom.settings.study import StudySettings


@pytest.fixture(scope="module")
def records():
    patients = {
        "patient_id": list("abcd"),
        "birth_date": ["1945-01-01", "1944-06-01", "1990-01-01", "1945-01-02"],
        "sex": list("FMFM"),
        "start_date": ["2010-01-01"] * 4,
        "end_date": ["2020-01-01", "2020-01-01", "2012-01-01", "2018-01-01"],
        "death_date": [None, None, None, "2018-01-01"],
    }
    diagnoses = [
        ("a", "2011-01-01", "I50.9"),
        ("a", "2011-01-01", "I50.1"),
        ("b", "2011-01-01", "I50.9"),
        ("b", "2016-01-01", "I50.9"),
        ("b", "2017-01-01", "E11.9"),
        ("d", "2014-01-01", "E11.9"),
    ]
    diagnoses = pl.DataFrame(diagnoses, ["patient_id", "date", "code"], orient="row")
    drugs = {"patient_id": ["b"], "date": ["2014-01-01"], "drug": ["Metformin 500 mg"], "end": ["2016-01-01"]}
    return ph.read(
        patients=pl.DataFrame(patients),
        diagnoses=diagnoses.with_columns(system=pl.lit("ICD10CM")),
        medications=pl.DataFrame(drugs),
    )


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, "abcd"),
        ({"include": "icd10:I50"}, "ab"),
        ({"include": "icd10:I50", "min_count": 2}, "b"),
        ({"include": "drug:metformin"}, "b"),
        ({"exclude": "icd10:E11"}, "ac"),
        ({"exclude": "icd10:E11", "until": 2015}, "abc"),
        ({"min_events": 1, "max_events": 2}, "ad"),
        ({"min_age": 65}, "ab"),
        ({"max_age": 64}, "cd"),
        ({"min_age": 65, "max_age": 65}, "ab"),
        ({"sex": "female"}, "ac"),
        ({"from": "2013-01-01", "min_age": 65}, "abd"),
    ],
)
def test_each_option_keeps_whom_it_says(records, options, kept):
    cohort = select(records, StudySettings.check(options))
    assert sorted(cohort.records.patients["patient_id"]) == list(kept)
    assert (cohort.attrition[0].patients, cohort.attrition[-1].patients) == (4, len(kept))


def test_a_list_of_patients(records, tmp_path):
    (tmp_path / "ids.csv").write_text("patient_id\nc\nd\nunknown\n")
    cohort = select(records, StudySettings(patients=tmp_path / "ids.csv"))
    assert sorted(cohort.records.patients["patient_id"]) == ["c", "d"]


def test_an_empty_cohort_names_the_rule(records):
    with pytest.raises(InputError, match=r"empty.*Has icd10:C34"):
        select(records, StudySettings(include="icd10:C34"))


def test_a_cut_hides_later_events_ends_and_deaths_for_good(records):
    cut = Cohort.of(records).cut(pl.lit(datetime(2015, 1, 1))).cut(pl.lit(datetime(2019, 1, 1))).records
    assert cut.table("diagnoses")["time"].max() == datetime(2014, 1, 1)
    assert cut.table("medications")["end"].to_list() == [None]
    assert cut.patients["death"].null_count() == 4


@pytest.fixture(scope="module")
def many():
    number = pl.int_range(2000)
    return ph.read(
        patients=pl.select(
            patient_id=number.cast(pl.String),
            start_date=pl.date(2000, 1, 1) + pl.duration(days=number),
            site=pl.format("site {}", number % 10),
            fold=pl.when(number < 100).then(pl.lit("Test")).otherwise(pl.lit("train")),
        )
    )


def held_out(records, **options):
    return with_splits(records, StudySettings(**options)).patients.filter(split="test")


def test_a_random_split_follows_the_patient_and_the_seed_and_not_the_cohort(many):
    everyone = set(held_out(many)["patient_id"])
    assert 340 < len(everyone) < 460
    some = many.keep(pl.col("extra:site") == "site 3")
    assert set(held_out(some)["patient_id"]) == everyone & set(some.patients["patient_id"])
    assert set(held_out(many, seed=1)["patient_id"]) != everyone


def test_splits_by_time_by_site_and_by_name(many):
    assert set(held_out(many, split="time")["patient_id"].cast(int)) == set(range(1600, 2000))
    assert held_out(many, split="site")["extra:site"].value_counts()["count"].to_list() == [200, 200]
    assert set(held_out(many, split="fold")["patient_id"].cast(int)) == set(range(100))
    with pytest.raises(InputError, match="Did you mean 'site'"):
        held_out(many, split="sites")
