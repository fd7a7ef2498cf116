"""How one table writes its dates and numbers, as far as its rows have shown so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from phenoloom.settings.reading import ReadSettings

ASSUMED_POINT = "1.234 read with a decimal point"


@dataclass
class Spelling:
    """03/04/2020 and 1,234 have two readings. Other rows of the same table may settle which, or a setting.

    A parser that meets such a cell too early leaves its `doubt`, and the batch waits for the table's end.
    """

    settings: ReadSettings
    shown: set[str] = field(default_factory=set)  # dmy, mdy, excel, point, comma
    semicolons: bool = False  # between its cells, so that 1.234 may well be a thousand and more
    doubt: str | None = None

    def sole(self, *readings: str) -> str | None:
        """The one of these readings that the rows have shown, unless they have shown none or several."""
        shown = self.shown.intersection(readings)
        return shown.pop() if len(shown) == 1 else None


def read_alike(parts: Sequence[set[str]]) -> bool:
    """Whether parts of a table, which have each `shown` this and left no doubt, were read as the whole would be."""
    others = set().union(*parts) - {"point", ASSUMED_POINT}
    return others in (set(), {"dmy"}, {"mdy"}) or all(part == parts[0] for part in parts)
