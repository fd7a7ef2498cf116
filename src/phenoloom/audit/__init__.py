"""Checks that say what in the data looks wrong."""
