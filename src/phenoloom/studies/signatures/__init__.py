"""Independent sources of disease, and what each does to an outcome."""

from phenoloom.studies.signatures.applying import apply
from phenoloom.studies.signatures.report import page
from phenoloom.studies.signatures.steps import TABLES, attrition, run

__all__ = ["TABLES", "apply", "attrition", "page", "run"]
