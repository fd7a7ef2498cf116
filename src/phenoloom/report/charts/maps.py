"""Maps of where patients lie, drawn as cells of a grid."""

import polars as pl

from phenoloom.report.charts.spec import Chart, assemble, colour, data, number


def density_map(
    cells: pl.DataFrame, x_title: str, y_title: str, *, series: str, panel: str | None = None
) -> Chart:
    """A disc for each series in each cell (x, x_end, y, y_end), with an area that follows `at_least`.

    Within a panel the fullest cell is filled. Smaller discs lie on top, so that overlap stays visible.
    """
    side = 300 if panel else 400
    extent = {a: cells.select(pl.col(a).min(), pl.col(f"{a}_end").max()).row(0) for a in "xy"}
    width = pl.min_horizontal((pl.col(f"{a}_end") - pl.col(a)) / (extent[a][1] - extent[a][0]) for a in "xy")
    fullest = pl.col("at_least").max().over(panel) if panel else pl.col("at_least").max()
    discs = cells.with_columns(
        *((pl.col(axis) + pl.col(f"{axis}_end")) / 2 for axis in "xy"),
        area=pl.col("at_least") / fullest * (side * width) ** 2,
    )
    encoding = {
        "x": number("x", x_title, domain=list(extent["x"]), nice=False),
        "y": number("y", y_title, domain=list(extent["y"]), nice=False),
        "size": {"field": "area", "type": "quantitative", "scale": None, "legend": None, "title": None},
        "order": {"field": "area", "type": "quantitative", "sort": "descending"},
        "tooltip": {"field": "at_least", "type": "quantitative", "title": "At least"},
        **colour(cells, series),
    }
    layer = {"mark": {"type": "circle", "opacity": 0.7, "aria": False}, "encoding": encoding}
    values = data(discs, x="x", y="y", area="area", at_least="at_least", series=series, panel=panel)
    return assemble(values, [layer], panel is not None, width=side, height=side)
