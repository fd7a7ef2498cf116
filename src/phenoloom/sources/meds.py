"""The Medical Event Data Standard: Parquet files of subject, time, code and value."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import polars as pl

from phenoloom.records.schema import RowCount
from phenoloom.runtime.errors import InputError
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources import limits
from phenoloom.sources.cells import as_text
from phenoloom.sources.dates import parse_times
from phenoloom.sources.extract import PARQUET, DataFile, Extract
from phenoloom.sources.feed import FILE, OMIT, ROW, Batches, Dataset, Feed
from phenoloom.sources.meds_codes import Meaning, meaning_of
from phenoloom.sources.spelling import Spelling
from phenoloom.sources.tables import files_name, header_of, read_table

_REQUIRED = ("subject_id", "time", "code")
_VALUES = ("numeric_value", "text_value")
_VISIT = pl.coalesce("hadm_id", "visit_id")
_CODED = {"code": pl.col("name"), "system": pl.col("system"), "label": pl.col("description")}
_DESCRIBED = pl.coalesce("description", "name")
# Beside the standard's columns, those that its ETLs and our own store add.
_FIELDS: dict[str, dict[str, pl.Expr]] = {
    "diagnoses": _CODED,
    "procedures": _CODED,
    "labs": {
        "test": pl.col("name"),
        "label": pl.col("description"),
        "value": pl.coalesce("numeric_value", "text_value"),
        "unit": pl.coalesce("code_unit", "unit"),
        "comparator": pl.coalesce("comparator", pl.col("text_value").str.extract("^([<>]=?)")),
        **{name: pl.col(name) for name in ("low", "high", "flag")},
    },
    "medications": {
        # A number, such as an item's or RxNorm's, is no drug's name.
        "drug": pl.when(pl.col("name").str.contains(r"^[A-Z]?\d")).then(_DESCRIBED).otherwise("name"),
        "end": pl.col("end"),
        OMIT: pl.col("omitted"),
    },
    "notes": {"text": pl.col("text_value")},
    "terms": {"term": pl.col("name"), **{name: pl.col(name) for name in ("sentiment", "family_member")}},
}
_UNREAD = {
    "unread": "event that no table holds, such as a transfer or the end of an infusion: not read",
    "unknown": "code without a value or a known start such as DIAGNOSIS//, PROCEDURE// or MEDICATION//: not read",
}
_CODEBOOK = pl.Schema(dict.fromkeys(("code", "kind", "name", "system", "code_unit", "omitted"), pl.String))


def recognises(extract: Extract, settings: ReadSettings) -> bool:
    files = _data_files(extract)
    return bool(files) and {*_REQUIRED} <= {*header_of(files[0], settings, _REQUIRED)}


def _data_files(extract: Extract) -> list[DataFile]:
    """Those in the folder `data`, or where that folder or one of its files was named, all."""
    files = [file for file in extract.files if file.suffix in PARQUET]
    inside = [file for file in files if "data" in file.name.split("/")[:-1]]
    depth = min((file.name.split("/").index("data") for file in inside), default=0)
    others = [file for file in files if not {"metadata", "tasks"} & {*file.name.split("/")}]
    return [file for file in inside if file.name.split("/").index("data") == depth] or others


def dataset(extract: Extract, settings: ReadSettings) -> Dataset:
    files = _data_files(extract)
    codes = _codebook(files, _metadata(extract, settings), settings)
    meds = _Reader(files, settings, codes)
    kinds = set(codes["kind"])
    tables: list[tuple[str, Iterable[pl.DataFrame]]] = [
        ("patients", meds.subjects()),
        ("patients", meds.facts()),
    ]
    tables += [("visits", meds.visits())] if "start" in kinds else []
    tables += [(table, meds.events(table)) for table in _FIELDS if table in kinds]
    feeds = [Feed(table, files_name(files), batches) for table, batches in tables]
    unread = {reason: int(codes.filter(kind=kind)["rows"].sum()) for kind, reason in _UNREAD.items()}
    return Dataset("meds", feeds, noticed=[RowCount("other", *count) for count in unread.items() if count[1]])


def _metadata(extract: Extract, settings: ReadSettings) -> pl.DataFrame:
    schema = pl.Schema({"code": pl.String(), "description": pl.String(), "parent_codes": pl.List(pl.String)})
    batches = read_table(extract.matching("metadata/codes.parquet"), schema, settings, required=["code"])
    typed = (
        rows.select(name for name in schema if rows.schema.get(name) == schema[name]) for rows in batches
    )
    return (
        pl.concat([schema.to_frame(), *typed], how="diagonal")
        .sort("code", "description")
        .unique("code", keep="last")
    )


def _codebook(files: list[DataFile], metadata: pl.DataFrame, settings: ReadSettings) -> pl.DataFrame:
    """Each distinct code, with its meaning and its number of rows."""
    seen = pl.DataFrame(
        schema={"code": pl.String, "rows": pl.Int64, "valued": pl.Boolean, "timed": pl.Boolean}
    )
    for rows in read_table(files, _VALUES, settings, required=_REQUIRED):
        valued = pl.any_horizontal(False, *(pl.col(name).is_not_null() for name in _VALUES if name in rows))
        marks = rows.select(
            as_text(rows["code"]), rows=pl.lit(1, pl.Int64), valued=valued, timed=pl.col("time").is_not_null()
        )
        seen = pl.concat([seen, marks]).group_by("code").agg(pl.sum("rows"), pl.col("valued", "timed").any())
        if seen.height > limits.DISTINCT_CODES:
            raise InputError(
                f"{files_name(files)} has more than the limit of {limits.DISTINCT_CODES:,} distinct codes."
            )
    seen = seen.join(metadata, on="code", how="left")
    # A row without a code is rejected among the diagnoses.
    meanings = [
        (code, *(meaning_of(code, parents) if code else Meaning("diagnoses")))
        for code, parents in seen.select("code", "parent_codes").iter_rows()
    ]
    codes = pl.DataFrame(meanings, _CODEBOOK, orient="row").hstack(seen.drop("code", "parent_codes"))
    # A code of no known family is a lab if it has values. The rest are diagnoses where no code says it is one.
    unknown = (pl.col("kind") == "unknown") & pl.col("timed")
    measured = (unknown | (pl.col("system") == "SNOMED")) & pl.col("valued")
    no_diagnoses = ~((pl.col("kind") == "diagnoses") & pl.col("code").is_not_null()).any()
    kind = pl.when(measured).then(pl.lit("labs")).when(unknown & no_diagnoses).then(pl.lit("diagnoses"))
    return codes.with_columns(kind=kind.otherwise("kind"))


@dataclass(frozen=True)
class _Reader:
    files: list[DataFile]
    settings: ReadSettings
    codes: pl.DataFrame

    def _rows(self, kinds: list[str], fields: Mapping[str, pl.Expr]) -> Iterator[pl.DataFrame]:
        """Expressions of the rows of some kinds. They see the codebook's columns, and the files' as text."""
        codes = self.codes.filter(pl.col("kind").is_in(kinds))
        read = {root for field in fields.values() for root in field.meta.root_names()} - {
            *codes.columns,
            "time",
        }
        for rows in read_table(self.files, sorted(read), self.settings, required=_REQUIRED):
            rows = rows.with_columns(as_text(rows["code"])).join(
                codes, "code", nulls_equal=True, maintain_order="left"
            )
            cells = (
                as_text(rows[name]) if name in rows else pl.lit(None, pl.String).alias(name) for name in read
            )
            yield rows.with_columns(cells).select(FILE, ROW, patient_id="subject_id", **fields)

    def events(self, table: str) -> Batches:
        fields, blank = (
            {"date": pl.col("time"), "visit_id": _VISIT, **_FIELDS[table]},
            replace(self, files=[]),
        )
        return Batches(self.files, lambda files: replace(blank, files=list(files))._rows([table], fields))

    def subjects(self) -> Iterator[pl.DataFrame]:
        for rows in read_table(self.files, [], self.settings, required=["subject_id"]):
            yield rows.select(patient_id="subject_id").drop_nulls().unique()

    def facts(self) -> Iterator[pl.DataFrame]:
        """What the bookkeeping rows say of their subjects."""

        def fact(kind: str, value: pl.Expr) -> pl.Expr:
            return pl.when(pl.col("kind") == kind).then(value)

        stated = pl.coalesce("name", "text_value")
        fields = {
            "birth_date": fact("birth", pl.col("time")),
            "death_date": fact("death", pl.col("time")),
            "died": fact("death", pl.lit("1")),
            "sex": fact("sex", stated),
            "race": pl.coalesce(fact("race", stated), "race"),  # MIMIC has it on admissions
        }
        for rows in self._rows(["birth", "death", "sex", "race", "start"], fields):
            yield rows.filter(pl.any_horizontal(pl.col(*fields).is_not_null()))

    def visits(self) -> Iterator[pl.DataFrame]:
        """Each start is paired with the next end of its kind, unless another visit starts first."""
        fields = {
            "time": pl.col("time"),
            "mark": pl.col("kind"),
            "kind": pl.col("name"),
            "visit_id": pl.coalesce(pl.when(pl.col("name") == "icu").then("icustay_id"), _VISIT),
            "admission": pl.col("hadm_id"),
            "end": pl.col("end"),
            "died": pl.col("code").str.contains("(?i)//(died|dead|expired)"),
        }
        batches = self._rows(["start", "end"], fields)
        if "end" not in self.codes["kind"]:  # nothing to pair, so nothing to hold in memory
            yield from (rows.rename({"time": "start"}).drop("died") for rows in batches)
            return
        marks = pl.concat(batches, how="vertical_relaxed")
        marks = marks.with_columns(
            parse_times(marks["time"], Spelling(self.settings), files_name(self.files))
        )
        ending = pl.col("mark") == "end"
        visit = ("patient_id", "kind", "visit_id")
        # An end precedes a start at the same time, unless the visit has an id, and so lasted no time.
        marks = marks.sort("time", ending != pl.col("visit_id").is_null())
        closed = ending.shift(-1).over(visit)
        visits = marks.with_columns(
            start="time",
            end=pl.coalesce(
                "end", pl.when(closed).then(pl.col("time").shift(-1).over(visit)).cast(pl.String)
            ),
            died=pl.when(closed, pl.col("kind") == "inpatient").then(pl.col("died").shift(-1).over(visit)),
        ).filter(~ending)
        # An ICU stay's outcome is its admission's: death in hospital.
        fatal = pl.col("died").max().over("patient_id", "admission")
        inherits = (pl.col("kind") == "icu") & pl.col("admission").is_not_null()
        yield visits.with_columns(died=pl.when(inherits).then(fatal).otherwise("died"))
