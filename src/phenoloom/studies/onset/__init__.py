"""Predicting a diagnosis years ahead, from notes and codes."""

from phenoloom.studies.onset.application import apply
from phenoloom.studies.onset.report import page
from phenoloom.studies.onset.steps import attrition, run

TABLES = ("visits", "diagnoses", "procedures", "labs", "medications", "notes", "terms")

__all__ = ["TABLES", "apply", "attrition", "page", "run"]
