"""What is known of a stay beside its tokens: the patient, the outcome, diagnoses and procedures."""

from functools import partial

import numpy as np
import polars as pl

from phenoloom.cohorts.stays import Stays, StayShard, hours_between
from phenoloom.records.schema import EXTRA, years_between
from phenoloom.runtime.frames import Frames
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
    found, seen = Frames.beside(partial(_variables, table=table, grouping=grouping), stays.parts())
    codes = pl.concat(seen).unique()
    labels = grouping.variables(table, codes, stays.records.labels).group_by("variable").agg(pl.min("label"))
    sizes = found.gather(lambda rows: rows.explode("variable").drop_nulls().group_by("variable").len())
    common = sizes.group_by("variable").sum().join(labels, on="variable").filter(pl.col("len") >= least)
    common = common.sort("len", "variable", descending=[True, False]).head(_MOST_CODES)
    names = {
        variable: variable if variable.endswith(label) else f"{label} ({variable})"
        for variable, _, label in common.iter_rows()
    }
    return pl.concat(found.map(partial(_marked, names)), rechunk=True)


def _variables(part: StayShard, table: str, grouping: Grouping) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each stay's list of variables, and the distinct codes."""
    codes = grouping.with_variables(table, part.codes(table))
    lists = codes.group_by(pl.col("stay").cast(pl.UInt32)).agg(pl.col("variable").unique())
    stays = (
        part.stays.with_row_index("stay").select("stay").join(lists, "stay", "left", maintain_order="left")
    )
    return stays.select("variable"), codes.select("system", "code").unique()


def _marked(names: dict[str, str], stays: pl.DataFrame) -> pl.DataFrame:
    pairs = stays.with_row_index().explode("variable")
    columns = pairs["variable"].replace_strict(
        list(names), range(len(names)), default=-1, return_dtype=pl.Int32
    )
    marks = np.zeros((len(names) + 1, stays.height), bool)
    marks[columns.to_numpy(), pairs["index"].to_numpy()] = True
    return pl.DataFrame(dict(zip(names.values(), marks, strict=False)))
