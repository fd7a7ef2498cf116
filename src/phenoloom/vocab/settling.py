"""What a column of codes means, from all its distinct values: each code's system, and its lost zeros."""

import polars as pl

from phenoloom.runtime.errors import InputError
from phenoloom.vocab.codes import (
    ICD9_SHAPE,
    ICD10_SHAPE,
    LOCAL,
    STANDARD_SYSTEMS,
    bare,
    family,
    icd9_code,
    normalised,
    system_name,
    undressed,
)
from phenoloom.vocab.tables import icd_codes

_REMEDY = (
    "Add a `system` column, or name the system with --code-system or in dataset.toml: ICD9CM, ICD10CM, or "
    "`local` for your own codes."
)
# Letters and digits fall into ICD's shapes by chance. Of such codes, real ICD has nearly all in the table,
# and another system under half.
_SURELY_ICD, _SURELY_NOT = 0.8, 0.5
# The share of its unmistakable codes from which a column is of one revision, and the rest are slips.
_ONE_REVISION = 0.98
# A SNOMED CT concept id ends in a partition (00 or 10) and a check digit.
_SNOMED_SHAPE = r"^[1-9]\d{2,14}[01]0\d$"
_PREFIX = r"^(?i)(ICD-?(?:9|10)(?:-?(?:CM|PCS))?|SNOMED(?:CT)?|CPT4?):"  # as in ICD9:250.00

_raw = pl.col("code").str.strip_chars().str.to_uppercase()
_system = pl.col("settled_system")


def settle(codes: pl.DataFrame, table: str, where: str) -> pl.DataFrame:
    """Add `settled_system`, `settled_code` and `zeros_restored` to a column's distinct `system` and `code`.

    A declared system wins, row by row. `where` names the file and column in a refusal.
    """
    codes = codes.cast({"system": pl.String, "code": pl.String})
    stated = codes.select(pl.coalesce("system", pl.col("code").str.extract(_PREFIX))).to_series()
    names = {text: system_name(text, table) for text in stated.drop_nulls().unique()}
    codes = codes.with_columns(
        settled_system=stated.replace_strict(names, default=None, return_dtype=pl.String),
        written="code",
        code=undressed(_unfloated(pl.col("code").str.replace(_PREFIX, ""))),
    )
    undeclared = codes.filter(_system.is_null()).select("code").drop_nulls().unique().sort("code")
    if undeclared.height:
        if table == "procedures":
            found = _procedure_systems(undeclared)
        else:
            found = _diagnosis_systems(undeclared, codes.select(family(_system)).to_series(), where)
        codes = codes.join(found, on="code", how="left", maintain_order="left")
        codes = codes.with_columns(_system.fill_null(pl.col("found"))).drop("found")
    codes = codes.with_columns(settled_code=normalised(_system, pl.col("code"), table))
    codes = _restore_undotted_zeros(codes, table)
    longer = pl.col("settled_code").str.len_chars() > bare(pl.col("code")).str.len_chars()
    local = ~_system.is_in(STANDARD_SYSTEMS)  # such codes stay as they were written
    return codes.with_columns(
        code="written",
        settled_code=pl.when(local).then(pl.col("written").str.strip_chars()).otherwise("settled_code"),
        zeros_restored=family(_system).eq_missing("icd9") & longer,
    ).drop("written")


def _unfloated(code: pl.Expr) -> pl.Expr:
    """Where every number ends in .0, as 4280.0 does, the column was read as decimals: 311.0 is 311."""
    numbers = code.filter(code.str.contains(r"^[\d.]+$"))
    floated = numbers.str.ends_with(".0").all() & numbers.str.contains(r"^\d{4}").any()
    return pl.when(floated).then(code.str.replace(r"^(\d+)\.0$", "${1}")).otherwise(code)


def _listed(code: pl.Expr, table: str, revision: str, *, full: bool = False) -> pl.Expr:
    known = icd_codes(table, "full").filter(pl.col("family") == revision, pl.col("full") | (not full))
    return code.is_in(known["code"].implode())


def _examples(codes: pl.DataFrame) -> str:
    return ", ".join(repr(code) for code in codes["code"].head(3))


def _icd_candidates(codes: pl.DataFrame) -> pl.DataFrame:
    """Whether each code has the shape of each revision (`like9`, `like10`), and is one of its (`is9`, `is10`)."""
    as9, as10 = icd9_code(pl.col("code"), "diagnoses"), bare(pl.col("code"))
    dotted = _raw.str.contains(r"\.") & ~_raw.str.contains(r"^\d{4,}\.0$")
    # The dot tells E880.1 (ICD-9) from E88.01 (ICD-10).
    like9 = as9.str.contains(ICD9_SHAPE) & (~dotted | _raw.str.contains(r"^(\d{1,3}|V\d\d|E\d{3})\."))
    like10 = as10.str.contains(ICD10_SHAPE) & (~dotted | _raw.str.contains(r"^\w{3}\."))
    # Where there are c1 and c2, c10 continues that series; and so for 1, 2 and 100, short of a sign of ICD-9.
    series = codes.select(_raw.str.extract(r"^([A-Z])\d$").drop_nulls()).to_series()
    local = _raw.str.head(1).is_in(series.implode()) & ~dotted & (series.len() > 1)
    sign_of_icd9 = like9 & (dotted | as10.str.contains(r"^([VE]|0\d\d|\d{4})"))
    local |= _raw.str.contains(r"^\d+$") & _raw.str.contains(r"^\d\d?$").any() & ~sign_of_icd9.any()
    return codes.with_columns(like9=like9 & ~local, like10=like10 & ~local, dotted=dotted).with_columns(
        is9=pl.col("like9") & _listed(as9, "diagnoses", "icd9"),
        is10=pl.col("like10") & _listed(as10, "diagnoses", "icd10"),
    )


def _is_icd(shaped: pl.DataFrame, where: str) -> bool:
    strangers = shaped.filter(~(pl.col("is9") | pl.col("is10") | pl.col("dotted")))
    share = 1 - strangers.height / max(shaped.height, 1)
    if _SURELY_NOT <= share < _SURELY_ICD and strangers.height > 2:
        raise InputError(
            f"{where}: the codes have no system. Some are ICD codes, and others, such as "
            f"{_examples(strangers)}, only look like them. {_REMEDY}"
        )
    return share >= _SURELY_NOT


def _diagnosis_systems(codes: pl.DataFrame, declared: pl.Series, where: str) -> pl.DataFrame:
    codes = _icd_candidates(codes)
    like9, like10, is9, is10 = (pl.col(name) for name in ("like9", "like10", "is9", "is10"))
    other = pl.when(_raw.str.contains(_SNOMED_SHAPE)).then(pl.lit("SNOMED")).otherwise(pl.lit(LOCAL))
    if not _is_icd(codes.filter(like9 | like10), where):
        return codes.select("code", found=other)
    only9, only10 = like9 & (~like10 | (is9 & ~is10)), like10 & (~like9 | (is10 & ~is9))
    either = like9 & like10 & ~only9 & ~only10
    sure9 = codes.filter(only9).height + int((declared == "icd9").sum())
    sure10 = codes.filter(only10).height + int((declared == "icd10").sum())
    doubtful = codes.filter(either)
    if doubtful.height and max(sure9, sure10) <= _ONE_REVISION * (sure9 + sure10):
        clue = "the column holds both" if sure9 else "no other code settles it"
        raise InputError(f"{where}: {_examples(doubtful)} could be ICD-9 or ICD-10, and {clue}. {_REMEDY}")
    found = (
        pl.when(only9 | (either & (sure9 > sure10)))
        .then(pl.lit("ICD9CM"))
        .when(like10)
        .then(pl.lit("ICD10CM"))
        .otherwise(other)
    )
    return codes.select("code", found=found)


def _procedure_systems(codes: pl.DataFrame) -> pl.DataFrame:
    """The shapes of procedure codes do not overlap, so each stands or falls with the codes of its shape."""
    as9 = icd9_code(pl.col("code"), "procedures")
    like9 = _raw.str.contains(r"^(\d{2,4}|\d\d?\.\d\d?)$")
    is9 = _listed(as9, "procedures", "icd9") | _raw.str.contains(r"\.")
    is_pcs = _listed(_raw, "procedures", "icd10")
    found = (
        pl.when(like9 & (is9.filter(like9).mean() >= _SURELY_NOT))
        .then(pl.lit("ICD9CM"))
        .when(is_pcs | (is_pcs.any() & _raw.str.contains(r"^[0-9BCDFGHX][0-9A-Z]{6}$")))
        .then(pl.lit("ICD10PCS"))
        .when(_raw.str.contains(r"^\d{4}[0-9FTU]$"))
        .then(pl.lit("CPT"))
        .when(_raw.str.contains(r"^[A-V]\d{4}$"))
        .then(pl.lit("HCPCS"))
        .when(_raw.str.contains(_SNOMED_SHAPE))
        .then(pl.lit("SNOMED"))
        .otherwise(pl.lit(LOCAL))
    )
    return codes.select("code", found=found)


def _restore_undotted_zeros(codes: pl.DataFrame, table: str) -> pl.DataFrame:
    """Undo what a spreadsheet does to undotted ICD-9: 0389 (septicaemia) becomes 389 (hearing loss).

    It shows in a column of full codes of which none starts with a zero. There, a value that is no full code,
    but is one behind zeros, lost them.
    """
    numeric = family(_system).eq_missing("icd9") & _raw.str.contains(r"^[\d.]+$")
    column = codes.filter(numeric)
    if column.height < 20 or column.select(_raw.str.contains(r"^0|^\d{1,3}\.").any()).item():
        return codes
    digits = bare(pl.col("code"))
    spellings = [digits, "0" + digits, "00" + digits]
    full = pl.coalesce(pl.when(_listed(code, table, "icd9", full=True)).then(code) for code in spellings)
    if column.select(_listed(digits, table, "icd9", full=True).mean()).item() < _SURELY_ICD:
        return codes
    if column.select(full.is_not_null().mean()).item() < _ONE_REVISION:
        return codes
    return codes.with_columns(settled_code=pl.coalesce(pl.when(numeric).then(full), "settled_code"))
