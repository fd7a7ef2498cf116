"""A binned map of where each subgroup lies: the table, and its figure."""

from phenoloom.evaluate.density import density
from phenoloom.report.charts.maps import density_map
from phenoloom.report.page import Figure
from phenoloom.results.data import ResultData
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array

HOW_TO_READ = (
    "Each disc stands for a cell of a grid, never for one patient, and its area follows the number in the "
    "cell. Cells with too few to show are left out."
)


def add_map(draft: Draft, points: Array, groups: Array) -> None:
    """Publish a map of `points` (rows x 2) by each row's subgroup, which counts from 0."""
    draft.table("map", density(points, groups + 1, draft.min_cell).rename({"group": "subgroup"}))


def map_figure(
    result: ResultData, title: str, x_title: str, y_title: str, caption: str = ""
) -> Figure | None:
    """`caption` says what the axes are; how to read the discs is added."""
    if "map" not in result.tables or result.tables["map"].is_empty():
        return None
    cells = result.tables["map"].sort("subgroup", maintain_order=True).with_columns(result.named("subgroup"))
    chart = density_map(cells, x_title, y_title, series="subgroup")
    return Figure("map", title, chart, f"{caption} {HOW_TO_READ}".strip())
