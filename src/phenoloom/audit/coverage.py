"""How much of the diagnoses the built-in groupers cover."""

from collections.abc import Iterator

import polars as pl

from phenoloom.audit.concerns import Concern
from phenoloom.vocab.codes import family
from phenoloom.vocab.grouping import Grouping
from phenoloom.vocab.tables import GROUPERS

# The kinds of `match` that need saying: the check, its message, and the share of rows that makes a warning.
_DOUBTS = {
    "ambiguous": (
        "ambiguous stems",
        "Diagnoses are ICD stems whose children lie in several CCS groups. Each takes its likeliest group.",
        0.05,
    ),
    "parent": (
        "codes outside CCS",
        "ICD diagnoses are not in the CCS table, and take their parent's group.",
        0.1,
    ),
    "own": ("codes outside CCS", "ICD diagnoses have no CCS group, and are variables of their own.", 0.05),
}


def coverage(codes: pl.DataFrame) -> pl.DataFrame:
    """The distinct `codes` and their `rows`, by `grouper`, `system` and kind of `match`."""
    matches = pl.concat(
        Grouping(grouper).variables("diagnoses", codes).with_columns(grouper=pl.lit(grouper))
        for grouper in GROUPERS
    )
    keys = ["grouper", "system", "match"]
    rows = matches.join(codes, on=["system", "code"], nulls_equal=True)
    return rows.group_by(keys).agg(pl.len().cast(pl.Int64).alias("codes"), pl.sum("rows")).sort(keys)


def coverage_concerns(grouped: pl.DataFrame) -> Iterator[Concern]:
    ccs = grouped.filter(grouper="ccs").with_columns(family=family(pl.col("system")))
    icd = ccs.drop_nulls("family")
    for match, (check, message, share) in _DOUBTS.items():
        if rows := int(icd.filter(match=match)["rows"].sum()):
            yield Concern(check, "diagnoses", message, rows, rows > share * int(ccs["rows"].sum()))
    if icd["family"].n_unique() > 1:
        message = "Diagnoses mix ICD-9 and ICD-10. CCS and CCSR join the two; --grouping none does not."
        yield Concern("code systems", "diagnoses", message, warning=False)
    if other := int(ccs.filter(pl.col("family").is_null())["rows"].sum()):
        message = "Diagnoses are not in ICD, so each of their codes is a variable of its own."
        yield Concern("code systems", "diagnoses", message, other, warning=False)
