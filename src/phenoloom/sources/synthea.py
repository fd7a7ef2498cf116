"""Synthea's CSV export. Its invented names, addresses and numbers are never read."""

import polars as pl

from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.extract import Extract
from phenoloom.sources.feed import OMIT, Dataset
from phenoloom.sources.tables import header_of, table_feed

_EVENT = {"patient_id": "patient", "visit_id": "encounter"}
_CODED: dict[str, str | pl.Expr] = {
    **_EVENT,
    "date": pl.coalesce("start", "date"),
    "code": "code",
    "system": pl.col("system").fill_null("SNOMED"),
    "label": "description",
}
_KINDS = dict.fromkeys(["ambulatory", "wellness", "urgentcare"], "outpatient")
_ADDRESS = "56799-0"  # a survey's question, which some releases file under laboratory
# QALYs are the simulator's own accounts.
_NO_MEASUREMENT = pl.col("code").is_in(["QALY", "DALY", "QOLS", _ADDRESS]) | (
    (pl.col("type") == "text") & ~pl.col("category").is_in(["laboratory", "vital-signs"]).fill_null(False)
)
_SOURCES: dict[str, tuple[str, dict[str, str | pl.Expr]]] = {
    "patients": (
        "patients",
        {
            "patient_id": "id",
            "birth_date": "birthdate",
            "death_date": "deathdate",
            "sex": "gender",
            "race": "race",
        },
    ),
    "visits": (
        "encounters",
        {"patient_id": "patient", "visit_id": "id", "start": "start", "end": "stop"}
        | {"kind": pl.col("encounterclass").replace(_KINDS)},
    ),
    "diagnoses": ("conditions", _CODED),
    "procedures": ("procedures", _CODED),
    "labs": (
        "observations",
        {**_EVENT, "date": "date", "test": "code", "label": "description", "value": "value", "unit": "units"}
        | {OMIT: pl.when(_NO_MEASUREMENT).then(pl.lit("survey answer or quality-of-life score"))},
    ),
    "medications": ("medications", {**_EVENT, "date": "start", "end": "stop", "drug": "description"}),
}
_OPTIONAL = ("start", "date", "stop", "system", "category", "type", "race", "encounter", "encounterclass")


def recognises(extract: Extract, settings: ReadSettings) -> bool:
    files = extract.table("patients")
    if not files or not (extract.table("conditions") or extract.table("encounters")):
        return False
    return {"id", "birthdate"} <= set(header_of(files[0], settings, ["id", "birthdate"]))


def dataset(extract: Extract, settings: ReadSettings) -> Dataset:
    feeds = [
        table_feed(table, files, fields, settings, optional=_OPTIONAL)
        for table, (name, fields) in _SOURCES.items()
        if (files := extract.table(name))
    ]
    return Dataset("synthea", feeds)
