from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import phenoloom as ph
from phenoloom.cohorts.stays import find_stays, stay_kinds
from phenoloom.features.bags import Evidence, Weighting
from phenoloom.features.tokens import Tokens, Vocabulary, all_events
from phenoloom.runtime.errors import Unsupported


def at(hours):
    return None if hours is None else datetime(2020, 1, 1, 1, 30) + timedelta(hours=hours)


def visits(*rows):
    rows = [(patient, visit, at(start), at(end), *rest) for patient, visit, start, end, *rest in rows]
    return pl.DataFrame(rows, ["patient_id", "visit_id", "start", "end", "kind", "died"], orient="row")


def stays_of(wanted="auto", **tables):
    records = ph.read(tables)
    return find_stays(records, stay_kinds(records, wanted))


def tokens_of(labs=(), drugs=(), seed=0):
    """The tokens of one of five patients who all have these events in a stay of 100 hours."""
    ids = list("abcde")
    tables = {"visits": visits(*((each, each, 0, 100, "icu", False) for each in ids))}
    if labs:
        rows = [{"patient_id": each, "date": at(hours), **lab} for each in ids for hours, lab in labs]
        tables["labs"] = pl.DataFrame(rows, infer_schema_length=None)
    if drugs:
        rows = [
            {"patient_id": each, "date": at(hours), "drug": drug} for each in ids for hours, drug in drugs
        ]
        tables["medications"] = pl.DataFrame(rows)
    stays = stays_of(**tables)
    events = all_events(stays)
    vocabulary = Vocabulary.learn(events, stays, 1)
    tokens = vocabulary.encode(events, len(stays))
    codes = vocabulary.in_order(tokens, stays.table, seed)[tokens.stay == 0]
    return vocabulary.tokens["token"].gather(codes).to_list()


def test_overlapping_visits_merge_and_an_icu_stay_takes_its_admission_s_outcome():
    table = visits(
        ("a", "9", 0, 30, "icu", None),
        ("a", "2", 20, 50, "icu", None),
        ("a", "3", 200, 220, "icu", None),
        ("a", "4", -5, 60, "inpatient", False),
        ("a", "5", 190, 400, "inpatient", True),
    )
    stays = stays_of(visits=table).table
    assert stays.select("visit_id", "end", "visits", "died").rows() == [
        ("9", at(50), 2, False),
        ("3", at(220), 1, True),
    ]
    assert stays_of("inpatient", visits=table).table["visit_id"].to_list() == ["4", "5"]


def test_clinic_visits_are_no_stays():
    with pytest.raises(Unsupported, match=r"no stays.*--stays"):
        stays_of(visits=visits(("a", "1", 0, 1, "outpatient", False)))


def test_the_first_hours_hold_only_open_stays_and_earlier_events():
    table = visits(("a", "1", 0, 47, "icu", True), ("b", "2", 0, 90, "icu", True))
    drugs = pl.DataFrame({"patient_id": "b", "date": [at(h) for h in (-1, 3, 47.9, 48, 60, 91)], "drug": "x"})
    stays = stays_of(visits=table, medications=drugs)
    assert sorted(all_events(stays)["hours"]) == pytest.approx([3, 47.9, 48, 60])
    early = stays.first_hours(48)
    assert early.table["visit_id"].to_list() == ["2"]
    assert sorted(all_events(early)["hours"]) == pytest.approx([3, 47.9])


def test_a_level_comes_from_the_range_then_the_flag_then_the_quintile():
    ranged = {"test": "k", "low": 3.5, "high": 5.0}
    labs = [{**ranged, "value": value, "flag": "high"} for value in (3.4, 5.0, 5.1)]
    labs += [
        {"test": "f", "value": 1.0, "flag": "low"},
        *({"test": "q", "value": float(v)} for v in range(10)),
    ]
    tokens = tokens_of([(2 * row, lab) for row, lab in enumerate(labs)])
    assert tokens[:4] == ["lab:k:low", "lab:k:normal", "lab:k:high", "lab:f:low"]
    assert (tokens[4], tokens[8], tokens[13]) == ("lab:q:q1", "lab:q:q3", "lab:q:q5")


def test_a_repeat_counts_from_the_last_copy_that_was_kept():
    doses = [(hours, "Heparin 5000 units SC") for hours in (0, 0.6, 1.2, 2.1, 2.2)]
    tokens = tokens_of(drugs=[*doses, (0.3, "Vitamin B12 1 mg"), (5, "5-Fluorouracil 500 mg IV")])
    assert tokens == [
        "drug:heparin",
        "drug:vitamin b12",
        "drug:heparin",
        "drug:heparin",
        "drug:5-fluorouracil",
    ]


def test_ties_are_ordered_by_the_seed_and_not_by_row_or_name():
    doses = [(1, f"dru{letter}") for letter in "abcdefgh"]
    tokens = tokens_of(drugs=doses)
    assert tokens == tokens_of(drugs=doses[::-1]) != sorted(tokens)
    assert tokens != tokens_of(drugs=doses, seed=1)


def test_a_token_needs_five_patients():
    ids = list("abcde")
    drugs = pl.DataFrame({"patient_id": ids * 2 + ids[:4] * 3, "drug": [*"xxxxxyyyyy", *"z" * 12]})
    drugs = drugs.with_columns(date=pl.Series([at(hours) for hours in range(22)]))
    stays = stays_of(visits=visits(*((each, each, 0, 99, "icu", False) for each in ids)), medications=drugs)
    assert Vocabulary.learn(all_events(stays), stays, 1).tokens["label"].to_list() == ["x", "y"]


def five_tests_beside_a_drug(results):
    """How much five tests, which half of the stays get at random times in 48 hours, weigh against one drug."""
    rng = np.random.default_rng(0)
    names = ["drug:a", "drug:b", "drug:c", *(f"lab:{number}" for number in range(5))]
    vocabulary = Vocabulary(pl.DataFrame({"variable": names}), pl.DataFrame())
    counts = np.column_stack([rng.poisson(4, (500, 3)), np.outer(rng.random(500) < 0.5, [results] * 5)])
    stay, code = (np.repeat(index.ravel(), counts.ravel()) for index in np.indices(counts.shape))
    hours = 48 * rng.random(len(stay))
    order = np.lexsort((hours, stay))
    tokens = Tokens(500, stay[order], hours[order], code[order])
    evidence = Evidence.of(tokens, vocabulary, None)
    bags = Weighting.learn(evidence, tokens, vocabulary).bags(evidence, vocabulary).toarray()
    pearson = bags.var(axis=0) / bags.mean(axis=0)
    return pearson[3:].sum() / pearson[:3].min()


def test_five_signs_on_one_monitor_weigh_less_than_one_drug():
    assert five_tests_beside_a_drug(results=48) < 0.5


def test_five_tests_that_share_stays_but_not_hours_are_five_orders():
    assert five_tests_beside_a_drug(results=3) > 2.5


def test_a_test_that_was_learned_by_quintile_keeps_its_quintiles_where_a_site_gives_a_range():
    ids = [f"p{number}" for number in range(50)]
    table = visits(*((each, each, 0, 99, "icu", False) for each in ids))
    labs = pl.DataFrame({"patient_id": ids, "date": at(1), "test": "k", "value": np.arange(50.0)})
    bare, ranged = stays_of(visits=table, labs=labs), stays_of(visits=table, labs=labs.with_columns(high=9.0))
    vocabulary = Vocabulary.learn(all_events(bare), bare, 1)
    assert np.bincount(vocabulary.encode(all_events(ranged), 50).code).tolist() == [10] * 5
