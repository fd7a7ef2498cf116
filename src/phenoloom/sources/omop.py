"""The OMOP Common Data Model, versions 5.3 and 5.4, in files or in a database."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from phenoloom.records.schema import RowCount
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.extract import Extract
from phenoloom.sources.feed import NOTICE, OMIT, REJECT, Dataset, Feed, changed
from phenoloom.sources.omop_concepts import (
    ICD_VOCABULARIES,
    Concepts,
    code_columns,
    codebook,
    concept_id,
    distinct_rows,
    given,
    meaning,
    whole,
)
from phenoloom.sources.omop_terms import term_feed
from phenoloom.sources.tables import header_of, table_feed

Fields = Mapping[str, str | pl.Expr]

# Concepts that the model itself fixes, so that they need no concept table.
_SEXES = {8507: "M", 8532: "F"}
_RACES = {
    8527: "White",
    8516: "Black or African American",
    8515: "Asian",
    8657: "American Indian or Alaska Native",
    8557: "Native Hawaiian or Other Pacific Islander",
}
_KINDS = {
    concept: kind
    for kind, concepts in {
        "icu": (32037, 581379, 4148981, 40481392, 4305366, 4149943, 763903),
        "inpatient": (9201, 262, 8717),
        "emergency": (9203, 8870),
        "outpatient": (9202, 8756, 581477, 38004207, 8883),
        "observation": (581385,),
    }.items()
    for concept in concepts
}
_DIED = 4216643
_OPERATORS = {4171756: "<", 4171754: "<=", 4172704: ">", 4171755: ">="}
_UNITS = {
    8840: "mg/dL",
    8713: "g/dL",
    8753: "mmol/L",
    8749: "umol/L",
    8554: "%",
    8876: "mm[Hg]",
    9529: "kg",
    8582: "cm",
}
_FLAGS = {4267416: "low", 4069590: "normal", 4328749: "high", 4135493: "abnormal"}

_CONCEPT_COLUMNS = {
    "person": ["race_concept_id"],
    "visit_occurrence": ["visit_concept_id"],
    "visit_detail": ["visit_detail_concept_id"],
    "condition_occurrence": code_columns("condition")[:2],
    "observation": ["observation_source_concept_id"],
    "procedure_occurrence": code_columns("procedure")[:2],
    "measurement": [*code_columns("measurement")[:2], "unit_concept_id", "value_as_concept_id"],
    "drug_exposure": code_columns("drug")[:2],
    "note_nlp": ["note_nlp_concept_id"],
}
_WANTED = "#wanted"


def recognises(extract: Extract, settings: ReadSettings) -> bool:
    person = extract.table("person")
    if any(extract.table(table) for table in ("condition_occurrence", "visit_occurrence", "drug_exposure")):
        return True
    return bool(person) and "gender_concept_id" in header_of(person[0], settings, ["gender_concept_id"])


def dataset(extract: Extract, settings: ReadSettings) -> Dataset:
    omop = _Reader(extract, settings, Concepts.read(extract, _CONCEPT_COLUMNS, settings))
    feeds = [
        *omop.patients(),
        *omop.visits(),
        *omop.coded("diagnoses", "condition_occurrence", "condition", "condition_start"),
        *omop.observed_diagnoses(),
        *omop.coded("procedures", "procedure_occurrence", "procedure", "procedure"),
        *omop.labs(),
        *omop.medications(),
        *omop.events("notes", "note", "note", {"text": "note_text"}),
        *term_feed(extract, omop.concepts, settings),
    ]
    return Dataset("omop", feeds, noticed=omop.noticed)


def _time(stem: str) -> pl.Expr:
    """The date is what the model requires. Some ETLs fill the datetime with a constant, such as 1970-01-01."""
    time, date = given(f"{stem}_datetime"), pl.col(f"{stem}_date")
    comparable = (time.str.slice(4, 1) == "-") & (date.str.slice(4, 1) == "-")
    return (
        pl.when(comparable, time.str.head(10) != date.str.head(10)).then(date).otherwise(time.fill_null(date))
    )


def _reason(applies: pl.Expr, reason: str) -> pl.Expr:
    return pl.when(applies).then(pl.lit(reason))


def _unmapped(prefix: str) -> pl.Expr:
    return _reason(concept_id(f"{prefix}_concept_id").is_null(), "unmapped concept: read by its source code")


def _died() -> pl.Expr:
    """Version 5.4 renamed the column."""
    return pl.coalesce(concept_id("discharged_to_concept_id"), concept_id("discharge_to_concept_id")) == _DIED


def _birth() -> pl.Expr:
    cells = (given(f"{part}_of_birth") for part in ("year", "month", "day"))
    year, month, day = (cell.str.strip_suffix(".0").replace("0", None) for cell in cells)
    parts = [year, month.str.zfill(2), day.str.zfill(2)]
    spelt = [pl.concat_str(parts[:length], separator="-") for length in (3, 2, 1)]
    return pl.coalesce(spelt[0], given("birth_datetime"), *spelt[1:])


@dataclass(frozen=True)
class _Reader:
    """Each method gives the feeds of one plain table: none where the data lacks their source."""

    extract: Extract
    settings: ReadSettings
    concepts: Concepts
    noticed: list[RowCount] = field(default_factory=list)

    def _feed(self, table: str, source: str, fields: Fields, *required: str) -> list[Feed]:
        files = self.extract.table(source)
        fields = {"patient_id": whole("person_id"), **fields}
        read = (pl.col(value) if isinstance(value, str) else value for value in fields.values())
        optional = {root for value in read for root in value.meta.root_names()} - {"person_id", *required}
        feed = table_feed(table, files, fields, self.settings, optional=optional)
        origins = {"patient_id": "person_id"} | dict.fromkeys(("date", "start"), "".join(required))
        return [replace(feed, origins={**origins, **feed.origins})] if files else []

    def events(self, table: str, source: str, time: str, fields: Fields) -> list[Feed]:
        dated = {"date": _time(time), "visit_id": whole("visit_occurrence_id"), **fields}
        return self._feed(table, source, dated, f"{time}_date")

    def _only_wanted(self, feed: Feed, reason: str) -> Feed:
        def batches() -> Iterator[pl.DataFrame]:
            others = 0
            for rows in feed.batches:
                wanted = rows.filter(
                    pl.col(_WANTED) | (pl.col(REJECT).is_not_null() if REJECT in rows else False)
                )
                others += rows.height - wanted.height
                yield wanted.drop(_WANTED)
            self.noticed.extend([RowCount("other", reason, others)] if others else [])

        return replace(feed, batches=batches())

    def patients(self) -> list[Feed]:
        person = {
            "birth_date": _birth(),
            # A source value such as 1 or 2 has no fixed meaning.
            "sex": pl.coalesce(
                meaning("gender_concept_id", _SEXES), pl.col("gender_source_value").str.extract(r"^(\D+)$")
            ),
            "race": pl.coalesce(
                meaning("race_concept_id", _RACES), self.concepts.name("race_concept_id"), "race_source_value"
            ),
        }
        # These rows merge with the person's, so one of a stranger must not make a patient.
        people = distinct_rows(self.extract, "person", ["person_id"], self.settings).select(
            whole("person_id")
        )
        stranger = ~whole("person_id").is_in(people.to_series().implode())
        death = {
            "death_date": _time("death"),
            "died": pl.lit("1"),
            REJECT: _reason(stranger, "death of someone who is not in the person table"),
        }
        period: Fields = {
            "start_date": "observation_period_start_date",
            "end_date": "observation_period_end_date",
            OMIT: _reason(stranger, "observation period of someone who is not in the person table"),
        }
        self._count_gaps(stranger)
        return [
            *self._feed("patients", "person", person),
            *self._feed("patients", "death", death),
            *self._feed("patients", "observation_period", period),
        ]

    def _count_gaps(self, stranger: pl.Expr) -> None:
        columns = ["person_id", "observation_period_start_date"]
        periods = distinct_rows(self.extract, "observation_period", columns, self.settings).filter(~stranger)
        if further := periods.height - periods["person_id"].n_unique():
            reason = "further observation period: any gap before it counts as follow-up"
            self.noticed.append(RowCount("patients", reason, further))

    def _visit(self, source: str, prefix: str, fields: Fields) -> list[Feed]:
        column = f"{prefix}_concept_id"
        name = self.concepts.name(column)
        intensive = pl.when(name.str.contains("(?i)(intensive|critical|coronary) care")).then(pl.lit("icu"))
        kind = pl.coalesce(meaning(column, _KINDS), intensive, name)
        visit = {
            "start": _time(f"{prefix}_start"),
            "end": _time(f"{prefix}_end"),
            "kind": kind,
            "died": _died(),
            _WANTED: kind == "icu",
        }
        return self._feed("visits", source, {**visit, **fields}, f"{prefix}_start_date")

    def visits(self) -> list[Feed]:
        detail = {
            "visit_id": "detail-" + whole("visit_detail_id"),
            "died": pl.when(_died()).then(True),  # who leaves the unit alive may yet die in hospital
        }
        stays = self._visit("visit_detail", "visit_detail", detail)
        return [
            *self._visit("visit_occurrence", "visit", {"visit_id": whole("visit_occurrence_id")}),
            *(self._only_wanted(feed, "visit detail outside intensive care: not read") for feed in stays),
        ]

    def coded(self, table: str, source: str, prefix: str, time: str) -> list[Feed]:
        columns = code_columns(prefix)
        declared = self.settings.code_system if table == "diagnoses" else None
        codes = distinct_rows(self.extract, source, columns, self.settings)
        codes = codebook(codes, prefix, table, self.concepts, declared)
        fields = {name: pl.col(name) for name in columns} | {NOTICE: _unmapped(prefix)}
        return [
            replace(feed, batches=changed(feed.batches, lambda rows: _with_codes(rows, codes, columns)))
            for feed in self.events(table, source, time, fields)
        ]

    def observed_diagnoses(self) -> list[Feed]:
        """The model files many ICD codes, such as a bypass graft or a history of stroke, under observation."""
        source = "observation_source_concept_id"
        fields = {
            "code": self.concepts.code(source),
            "system": self.concepts.vocabulary(source),
            "label": self.concepts.name(source),
            _WANTED: self.concepts.vocabulary(source).is_in(ICD_VOCABULARIES),
        }
        feeds = self.events("diagnoses", "observation", "observation", fields)
        return [self._only_wanted(feed, "observation without an ICD code: not read") for feed in feeds]

    def labs(self) -> list[Feed]:
        concepts = self.concepts
        standard, source, typed = code_columns("measurement")
        result = "value_as_concept_id"
        fields: Fields = {
            # A test that nothing but NA names is sodium.
            "test": pl.coalesce(
                concepts.code(standard), concepts.code(source), given(typed), _bare(standard), typed
            ),
            "label": pl.coalesce(concepts.name(standard), concepts.name(source)),
            "value": pl.coalesce(
                given("value_as_number"), given("value_source_value"), concepts.name(result)
            ),
            "comparator": pl.coalesce(
                meaning("operator_concept_id", _OPERATORS),
                pl.col("value_source_value").str.extract("^([<>]=?)"),
            ),
            "unit": pl.coalesce(
                concepts.code("unit_concept_id"),
                given("unit_source_value"),
                meaning("unit_concept_id", _UNITS),
                _bare("unit_concept_id"),
            ),
            "low": "range_low",
            "high": "range_high",
            "flag": pl.coalesce(meaning(result, _FLAGS), concepts.name(result)),
            NOTICE: _unmapped("measurement"),
        }
        return self.events("labs", "measurement", "measurement", fields)

    def medications(self) -> list[Feed]:
        standard, source, typed = code_columns("drug")
        fields = {
            "drug": pl.coalesce(
                self.concepts.name(standard), self.concepts.name(source), given(typed), _bare(standard)
            ),
            "end": _time("drug_exposure_end"),
            NOTICE: _unmapped("drug"),
        }
        return self.events("medications", "drug_exposure", "drug_exposure_start", fields)


def _bare(column: str) -> pl.Expr:
    """A concept that nothing names."""
    return "omop-" + concept_id(column).cast(pl.String)


def _with_codes(rows: pl.DataFrame, codes: pl.DataFrame, columns: tuple[str, ...]) -> pl.DataFrame:
    return rows.join(codes, on=columns, how="left", nulls_equal=True, maintain_order="left").drop(columns)
