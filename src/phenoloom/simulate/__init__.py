"""Synthetic populations with a planted truth."""
