"""`inspect`: what is in the data, what was rejected, and what looks wrong."""

from phenoloom.studies.inspection.local import overview, terminal_text
from phenoloom.studies.inspection.report import page
from phenoloom.studies.inspection.steps import run

__all__ = ["overview", "page", "run", "terminal_text"]
