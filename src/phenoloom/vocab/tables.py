"""The packaged code tables, which scripts/build_code_tables.py makes, and look-up by longest prefix."""

import re
from functools import cache
from pathlib import Path

import polars as pl

_DATA = Path(__file__).parent / "data"
GROUPERS = ("ccs", "ccsr")


@cache
def icd_codes(table: str, *columns: str) -> pl.DataFrame:
    """`family`, `code` and the named columns of the ICD codes of `diagnoses` or `procedures`.

    Both have `full` (false for a stem) and `title`. Diagnoses also list their stems, and have `ccs`, `ccsr`,
    `ccs_match`, `ccsr_match` (exact, stem or ambiguous) and a stem's `uncomplicated` child.
    """
    return pl.read_parquet(_DATA / f"{table}.parquet", columns=["family", "code", *columns], glob=False)


@cache
def packaged(name: str) -> pl.DataFrame:
    """A small table, as text."""
    return pl.read_csv(_DATA / f"{name}.csv", infer_schema=False, glob=False)


@cache
def group_labels(grouper: str) -> dict[str, str]:
    return dict(packaged(grouper).iter_rows())


def by_longest_prefix(codes: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    """Join each `family` and `code` to the known rows of that code, or else of its nearest known parent.

    `prefix` is the known code that was found. Codes without one are left out.
    """
    prefixes = pl.concat(
        codes.select("family", "code", prefix=pl.col("code").str.head(length)) for length in range(1, 9)
    )
    found = prefixes.unique().join(known.rename({"code": "prefix"}), on=["family", "prefix"])
    length = pl.col("prefix").str.len_chars()
    return found.filter(length == length.max().over("family", "code"))


def builtin_groups(codes: pl.DataFrame, grouper: str) -> pl.DataFrame:
    """The `group` of each ICD diagnosis (`family`, `code`) that has one, and its kind of `match`."""
    known = icd_codes("diagnoses", grouper, f"{grouper}_match").drop_nulls(grouper)
    match = pl.when(pl.col("prefix") == pl.col("code")).then(f"{grouper}_match").otherwise(pl.lit("parent"))
    return by_longest_prefix(codes, known).select("family", "code", group=grouper, match=match)


@cache
def comorbidity_codes() -> dict[str, tuple[str, str]]:
    """Quan's categories by column name, such as `charlson_dementia`: each one's title and code set."""
    return {
        f"{index}_{re.sub('[^a-z]+', '_', title.lower())}": (title, f"icd9:{icd9} icd10:{icd10}")
        for index, title, icd9, icd10 in packaged("comorbidities").iter_rows()
    }
