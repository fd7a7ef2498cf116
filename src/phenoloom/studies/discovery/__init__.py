"""`discover`: every study that the data supports, under one front page."""

from phenoloom.studies.discovery.sections import page as page
