"""MIMIC-III and MIMIC-IV. Their dates are shifted for each patient, and their diagnoses dated at discharge."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from phenoloom.records.follow_up import as_duration
from phenoloom.records.schema import EXTRA, MASKED_AGE, years_between
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.cells import as_value, whole_numbers
from phenoloom.sources.dates import parse_times
from phenoloom.sources.extract import Extract
from phenoloom.sources.feed import CODE_NAMES, OMIT, REJECT, Dataset, Feed
from phenoloom.sources.spelling import Spelling
from phenoloom.sources.tables import header_of, read_table, table_feed

Fields = Mapping[str, str | pl.Expr]
_IDS = ("subject_id", "hadm_id", "itemid")
# Columns that some releases, and most extracts of them, leave out.
_OPTIONAL = (
    *("dod", "dischtime", "deathtime", "race", "ethnicity", "hospital_expire_flag", "admission_type"),
    *("first_careunit", "hadm_id", "chartdate", "charttime", "value", "valuenum", "valueuom", "flag"),
    *("ref_range_lower", "ref_range_upper", "comments", "stoptime", "enddate", "iserror", "fluid"),
)
_MASKED_IV = 91  # the anchor age of everyone over 89


def _id(column: str) -> pl.Expr:
    """MIMIC's ids are whole numbers, so 50,912 and 50912.0 are 50912."""
    return pl.col(column).str.strip_suffix(".0").str.replace_all(r"[,.'\s](\d{3})\b", "$1")


_STAY: Fields = {"patient_id": _id("subject_id"), "visit_id": _id("hadm_id")}


def recognises(extract: Extract, settings: ReadSettings) -> bool:
    return _version(extract, settings) is not None


def _version(extract: Extract, settings: ReadSettings) -> int | None:
    files = extract.table("patients")
    header = header_of(files[0], settings, ["subject_id", "anchor_age", "dob"]) if files else []
    if "subject_id" not in header:
        return None
    if "anchor_age" in header:
        return 4
    return 3 if "dob" in header and (extract.table("admissions") or extract.table("diagnoses_icd")) else None


def dataset(extract: Extract, settings: ReadSettings) -> Dataset:
    four = _version(extract, settings) == 4
    stays = _admissions(extract, settings)
    sources = [*_shared(stays, _lab_names(extract, settings), four), *(_fourth() if four else _third())]
    feeds = [
        table_feed(table, files, fields, settings, optional=_OPTIONAL)
        for table, name, fields in sources
        if (files := extract.table(name))
    ]
    feeds.append(_patients(extract, stays, four, settings))
    return Dataset("mimic-iv" if four else "mimic-iii", feeds, "shifted")


def _small_table(extract: Extract, name: str, columns: list[str], settings: ReadSettings) -> pl.DataFrame:
    parts = [pl.DataFrame(schema=dict.fromkeys(columns, pl.String))]
    for rows in read_table(extract.table(name), columns, settings):
        parts.append(
            pl.DataFrame([whole_numbers(as_value(rows[name])) for name in columns if name in rows.columns])
        )
    return pl.concat(parts, how="diagonal").with_columns(_id(name) for name in _IDS if name in columns)


def _admissions(extract: Extract, settings: ReadSettings) -> pl.DataFrame:
    columns = ["subject_id", "hadm_id", "admittime", "deathtime", "race", "ethnicity", "hospital_expire_flag"]
    stays = _small_table(extract, "admissions", columns, settings)
    admitted = parse_times(stays["admittime"], Spelling(settings), "admissions, column admittime")
    return stays.with_columns(admittime=admitted, race=pl.coalesce("race", "ethnicity")).sort(
        "admittime", "hadm_id"
    )


def _looked_up(column: str, table: pl.DataFrame, value: str) -> pl.Expr:
    """The `value` of the first row of a table that has one and shares `column`."""
    rows = table.drop_nulls([column, value]).unique(column, keep="first")
    return _id(column).replace_strict(rows[column], rows[value], default=None, return_dtype=rows[value].dtype)


def _lab_names(extract: Extract, settings: ReadSettings) -> pl.DataFrame:
    """Glucose in urine is not glucose in blood, so any other fluid is part of the name."""
    items = _small_table(extract, "d_labitems", ["itemid", "label", "fluid"], settings)
    fluid = pl.col("fluid").str.to_lowercase()
    return items.with_columns(
        pl.when(fluid != "blood").then(pl.col("label") + " (" + fluid + ")").otherwise("label")
    )


def _shared(stays: pl.DataFrame, labs: pl.DataFrame, four: bool) -> list[tuple[str, str, Fields]]:
    # `___` stands where a value was blanked out. A bound such as <0.01 is in the value or its comment.
    value, comment = pl.col("value").replace("___", None), pl.col("comments")
    bound = r"^([<>]=? ?\d*\.?\d+)[.*]*(?: |$)"
    result = pl.coalesce(value.str.extract(bound), "valuenum", value, comment.str.extract(bound))
    admission: Fields = {
        "start": "admittime",
        "end": "dischtime",
        "kind": pl.lit("inpatient"),
        "died": "hospital_expire_flag",
    }
    icu: Fields = {
        "visit_id": "stay_id" if four else "icustay_id",
        "start": "intime",
        "end": "outtime",
        "kind": pl.lit("icu"),
    }
    lab: Fields = {
        "date": "charttime",
        "test": pl.coalesce(_looked_up("itemid", labs, "label"), _id("itemid")),
        "value": result,
        "unit": "valueuom",
        "low": "ref_range_lower",
        "high": "ref_range_upper",
        "flag": "flag",
    }
    # An ICU stay's outcome is its admission's: death in hospital.
    outcome: Fields = {
        "died": _looked_up("hadm_id", stays, "hospital_expire_flag"),
        EXTRA + "unit": "first_careunit",
    }
    return [
        ("visits", "admissions", {**_STAY, **admission, EXTRA + "admission_type": "admission_type"}),
        ("visits", "icustays", {**_STAY, **icu, **outcome}),
        ("labs", "labevents", {**_STAY, **lab}),
    ]


def _coded(code: Fields) -> list[tuple[str, str, Fields]]:
    sources: list[tuple[str, str, Fields]] = []
    for table in ("diagnoses", "procedures"):
        sources.append((table, f"{table}_icd", {**_STAY, **code, "date": "chartdate"}))
        sources.append(
            (CODE_NAMES, f"d_icd_{table}", {**code, "table": pl.lit(table), "label": "long_title"})
        )
    return sources


def _fourth() -> list[tuple[str, str, Fields]]:
    note = {**_STAY, "date": "charttime", "text": "text"}
    return [
        *_coded({"code": "icd_code", "system": "icd_version"}),
        ("medications", "prescriptions", {**_STAY, "date": "starttime", "end": "stoptime", "drug": "drug"}),
        ("notes", "discharge", note),
        ("notes", "radiology", note),
    ]


def _third() -> list[tuple[str, str, Fields]]:
    voided = pl.when(pl.col("iserror").is_in(["1", "1.0"])).then(pl.lit("marked as an error by its author"))
    note: Fields = {**_STAY, "date": pl.coalesce("charttime", "chartdate"), "text": "text", OMIT: voided}
    return [
        *_coded({"code": "icd9_code", "system": pl.lit("ICD9CM")}),
        ("medications", "prescriptions", {**_STAY, "date": "startdate", "end": "enddate", "drug": "drug"}),
        ("notes", "noteevents", note),
    ]


def _patients(extract: Extract, stays: pl.DataFrame, four: bool, settings: ReadSettings) -> Feed:
    fields: dict[str, str | pl.Expr] = {
        "patient_id": _id("subject_id"),
        "sex": "gender",
        "race": _looked_up("subject_id", stays, "race"),
        # `dod` is a day, so it would precede that day's events.
        "death_date": pl.coalesce(_looked_up("subject_id", stays.reverse(), "deathtime"), "dod"),
    }
    if four:
        age, year = (
            pl.col(name).cast(pl.Float64, strict=False).cast(pl.Int32, strict=False)
            for name in ("anchor_age", "anchor_year")
        )
        fields |= {"birth_date": (year - age).cast(pl.String) + "-01-01", "age_masked": age >= _MASKED_IV}
        stated = pl.all_horizontal(
            pl.col("anchor_age", "anchor_year").cast(pl.String).str.strip_chars() != ""
        )
        fields[REJECT] = pl.when(stated, (year - age).is_null()).then(
            pl.lit("anchor_age or anchor_year is not a number")
        )
    else:
        fields |= {"birth_date": "dob", "first_admitted": _looked_up("subject_id", stays, "admittime")}
    feed = table_feed("patients", extract.table("patients"), fields, settings, optional=_OPTIONAL)
    return feed if four else replace(feed, batches=(_unmasked(rows, settings) for rows in feed.batches))


def _unmasked(rows: pl.DataFrame, settings: ReadSettings) -> pl.DataFrame:
    """MIMIC-III puts the birth of anyone over 89 at 300 years before their first admission."""
    birth = pl.lit(parse_times(rows["birth_date"], Spelling(settings), "patients, column dob"))
    masked = years_between(birth, pl.col("first_admitted")) > 200
    moved = (pl.col("first_admitted") - as_duration(pl.lit(MASKED_AGE))).cast(pl.String)
    written = pl.when(masked).then(moved).otherwise(pl.col("birth_date").cast(pl.String))
    return rows.with_columns(birth_date=written, age_masked=masked)
