"""The options of `journeys`."""

from typing import Annotated, Literal

from pydantic import Field

from phenoloom.settings.options import Codes, option
from phenoloom.settings.study import StudySettings


class JourneysSettings(StudySettings):
    """Journeys"""

    stays: str = option(
        "auto",
        "The kind of visit to study (auto: icu, else inpatient). With `record`, each whole record is one stay.",
        "KIND|record|auto",
        min_length=1,
    )
    mode: Literal["dbow", "dm", "auto"] = option("auto", "How Doc2Vec learns.", "dbow|dm|auto")
    size: Annotated[int, Field(ge=2, le=512)] | Literal["auto"] = option(
        "auto", "Numbers in each stay's vector.", "N|auto"
    )
    window: Annotated[int, Field(ge=1, le=100)] | Literal["auto"] = option(
        "auto", "How far apart dm's neighbouring tokens may be.", "N|auto"
    )
    grid: bool = option(False, "Try the full grid of sizes and windows, and not a few of them.")
    repeats: int = option(50, "Splits of the patients on which the probes are scored.", "N", ge=2, le=1000)
    clusters: Annotated[int, Field(ge=2, le=100)] | Literal["auto"] = option(
        "auto", "Number of clusters (auto: 2 to 10, by stability).", "K|auto"
    )
    grouping: Codes = option("ccs", "How diagnoses are grouped, to describe clusters.", "ccs|ccsr|none|FILE")
    horizon: float = option(48, "Predict death from this many first hours.", "HOURS", gt=0, le=100_000)
