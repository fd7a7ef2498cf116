"""Training, validation and test patients. A patient's split never depends on an outcome."""

import numpy as np
import polars as pl

from phenoloom.records.store import Records
from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError, suggestion
from phenoloom.runtime.seeds import keyed_uniform, text_keys
from phenoloom.settings.study import StudySettings

_NAMED = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "tuning"), "validation"),
    **dict.fromkeys(("test", "testing", "held_out", "holdout"), "test"),
}


def with_splits(
    records: Records, settings: StudySettings, test: float = 0.2, validation: float = 0
) -> Records:
    """Add a `split` column to the patients: train, validation or test.

    A study that asks for no validation patients gets none: any that the user named are trained on.
    """
    draw = keyed_uniform(records.patients["key"].to_numpy(), settings.seed, "split")
    named = np.zeros(len(records), dtype=bool)
    if settings.split == "random":
        held = draw < test
    elif settings.split == "time":
        held = _latest(records, draw, test)
    else:
        held, named = _by_column(records, settings, test)
    if not named.any():
        draw = keyed_uniform(records.patients["key"].to_numpy(), settings.seed, "validation")
        named = draw < validation / (1 - test)
    split = np.where(held, "test", np.where(named & (validation > 0), "validation", "train"))
    return records.with_columns(pl.Series("split", split, pl.String))


def folds(keys: Array, count: int, seed: int, *purpose: object) -> Array:
    """A cross-validation fold for each row, the same for all rows with one patient's key."""
    return (keyed_uniform(keys, seed, "folds", *purpose) * count).astype(np.int64)


def _latest(records: Records, draw: Array, share: float) -> Array:
    start = records.patients["start"]
    if records.provenance.time_kind != "calendar" or start.n_unique() < 2:
        raise InputError(
            "--split time holds out the patients whose follow-up starts last, so it needs calendar dates "
            "that differ between patients. Use --split random, or name a column."
        )
    order = np.lexsort((draw, start.dt.epoch("s").fill_null(strategy="min").to_numpy()))
    held = np.zeros(len(records), dtype=bool)
    held[order[len(order) - round(share * len(order)) :]] = True
    return held


def _by_column(records: Records, settings: StudySettings, share: float) -> tuple[Array, Array]:
    """A column either names the splits, or names sites, of which whole ones are held out."""
    columns = records.extras()
    name = {name.casefold(): name for name in columns}.get(settings.split.casefold())
    if name is None:
        raise InputError(
            f"--split {settings.split!r} is not random, time or a column of the patients table."
            + suggestion(settings.split, ["random", "time", *columns])
        )
    values = records.patients[columns[name]].cast(pl.String).fill_null("")
    named = values.str.to_lowercase().replace_strict(_NAMED, default=None)
    if named.is_not_null().any():
        if named.has_nulls() or not {"train", "test"} <= set(named):
            raise InputError(
                f"The column {name!r} names splits, so every patient needs train, validation or test in it, "
                "and the cohort needs both train and test patients."
            )
        return (named == "test").to_numpy(), (named == "validation").to_numpy()
    sites = values.rename("site").value_counts()
    if sites.height < 2:
        raise InputError(f"The column {name!r} has one value in this cohort, so it cannot split it.")
    sites = sites.with_columns(draw=keyed_uniform(text_keys(sites["site"]), settings.seed, "sites"))
    # Sites go in a seeded order, those that would leave few patients to train on last.
    sites = sites.sort(pl.col("count") > len(records) / 2, "draw")
    shares = sites["count"].cum_sum().to_numpy()[:-1] / len(records)
    held = sites["site"][: int(np.abs(shares - share).argmin()) + 1]
    return values.is_in(held.implode()).to_numpy(), np.zeros(len(records), dtype=bool)
