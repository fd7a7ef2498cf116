"""One patient's curves and leading sources, as a figure. It is patient-level data, and stays in the hospital."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from phenoloom.features.cross_sections import Times, at_cutoff
from phenoloom.features.curve_fitting import scaled
from phenoloom.features.series import cut_at_end
from phenoloom.records.schema import DAYS_PER_YEAR, TIME
from phenoloom.records.store import Records
from phenoloom.report.charts.categories import bars
from phenoloom.report.charts.curves import lines
from phenoloom.report.charts.spec import Chart, stacked
from phenoloom.report.render import svg
from phenoloom.results.data import ResultData
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError
from phenoloom.sources.read import read
from phenoloom.studies.signatures.model import SignatureModel, Sources

_POINTS, _SOURCES, _VARIABLES_EACH = 120, 3, 3
_UNITS = {"code": "a year", "drug": "taken"}


@dataclass(frozen=True, repr=False)
class PatientFigure:
    """It shows itself in a notebook."""

    svg: str
    sources: pl.DataFrame  # factor, name, expression and, with an outcome, attribution: the leading first
    curves: pl.DataFrame  # curve, time and value

    def _repr_svg_(self) -> str:
        return self.svg

    def save(self, path: str | PathLike[str]) -> None:
        Path(path).write_text(self.svg, encoding="utf-8")


def patient_figure(result: ResultData, data: Any, patient_id: str | int, at: Any = None) -> PatientFigure:
    """Draw a patient's leading sources, and the curves behind them, from a result of `signatures`.

    `at` is a date or time at which to cut the record; without it, the record's end. Sources lead by their
    attribution where the study had an outcome, and otherwise by their expression.
    """
    records: Records = read(data).keep(pl.col("patient_id") == str(patient_id))
    if not len(records):
        raise InputError(f"The data has no patient {str(patient_id)!r:.60}. Write the id as the data does.")
    try:
        cutoff = pl.Series([at]).str.to_datetime() if isinstance(at, str) else pl.Series([at])
        known = cut_at_end(records, pl.lit(cutoff.cast(TIME)))
    except pl.exceptions.PolarsError:
        raise InputError(f"`at` cannot be {at!r:.60}. Give a date or a time, such as 2015-06-30.") from None
    model = SignatureModel.of(result, known)
    length = at_cutoff(known.patients).day[0]
    times = Times(np.zeros(_POINTS, np.int64), np.linspace(0, length, _POINTS))
    sections = model.sources.curves.of_shard(known.shards()[0], lambda _: times)
    expressions = model.sources.expressions(scaled(sections, model.sources.scale))

    sources = pl.DataFrame({"expression": expressions[-1]}).with_row_index("factor", 1)
    if model.outcome is not None:
        sources = sources.with_columns(attribution=model.outcome.forest.fit.attributions(expressions[-1:])[0])
    by = sources.columns[-1]
    sources = sources.sort(pl.col(by).abs(), descending=True).with_columns(name=result.named("factor"))
    leading = (sources["factor"].head(_SOURCES) - 1).to_numpy()
    named = {
        name: expressions[:, k].astype(np.float64) for name, k in zip(sources["name"], leading, strict=False)
    }
    variables = _leading_curves(model.sources, leading, sections.toarray())

    unit, time = ("Hours", 24 * times.day) if length < 7 else ("Years", times.day / DAYS_PER_YEAR)
    over_time, behind = (
        pl.concat(pl.DataFrame({"curve": name, "time": time, "value": value}) for name, value in each.items())
        for each in (named, variables)
    )
    axis = f"{unit} from the record's start"
    chart = stacked(
        bars(
            sources.head(10), "name", by, "Attribution (probability)" if by == "attribution" else "Expression"
        ),
        _without_points(lines(over_time, "time", "value", axis, "Expression", series="curve", reference=0)),
        _without_points(lines(behind, "time", "value", axis, "", panel="curve"))
        | {"resolve": {"scale": {"y": "independent"}}},
    )
    chart["resolve"]["scale"]["strokeDash"] = "independent"
    return PatientFigure(svg(chart), sources, pl.concat([over_time, behind]))


def _leading_curves(sources: Sources, leading: Array, departures: Array) -> dict[str, Array]:
    """The variables that weigh most in these sources, in their own units, by their titles."""
    variables, values = sources.curves.variables, sources.curves.in_own_units(departures.astype(np.float64))
    weights = np.abs(sources.mixing[:, leading].T) * (variables["table"] != "patients").to_numpy()
    curves = {}
    for column in np.argsort(-weights, axis=1)[:, :_VARIABLES_EACH].ravel().tolist():
        label, kind, unit = variables.select("label", "kind", "unit").row(column)
        unit = _UNITS.get(kind, unit)
        curves[f"{label[:28]} ({unit})" if unit else label[:34]] = values[:, column]
    return curves


def _without_points(chart: Chart) -> Chart:
    """The curves are continuous: a dot at each time would read as a measurement."""
    layers = chart.get("spec", chart)["layer"]
    layers[:] = [layer for layer in layers if layer["mark"]["type"] != "point"]
    return chart
