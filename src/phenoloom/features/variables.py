"""Events as variables, such as `ccs:206`, `lab:creatinine` or `drug:metformin`. Every study starts here."""

from functools import partial
from pathlib import Path

import polars as pl

from phenoloom.records.store import Records, Shard
from phenoloom.runtime.errors import InputError, suggestion
from phenoloom.sources.side_table import read_side_table
from phenoloom.vocab.grouping import BUILT_IN, Grouping

_CODE = ["system", "code"]


def load_grouping(name_or_file: str | Path) -> Grouping:
    """The grouping that --grouping names."""
    if (name := str(name_or_file).lower()) in BUILT_IN:
        return Grouping(name)
    path = Path(name_or_file)
    if not path.is_file():
        raise InputError(
            f"--grouping is {str(name_or_file)!r}, which is neither ccs, ccsr or none, nor a file that exists."
            + suggestion(name, BUILT_IN)
        )
    return Grouping.from_frame(read_side_table(path), path)


def _with_system(events: pl.LazyFrame) -> pl.LazyFrame:
    return (
        events if "system" in events.collect_schema() else events.with_columns(system=pl.lit(None, pl.String))
    )


def _code_counts(shard: Shard, table: str) -> pl.DataFrame:
    return _with_system(shard.scan(table)).group_by(_CODE).agg(rows=pl.len().cast(pl.Int64)).collect()


def variable_table(records: Records, table: str, grouping: Grouping) -> pl.DataFrame:
    """Each code of a table: its `system`, `code`, `variable`, `label`, kind of `match`, and `rows`."""
    codes = records.tally(partial(_code_counts, table=table), _CODE)
    variables = grouping.variables(table, codes, records.labels)
    return variables.join(codes, on=_CODE, nulls_equal=True, maintain_order="left")
