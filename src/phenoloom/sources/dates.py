"""Times as people write them. A zone or offset is dropped, so that a time stays the one on the ward's clock."""

import re
from datetime import datetime

import polars as pl

from phenoloom.records.schema import DAY_ZERO, DAYS_PER_YEAR, TIME
from phenoloom.runtime.errors import InputError
from phenoloom.sources.cells import as_value, without
from phenoloom.sources.numbers import parse_numbers
from phenoloom.sources.spelling import Spelling

DAY = 86_400
SECONDS = {
    "seconds": 1,
    "minutes": 60,
    "hours": 3_600,
    "days": DAY,
    "weeks": 7 * DAY,
    "months": DAYS_PER_YEAR * DAY / 12,
    "years": DAYS_PER_YEAR * DAY,
}
PARTIAL = r"^(\d{4}([-/]\d{1,2})?|(\d{1,2}/|[A-Za-z]{3,9}[- ])\d{4})$"
_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +"

# The usual spellings, by their shape. Each is read in one pass, and only other cells meet the patterns below.
_QUICK = {"0000-00-00": "%Y-%m-%d"} | {
    f"0000-00-00{gap}{shape}": f"%Y-%m-%d{gap}{clock}"
    for gap in " T"
    for shape, clock in {
        "00:00": "%H:%M",
        "00:00:00": "%H:%M:%S",
        "00:00:00Z": "%H:%M:%SZ",
        "00:00:00.000": "%H:%M:%S%.3f",
        "00:00:00.000000": "%H:%M:%S%.6f",
    }.items()
}
_CLOCK = (
    r"(?:[t ,:_]+(?<hour>\d{1,2})[:.]?(?<minute>\d\d)(?:[:.]?(?<second>\d\d(?:[.,]\d+)?))? ?(?<half>[ap]m)?)?"
    r" ?(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?)?$"
)
_SHAPES = (
    r"^(?<year>\d{4})[-/.年] ?(?<month>\d{1,2})[-/.月] ?(?<day>\d{1,2})日?" + _CLOCK,
    r"^(?<first>\d{1,2})[-/.] ?(?<then>\d{1,2})[-/.] ?(?<year>\d{4})" + _CLOCK,
    r"^(?<year>\d{4})[-/ ](?<name>[a-z]{3,9})[-/ ](?<day>\d{1,2})" + _CLOCK,
    r"^(?:(?<month>\d{1,2})/|(?<name>[a-z]{3,9})[- ])(?<year>\d{4})$",
    r"^(?<year>(?:1[89]|2[0-3]|99)\d\d)(?<month>\d\d)(?<day>\d\d)(?:\.0)?" + _CLOCK,
    r"^(?<day>\d{1,2})(?:st|nd|rd|th)?[-/. ]*(?<name>[a-z]{3,9})[-/., ]*(?<year>\d{4})" + _CLOCK,
    r"^(?<name>[a-z]{3,9})[-. ]+(?<day>\d{1,2})(?:st|nd|rd|th)?[-, ]+(?<year>\d{4})" + _CLOCK,
    r"^(?<year>(?:1[89]|2[0-3])\d\d)(?:[-/](?<month>\d{1,2})|\.0)?$",
)
_SHORT_YEARS = (
    r"^(?<first>\d{1,2})[-/.](?<then>\d{1,2})[-/.](?<year>\d\d)" + _CLOCK,
    r"^(?<day>\d{1,2})[-/. ]?(?<name>[a-z]{3,9})[-/. ]?(?<year>\d\d)" + _CLOCK,
)
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, 9)
}
_PARTS = ("year", "month", "day", "first", "then", "name", "hour", "minute", "second", "half")
_EPOCHS = {"excel": datetime(1899, 12, 30), "sas": datetime(1960, 1, 1)}
_EXCEL_1990 = 32_874  # as a SAS date this is 2050, so a column that reaches it is Excel's


def parse_times(cells: pl.Series, spelling: Spelling, where: str, pattern: str | None = None) -> pl.Series:
    """Times, and null where a cell is none. A year or a month alone is its first day."""
    if cells.dtype == pl.Date:
        return cells.cast(TIME, strict=False)
    if cells.dtype == pl.Datetime:
        return cells.dt.replace_time_zone(None).cast(TIME, strict=False)
    if pattern:
        return _by_pattern(as_value(cells), pattern, spelling, where)
    times = _quickly(cells)
    if times.count() < cells.count():
        text = as_value(cells)
        distinct = text.filter(times.is_null()).drop_nulls().unique()
        if len(distinct):
            read = _read(distinct, spelling, where)
            times = times.fill_null(text.replace_strict(distinct, read, default=None))
    return times.alias(cells.name)


def _quickly(cells: pl.Series) -> pl.Series:
    """The cells that have one of the usual ISO shapes, if the first has."""
    first = cells[cells.is_not_null().arg_max() or 0] if cells.dtype == pl.String and len(cells) else None
    quick = _QUICK.get(re.sub(r"\d", "0", first or ""))
    if quick is None:
        return pl.repeat(None, len(cells), dtype=TIME, eager=True)
    times = cells.str.to_datetime(quick, time_unit="us", strict=False, cache=False).dt.replace_time_zone(None)
    return without(times, times < datetime(1000, 1, 1))  # %Y also takes the 03 of 03-04-05


def _by_pattern(text: pl.Series, pattern: str, spelling: Spelling, where: str) -> pl.Series:
    try:
        times = text.str.to_datetime(pattern, time_unit="us", strict=False).dt.replace_time_zone(None)
    except pl.exceptions.PolarsError:
        raise InputError(
            f'{where}: the format {pattern!r} is not valid. An example is "%d/%m/%Y %H:%M".'
        ) from None
    if not has_short_year(pattern) or not (latest := spelling.settings.latest_year):
        return times
    year = times.dt.year()
    return times.dt.offset_by((_in_century(year, latest) - year).cast(pl.String) + "y")


def has_short_year(pattern: str) -> bool:
    return bool(re.search("%[yDx]", pattern))


def _in_century(year: pl.Series, latest: int) -> pl.Series:
    """The year with the same last two digits, in the hundred years up to `latest`."""
    return latest - (latest - year % 100) % 100


def _read(distinct: pl.Series, spelling: Spelling, where: str) -> pl.Series:
    text = distinct.str.normalize("NFKC").str.to_lowercase().str.replace(_WEEKDAY, "")
    rest = pl.DataFrame({"text": text}).with_row_index()
    found = [pl.DataFrame(schema={"index": pl.UInt32, "text": pl.String, **dict.fromkeys(_PARTS, pl.String)})]
    latest = spelling.settings.latest_year
    for shape in (*_SHAPES, *(_SHORT_YEARS if latest else ())):
        fits = rest["text"].str.contains(shape)
        if fits.any():
            found.append(
                rest.filter(fits).with_columns(parts=pl.col("text").str.extract_groups(shape)).unnest("parts")
            )
            rest = rest.filter(~fits)
    parts = pl.concat([*found, rest], how="diagonal").sort("index")
    parts = parts.with_columns(
        pl.col(name).cast(pl.Int32, strict=False) for name in _PARTS if name not in ("name", "second", "half")
    )
    if latest:
        year = parts["year"]
        parts = parts.with_columns(
            year=_in_century(year, latest).zip_with((year < 100).fill_null(False), year)
        )
    day, month = ("first", "then") if _date_order(parts, spelling, where) == "dmy" else ("then", "first")
    named = pl.col("name").replace_strict(_MONTHS, default=0, return_dtype=pl.Int32)
    numbers = (
        "year",
        pl.coalesce("month", month, pl.when(pl.col("name").is_not_null()).then(named), 1),
        pl.coalesce("day", day, 1),
    )
    date = pl.concat_str(numbers, separator="-").str.to_datetime("%Y-%m-%d", time_unit="us", strict=False)
    hour = (
        pl.when(pl.col("half").is_null())
        .then("hour")
        .otherwise(pl.col("hour") % 12 + 12 * (pl.col("half") == "pm"))
    )
    minute, second = (
        pl.col("minute").fill_null(0),
        pl.col("second").str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0),
    )
    clock = 3_600 * hour.fill_null(0) + 60 * minute + second
    times = parts.select(
        pl.when(clock <= DAY, minute < 60, second < 61).then(date + _duration(clock))
    ).to_series()
    return _day_numbers(parts["text"], spelling, where).fill_null(times)


def _duration(seconds: pl.Expr) -> pl.Expr:
    return (seconds * 1e6).round().cast(pl.Int64, strict=False).cast(pl.Duration("us"))


def _date_order(parts: pl.DataFrame, spelling: Spelling, where: str) -> str | None:
    if spelling.settings.date_order:
        return spelling.settings.date_order
    first, then = parts["first"], parts["then"]
    for order, day, month in (("dmy", first, then), ("mdy", then, first)):
        if (day.is_between(13, 31) & month.is_between(1, 12)).any():
            spelling.shown.add(order)
    remedy = "Say which comes first, with --date-order dmy or --date-order mdy."
    if spelling.shown >= {"dmy", "mdy"}:
        raise InputError(f"{where}: some dates have the day first and others the month. {remedy}")
    shown = spelling.sole("dmy", "mdy")
    unclear = parts["text"].filter(first.is_between(1, 12) & then.is_between(1, 12) & (first != then))
    if shown is None and len(unclear):
        spelling.doubt = (
            f"{where}: dates such as {unclear.sort()[0]} are ambiguous, as no row shows whether the day or the "
            f"month comes first. {remedy}"
        )
    return shown


def _day_numbers(text: pl.Series, spelling: Spelling, where: str) -> pl.Series:
    """Dates that a spreadsheet or SAS left as counts of days."""
    days = (
        without(text, ~text.str.contains(r"^-?\d{1,5}([.,]\d+)?$"))
        .str.replace(",", ".")
        .cast(pl.Float64, strict=False)
    )
    origin: str | None = spelling.settings.day_numbers
    if origin is None and (days >= _EXCEL_1990).any():
        spelling.shown.add("excel")
    if origin is None and (days >= 10_000).any():  # smaller numbers alone are years, or no dates at all
        origin = spelling.sole("excel")
        if origin is None:
            largest = days.drop_nulls().sort()[-1]
            spelling.doubt = (
                f"{where}: dates such as {largest:.0f} are counts of days. Say from when, with --day-numbers "
                'excel or --day-numbers sas; or, if from each patient\'s day 0, with unit = "days" in dataset.toml.'
            )
    if origin is None:
        return days.clear(len(days)).cast(TIME)
    days = without(days, days < 1) if origin == "excel" else days
    return pl.select(_EPOCHS[origin] + _duration((pl.lit(days) * DAY).round())).to_series()


def parse_elapsed(cells: pl.Series, unit: str, spelling: Spelling, where: str) -> pl.Series:
    """Times that count from each patient's day 0: a number of units, or hours and minutes as 47:30."""
    seconds = parse_numbers(cells, spelling, where) * SECONDS[unit]
    if cells.dtype == pl.String and seconds.count() < cells.count():
        text = as_value(cells)
        distinct = text.filter(seconds.is_null()).drop_nulls().unique()
        clock = distinct.str.extract_groups(r"^(\d+):([0-5]\d)(?::([0-5]\d))?$").struct.unnest()
        hours, minutes, rest = clock.cast(pl.Float64, strict=False)
        read = 3_600 * hours + 60 * minutes + rest.fill_null(0)
        seconds = seconds.fill_null(
            text.replace_strict(distinct, read, default=None, return_dtype=pl.Float64)
        )
    seconds = without(seconds, seconds.abs() > 250 * SECONDS["years"])
    return pl.select(DAY_ZERO + _duration(pl.lit(seconds))).to_series().alias(cells.name)
