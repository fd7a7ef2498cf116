"""Names and shares, as the studies' sentences and tables write them."""

from collections.abc import Sequence

import polars as pl

from phenoloom.report.wording import listing

SEX_IN_WORDS = pl.col("sex").cast(pl.String).replace({"F": "Female", "M": "Male"})


def some(names: pl.Series | Sequence[str], most: int = 6) -> str:
    """Such as "a, b and 12 more"."""
    more = [f"{len(names) - most:,} more"] if len(names) > most else []
    return listing([*names[:most], *more])


def percent(share: pl.Expr) -> pl.Expr:
    return pl.format("{}%", (100 * share).round(1))
