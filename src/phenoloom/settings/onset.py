"""Options of the onset study."""

from typing import Annotated

from pydantic import AfterValidator

from phenoloom.settings.options import Codes, Integers, option
from phenoloom.settings.study import StudySettings
from phenoloom.settings.terms import TextSettings


def _check_leads(leads: tuple[int, ...]) -> tuple[int, ...]:
    if not leads or not all(0 <= lead <= 50 for lead in leads):
        raise ValueError("give whole years from 0 to 50, such as 0,3,5")
    return tuple(sorted(set(leads)))


class OnsetSettings(TextSettings, StudySettings):
    """Onset"""

    outcome: Codes = option("@dementia", "The diagnosis to predict.", "CODES")
    leads: Annotated[Integers, AfterValidator(_check_leads)] = option(
        (0, 3, 4, 5, 6, 7, 8), "How many years ahead to predict.", "YEARS,..."
    )
    confirmations: int = option(2, "On how many days a case has the outcome's codes.", "N", ge=1, le=100)
    window: float = option(2.0, "How much of the record the features count.", "YEARS", ge=0.25, le=50)
    washout: float = option(2.0, "Follow-up free of the outcome before a prediction.", "YEARS", ge=0, le=50)
    grouping: Codes = option("ccs", "How codes and drugs become variables.", "ccs|ccsr|none|FILE")
    finalists: int = option(1, "How many of LightGBM's 54 settings are trained in full.", "N", ge=1, le=54)
