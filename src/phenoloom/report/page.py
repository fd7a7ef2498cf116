"""What a report is made of. Every string is plain text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import polars as pl

from phenoloom.report.charts.spec import Chart


class Finding(NamedTuple):
    """One or two plain sentences. `good` and `caution` say how far a result can be trusted."""

    text: str
    tone: Literal["plain", "good", "caution"] = "plain"


@dataclass(frozen=True)
class Figure:
    name: str  # of its file under figures/
    title: str
    chart: Chart
    caption: str  # how to read it


@dataclass(frozen=True)
class Table:
    """Column names are shown as they are, so give them as headings. A null shows as a dash."""

    title: str
    rows: pl.DataFrame
    caption: str = ""
    file: str | None = None  # the result's table that holds it in full
    folded: bool = False


@dataclass(frozen=True)
class Entry:
    title: str
    note: str = ""
    # Each bar is a label, a signed length, and the text at its end, such as "3.2×" or "+14 mg/dL".
    bars: Sequence[tuple[str, float, str]] = ()
    words: Sequence[str] = ()
    # Bins as (from, to, count), and what they are bins of.
    histogram: Sequence[tuple[float, float, int]] = ()
    histogram_title: str = ""
    flags: Sequence[str] = ()  # short cautions, such as "Not stable"


@dataclass(frozen=True)
class Catalogue:
    """Searchable cards. Only those in view are drawn, so thousands stay quick."""

    entries: Sequence[Entry]
    caption: str


@dataclass(frozen=True)
class Link:
    """Another report, with its leading findings."""

    title: str
    path: str
    findings: Sequence[Finding]


# A string is a paragraph.
type Block = str | Finding | Figure | Table | Catalogue | Link


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    """The cohort, the cautions and the settings are added to every page alike."""

    title: str
    findings: Sequence[Finding]
    sections: Sequence[Section | None]  # None is a part that was left out
    methods: Sequence[str] = ()  # paragraphs for a paper, with this run's numbers
    references: Sequence[str] = ()
    about: Mapping[str, str] = field(default_factory=dict)
