"""Dates, numbers and codes read back as what was written, however they were spelled."""

from datetime import datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phenoloom.runtime.errors import InputError
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources import plain
from phenoloom.sources.dates import parse_elapsed, parse_times
from phenoloom.sources.numbers import parse_numbers
from phenoloom.sources.spelling import Spelling
from tests.extracts import cells, read_with

MOMENTS = st.datetimes(datetime(1850, 1, 1), datetime(2300, 1, 1)).map(lambda t: t.replace(microsecond=0))
DAYS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d %b %Y",
    "%d%b%Y",
    "%B %d, %Y",
    "%Y%m%d",
    "%A, %d %B %Y",
    "%d. %m. %Y",
    "%Y-%b-%d",
    "%Y年%m月%d日",
]
CLOCKS = [
    " %H:%M:%S",
    "T%H:%M:%S",
    "T%H:%M:%SZ",
    "T%H:%M:%S.000-05:00",
    " %I:%M:%S %p",
    ":%H:%M:%S",
    " %I.%M.%S.000000 %p",
]


def parsed(parse, texts, **options):
    spelling = Spelling(ReadSettings(**options))
    return parse(pl.Series(texts, dtype=pl.String), spelling, "here").to_list(), spelling.doubt


@given(st.lists(MOMENTS, max_size=5), st.sampled_from(DAYS), st.sampled_from(["", *CLOCKS]))
def test_dates_read_back_in_every_spelling(moments, day, clock):
    moments = [t if clock else datetime(t.year, t.month, t.day) for t in (*moments, datetime(2020, 1, 31))]
    assert parsed(parse_times, [t.strftime(day + clock) for t in moments]) == (moments, None)


@given(st.lists(st.text("0123456789-/.:, T+Zjanm٣", max_size=22), max_size=20))
def test_any_text_is_a_time_or_null_and_a_number_or_null(texts):
    assert len(parsed(parse_times, texts, date_order="dmy")[0]) == len(texts)
    assert len(parsed(parse_numbers, texts)[0]) == len(texts)
    assert len(parse_elapsed(pl.Series(texts, dtype=pl.String), "days", Spelling(ReadSettings()), "")) == len(
        texts
    )


@pytest.mark.parametrize(
    "text", ["2020-02-30", "13/13/2020", "03-04-05", "2020-01-01 25:00", "1 Foo 2020", "12"]
)
def test_what_is_no_date_is_not_read_as_one(text):
    assert parsed(parse_times, [text]) == ([None], None)


def test_day_counts_are_excels_only_where_they_cannot_be_sas():
    assert parsed(parse_times, ["43831.5", "18264"]) == (
        [datetime(2020, 1, 1, 12), datetime(1950, 1, 1)],
        None,
    )
    assert "--day-numbers" in parsed(parse_times, ["21915"])[1]
    assert parsed(parse_times, ["21915"], day_numbers="sas") == ([datetime(2020, 1, 1)], None)


@given(
    st.lists(st.integers(-(10**9), 10**9), max_size=5),
    st.sampled_from([",.", ".,", "\xa0,", "'.", "_.", "_,"]),
)
def test_numbers_read_back_in_every_spelling(thousandths, marks):
    values = [0.5, *(n / 1000 for n in thousandths)]
    texts = [f"{value:,.3f}".translate(str.maketrans(",.", marks)).replace("_", "") for value in values]
    assert parsed(parse_numbers, texts) == (values, None)


def events(column, values):
    return {
        "labs": pl.DataFrame(
            {"patient_id": "A", "date": "2020-01-01", "test": "t", "value": "1", column: values}
        )
    }


def test_an_ambiguous_column_names_the_setting_that_settles_it():
    with pytest.raises(InputError, match=r"column date.*03/04/2020.*--date-order"):
        read_with(events("date", ["03/04/2020", "05/06/2020"]))
    with pytest.raises(InputError, match="some dates have the day first"):
        read_with(events("date", ["13/04/2020", "04/13/2020"]))
    with pytest.raises(InputError, match=r"column value.*1,234.*--decimal"):
        read_with(events("value", ["1,234", "7"]))
    assert cells(read_with(events("date", ["03/04/2020"]), date_order="dmy"), "labs", "time") == [
        datetime(2020, 4, 3)
    ]
    assert cells(read_with(events("value", ["1,234"]), decimal="point"), "labs", "value") == [1234]


def test_the_last_batch_can_settle_the_first(monkeypatch):
    monkeypatch.setattr(plain, "BATCH_ROWS", 1)
    assert cells(read_with(events("date", ["03/04/2020", "13/04/2020"])), "labs", "time")[0] == datetime(
        2020, 4, 3
    )
    assert cells(read_with(events("value", ["1,234", "2,5"])), "labs", "value") == [1.234, 2.5]


ICD9 = st.from_regex(r"([0-9]{3}|V[0-9]{2})(\.[0-9]{1,2})?", fullmatch=True).map(
    lambda code: ("ICD9CM", code)
)
ICD10 = st.from_regex(r"[A-Z][0-9]{2}(\.[0-9A-Z]{1,4})?", fullmatch=True).map(lambda code: ("ICD10CM", code))


@settings(max_examples=10)
@given(st.lists(ICD9 | ICD10, min_size=5, max_size=25))
def test_a_code_is_the_same_with_or_without_dots_case_and_padding(codes):
    spellings = [str, str.lower, " {} ".format, lambda code: code.replace(".", "")]
    rows = [(f"{n:02}", system, spell(code)) for n, (system, code) in enumerate(codes) for spell in spellings]
    records = read_with({"diagnoses": pl.DataFrame(rows, ["patient_id", "system", "code"], orient="row")})
    expected = [(system, code.replace(".", "")) for system, code in codes for _ in spellings]
    assert cells(records, "diagnoses", "system", "code") == expected


def test_a_two_digit_year_needs_its_century():
    with pytest.raises(InputError, match=r"--latest-year.*1/13/20"):
        read_with(events("date", ["1/13/20"]))
    assert parsed(parse_times, ["1/13/24 8:05", "2/3/25", "01-JAN-50", "5jan04"], latest_year=2024) == (
        [datetime(2024, 1, 13, 8, 5), datetime(1925, 2, 3), datetime(1950, 1, 1), datetime(2004, 1, 5)],
        None,
    )
