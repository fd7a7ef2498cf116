"""What the model saves of its patients' usual values, and how far new patients lie from them."""

import numpy as np
import polars as pl

from phenoloom.results.disclosure import is_small
from phenoloom.results.draft import Draft
from phenoloom.runtime.arrays import Array
from phenoloom.studies.parts.drift import add_drift
from phenoloom.studies.signatures.model import SignatureModel


def _means(tally: Array) -> tuple[Array, Array]:
    mean, square = tally[1:] / np.maximum(tally[0], 1)
    return mean, np.sqrt(np.maximum(square - mean**2, 0))


def usual_values(tally: Array, patients: int, min_cell: int) -> dict[str, list[float | None]]:
    """What `apply` compares new data with, less what would show a small group."""
    had, (mean, deviation) = tally[0], _means(tally)
    share = np.select([is_small(had, min_cell), is_small(patients - had, min_cell)], [0, 1], had / patients)
    measured = pl.lit(pl.Series((had >= min_cell) & (deviation > 0)))
    table = pl.DataFrame({"saved_share": share, "saved_mean": mean, "saved_sd": deviation}).select(
        pl.col("saved_share").round_sig_figs(2),
        *(
            pl.when(measured).then(pl.col(name).round_sig_figs(4)).alias(name)
            for name in ("saved_mean", "saved_sd")
        ),
    )
    return table.to_dict(as_series=False)


def add_model_drift(draft: Draft, model: SignatureModel, tally: Array, patients: int) -> None:
    """Age, sex and race are left out: all data has them, so they would hide a lack of everything else."""
    saved = pl.DataFrame(dict(model.usual), dict.fromkeys(model.usual, pl.Float64))
    table = model.sources.curves.variables.hstack(saved).with_columns(
        patients=pl.Series(tally[0]).cast(pl.Int64), mean=pl.Series(_means(tally)[0])
    )
    table = table.filter(pl.col("table") != "patients").select(
        "variable", "label", "saved_share", "patients", "saved_sd",
        saved_mean=pl.col("saved_mean") + pl.col("usual"),
        mean=pl.when(pl.col("patients") > 0).then(pl.col("mean") + pl.col("usual")),
    )  # fmt: skip
    add_drift(draft, table, patients)
