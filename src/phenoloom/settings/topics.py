"""Options of the topics study."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from phenoloom.settings.options import Codes, option
from phenoloom.settings.study import StudySettings


class TopicsSettings(StudySettings):
    """Topics"""

    model: Literal["pdm", "lda", "additive"] = option(
        "pdm", "pdm and additive find excess beyond age and sex; lda takes raw counts.", "pdm|lda|additive"
    )
    topics: Annotated[int, Field(ge=2, le=200)] | Literal["auto"] = option(
        "auto", "How many topics.", "K|auto"
    )
    subgroups: Annotated[int, Field(ge=2, le=50)] | Literal["auto"] = option(
        "auto", "How many subgroups (auto: from 2 to 6).", "N|auto"
    )
    grouping: Codes = option("ccs", "How codes become disease groups.", "ccs|ccsr|none|FILE")
    count: Literal["auto", "all", "once"] = option(
        "auto",
        "Count all days with a disease, or it once (auto: once where repeats blur topics).",
        "auto|all|once",
    )
    rates: Path | None = option(None, "Expected rates: variable, sex, age, rate (default: fitted).", "FILE")
    landmark: float | None = option(
        None, "When survival starts to count (default: half the median follow-up).", "YEARS", gt=0, le=120
    )
    period: float | None = option(
        None, "Length of a period (default: a third of the median follow-up).", "YEARS", ge=0.01, le=120
    )
    starts: int = option(3, "Starts of each fit, of which the best is kept.", "N", ge=1, le=1000)
    inference: Literal["variational", "gibbs"] = option(
        "variational", "gibbs adds credible intervals and R-hat, and takes longer.", "variational|gibbs"
    )
    chains: int = option(2, "Chains of the Gibbs sampler.", "N", ge=1, le=32)
    burn_in: int = option(500, "Draws discarded at the start of each chain.", "N", ge=0)
    draws: int = option(1000, "Draws kept from each chain.", "N", ge=10)
