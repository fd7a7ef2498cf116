"""Detecting a disease from routine labs, by clustering."""

from phenoloom.studies.screen.application import apply as apply
from phenoloom.studies.screen.patients import read as read
from phenoloom.studies.screen.sections import page as page
from phenoloom.studies.screen.steps import attrition as attrition
from phenoloom.studies.screen.steps import run as run

TABLES = ("visits", "labs", "diagnoses")
