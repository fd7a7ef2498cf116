from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import phenoloom as ph
from phenoloom.cohorts.care import care_days, described
from phenoloom.cohorts.incident import at_leads
from phenoloom.cohorts.windows import Windows
from phenoloom.features.plausible import Bounds
from phenoloom.features.timelines import TimelineReader, read_timelines
from phenoloom.features.windows import VARIABLES, WindowFeatures, dense
from phenoloom.settings.terms import TextSettings
from phenoloom.text.terms import TermSource
from phenoloom.vocab.grouping import Grouping

DAYS = 100
FEATURES = WindowFeatures(
    pl.DataFrame(
        [
            {"variable": "local:x", "kind": "diagnosis"},
            {"variable": "drug:metformin", "kind": "drug"},
            {"variable": "lab:score", "kind": "lab", "mean": 1.0},
            {"variable": "term:gout", "kind": "term", "cluster": "cluster:1"},
            {"variable": "term:fever", "kind": "term", "cluster": "cluster:1"},
            {"variable": "relative_immediate:gout", "kind": "relative"},
            {"variable": "cluster:1", "kind": "cluster"},
        ],
        VARIABLES,
    ).with_columns(label="variable"),
    DAYS,
)
TEXTS = ["Has gout.", "Fever two months ago.", "Mother had gout.", "No fever. Gout a year ago."]


def day(number):
    return date(2020, 1, 1) + timedelta(days=number)


def features_at(cutoff, events, later=()):
    """The features of the window that ends on `cutoff`, with its `encounters` and `notes`. Events are (day, what)."""
    tables = {"diagnoses": [], "medications": [], "labs": [], "notes": []}
    for number, what in [(-900, "x"), (-900, "metformin"), (-900, 1), (-900, TEXTS[0]), *events]:
        table, cells = (
            ("labs", {"test": "score", "value": what}) if isinstance(what, int)
            else ("diagnoses", {"code": what, "system": "local"}) if what == "x"
            else ("medications", {"drug": what}) if what == "metformin"
            else ("notes", {"text": what})
        )  # fmt: skip
        tables[table].append({"patient_id": "p", "date": day(number), **cells})
    records = ph.read({name: pl.DataFrame(rows) for name, rows in tables.items()})
    terms = TermSource.of("notes", TextSettings(lexicon=("gout", "fever")))
    dates = pl.DataFrame({"date": [day(cutoff), *map(day, later)]}).with_columns(
        key=records.patients["key"].first()
    )
    [shard] = records.shards()
    rows = described(shard.patients, care_days(shard), at_leads(dates.cast({"key": pl.UInt64}), [0]), DAYS)
    with read_timelines(records, TimelineReader(Grouping("none"), Bounds({}), {}, terms)) as timelines:
        values = dense(FEATURES.of_rows(shard, rows, timelines))[0]
    found = {
        name: value for name, value in zip(FEATURES.columns["label"], values, strict=True) if value == value
    }
    return found | rows.select("encounters", "notes").row(0, named=True)


def test_features_count_distinct_days_in_the_window():
    events = [
        *[(-100, "x"), (-99, "x"), (-5, "x"), (-5, "x"), (0, "x"), (1, "x")],
        *[(-50, 4), (-40, 8), (-30, 0)],
        *[(-60, "Has gout. Fever."), (-20, TEXTS[0]), (-10, TEXTS[2]), (-3, TEXTS[3])],
    ]
    assert features_at(0, events) == pytest.approx(
        {
            "local:x": 3,
            "lab:score (days tested)": 3,
            **{
                "lab:score (lowest)": 0,
                "lab:score (highest)": 8,
                "lab:score (mean)": 4,
                "lab:score (last)": 0,
            },
            **{"term:gout": 2, "term:fever": 1, "cluster:1": 2, "relative_immediate:gout": 1},
            **{"encounters": 10, "notes": True},
        }
    )


def test_a_term_counts_when_it_happened_but_only_once_its_note_is_written():
    assert "term:fever" not in features_at(0, [(10, TEXTS[1])])
    assert features_at(10, [(10, TEXTS[1])])["term:fever"] == 1
    assert "term:fever" not in features_at(70, [(10, TEXTS[1])])


def events(first, last):
    what = st.sampled_from(["x", "metformin", 0, 7, *TEXTS])
    return st.lists(st.tuples(st.integers(first, last), what), max_size=12)


@settings(max_examples=15)
@given(events(-130, 0), events(1, 3), events(1, 400))
def test_no_event_after_the_cutoff_changes_a_feature(before, just_after, after):
    assert features_at(0, before + just_after + after, later=[3, 400]) == features_at(0, before)


numbers = st.integers(-20, 20)


@given(
    st.lists(st.tuples(st.integers(0, 3), numbers), max_size=8),
    st.lists(st.tuples(st.integers(0, 4), numbers, numbers), max_size=20),
    st.integers(1, 15),
)
def test_windows_agree_with_a_naive_filter(rows, happened, days):
    frame = pl.DataFrame(rows, {"key": pl.UInt64, "date": pl.Int32}, orient="row").cast({"date": pl.Date})
    windows = Windows.of(frame, days)
    key, on, known = np.array(happened, int).reshape(-1, 3).T
    event, window = windows.holding(key.astype(np.uint64), on, known)
    for (patient, end), own in zip(rows, windows.of_row, strict=True):
        inside = (key == patient) & (on > end - days) & (on <= end) & (known <= end)
        assert event[window == own].tolist() == np.flatnonzero(inside).tolist()
