"""phenoloom finds disease patterns and patient subgroups in health records, and says whether they are real.

Each public name is imported on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from phenoloom.runtime.version import __version__ as __version__

if TYPE_CHECKING:
    from phenoloom.api import *  # noqa: F403
    from phenoloom.records.store import Records as Records
    from phenoloom.runtime.errors import InputError as InputError
    from phenoloom.studies.journeys.similar import similar_stays as similar_stays
    from phenoloom.studies.result import Result as Result
    from phenoloom.studies.signatures.patient import patient_figure as patient_figure
    from phenoloom.text.extraction import extract_terms as extract_terms

_MODULES = {
    "api": "apply compare comorbidity convert demo discover init inspect journeys load onset read run screen "
    "signatures terms topics",
    "records.store": "Records",
    "runtime.errors": "InputError",
    "studies.journeys.similar": "similar_stays",
    "studies.result": "Result",
    "studies.signatures.patient": "patient_figure",
    "text.extraction": "extract_terms",
}
_HOME = {name: module for module, names in _MODULES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name == "models":
        return import_module("phenoloom.models")
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"phenoloom.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*_HOME, "models"])
