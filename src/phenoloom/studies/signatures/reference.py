"""A user's list of known causes: how many have a signature, and into how many each is split."""

from pathlib import Path

import numpy as np
import polars as pl

from phenoloom.evaluate.intervals import wilson
from phenoloom.features.series import KINDS
from phenoloom.results.draft import Draft
from phenoloom.runtime.errors import InputError
from phenoloom.sources.side_table import read_side_table
from phenoloom.studies.signatures.model import Sources
from phenoloom.vocab.code_sets import CodeSet, parse_code_set

# A signature matches a cause that has a variable with this share of the signature's leading weight.
MATCHES = 0.5


def read_reference(path: Path) -> dict[str, CodeSet]:
    """Each name's codes. A name may have several rows."""
    rows = read_side_table(path, "name", "codes").select("name", "codes")
    if rows.is_empty() or any(column.has_nulls() for column in rows):
        raise InputError(f"{path} needs a name and codes on every row, such as: Gout,icd10:M10")
    causes = {}
    for name, codes in rows.group_by("name", maintain_order=True).agg("codes").rows():
        try:
            causes[name] = CodeSet(name, tuple(rule for each in codes for rule in parse_code_set(each).rules))
        except InputError as error:
            raise InputError(f"{path}, column codes, the row of {name!r:.60}: {error}") from None
    return causes


def add_reference(draft: Draft, causes: dict[str, CodeSet], sources: Sources) -> None:
    """`reference` has a row for each cause and matching signature, or one without a signature."""
    variables = sources.curves.variables
    codes = {table: sources.curves.codes.filter(table=table) for table in KINDS}
    # A lab may be low in a disease. A code or drug that a signature lacks is no sign of it.
    weights = np.where(
        (variables["kind"] == "lab").to_numpy()[:, None], np.abs(sources.mixing), sources.mixing
    )
    strong = weights >= MATCHES * sources.mixing.max(axis=0)
    rows = []
    for name, cause in causes.items():
        listed = [
            variable
            for table in set(cause.tables) & set(codes)
            for variable in codes[table].filter(cause.matches(table, codes[table]))["variable"]
        ]
        columns = variables["variable"].is_in(listed).to_numpy()
        factors = (1 + np.flatnonzero(strong[columns].any(axis=0))).tolist()
        rows += [(name, bool(columns.any()), factor) for factor in factors or (None,)]
    schema = {"name": pl.String, "in_model": pl.Boolean, "factor": pl.Int64}
    matched = draft.table("reference", pl.DataFrame(rows, schema, orient="row")).drop_nulls("factor")
    found = matched["name"].n_unique()
    draft.metrics |= wilson(found / len(causes), len(causes)).columns("completeness")
    draft.metrics["decomposition"] = matched.height / found if found else None
