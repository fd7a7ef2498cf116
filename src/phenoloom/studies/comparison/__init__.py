"""`compare`: which factors and subgroups of one result are found in another."""

from phenoloom.studies.comparison.report import page as page
