"""Options that settle how data is read. Every data command takes them, and so does dataset.toml."""

from typing import Literal

from pydantic import field_validator

from phenoloom.settings.options import Options, Texts, option


class ReadSettings(Options):
    """Reading"""

    mapping: str | None = option(None, "A dataset.toml that lies outside the data's folder.", "FILE")
    encoding: str | None = option(
        None, "Encoding of text files that are not UTF-8, UTF-16 or Windows-1252.", "NAME"
    )
    date_order: Literal["dmy", "mdy"] | None = option(
        None, "Whether 03/04/2020 has the day or the month first, where the data does not show it."
    )
    latest_year: int | None = option(
        None,
        "For dates that end in a two-digit year: the last year that they can mean.",
        "YEAR",
        ge=1900,
        le=2300,
    )
    day_numbers: Literal["excel", "sas"] | None = option(
        None, "Whether a date such as 21915 counts from 1900 (Excel) or from 1960 (SAS, Stata)."
    )
    decimal: Literal["point", "comma"] | None = option(
        None, "The decimal mark, where the data does not show what 1,234 means."
    )
    code_system: str | None = option(
        None, "System of the diagnoses that declare none, such as ICD9CM, ICD10CM or a local name.", "NAME"
    )
    event_value: str | None = option(
        None, "The value that marks the event in a status that is not coded 0/1, such as 2.", "VALUE"
    )
    missing: Texts = option((), "Cells that mean no value, such as ?,-1.", "A,B")
    max_rejected: float = option(
        0.05, "The share of a table's rows that may be rejected before the run stops.", "SHARE", ge=0, le=1
    )

    @field_validator("mapping", "event_value", mode="before")
    @classmethod
    def _as_text(cls, value: object) -> str | None:
        return None if value is None else str(value)

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "text".encode("utf-8" if name is None else name)
        except LookupError, ValueError:
            raise ValueError("it should be an encoding such as cp1250, latin-1 or shift_jis") from None
        return name
