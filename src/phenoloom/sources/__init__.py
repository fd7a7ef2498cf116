"""Readers, one for each format, that fill the event store."""
