"""What all charts share: the look, and how a table's columns become a chart's data."""

from typing import Any

import polars as pl

type Chart = dict[str, Any]

WIDTH = 520
INK, MUTED, GRID = "#1f2933", "#616e7c", "#e9edf1"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444", "#999933"]
DASHES = [[1, 0], [7, 3], [2, 2], [9, 3, 2, 3]]

CONFIG = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "background": "white",
    "view": {"stroke": None},
    "mark": {"color": COLOURS[0]},
    "range": {"category": COLOURS},
    "axis": {
        "labelFontSize": 12,
        "labelColor": INK,
        "labelLimit": 320,
        "labelPadding": 4,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "titleColor": MUTED,
        "gridColor": GRID,
        "domainColor": MUTED,
        "tickColor": MUTED,
    },
    "axisQuantitative": {"tickCount": 6},
    "legend": {
        "symbolOpacity": 1,
        "labelFontSize": 12,
        "labelLimit": 300,
        "titleFontWeight": "normal",
        "titleColor": MUTED,
    },
    "header": {"labelFontSize": 12, "labelFontWeight": "bold", "labelAnchor": "start", "labelLimit": 420},
}


def data(table: pl.DataFrame, **columns: str | None) -> Chart:
    """Only the named columns, under our own field names, which need no escaping."""
    chosen = table.select(pl.col(column).alias(name) for name, column in columns.items() if column)
    return {"values": chosen.to_dicts()}


def number(field: str, title: str | None, format: str | None = None, **scale: Any) -> Chart:
    """A numeric channel. `format` is d3's, such as ".0%"; `scale` is Vega-Lite's, such as type="log"."""
    axis = {"format": format or ",.4~r"}
    return {"field": field, "type": "quantitative", "title": title, "scale": scale, "axis": axis}


def category(field: str, title: str | None = None, **more: Any) -> Chart:
    """A channel of names, in the table's order."""
    return {"field": field, "type": "nominal", "title": title, "sort": None, **more}


def levels(table: pl.DataFrame, column: str) -> list[Any]:
    return table[column].unique(maintain_order=True).to_list()


def colour(table: pl.DataFrame, series: str | None) -> Chart:
    """The encoding that gives each series a colour, in the table's order."""
    return {"color": category("series", scale={"domain": levels(table, series)})} if series else {}


def rule(channel: str, value: float) -> Chart:
    """A dashed line of reference."""
    return {
        "mark": {"type": "rule", "color": MUTED, "strokeDash": [4, 3], "aria": False},
        "encoding": {channel: {"datum": value}},
    }


def assemble(
    values: Chart, layers: list[Chart], panels: bool = False, columns: int = 2, **size: Any
) -> Chart:
    """Layers over one table, repeated for each value of its `panel` field where `panels` is set."""
    if not panels:
        return {"data": values, "layer": layers, **size}
    order = list(dict.fromkeys(row["panel"] for row in values["values"]))
    return {
        "data": values,
        "facet": {"field": "panel", "type": "nominal", "title": None, "sort": order},
        "columns": columns,
        "spec": {"layer": layers, **size},
    }


def stacked(*charts: Chart) -> Chart:
    return {"vconcat": list(charts), "resolve": {"scale": {"color": "independent"}}}


def side_by_side(*charts: Chart) -> Chart:
    return {"hconcat": list(charts), "resolve": {"scale": {"color": "independent"}}}
