"""Options for scoring new patients with a saved model."""

from pathlib import Path
from typing import Literal

from phenoloom.settings.cohort import LastDay
from phenoloom.settings.options import Codes, option
from phenoloom.settings.study import DataSettings, DisclosureSettings


class ApplySettings(DataSettings, DisclosureSettings):
    """Scoring"""

    at: LastDay | None = option(None, "Score on this day (default: at the end of each record).", "DATE")
    labels: Path | None = option(None, "Outcomes to validate against: patient_id, date, label.", "FILE")
    outcome: Codes | None = option(None, "The outcome here, where it is named otherwise.", "COLUMN|CODES")
    recalibrate: bool = option(False, "Also give risks recalibrated to the outcomes in this data.")
    rates: Literal["saved", "local"] = option(
        "saved", "Topics: expected rates from the model, or fitted to this data.", "saved|local"
    )
    seed: int = option(0, "Seed of the validation's resampling. Scores do not depend on it.", "N", ge=0)
