"""Options of the signatures study."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from phenoloom.settings.options import Codes, flag, option
from phenoloom.settings.study import StudySettings


def _as_range(value: object) -> object:
    return "-".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _check_days(text: str) -> str:
    days = re.fullmatch(r"\s*([0-9]{1,5})\s*[-–]\s*([0-9]{1,5})\s*", text)
    if days is None or int(days[1]) > int(days[2]):
        raise ValueError("give the first and the last day, such as 4-1095")
    return f"{int(days[1])}-{int(days[2])}"


Days = Annotated[str, BeforeValidator(_as_range), AfterValidator(_check_days)]


class SignaturesSettings(StudySettings):
    """Signatures"""

    sources: Annotated[int, Field(ge=1)] | Literal["auto"] = option("auto", "How many sources.", "K|auto")
    grouping: Codes = option("ccs", "How codes become variables.", "ccs|ccsr|none|FILE")
    window: float | None = option(
        None, "Span of the curves (default: a year, less for short records).", "DAYS", ge=0.001, le=36_500
    )
    scaling: Literal["own", "shared"] = option(
        "own", "A scale for each code and drug, or the paper's one for all.", "own|shared"
    )
    contrast: Literal["skewed", "logcosh"] = option(
        "skewed", "What ICA looks for: skew and heavy tails, or the paper's tails alone.", "skewed|logcosh"
    )
    restarts: int = option(2, "Further fits that measure each signature's agreement.", "N", ge=1, le=100)
    max_iter: int = option(500, "The most steps of ICA.", "N", ge=1)
    labels: Path | None = option(None, "Outcomes to explain: patient_id, date, label.", "FILE")
    index: Codes | None = option(None, "The first of these codes is the index date.", "CODES")
    outcome: Codes | None = option(None, "The outcome to explain, after the index date.", "CODES")
    exclude_prior: Codes | None = option(None, "Leave out those with these before the window.", "CODES")
    days: Days = option("4-1095", "Days after the index date on which the outcome counts.", "FIRST-LAST")
    reference: Path | None = option(None, "Known causes to look for: name, codes.", "FILE")
    folds: int = option(3, "Folds of the cross-validation that tunes the models.", "N", ge=2, le=20)
    tuning: int = option(2, "Settings tried for the forest and for boosting.", "N", ge=1, le=6)
    repeats: int = option(3, "Seeds over which the tuned models are repeated.", "N", ge=1, le=1000)

    @property
    def outcome_days(self) -> tuple[int, int]:
        opens, closes = self.days.split("-")
        return int(opens), int(closes)

    @model_validator(mode="after")
    def _outcome_is_whole(self) -> Self:
        given = [name for name in ("index", "outcome", "exclude_prior") if getattr(self, name) is not None]
        if given and self.labels is not None:
            raise ValueError(f"--labels already gives the dates and outcomes. Leave out {flag(given[0])}.")
        if given and (self.index is None or self.outcome is None):
            raise ValueError(
                f"{flag(given[0])} needs both --index, the codes that start the clock, and --outcome. "
                "Or give the dates and outcomes in a file, with --labels."
            )
        return self
