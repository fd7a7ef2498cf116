"""Detecting a disease from routine labs, by clustering."""

from phenoloom.studies.screen.application import apply
from phenoloom.studies.screen.patients import read
from phenoloom.studies.screen.report import page
from phenoloom.studies.screen.steps import attrition, run

TABLES = ("visits", "labs", "diagnoses")

__all__ = ["TABLES", "apply", "attrition", "page", "read", "run"]
