"""Charts with a row for each category."""

import polars as pl

from phenoloom.report.charts.spec import (
    INK,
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


def _rows(table: pl.DataFrame, series: str | None, grouped: bool) -> tuple[Chart, Chart]:
    """The encoding and the height that give each label a row."""
    encoding = {"y": category("label", axis={"ticks": False, "domain": False, "labelPadding": 6})}
    encoding |= colour(table, series)
    if series and grouped:
        return {**encoding, "yOffset": category("series")}, {"step": 12}
    return encoding, {"step": 22}


def bars(
    table: pl.DataFrame,
    label: str,
    value: str,
    title: str,
    *,
    series: str | None = None,
    stack: bool = False,
    panel: str | None = None,
    format: str | None = None,
) -> Chart:
    """Horizontal bars in the table's order. Series stand side by side, or end to end with `stack`."""
    table = table.drop_nulls(value)
    encoding, height = _rows(table, series, grouped=not stack)
    encoding["x"] = {**number("value", title, format), "stack": "zero" if stack else None}
    values = data(table, label=label, value=value, series=series, panel=panel)
    layer = {"mark": "bar", "encoding": encoding}
    chart = assemble(values, [layer], panel is not None, width=200 if panel else 400, height=height)
    return {**chart, "resolve": {"scale": {"y": "independent"}}} if panel else chart


def intervals(
    table: pl.DataFrame,
    label: str,
    value: str,
    title: str,
    *,
    low: str = "low",
    high: str = "high",
    series: str | None = None,
    reference: float | None = None,
    log: bool = False,
    format: str | None = None,
) -> Chart:
    """A forest plot: a point for each estimate, and a line for its interval."""
    table = table.drop_nulls(value)
    encoding, height = _rows(table, series, grouped=True)
    scale = {"padding": 12, "nice": False} | ({"type": "log"} if log else {"zero": False})
    limits = [
        {"field": end, "title": name, "format": ".3~r"} for end, name in (("low", "From"), ("high", "To"))
    ]
    layers = [
        {
            "mark": {"type": "rule", "strokeWidth": 2, "aria": False},
            "encoding": {**encoding, "x": number("low", title, format, **scale), "x2": {"field": "high"}},
        },
        {
            "mark": {"type": "point", "filled": True, "size": 70, "opacity": 1},
            "encoding": {**encoding, "x": number("value", title, format, **scale), "tooltip": limits},
        },
    ]
    if reference is not None:
        layers.insert(0, {"data": {"values": [{}]}, **rule("x", reference)})
    values = data(table, label=label, value=value, low=low, high=high, series=series)
    return assemble(values, layers, width=400, height=height)


def heatmap(
    table: pl.DataFrame,
    row: str,
    column: str,
    value: str,
    title: str,
    *,
    centre: float | None = None,
    format: str = ".2f",
    row_title: str | None = None,
    column_title: str | None = None,
) -> Chart:
    """A grid of cells, blue below `centre` and orange above it, with the values in them where they fit."""
    width = max(12, min(64, WIDTH // max(1, table[column].n_unique())))
    names = [str(name).split() for name in table[column].unique()]
    # Short names stand upright, with a line for each word.
    upright = all(len(words) <= 3 and 7 * len(word) < width for words in names for word in words)
    labels = {"labelAngle": 0, "labelExpr": "split(datum.label, ' ')"} if upright else {"labelAngle": -40}
    place = {
        "y": category("row", row_title, axis={"ticks": False, "domain": False}),
        "x": category("column", column_title, axis=labels),
    }
    for channel, name in (("y", row), ("x", column)):  # Hidden cells leave their row and column in place.
        place[channel]["scale"] = {"domain": levels(table, name)}
    # Pale ends keep the dark figures readable.
    scale: Chart = {"range": ["#f7fbff", "#5ba3d0"]}
    if centre is not None:
        reach = table.select((pl.col(value) - centre).abs().max()).item() or 1
        scale = {
            "range": ["#5ba3d0", "#ffffff", "#ee8a45"],
            "domain": [centre - reach, centre, centre + reach],
        }
    fill = {"field": "value", "type": "quantitative", "title": title, "legend": {"format": format}}
    fill["scale"] = {**scale, "interpolate": "rgb"}
    layers: list[Chart] = [
        {"mark": {"type": "rect", "stroke": "white"}, "encoding": {**place, "color": fill}}
    ]
    if width >= 34:
        text = {"field": "value", "type": "quantitative", "format": format}
        mark = {"type": "text", "fontSize": 11, "color": INK, "aria": False}
        layers.append({"mark": mark, "encoding": {**place, "text": text}})
    values = data(table.drop_nulls(value), row=row, column=column, value=value)
    return assemble(values, layers, width={"step": width}, height={"step": 22})
