"""A user's table of codes, as a code set or as a grouping."""

import re
from pathlib import Path

import polars as pl

from phenoloom.runtime.errors import InputError
from phenoloom.vocab.codes import FAMILIES
from phenoloom.vocab.drugs import drug_name
from phenoloom.vocab.settling import settle

# Each column's usual names, the preferred first, in lower case without punctuation.
_COLUMNS = {
    "code": "code codes icd icdcode diagnosis diagnosiscode dx conceptcode icd9 icd9code icd9cm icd10 "
    "icd10code icd10cm snomed drug drugname medication",
    "system": "system codesystem vocabulary vocabularyid flag icdversion version codetype",
    "group": "group groupid phecode class drugclass category ccs ccsr cluster",
    "label": "label grouplabel groupname phecodestring phenotype name description",
}
_TABLE_OF_SYSTEM = {
    **dict.fromkeys(("drug", "drugs", "drugname", "medication"), "medications"),
    **dict.fromkeys(("lab", "test"), "labs"),
    **dict.fromkeys(("icd9proc", "icd9pcs", "icd10pcs", "cpt", "cpt4", "hcpcs", "procedure"), "procedures"),
    "term": "terms",
}
_KIND_OF_PROCEDURES = {"ICD9CM": "icd9proc", "ICD10PCS": "icd10pcs", "CPT": "cpt", "HCPCS": "hcpcs"}
_KIND_OF_TABLE = {"medications": "drug", "labs": "lab", "terms": "term"}
# A range's far end, or a wildcard: neither says anything about the system.
_TAIL = r"(?i)^([A-Z]?\d[\w.]*?)(\.?[x*%]+|\.-)?(\s*[-–]\s*[A-Z]?\d.*)?$"

RULES = pl.Schema(dict.fromkeys(("table", "system", "code", "group", "label"), pl.String()))


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _column(file: pl.DataFrame, role: str) -> str | None:
    names = {_key(name): name for name in reversed(file.columns)}
    return next((names[key] for key in _COLUMNS[role].split() if key in names), None)


def _text(file: pl.DataFrame, column: str | None) -> pl.Series:
    values = pl.Series([None] * file.height) if column is None else file[column]
    return values.cast(pl.String).str.strip_chars().replace("", None)


def _entries(file: pl.DataFrame, code_column: str) -> pl.DataFrame:
    """The file's columns by role, and each row's `table`. A column named `icd10` or `drug` names its system."""
    entries = pl.DataFrame(
        {role: _text(file, code_column if role == "code" else _column(file, role)) for role in _COLUMNS}
    )
    implied = re.match(r"icd9|icd10|snomed|drug|medication", _key(code_column))
    entries = entries.drop_nulls("code").with_columns(
        pl.col("system").fill_null(pl.lit(implied and implied[0]))
    )
    tables = {
        name: _TABLE_OF_SYSTEM.get(_key(name), "diagnoses")
        for name in entries["system"].drop_nulls().unique()
    }
    return entries.with_columns(
        table=pl.col("system").replace_strict(tables, default="diagnoses", return_dtype=pl.String)
    )


def _settled(entries: pl.DataFrame, code: pl.Expr, where: str) -> pl.DataFrame:
    """Add `settled_system` and `settled_code`."""
    parts = []
    for (table,), rows in entries.with_columns(plain=code).partition_by("table", as_dict=True).items():
        found = settle(rows.select("system", code="plain").unique(), str(table), where).rename(
            {"code": "plain"}
        )
        parts.append(rows.join(found, on=["system", "plain"], nulls_equal=True, maintain_order="left"))
    return pl.concat(parts)


def code_set_items(file: pl.DataFrame, path: Path) -> list[str]:
    """The rows of a code set's table, each as `kind:code`."""
    column = _column(file, "code")
    if column is None:
        if file.width > 1:
            raise InputError(f"{path} has no `code` column. Give it one, and a `system` column beside it.")
        column = "code"  # A bare list: what was read as its header is its first item.
        file = pl.DataFrame({column: [*file.columns, *file.to_series().cast(pl.String)]})
    entries = _entries(file, column)
    whole = pl.col("code").str.contains(r"^(@|[A-Za-z][\w-]+:)")
    items = entries.filter(whole)["code"].to_list()
    if (entries := entries.filter(~whole)).height:
        entries = _settled(entries, pl.col("code").str.replace(_TAIL, "${1}"), f"{path}, column {column!r}")
        for row in entries.iter_rows(named=True):
            kind = _kind(row["table"], row["settled_system"])
            code = row["settled_code"] if row["plain"] == row["code"] else row["code"]
            items.append(f'{kind}:"{code.replace(chr(34), "")}"')
    return items


def _kind(table: str, system: str) -> str:
    if table == "procedures":
        return _KIND_OF_PROCEDURES.get(system, "procedure")
    if system.lower() in ("snomed", "ccs", "ccsr"):
        return system.lower()
    return _KIND_OF_TABLE.get(table) or FAMILIES.get(system, "local")


def grouping_rules(file: pl.DataFrame, path: Path) -> tuple[str, pl.DataFrame]:
    """The name of a grouping file's groups, such as `phecode`, and its rows with the columns of RULES."""
    code_column, group_column = _column(file, "code"), _column(file, "group")
    if code_column is None or group_column is None:
        raise InputError(
            f"{path} has no `{'group' if code_column else 'code'}` column. A grouping file has the columns "
            "code and group, and may have system and label."
        )
    entries = _entries(file, code_column).drop_nulls("group")
    if entries.is_empty():
        raise InputError(f"{path} has no row with both a code and a group.")
    rules = _settled(entries, pl.col("code"), f"{path}, column {code_column!r}")
    rules = rules.select("table", "group", "label", system="settled_system", code="settled_code")
    # Words without a system may be a hospital's own diagnoses or its drugs: the data will show which.
    undeclared = entries.filter(pl.col("system").is_null())["code"].implode()
    maybe_drugs = rules.filter(pl.col("system") == "local", pl.col("code").is_in(undeclared))
    drugs = pl.concat([rules.filter(pl.col("table") == "medications"), maybe_drugs])
    drugs = drugs.with_columns(
        table=pl.lit("medications"),
        code=pl.Series([drug_name(code) for code in drugs["code"]], dtype=pl.String),
    )
    rules = pl.concat([rules.filter(pl.col("table") != "medications"), drugs]).select(RULES.names())
    name = "phecode" if _key(group_column) == "phecode" else "group"
    return name, rules.unique().sort(RULES.names())
