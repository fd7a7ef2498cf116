from xml.etree import ElementTree

import polars as pl
import pytest

from phenoloom.report.charts.categories import bars, heatmap, intervals
from phenoloom.report.charts.curves import lines, points
from phenoloom.report.page import Catalogue, Entry, Figure, Finding, Page, Section, Table
from phenoloom.report.render import render
from tests.browser import chromium, opened

AWKWARD = [
    "<b>x</b>",
    "=1+1",
    "血糖",
    "Sodium [Moles/volume]",
    "</script><i>y</i>",
    "a.b 'c' \"d\" \\",
    "{{ 7*7 }}",
]
TABLE = pl.DataFrame({"name": AWKWARD, "value": [3.0, 20, 100, 1, 5, 7, 9]}).with_columns(
    low=pl.col("value") / 2, high=pl.col("value") * 2
)


@pytest.fixture(scope="module")
def rendered():
    charts = {
        "bars": bars(TABLE, "name", "value", AWKWARD[0], series="name", stack=True),
        "panels": bars(TABLE, "name", "value", "Value", panel="name"),
        "intervals": intervals(TABLE, "name", "value", "Value", reference=1, log=True),
        "heatmap": heatmap(TABLE, "name", "name", "value", "Value"),
        "lines": lines(TABLE, "low", "value", "Low", "Value", series="name", band=("low", "high")),
        "points": points(TABLE, "low", "value", "Low", "Value", label="name", series="name"),
    }
    entries = [
        Entry(f"Card {n}", bars=[(AWKWARD[n % 7], 1.0, "1×"), (f"only{n}x", -1.0, "")]) for n in range(2000)
    ]
    blocks = [
        *(Figure(name, name, chart, AWKWARD[0]) for name, chart in charts.items()),
        Table("Long", pl.concat([TABLE] * 2)),
        Catalogue(entries, AWKWARD[4]),
    ]
    return render(Page(AWKWARD[0], [Finding(text) for text in AWKWARD], [Section(AWKWARD[4], blocks)]))


@pytest.fixture(scope="module")
def page(rendered, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    path.write_text(rendered.html, encoding="utf-8")
    with chromium() as browser, opened(browser, path) as page:
        yield page


def test_each_figure_is_an_svg_file_that_shows_names_as_typed(rendered):
    for name, drawn in rendered.figures.items():
        assert set(AWKWARD) <= set(ElementTree.fromstring(drawn).itertext()), name


def test_users_text_stays_text(page):
    assert page.locator("#findings li").all_inner_texts() == AWKWARD
    assert page.locator("b, i:text('y')").count() == 0


def test_a_table_sorts_by_number_and_is_searched(page):
    page.click("th:has-text('value') button")
    assert page.locator("tbody tr td:nth-child(2)").all_inner_texts()[::2][-3:] == ["9.00", "20.0", "100"]
    page.fill(".filter", "sodium")
    assert page.locator("tbody tr:visible").count() == 2


def test_a_large_catalogue_draws_few_cards_and_searches_all(page):
    assert page.locator(".card").count() < 50
    page.fill(".catalogue input", "only1999x")
    assert page.locator(".card h3").all_inner_texts() == ["Card 1999"]


def test_a_mark_has_a_tooltip(page):
    page.locator(".chart .role-mark > [aria-label*='血糖']").first.hover()
    assert "100" in page.inner_text("#tooltip")
