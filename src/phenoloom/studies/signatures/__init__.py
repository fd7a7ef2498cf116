"""Independent sources of disease, and what each does to an outcome."""

from phenoloom.features.series import KINDS
from phenoloom.studies.signatures.application import apply
from phenoloom.studies.signatures.report import page
from phenoloom.studies.signatures.steps import attrition, run

TABLES = tuple(KINDS)

__all__ = ["TABLES", "apply", "attrition", "page", "run"]
