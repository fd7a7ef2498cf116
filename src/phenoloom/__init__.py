"""phenoloom finds disease patterns and patient subgroups in health records, and says whether they are real.

Each public name is imported on first use, so that importing the package costs nothing.
"""

from phenoloom.runtime.version import __version__ as __version__
lazy from phenoloom import models
lazy from phenoloom.api import (
    apply,
    comorbidity,
    compare,
    convert,
    demo,
    discover,
    init,
    inspect,
    journeys,
    load,
    onset,
    read,
    run,
    screen,
    signatures,
    terms,
    topics,
)
lazy from phenoloom.records.store import Records
lazy from phenoloom.runtime.errors import InputError
lazy from phenoloom.studies.journeys.similar import similar_stays
lazy from phenoloom.studies.result import Result
lazy from phenoloom.studies.signatures.patient import patient_figure
lazy from phenoloom.text.extraction import extract_terms

__all__ = [
    "InputError",
    "Records",
    "Result",
    "apply",
    "comorbidity",
    "compare",
    "convert",
    "demo",
    "discover",
    "extract_terms",
    "init",
    "inspect",
    "journeys",
    "load",
    "models",
    "onset",
    "patient_figure",
    "read",
    "run",
    "screen",
    "signatures",
    "similar_stays",
    "terms",
    "topics",
]


def __dir__() -> list[str]:
    return __all__
