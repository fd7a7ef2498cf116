"""The options of `simulate`."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from phenoloom.settings.options import Texts, option
from phenoloom.settings.study import RunSettings

PARTS = ("topics", "journeys", "signatures", "screen", "onset")


def _known(parts: tuple[str, ...]) -> tuple[str, ...]:
    if not parts or not set(parts) <= set(PARTS):
        raise ValueError(f"it should be some of {', '.join(PARTS)}")
    return parts


def _strength(what: str) -> float:
    strength: float = option(1.0, f"{what}: 0 is none, 1 is clear.", "X", ge=0, le=2)
    return strength


class SimulateSettings(RunSettings):
    """The population"""

    patients: int = option(3000, "How many patients.", "N", ge=1)
    seed: int = option(0, "Draws the patients.", "N", ge=0, lt=2**31)
    structure_seed: int = option(
        0, "Draws what is planted. Sites with the same one share it.", "N", ge=0, lt=2**31
    )
    parts: Annotated[Texts, AfterValidator(_known)] = option(PARTS, "The studies to write data for.", "A,B")
    coding: Literal["icd9", "icd10", "by-date"] = option(
        "by-date", "The system of diagnoses. by-date changes to ICD-10 in October 2015."
    )

    diagnoses: int = option(120, "Mean number of diagnoses a patient.", "N", ge=1, le=5000)
    topics: int = option(6, "Planted topics. A site with one more shares all the others.", "K", ge=0, le=20)
    topic_strength: float = _strength("How far a topic raises its diagnoses")
    survival_strength: float = _strength("How far subgroups differ in survival")

    pathways: int = option(4, "Planted care pathways. With 0, stays form a continuum.", "K", ge=0, le=6)
    pathway_strength: float = _strength("How far pathways differ")
    stay_share: float = option(0.3, "The share of patients with a stay in intensive care.", "X", gt=0, le=1)
    stay_events: int = option(120, "Mean number of labs and doses in a stay.", "N", ge=1, le=5000)

    sources: int = option(6, "Planted independent sources.", "K", ge=1, le=8)
    source_strength: float = _strength("How far a source moves its labs, codes and drugs")
    outcome_strength: float = _strength("How far the first two sources drive lung cancer")

    pattern_strength: float = _strength("How far coronary disease moves admission labs")
    prodrome_strength: float = _strength("How often notes foretell dementia")
