"""A page as one HTML file that works offline, and its figures as SVG."""

import re
from dataclasses import asdict
from functools import cache
from typing import Any, NamedTuple

import jinja2
import polars as pl
import vl_convert

from phenoloom.report.charts.spec import CONFIG, Chart
from phenoloom.report.page import Catalogue, Figure, Page
from phenoloom.report.wording import DASH, figure
from phenoloom.runtime.progress import track

# A longer table shows this many rows, and points to its CSV file.
TABLE_ROWS = 300
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class Rendered(NamedTuple):
    html: str
    figures: dict[str, str]


def svg(chart: Chart) -> str:
    drawn = vl_convert.vegalite_to_svg({**chart, "config": CONFIG}, allowed_base_urls=[])
    return _NOT_IN_XML.sub(" ", drawn)


def render(page: Page) -> Rendered:
    sections = [section for section in page.sections if section is not None]
    figures = [block for section in sections for block in section.blocks if isinstance(block, Figure)]
    drawn = {
        each.name: _with_own_ids(svg(each.chart), each.name) for each in track(figures, "Drawing figures")
    }
    html = _template().render(page=page, sections=sections, figures=drawn, table_rows=TABLE_ROWS)
    return Rendered(html, drawn)


def _with_own_ids(drawn: str, name: str) -> str:
    """Vega's ids of clip paths and gradients depend on what it drew before, and may clash on one page."""
    numbers: dict[str, int] = {}
    return re.sub(
        r'(id="|="url\(#)(clip\d+|gradient_\d+)',
        lambda found: f"{found[1]}{name}-{numbers.setdefault(found[2], len(numbers))}",
        drawn,
    )


def _cells(rows: pl.DataFrame) -> list[list[str]]:
    def text(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return value if isinstance(value, str) else figure(value)

    return [[text(value) for value in row] for row in rows.head(TABLE_ROWS).iter_rows()]


def _entries(catalogue: Catalogue) -> list[dict[str, Any]]:
    return [asdict(entry) for entry in catalogue.entries]


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("phenoloom.report", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["dash"] = DASH
    environment.filters |= {
        "cells": _cells,
        "entries": _entries,
        "kind": lambda block: type(block).__name__,
    }
    return environment.get_template("page.html")
