"""Options of the commands that are not studies, and have only one or two of their own."""

from typing import Literal

from phenoloom.settings.options import option
from phenoloom.settings.reading import ReadSettings
from phenoloom.settings.study import DataSettings, DisclosureSettings, RunSettings


class InspectSettings(DataSettings, DisclosureSettings):
    """Inspecting"""


class InitSettings(ReadSettings, RunSettings):
    """Drafting"""


class ConvertSettings(DataSettings):
    """Converting"""

    to: Literal["meds", "plain"] = option("meds", "The layout to write.", "meds|plain")


class CompareSettings(DisclosureSettings, RunSettings):
    """Comparing"""

    seed: int = option(0, "Seed of the shuffles that show what chance gives.", "N", ge=0)


class RerunSettings(RunSettings):
    """Study files"""

    data: str | None = option(None, "Use this data in place of the file's.", "DATA")
    dry_run: bool = option(False, "Show the cohort's attrition, and stop.")
