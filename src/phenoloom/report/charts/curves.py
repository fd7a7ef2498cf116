"""Charts of one number against another."""

from typing import Any

import polars as pl

from phenoloom.report.charts.spec import (
    DASHES,
    INK,
    MUTED,
    WIDTH,
    Chart,
    assemble,
    category,
    colour,
    data,
    levels,
    number,
    rule,
)


def lines(
    table: pl.DataFrame,
    x: str,
    y: str,
    x_title: str,
    y_title: str,
    *,
    series: str | None = None,
    band: tuple[str, str] | None = None,
    panel: str | None = None,
    reference: float | None = None,
    diagonal: bool = False,
    steps: bool = False,
    x_format: str | None = None,
    y_format: str | None = None,
    x_scale: dict[str, Any] | None = None,
    y_scale: dict[str, Any] | None = None,
) -> Chart:
    """Lines through the table's points. `band` names an interval's columns; `diagonal` draws y = x."""
    table = table.drop_nulls([x, y]).with_row_index("_order")
    low, high = band or (None, None)
    across = number("x", x_title, x_format, **{"zero": diagonal, **(x_scale or {})})
    if table.schema[x].is_integer():
        across["axis"]["tickMinStep"] = 1
    up = number("y", y_title, y_format, **{"zero": diagonal, **(y_scale or {})})
    encoding = {"x": across, "y": up, **colour(table, series)}
    shape = {"interpolate": "step-after" if steps else "linear", "clip": True, "aria": False}
    line = {**encoding, "order": {"field": "order", "type": "quantitative"}}
    if series:  # Dashes keep the series apart in black and white.
        line["strokeDash"] = category("series", scale={"domain": levels(table, series), "range": DASHES})
    layers: list[Chart] = [{"mark": {"type": "line", "strokeWidth": 2, **shape}, "encoding": line}]
    if table.height <= 400:
        mark = {"type": "point", "filled": True, "size": 22, "opacity": 1}
        layers.append({"mark": mark, "encoding": encoding})
    if band:
        area = {**encoding, "y": {**up, "field": "low"}, "y2": {"field": "high"}}
        layers.insert(0, {"mark": {"type": "area", "opacity": 0.14, **shape}, "encoding": area})
    if reference is not None:
        layers.insert(0, rule("y", reference))
    if diagonal:
        layers.insert(0, _diagonal(table.select(pl.max_horizontal(x, y).max()).item() or 1))
    values = data(table, x=x, y=y, low=low, high=high, series=series, panel=panel, order="_order")
    width, height = (210, 130) if panel else (300, 300) if diagonal else (WIDTH, 280)
    return assemble(values, layers, panel is not None, columns=3, width=width, height=height)


def _diagonal(top: float) -> Chart:
    ends = {"x": {"datum": 0}, "y": {"datum": 0}, "x2": {"datum": top}, "y2": {"datum": top}}
    mark = {"type": "rule", "color": MUTED, "strokeDash": [4, 3], "aria": False}
    return {"data": {"values": [{}]}, "mark": mark, "encoding": ends}


def survival_curves(table: pl.DataFrame, series: str, x_title: str) -> Chart:
    """Kaplan-Meier curves (years, survival, low, high) over a strip of the numbers `at_risk`."""
    axis: Chart = {"domain": [0, table["years"].max()], "nice": False}
    curves = lines(
        table, "years", "survival", x_title, "Still alive",
        series=series, band=("low", "high"), y_format=".0%", x_scale=axis, y_scale={"domain": [0, 1]},
    )  # fmt: skip
    # Figures closer than a twelfth of the axis would overprint.
    gap = table.select(pl.col("years").max()).item() / 12
    spaced, last = [], dict[Any, float]()
    for name, years, at_risk in table.select(series, "years", "at_risk").iter_rows():
        spaced.append(at_risk is not None and years - last.get(name, -gap) >= gap)
        if spaced[-1]:
            last[name] = years
    strip = {
        "data": data(table.filter(pl.Series(spaced)), x="years", series=series, at_risk="at_risk"),
        "title": {"text": "Number at risk", "anchor": "start", "fontSize": 12, "color": MUTED},
        "mark": {"type": "text", "fontSize": 11, "color": INK, "aria": False},
        "encoding": {
            "x": {**number("x", None, **axis), "axis": None},
            "y": category(
                "series", axis={"ticks": False, "domain": False, "labelPadding": 20, "labelLimit": 150}
            ),
            "text": {"field": "at_risk", "type": "quantitative", "format": ","},
        },
        "width": WIDTH,
        "height": {"step": 18},
    }
    return {"vconcat": [curves, strip]}


def points(
    table: pl.DataFrame,
    x: str,
    y: str,
    x_title: str | None,
    y_title: str | None,
    *,
    label: str,
    series: str | None = None,
    panel: str | None = None,
    diagonal: bool = False,
) -> Chart:
    """A dot for each variable, never for each patient. An axis without a title is left out."""
    encoding: Chart = {"tooltip": category("label", "Name"), **colour(table, series)}
    if series:
        encoding["shape"] = category("series", scale={"domain": levels(table, series), "range": _SHAPES})
    for channel, title in (("x", x_title), ("y", y_title)):
        encoding[channel] = number(channel, title, zero=diagonal) | ({} if title else {"axis": None})
    layers: list[Chart] = [{"mark": {"type": "point", "filled": True, "size": 48}, "encoding": encoding}]
    if diagonal:
        layers.insert(0, _diagonal(table.select(pl.max_horizontal(x, y).max()).item() or 1))
    values = data(table, x=x, y=y, label=label, series=series, panel=panel)
    side = 300 if panel else 380
    chart = assemble(values, layers, panel is not None, width=side, height=side)
    return {**chart, "resolve": {"scale": {"x": "independent", "y": "independent"}}} if panel else chart


# Seven shapes against eight colours give 56 series a look of their own.
_SHAPES = ["circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-right"]
