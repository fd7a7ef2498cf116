"""`discover`: every study that the data supports, under one front page."""

from phenoloom.studies.discovery.report import page as page
