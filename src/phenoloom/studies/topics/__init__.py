"""Diseases that cluster beyond age and sex, and the patient subgroups that they make (Wang et al. 2020)."""

from phenoloom.studies.topics.application import apply
from phenoloom.studies.topics.report import page
from phenoloom.studies.topics.steps import attrition, run

TABLES = ("diagnoses",)

__all__ = ["TABLES", "apply", "attrition", "page", "run"]
