"""journeys: a vector for each hospital stay, clusters of stays, and death foreseen from their first hours."""

from phenoloom.features.tokens import TOKEN_TABLES
from phenoloom.studies.journeys.application import apply
from phenoloom.studies.journeys.report import page
from phenoloom.studies.journeys.steps import attrition, run

TABLES = ("visits", *TOKEN_TABLES)

__all__ = ["TABLES", "apply", "attrition", "page", "run"]
