"""The disease to detect, as a column or as codes, in a form that a model can save."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from phenoloom.cohorts.admissions import coded_by_discharge
from phenoloom.cohorts.events import code_set
from phenoloom.records.store import Records
from phenoloom.results.draft import Draft
from phenoloom.runtime.errors import InputError, Unsupported, suggestion
from phenoloom.settings.reading import ReadSettings
from phenoloom.sources.statuses import statuses
from phenoloom.studies.screen.columns import column_named
from phenoloom.studies.screen.patients import Screened
from phenoloom.vocab.code_sets import CodeSet, is_code_list

_IN_WORDS = {"@cvd": "coronary disease", "@dementia": "dementia", "died": "death"}


class Outcome(NamedTuple):
    name: str  # of the column, or of the codes
    codes: Sequence[Sequence[str]] | None  # a code set's rules
    event_value: str | None = None

    @classmethod
    def named(cls, text: str, records: Records, settings: ReadSettings) -> Outcome:
        if column_named(records, text):
            return cls(text, None, settings.event_value)
        if not is_code_list(text) and not Path(text).is_file():
            raise InputError(
                f"--outcome {text!r} is not a column of {_source(records)}, nor codes such as @cvd or "
                "icd10:I21, nor a file." + suggestion(text, records.extras())
            )
        codes = code_set(text)
        return cls(codes.description, codes.rules)

    @property
    def column(self) -> str | None:
        return self.name if self.codes is None else None

    @property
    def in_words(self) -> str:
        return _IN_WORDS.get(self.name, f"“{self.name}”")

    def labels(self, found: Screened, settings: ReadSettings) -> pl.Series:
        """True for a case, and null where the outcome is not known."""
        records = found.records
        if self.codes is not None:
            return _coded(found, CodeSet.restored(self.name, self.codes))
        if (column := column_named(records, self.name)) is None:
            raise Unsupported(
                f"The data has no column {self.name!r}. If it goes by another name, give --outcome."
            )
        if column == "died" and not records.patients[column].count():
            raise Unsupported(
                "`died` means death in the first admission, and no visit says how it ended. Name another "
                "column, or codes, as --outcome."
            )
        settings = settings.model_copy(update={"event_value": settings.event_value or self.event_value})
        where = f"The outcome column {self.name!r} of {_source(records)}"
        return statuses(records.patients[column], settings, where).alias("label")

    def warn_of_other_values(self, draft: Draft, records: Records) -> None:
        """Surveys write "refused" and "does not know" as further codes."""
        column = column_named(records, self.name) if self.column and self.event_value else None
        if column and records.patients[column].drop_nulls().n_unique() > 2:
            draft.warn(
                f"The outcome has more than two values, and all but {self.event_value} count as not having it. "
                "If some mean that it is not known, blank them."
            )


def _source(records: Records) -> str:
    return records.provenance.source or "the table"


def _coded(found: Screened, codes: CodeSet) -> pl.Series:
    records = found.records
    if not any(map(records.has, codes.tables)):
        raise Unsupported(
            f"The data has no codes to find {codes.description} in. Name a column as --outcome."
        )
    if found.rule is None:  # No admission is known, so the whole record counts.
        records = records.with_columns(
            pl.col("end").alias("discharged"), pl.lit(None, pl.String).alias("visit_id")
        )
    labels, discharged = coded_by_discharge(records, codes), records.patients["discharged"]
    if "cutoff" in records.patients.columns and discharged.count():
        return labels.set(discharged.is_null(), None)  # A stay that is still open has not been coded.
    return labels
