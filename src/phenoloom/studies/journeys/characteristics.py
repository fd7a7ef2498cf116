"""What is known of a stay beside its tokens: the patient, the outcome, diagnoses and procedures."""

from functools import partial

import numpy as np
import polars as pl

from phenoloom.cohorts.stays import Stays, StayShard, hours_between
from phenoloom.records.schema import EXTRA, years_between
from phenoloom.vocab.grouping import Grouping

AGE, LENGTH, DIED = "Age, years", "Length of stay, days", "Died"
_MOST_CODES = 300


def characteristics(stays: pl.DataFrame, split: str = "") -> pl.DataFrame:
    """Columns as a reader should see them. The user's own follow, but for the one that made the split."""
    usual = {
        AGE: years_between(pl.col("birth"), pl.col("start")),
        "Sex": pl.col("sex"),
        "Race": pl.col("race"),
        LENGTH: hours_between(pl.col("start"), pl.col("end")) / 24,
        DIED: pl.col("died"),
    }
    taken = {name.casefold() for name in (*usual, split)}
    own = {name.removeprefix(EXTRA): name for name in stays.columns if name.startswith(EXTRA)}
    return stays.select(**usual).hstack(
        [stays[column].alias(name) for name, column in own.items() if name.casefold() not in taken]
    )


def probe_targets(stays: pl.DataFrame, split: str) -> pl.DataFrame:
    """Age, length of stay, death and the categories. On a log scale, a few long stays do not decide a fit."""
    known = characteristics(stays, split)
    targets = known.select(pl.col(AGE).alias("Age"), pl.col(LENGTH).log1p().alias("Length of stay"), DIED)
    return targets.hstack([each for each in known if each.dtype == pl.String and each.name not in targets])


def coded(stays: Stays, table: str, grouping: Grouping, least: int) -> pl.DataFrame:
    """A Boolean column for each of the commonest groups of diagnoses or procedures that `least` stays have."""
    found = pl.concat(stays.map(partial(_variables, table=table, grouping=grouping)))
    codes = found.select("system", "code").unique()
    labels = grouping.variables(table, codes, stays.records.labels).group_by("variable").agg(pl.min("label"))
    rows = found.join(stays.table.select("patient_id").with_row_index(), on="patient_id")
    common = rows.group_by("variable").agg(pl.col("index").unique()).join(labels, on="variable")
    size = pl.col("index").list.len()
    common = common.filter(size >= least).sort(-size.cast(int), "variable").head(_MOST_CODES)
    return pl.DataFrame(
        pl.Series(
            variable if variable.endswith(label) else f"{label} ({variable})",
            np.bincount(index, minlength=len(stays)) > 0,
        )
        for variable, index, label in common.iter_rows()
    )


def _variables(part: StayShard, table: str, grouping: Grouping) -> pl.DataFrame:
    codes = grouping.with_variables(table, part.codes(table))
    return codes.select(
        "variable", "system", "code", patient_id=part.stays["patient_id"].gather(codes["stay"])
    )
