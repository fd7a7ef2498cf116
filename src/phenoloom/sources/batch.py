"""One batch on its way from cells as typed to the store's types, with what is wrong in each row."""

from collections import Counter
from datetime import datetime

import polars as pl

from phenoloom.records.follow_up import OPEN_YEAR
from phenoloom.records.schema import TIME
from phenoloom.runtime.errors import InputError
from phenoloom.sources import limits
from phenoloom.sources.cells import as_text, as_value, as_word, without
from phenoloom.sources.dates import PARTIAL, has_short_year, parse_elapsed, parse_times
from phenoloom.sources.feed import FILE, NOTICE, OMIT, REJECT, ROW, SEMICOLONS, Feed
from phenoloom.sources.numbers import parse_numbers
from phenoloom.sources.spelling import Spelling

_EARLIEST, _OPEN = datetime(1700, 1, 1), datetime(OPEN_YEAR, 1, 1)
# What Excel and SQL Server store for "no date".
_ZERO_DATES = pl.Series([datetime(1899, 12, 30), datetime(1899, 12, 31), datetime(1900, 1, 1)]).implode()
_NO_DATE = r"^(0000-00-00|None$|-$)"  # as MySQL, Python and people write it
_SHORT_YEAR = r"^\d{1,2}([-/.]\d{1,2}[-/.]|[-/. ]?[A-Za-z]{3,9}[-/. ]?)\d\d($|[ :])"


def _may_be_partial(cells: pl.Series) -> bool:
    return (cells.str.len_bytes() < 8).any() or (cells >= "A").any()


class Batch:
    """A row is left out once, for the first reason found. A column that the rows lack reads as null."""

    def __init__(self, feed: Feed, rows: pl.DataFrame, spelling: Spelling) -> None:
        self.feed, self.rows, self.spelling = feed, rows, spelling
        spelling.semicolons |= self.has(SEMICOLONS)
        self.kept = pl.repeat(True, rows.height, eager=True)
        self.rejected: Counter[str] = Counter()
        self.omitted: Counter[str] = Counter()
        self.examples: dict[str, str] = {}  # by reason: where it first applies, for a message
        self._notices: list[tuple[str, pl.Series]] = []
        for reason, marked in self._reasons(REJECT):
            self.reject(marked, reason)
        for reason, marked in self._reasons(OMIT):
            self.omit(marked, reason)
        self._notices += self._reasons(NOTICE)

    def _reasons(self, column: str) -> list[tuple[str, pl.Series]]:
        if not self.has(column):
            return []
        reasons = self.rows[column].drop_nulls().unique().sort()
        return [(reason, self.rows[column].eq_missing(reason)) for reason in reasons]

    def has(self, column: str) -> bool:
        return column in self.rows.columns

    def cells(self, column: str) -> pl.Series:
        if self.has(column):
            return self.rows[column]
        return pl.repeat(None, self.rows.height, dtype=pl.String, eager=True).alias(column)

    def where(self, column: str | None, row: int | None = None) -> str:
        """The file and column, and for one row also its number and the cell."""
        single = row is not None
        parts = [self.rows[FILE][row or 0] if single and self.has(FILE) else self.feed.name]
        if single and self.has(ROW):
            parts.append(f"row {self.rows[ROW][row or 0]}")
        if column:
            cell = f" ({as_text(self.cells(column)[row or 0 :][:1])[0] or ''!r:.60})" if single else ""
            parts.append(f"column {self.feed.origins.get(column, column)}{cell}")
        return ", ".join(parts)

    def reject(self, faulty: pl.Series, reason: str, column: str | None = None) -> None:
        faulty = faulty.fill_null(False) & self.kept
        if faulty.any():
            self.rejected[reason] += int(faulty.sum())
            self.examples.setdefault(reason, self.where(column, faulty.arg_max()))
            self.kept &= ~faulty

    def omit(self, unwanted: pl.Series, reason: str) -> None:
        unwanted = unwanted.fill_null(False) & self.kept
        self.omitted[reason] += int(unwanted.sum())
        self.kept &= ~unwanted

    def notice(self, marked: pl.Series, reason: str) -> None:
        self._notices.append((reason, marked))

    def noticed(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for reason, marked in self._notices:
            counts[reason] += int((marked & self.kept).sum())
        return counts

    def within(self, text: pl.Series, limit: int = limits.NAME_CHARACTERS) -> pl.Series:
        if (text.str.len_bytes() > limit).any() and (long := text.str.len_chars() > limit).any():
            raise InputError(
                f"{self.where(text.name, long.arg_max())} is longer than the limit of {limit:,} characters. "
                "Shorten or split it, or look for a quotation mark that is never closed."
            )
        return text

    def value(self, column: str) -> pl.Series:
        if not self.has(column):
            return self.cells(column)
        cells = self.rows[column]
        if (
            cells.dtype == pl.String and len(cells) and cells.eq_missing(cells[0]).all()
        ):  # as a system often is
            return self.within(as_value(cells[:1])).new_from_index(0, len(cells))
        return self.within(as_value(cells))

    def word(self, column: str) -> pl.Series:
        return self.within(as_word(self.rows[column])) if self.has(column) else self.cells(column)

    def numbers(self, cells: pl.Series) -> pl.Series:
        return parse_numbers(cells, self.spelling, self.where(cells.name))

    def _times(self, column: str) -> pl.Series:
        if not self.has(column):
            return pl.repeat(None, self.rows.height, dtype=TIME, eager=True)
        cells, where = self.rows[column], self.where(column)
        if unit := self.feed.units.get(column):
            times = parse_elapsed(cells, unit, self.spelling, where)
        else:
            pattern = self.feed.formats.get(column)
            if (
                column == "birth_date"
                and has_short_year(pattern or "")
                and not self.spelling.settings.latest_year
            ):
                raise InputError(
                    f"{where} has two-digit years. Say which century they mean, with --latest-year."
                )
            times = parse_times(cells, self.spelling, where, pattern)
            if cells.dtype == pl.String and _may_be_partial(cells):
                self.notice(
                    cells.str.contains(PARTIAL), f"{column} gives only a year or month: read as its first day"
                )
        if times.count() < cells.count():
            text = as_value(cells)
            unread = times.is_null() & ~text.str.contains(_NO_DATE)
            if not (unit or self.spelling.settings.latest_year):
                reason = f"{column} has a two-digit year, which needs --latest-year"
                self.reject(unread & text.str.contains(_SHORT_YEAR), reason, column)
            self.reject(unread, f"{column} is not a valid {'number' if unit else 'date'}", column)
        return times

    def times(self, column: str) -> pl.Series:
        """When something happened."""
        times = self._times(column)
        self.reject(~times.is_between(_EARLIEST, _OPEN, "left"), f"{column} is a placeholder date", column)
        return times

    def ends(self, column: str, *, keep_open: bool = False) -> pl.Series:
        """When something ended, where a placeholder date says that it has not."""
        times = self._times(column)
        unset = (times < _EARLIEST) | times.is_in(_ZERO_DATES)
        self.notice(unset, f"{column} is a placeholder date: read as missing")
        self.notice(times >= _OPEN, f"{column} is open-ended")
        return without(times, unset if keep_open else unset | (times >= _OPEN))
