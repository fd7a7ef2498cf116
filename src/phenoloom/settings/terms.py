"""Options for turning notes into terms."""

from pathlib import Path

from phenoloom.settings.options import Options, option
from phenoloom.settings.study import DataSettings


class TextSettings(Options):
    """Notes"""

    lexicon: Path | tuple[str, ...] | None = option(
        None, "The terms to look for (default: built-in signs, symptoms and diseases).", "FILE"
    )
    cues: Path | None = option(None, "Rules for negation, relatives and time (default: English).", "FILE")


class TermsSettings(TextSettings, DataSettings):
    """Terms"""
