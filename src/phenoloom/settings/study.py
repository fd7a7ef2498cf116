"""The options that all studies share."""

from phenoloom.settings.cohort import CohortSettings
from phenoloom.settings.options import Options, option
from phenoloom.settings.reading import ReadSettings


class RunSettings(Options):
    """Running"""

    # These change how work is done and never its result, so results do not record them.
    jobs: int | None = option(None, "Threads to use (default: all cores).", "N", ge=1, le=1024)
    scheduler: str | None = option(None, "Run shards on this Dask scheduler.", "ADDRESS")
    overwrite: bool = option(False, "Replace earlier output.")
    quiet: bool = option(False, "Show no progress.")


class LoadSettings(ReadSettings, RunSettings):
    """The options of `phenoloom.read`."""


class DataSettings(CohortSettings, ReadSettings, RunSettings):
    """The options of every command that reads a cohort."""


class DisclosureSettings(Options):
    """Disclosure control"""

    min_cell: int = option(11, "Hide counts from 1 to this number less one.", "N", ge=1)


class StudySettings(DataSettings, DisclosureSettings):
    """All studies"""

    seed: int = option(0, "Seed of all random draws.", "N", ge=0, lt=2**31)
    split: str = option("random", "How test patients are held out.", "random|time|COLUMN")
    dry_run: bool = option(False, "Show the cohort's attrition, and stop.")
