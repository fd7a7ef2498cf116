"""phenoloom finds disease patterns and patient subgroups in health records, and says whether they are real."""

__version__ = "0.1.0"
