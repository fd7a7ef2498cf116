"""Subgroups, stability, survival and prediction figures, written once for all studies."""
