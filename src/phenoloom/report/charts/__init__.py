"""Kinds of chart, as Vega-Lite specifications. Each takes a table and the names of its columns."""
