"""What OMOP's concept ids stand for, and which of a row's three codes is read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import polars as pl

from phenoloom.runtime.errors import InputError
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.cells import NO_VALUE, as_text
from phenoloom.sources.databases import DatabaseTable
from phenoloom.sources.extract import Extract
from phenoloom.sources.tables import read_table
from phenoloom.vocab.codes import family
from phenoloom.vocab.settling import settle

# Some exports keep a site's own concepts, whose ids start at two billion, in a table apart.
_TABLES = ("concept", "2b_concept")
_COLUMNS = ("concept_id", "concept_name", "vocabulary_id", "concept_code")
# A full vocabulary has millions of concepts. Past this many, a first pass finds those in use.
_MOST_CONCEPTS = 100_000
# A source concept of these vocabularies says more than its standard concept: it has a group.
ICD_VOCABULARIES = ("ICD9CM", "ICD10CM", "ICD10", "ICD10GM", "ICD10CN", "CIM10")
_BILLING = {"diagnoses": ICD_VOCABULARIES, "procedures": ("ICD9Proc", "ICD10PCS", "CPT4", "HCPCS")}
# The vocabulary numbers ICD-9-CM's concepts in one run, which tells its E and V codes from ICD-10's.
_ICD9CM_IDS = (44_819_000, 44_838_000)
_LOCAL_IDS = 2_000_000_000


def given(column: str) -> pl.Expr:
    """Null for the NA or NULL that an export wrote, so that the next column in line is read in its place."""
    return pl.when(~pl.col(column).is_in(NO_VALUE)).then(column)


def whole(column: str) -> pl.Expr:
    """An id without the .0 of a column that was stored as decimals."""
    return pl.col(column).str.strip_suffix(".0")


def concept_id(column: str) -> pl.Expr:
    """Null for 0, which stands for "no concept"."""
    # By way of a float, as pandas writes 8507.0 and R writes 4e+06. Concept ids have 32 bits.
    return pl.col(column).cast(pl.Float64, strict=False).cast(pl.Int64, strict=False).replace(0, None)


def meaning(column: str, meanings: Mapping[int, str]) -> pl.Expr:
    return concept_id(column).replace_strict(meanings, default=None, return_dtype=pl.String)


def distinct_rows(
    extract: Extract, table: str, columns: Iterable[str], settings: ReadSettings
) -> pl.DataFrame:
    """Some columns of a table as text, each combination once. A column that it lacks is null."""
    seen = pl.DataFrame(schema=dict.fromkeys(columns, pl.String))
    files = [replace(f, distinct=True) if isinstance(f, DatabaseTable) else f for f in extract.table(table)]
    for rows in read_table(files, seen.columns, settings):
        if present := [name for name in seen.columns if name in rows.columns]:
            cells = pl.DataFrame([as_text(column) for column in rows.select(present).unique()])
            seen = pl.concat([seen, cells], how="diagonal").unique()
    return seen


@dataclass(frozen=True)
class Concepts:
    """The concepts that the data may name: none where it has no concept table."""

    rows: pl.DataFrame

    @classmethod
    def read(cls, extract: Extract, used_in: Mapping[str, Iterable[str]], settings: ReadSettings) -> Concepts:
        """`used_in` names each table's concept columns."""
        files = [file for table in _TABLES for file in extract.table(table)]
        held = pl.DataFrame(schema=dict.fromkeys(_COLUMNS, pl.String) | {"concept_id": pl.Int64})
        used = None
        for rows in read_table(files, _COLUMNS, settings, required=["concept_id"]):
            cells = pl.DataFrame([as_text(rows[name]) for name in _COLUMNS if name in rows.columns])
            held = pl.concat([held, cells.with_columns(concept_id("concept_id"))], how="diagonal")
            if used is None and held.height > _MOST_CONCEPTS:
                used = _ids_in_use(extract, used_in, settings).implode()
            held = held if used is None else held.filter(pl.col("concept_id").is_in(used))
        return cls(held.drop_nulls("concept_id").sort(_COLUMNS).unique("concept_id", keep="last"))

    def of(self, column: str, field: str) -> pl.Expr:
        """A field of the concept that a column names."""
        rows = self.rows
        return concept_id(column).replace_strict(
            rows["concept_id"], rows[field], default=None, return_dtype=pl.String
        )

    def name(self, column: str) -> pl.Expr:
        return self.of(column, "concept_name")

    def code(self, column: str) -> pl.Expr:
        return self.of(column, "concept_code")

    def vocabulary(self, column: str) -> pl.Expr:
        return self.of(column, "vocabulary_id")


def _ids_in_use(extract: Extract, used_in: Mapping[str, Iterable[str]], settings: ReadSettings) -> pl.Series:
    tables = (distinct_rows(extract, table, columns, settings) for table, columns in used_in.items())
    return pl.concat(
        rows.select(concept_id(name)).to_series() for rows in tables for name in rows.columns
    ).unique()


def code_columns(prefix: str) -> tuple[str, str, str]:
    """The standard concept, the source concept and the source value."""
    return f"{prefix}_concept_id", f"{prefix}_source_concept_id", f"{prefix}_source_value"


def codebook(
    codes: pl.DataFrame, prefix: str, table: str, concepts: Concepts, declared: str | None
) -> pl.DataFrame:
    """Add `code`, `system` and `label` to the distinct values of a table's `code_columns`.

    The first that is known is read: a billing code such as ICD, the standard concept, the source concept,
    the source value, and the standard concept's bare id. `declared` is the user's system of source values.
    """
    standard, source, value = code_columns(prefix)
    unnamed = concepts.code(source).is_null()
    typed = pl.lit(declared, pl.String) if declared or table != "diagnoses" else _revision(source, value)
    codes = codes.with_columns(typed=typed)
    icd = _icd_values(codes.filter(unnamed), value, table)
    no_label = pl.lit(None, pl.String)
    choices = [
        (concepts.vocabulary(source).is_in(_BILLING[table]), _concept(concepts, source)),
        (unnamed & pl.col(value).is_in(icd.implode()), _code(pl.col(value), pl.col("typed"), no_label)),
        (concepts.code(standard).is_not_null(), _concept(concepts, standard)),
        (~unnamed, _concept(concepts, source)),
        (given(value).is_not_null(), _code(pl.col(value), pl.col("typed"), concepts.name(standard))),
        (pl.lit(True), _code(concept_id(standard).cast(pl.String), pl.lit("OMOP"), concepts.name(standard))),
    ]
    chosen = pl.coalesce(pl.when(applies).then(code) for applies, code in choices)
    return codes.with_columns(chosen=chosen).drop("typed").unnest("chosen")


def _code(code: pl.Expr, system: pl.Expr, label: pl.Expr) -> pl.Expr:
    return pl.struct(code=code, system=system, label=label)


def _concept(concepts: Concepts, column: str) -> pl.Expr:
    return _code(concepts.code(column), concepts.vocabulary(column), concepts.name(column))


def _revision(source: str, value: str) -> pl.Expr:
    """The revision of an ICD code that may be of either, from the id of its source concept."""
    either = pl.col(value).str.contains(r"^[EV]\d+$") & (concept_id(source) < _LOCAL_IDS)
    older = concept_id(source).is_between(*_ICD9CM_IDS)
    return pl.when(either & older).then(pl.lit("ICD9CM")).when(either).then(pl.lit("ICD10CM"))


def _icd_values(codes: pl.DataFrame, value: str, table: str) -> pl.Series:
    """The source values that are surely ICD codes."""
    values = codes.select(system="typed", code=given(value)).drop_nulls("code").unique()
    try:
        return settle(values, table, value).filter(family(pl.col("settled_system")).is_not_null())["code"]
    except InputError:
        # The standard concepts serve. If there are none, loading refuses these same values.
        return values["code"].clear()
