"""Which tests are used: those that most training patients have, and that vary."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from phenoloom.evaluate.discrimination import Outcomes, auc
from phenoloom.features.panel import Panel
from phenoloom.features.plausible import Bounds
from phenoloom.results.disclosure import Counts
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError, Unsupported, suggestion
from phenoloom.settings.screen import ScreenSettings
from phenoloom.studies.parts.wording import some

MOST_FEATURES = 300
USED, MISSING, CONSTANT = "used", "too often missing", "does not vary"
# AUCs, of a value alone and of whether it was measured, that no routine test reaches honestly.
_GIVES_AWAY, _ORDER_GIVES_AWAY = 0.95, 0.85


class Features(NamedTuple):
    tests: pl.DataFrame  # test, label, unit, and the rounded share of training patients who have it
    bounds: Bounds
    values: Array  # patients x tests, without wild values


def choose_features(draft: Draft, panel: Panel, train: Array, settings: ScreenSettings) -> Features:
    """Publish the table `missingness`. Patients without any result do not count against a test."""
    offered = _offered(panel, settings)
    among = train & panel.has_results()
    total, counts = int(among.sum()), panel.counts(among)[offered]
    tests = panel.tests[offered].with_columns(column=pl.Series(offered), patients=counts)
    tests = tests.with_columns(missing=(total - pl.col("patients")) / max(total, 1))
    common = tests.filter(pl.col("missing") < settings.max_missing, pl.col("patients") >= draft.min_cell)
    if common.height > MOST_FEATURES:
        raise InputError(
            f"There are {common.height:,} features; the limit is {MOST_FEATURES}. Choose with --features."
        )
    values = panel.matrix(common["column"].to_list())
    bounds = Bounds.of_columns(values[among], common["label"].to_list(), draft.min_cell)
    values = bounds.clean_columns(values, common["label"].to_list())
    varies = np.array([_varies(column, draft.min_cell) for column in values[among].T], dtype=bool)
    used = common.filter(varies)
    status = (
        pl.when(pl.col("test").is_in(used["test"].implode())).then(pl.lit(USED))
        .when(pl.col("test").is_in(common["test"].implode())).then(pl.lit(CONSTANT))
        .otherwise(pl.lit(MISSING))
    )  # fmt: skip
    # A test that few patients have is not even named.
    named = tests.with_columns(status=status).filter(pl.col("patients") >= draft.min_cell)
    _report(draft, named, total, settings)
    kept = Bounds({name: bounds.ranges[name] for name in used["label"] if name in bounds.ranges})
    share = (1 - pl.col("missing")).round(2 if total > 100 * draft.min_cell / 2 else 1)
    return Features(used.select("test", "label", "unit", share=share), kept, values[:, varies])


def _offered(panel: Panel, settings: ScreenSettings) -> list[int]:
    if settings.features is None:
        if panel.tests.is_empty():
            raise Unsupported("There is nothing to cluster: the data has no labs, and no columns of numbers.")
        return list(range(panel.tests.height))
    found = panel.find([name.removeprefix("lab:") for name in settings.features])
    for name, column in zip(settings.features, found, strict=True):
        if column is None:
            raise InputError(
                f"--features names {name!r}, which is no lab test or column of numbers here. The id and "
                "the outcome cannot be features." + suggestion(name, panel.tests["label"])
            )
    return sorted({column for column in found if column is not None})


def _varies(values: Array, least: int) -> bool:
    counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    return bool(counts.sum() - counts.max(initial=0) >= least)


def _report(draft: Draft, tests: pl.DataFrame, total: int, settings: ScreenSettings) -> None:
    tests = tests.sort(pl.col("status") != USED, "missing", "test")
    sparse, constant = (tests.filter(status=status)["label"] for status in (MISSING, CONSTANT))
    reasons = []
    if len(sparse):
        reasons.append(f"missing in {settings.max_missing:.0%} of training patients or more: {some(sparse)}")
    if len(constant):
        reasons.append(f"the same in all patients, or all but a few: {some(constant)}")
    if USED not in tests["status"]:
        why = f" They are {'; or '.join(reasons)}." if reasons else " Too few patients have any of them."
        raise Unsupported(
            f"All features were dropped, so there is nothing to cluster.{why} Choose others with --features, or "
            "allow more gaps with --max-missing."
        )
    for reason in reasons:
        draft.warn(f"Features were dropped for being {reason}.")
    table = tests.select(variable_name(), "label", "unit", "patients", "missing", "status")
    draft.table("missingness", table, Counts("patients", of=total, derived=["missing"]))


def variable_name() -> pl.Expr:
    return ("lab:" + pl.col("test")).alias("variable")


def with_unit() -> pl.Expr:
    return pl.coalesce(pl.format("{} ({})", "label", "unit"), "label")


def give_aways(names: pl.Series, features: Array, cases: Array, least: int) -> Iterator[tuple[str, str]]:
    """The features that follow the outcome too closely to be anything but a record of it, each with why."""
    for name, values in zip(names, features.T, strict=True):
        known = ~np.isnan(values)
        if (area := _sure_auc(cases[known], values[known])) >= _GIVES_AWAY:
            yield name, f"alone, it has an AUC of {area:.2f}"
        elif (area := _sure_auc(cases, known)) >= _ORDER_GIVES_AWAY:
            yield name, f"whether it was measured has an AUC of {area:.2f}"
        elif _only_in_cases(cases[known], values[known], least):
            yield name, "every patient with its rarer value is a case"


def _sure_auc(label: Array, values: Array) -> float:
    """In whichever direction is better; a half where there are too few patients to be sure."""
    area = auc(Outcomes.of(label), values)
    return max(area.value, 1 - area.value) if area.low > 0.75 or area.high < 0.25 else 0.5


def _only_in_cases(label: Array, values: Array, least: int) -> bool:
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) != 2 or counts.min() < least:
        return False
    return bool(label[values == levels[counts.argmin()]].all() and label.mean() ** counts.min() < 1e-6)
