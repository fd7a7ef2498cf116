"""Options for running all the studies at once."""

from typing import Any

from pydantic import Field

from phenoloom.settings.options import Codes, option
from phenoloom.settings.study import DisclosureSettings, RunSettings, StudySettings


class DiscoverSettings(StudySettings):
    """Discovering"""

    outcome: Codes | None = option(None, "The outcome for screen and onset.", "COLUMN|CODES")
    # Each study's own options, by its name. Study files and Python can give them; the command line cannot.
    studies: dict[str, dict[str, Any]] = Field(default_factory=dict)


class DemoSettings(DisclosureSettings, RunSettings):
    """The demo"""

    patients: int = option(3000, "How many patients to simulate.", "N", ge=1)
    seed: int = option(0, "Seed of the population and of the studies.", "N", ge=0, lt=2**31)
