"""Analyses that several studies share: each writes its tables to a draft, and draws them from a result."""
