"""The errors that users see. Anything else that is raised is our fault."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The user's input or options are at fault. The message names the place and the remedy."""


class Unsupported(InputError):
    """The input is sound, but cannot support this analysis: no deaths, no notes, too few patients.

    A study leaves out a part that raises it, and `discover` skips a study that does. The message reaches
    the report as the reason, so it holds no id, date or small count.
    """


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or nothing where none is near."""
    near = get_close_matches(word, list(known), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""
