"""journeys: a vector for each hospital stay, clusters of stays, and death foreseen from their first hours."""

from phenoloom.features.tokens import TOKEN_TABLES
from phenoloom.studies.journeys.application import apply as apply
from phenoloom.studies.journeys.sections import page as page
from phenoloom.studies.journeys.steps import attrition as attrition
from phenoloom.studies.journeys.steps import run as run

TABLES = ("visits", *TOKEN_TABLES)
