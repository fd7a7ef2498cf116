"""Who is studied."""

from datetime import date
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from phenoloom.settings.options import Codes, Options, flag, option

_SEXES = {"f": "F", "female": "F", "m": "M", "male": "M"}
Sex = Annotated[Literal["F", "M"], BeforeValidator(lambda value: _SEXES.get(str(value).lower(), value))]


def _year_as(month_and_day: str) -> BeforeValidator:
    """A bare year is its first or last day. pydantic alone would read a number as seconds since 1970."""

    def complete(value: object) -> object:
        if not str(value).lstrip("-").isdigit():
            return value
        if len(str(value)) != 4:
            raise ValueError("write a date as 2015-06-30, or a year as 2015")
        return f"{value}-{month_and_day}"

    return BeforeValidator(complete)


FirstDay = Annotated[date, _year_as("01-01")]
LastDay = Annotated[date, _year_as("12-31")]


class CohortSettings(Options):
    """Cohort"""

    include: Codes | None = option(None, "Keep patients who have these codes.", "CODES")
    min_count: int = option(1, "On how many days the --include codes must appear.", "N", ge=1)
    exclude: Codes | None = option(None, "Leave out patients who have these codes.", "CODES")
    min_events: int | None = option(None, "Keep patients with at least this many events.", "N", ge=0)
    max_events: int | None = option(None, "Keep patients with at most this many events.", "N", ge=0)
    min_age: float | None = option(None, "Lowest age at the start of follow-up.", "YEARS", ge=0)
    max_age: float | None = option(None, "Highest age at the start of follow-up.", "YEARS", ge=0)
    sex: Sex | None = option(None, "Keep one sex.", "F|M")
    from_: FirstDay | None = option(None, "Follow-up starts no earlier than this.", "DATE", alias="from")
    until: LastDay | None = option(None, "Ignore everything recorded after this day.", "DATE")
    patients: Path | None = option(None, "Keep the patients listed in this file.", "FILE")

    @model_validator(mode="after")
    def _ranges_are_in_order(self) -> Self:
        for low, high in (("min_events", "max_events"), ("min_age", "max_age"), ("from_", "until")):
            limits = getattr(self, low), getattr(self, high)
            if None not in limits and limits[0] > limits[1]:
                raise ValueError(f"{flag(low)} lies above {flag(high)}, so no one can be in the cohort.")
        if self.min_count > 1 and self.include is None:
            raise ValueError("--min-count counts the days with the --include codes. Give --include too.")
        return self
