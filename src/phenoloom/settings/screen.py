"""Options of the screen study."""

from pydantic import field_validator

from phenoloom.settings.options import Codes, Integers, Texts, option
from phenoloom.settings.study import StudySettings


class ScreenSettings(StudySettings):
    """Screen"""

    outcome: Codes | None = option(
        None,
        "The disease to detect: a column, or codes such as @cvd (default: clusters alone).",
        "COLUMN|CODES",
    )
    features: Texts | None = option(
        None, "The tests or columns to cluster on (default: all that are numbers).", "A,B,C", min_length=1
    )
    clusters: Integers = option((2, 4, 8), "The numbers of clusters to try.", "2,4,8", min_length=1)
    max_missing: float = option(
        0.2, "Drop a feature that this share of patients lacks, or more.", "SHARE", gt=0, le=1
    )
    imputations: int = option(5, "Chains of imputation. Each fills the gaps twice.", "N", ge=1, le=50)

    @field_validator("clusters")
    @classmethod
    def _in_range(cls, clusters: tuple[int, ...]) -> tuple[int, ...]:
        if not all(2 <= k <= 50 for k in clusters):
            raise ValueError("each number of clusters should be from 2 to 50")
        return tuple(sorted(set(clusters)))
