"""OMOP's note_nlp table as terms. A term has its patient and its date from its note."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.extract import Extract
from phenoloom.sources.feed import REJECT, Feed
from phenoloom.sources.omop_concepts import Concepts, given, whole
from phenoloom.sources.tables import table_feed

_YES = "true|yes|y|1"
_MODIFIERS = pl.col("term_modifiers").str.to_lowercase().str.replace_all(r"""["'{}]""", "")


def _says(keys: str, values: str) -> pl.Expr:
    """Whether term_modifiers, a list such as `negation=true;subject=family`, holds one of these pairs."""
    return _MODIFIERS.str.contains(rf"\b({keys})\s*[=:]\s*({values})\b").fill_null(False)


def _relative() -> pl.Expr:
    named = _MODIFIERS.str.extract(r"\b(?:subject|experiencer)\s*[=:]\s*([a-z_ ]*[a-z])")
    kin = named.str.replace(r"^family.*", "family").replace("patient", None)
    return pl.when(_says("family|is_family|family_history", _YES)).then(pl.lit("family")).otherwise(kin)


def _sentiment() -> pl.Expr:
    # term_exists is also false for a relative's or a doubtful term, so the modifiers come first.
    absent = pl.col("term_exists").str.contains(r"(?i)^(n|no|f|false|0)$") & _relative().is_null()
    sentiments = {
        "negative": _says("negation|negated|is_negated|neg", f"{_YES}|negated")
        | _says("certainty|polarity|assertion|status", "negated|negative|absent|-1"),
        "hypothetical": _says("conditional|hypothetical|is_hypothetical|generic", _YES)
        | _says("certainty|assertion|temporality", "hypothetical|conditional"),
        "possible": _says("uncertain|uncertainty|is_uncertain|rule_out", f"{_YES}|moderate|high")
        | _says("certainty|assertion|status", "possible|probable|uncertain"),
    }
    cases = (
        pl.when(applies).then(pl.lit(name)) for name, applies in [*sentiments.items(), ("negative", absent)]
    )
    return pl.coalesce(cases)


def term_feed(extract: Extract, concepts: Concepts, settings: ReadSettings) -> list[Feed]:
    fields = {
        "note": whole("note_id"),
        "term": pl.coalesce(concepts.name("note_nlp_concept_id"), "lexical_variant").str.to_lowercase(),
        "sentiment": _sentiment(),
        "family_member": _relative(),
    }
    optional = ("note_nlp_concept_id", "lexical_variant", "term_exists", "term_modifiers")
    files = extract.table("note_nlp")
    feed = table_feed("terms", files, fields, settings, optional=optional)

    def batches() -> Iterator[pl.DataFrame]:
        notes = None
        for rows in (rows for rows in feed.batches if rows.height):
            notes = _notes(extract, settings) if notes is None else notes
            rows = rows.join(notes, on="note", how="left", maintain_order="left")
            lost = pl.when(pl.col("patient_id").is_null()).then(pl.lit("its note is not in the note table"))
            yield rows.with_columns(
                pl.coalesce(pl.selectors.by_name(REJECT, require_all=False), lost).alias(REJECT)
            )

    return [replace(feed, batches=batches())] if files else []


def _notes(extract: Extract, settings: ReadSettings) -> pl.DataFrame:
    """Whose each note is, and when it was written. An id that two patients share is nobody's."""
    fields = {
        "note": whole("note_id"),
        "patient_id": whole("person_id"),
        "date": pl.coalesce(given("note_datetime"), "note_date"),
    }
    feed = table_feed("notes", extract.table("note"), fields, settings, optional=["note_datetime"])
    empty = pl.DataFrame(schema=dict.fromkeys(fields, pl.String))
    notes = pl.concat([empty, *(rows.select(*fields) for rows in feed.batches)])
    return notes.unique().unique("note", keep="none")
