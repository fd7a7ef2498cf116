"""Plain summaries of a cut record, over the variables of its curves: what a simpler analysis would use."""

import numpy as np
import polars as pl
from scipy import sparse

from phenoloom.features.cross_sections import Curves, Events
from phenoloom.runtime.arrays import Array

_OF_LABS = ("mean", "min", "max", "last")


def plain_summaries(curves: Curves, events: Events, patients: int) -> sparse.csr_array:
    """Blocks of a column for each variable: its number of events, then a lab's mean, least, most and last.

    Those are departures from the usual value, which a lab that was never measured is taken to have.
    """
    value, width = pl.col("value") - pl.col("usual"), curves.variables.height
    cells = [pl.DataFrame(schema={"row": pl.UInt32, "column": pl.UInt32, "value": pl.Float32})]
    for table, series in events.items():
        statistics = [pl.len(), *(getattr(value, name)() for name in _OF_LABS if table == "labs")]
        found = series.group_by("row", "column").agg(
            each.alias(str(at)) for at, each in enumerate(statistics)
        )
        cells += [
            found.select("row", pl.col("column") + at * width, value=pl.col(str(at)).cast(pl.Float32))
            for at in range(len(statistics))
        ]
    row, column, values = (each.to_numpy() for each in pl.concat(cells))
    where = row.astype(np.int32), column.astype(np.int32)
    return sparse.csr_array((values, where), (patients, (1 + len(_OF_LABS)) * width))


def has_events(summaries: sparse.csr_array) -> sparse.csr_array:
    """Patients x variables: 1 where the record has the variable."""
    return summaries[:, : summaries.shape[1] // (1 + len(_OF_LABS))].sign()


def tally(summaries: sparse.csr_array) -> Array:
    """Rows that add up over shards: each variable's patients, and the sum of their means and of its squares."""
    seen = has_events(summaries).astype(np.float64)
    means = summaries[:, seen.shape[1] : 2 * seen.shape[1]].astype(np.float64)
    return np.array([seen.sum(axis=0), means.sum(axis=0), means.power(2).sum(axis=0)])
