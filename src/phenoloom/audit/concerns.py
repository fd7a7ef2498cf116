"""What the audit reports."""

from typing import NamedTuple


class Concern(NamedTuple):
    """Something that looks wrong. Only `rows` and `detail` can describe fewer than a few patients."""

    check: str  # such as "impossible values"
    table: str
    message: str
    rows: int | None = None
    warning: bool = True  # it can change a study's result; otherwise it is only worth knowing
    variables: tuple[str, ...] = ()  # the names in the message
    patients: int | None = None  # how many have the rarest of those variables
    detail: str = ""  # values from the data, for local use only
