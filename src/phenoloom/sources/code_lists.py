"""Cells that hold several codes, such as I10;E11.9."""

import polars as pl

from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.feed import NOTICE
from phenoloom.vocab.codes import STANDARD_SYSTEMS, system_name

# ICD-9, CPT or SNOMED; an ICD-9 procedure; ICD-10-PCS; ICD-10, HCPCS or a V or E code.
_CODE = r"(?i:\d[0-9A-Z]{6}\b|\d{3,18}(\.\d\d?)?|\d\d?\.\d\d?|[A-Z]\d[0-9A-Z]{1,5}(\.[0-9A-Z]{1,4})?)"
_GAP = r"""[\s;,|/+†*!'"\[\]{}]"""  # also the brackets and quotes of a list that Python or SQL wrote out
_LIST = rf"^{_GAP}*{_CODE}({_GAP}+{_CODE})+{_GAP}*$|^[\[{{]{_GAP}*{_CODE}{_GAP}+$"
_ONE_CODE = r"^\s*\w{3}([, ']\d{3})+[A-Z]?\s*$"  # with a decimal comma, or marks between thousands
_SHORTEST = len("I10;E11")


def one_code_a_row(rows: pl.DataFrame, table: str, settings: ReadSettings) -> pl.DataFrame:
    """A row for each code of a list. The codes of a local system may look like anything, and stay whole."""
    cells = rows.get_column("code", default=None)
    if cells is None or cells.dtype != pl.String:
        return rows
    long = cells.filter(cells.str.len_bytes() >= _SHORTEST).unique()
    lists = long.filter(long.str.contains(_LIST))
    if lists.is_empty():
        return rows
    systems = rows.get_column("system", default=cells.clear(len(cells))).cast(pl.String)
    default = settings.code_system if table == "diagnoses" else None
    names = {name: system_name(name or default, table) for name in systems.unique()}
    system = systems.replace_strict(names, return_dtype=pl.String)
    listed = (
        cells.is_in(lists.implode())
        & system.is_in(STANDARD_SYSTEMS).fill_null(True)
        & (~cells.str.contains(_ONE_CODE) | (system.eq_missing("ICD9CM") & cells.str.contains(",")))
    )
    code, notice = pl.col("code"), pl.lit("shared a cell with other codes: read as a row of its own")
    return rows.with_columns(
        pl.when(listed).then(code.str.extract_all(_CODE)).otherwise(pl.concat_list(code)),
        pl.when(listed).then(notice).otherwise(rows.get_column(NOTICE, default=None)).alias(NOTICE),
        # The label of a list is that of none of its codes.
        *([pl.when(~listed).then("label")] if "label" in rows.columns else []),
    ).explode("code")
