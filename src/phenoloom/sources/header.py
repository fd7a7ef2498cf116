"""Finding a table's header among title rows, and its columns under other spellings."""

from collections import Counter
from collections.abc import Collection, Sequence

from phenoloom.runtime.errors import InputError, suggestion
from phenoloom.sources import limits
from phenoloom.sources.extract import squashed

HEAD_ROWS = 60  # the header lies within this many rows
Rows = Sequence[Sequence[str]]


def usual_width(rows: Rows) -> tuple[int, float]:
    """The commonest number of cells in a row, and the share of rows that have it."""
    widths = Counter(len(row) for row in rows if any(row))
    width = max(widths, key=lambda cells: (widths[cells], cells), default=0)
    return width, widths[width] / max(1, widths.total())


def find_header(rows: Rows, expected: Collection[str]) -> tuple[int, int]:
    """The header's place among the first rows, and how many of the expected columns it names."""
    wanted = set(map(squashed, expected))
    named = [len(wanted.intersection(map(squashed, row))) for row in rows] if wanted else []
    if any(named):
        return named.index(max(named)), max(named)
    # A title fills few cells. A header fills all that are in use, but R leaves the first one blank.
    width, _ = usual_width(rows)
    used = {at for row in rows if len(row) == width for at, cell in enumerate(row) if cell and at}
    filled = [number for number, row in enumerate(rows) if any(row)]
    full = (n for n in filled if all(at < len(rows[n]) and rows[n][at] for at in used))
    return next(full, filled[0] if filled else 0), 0


def choose_columns(
    name: str, header: Sequence[str], wanted: Collection[str], required: Collection[str], others: bool
) -> dict[str, int]:
    """Where each wanted column stands, under the caller's spelling; with `others`, the rest as typed."""
    if len(header) > limits.COLUMNS:
        raise InputError(f"{name} has more than the limit of {limits.COLUMNS:,} columns.")
    places: dict[str, list[int]] = {}
    for at, cell in enumerate(header):
        places.setdefault(squashed(cell) or cell, []).append(at)
    chosen: dict[str, int] = {}
    for column in wanted:
        alike = places.get(squashed(column) or column, [])
        found = [at for at in alike if header[at] == column] or alike
        if len(found) > 1:
            raise InputError(f"{name} has the column {column!r} twice. Rename or remove one.")
        if found:
            chosen[column] = found[0]
    for column in required:
        if column not in chosen:
            present = ", ".join(cell[:40] for cell in header[:30] if cell) or "none"
            raise InputError(
                f"{name} has no column {column!r}; its columns are: {present}.{suggestion(column, header)} "
                "Rename the column, or for a dataset map it in dataset.toml (`phenoloom init` drafts one)."
            )
    taken = set(chosen.values())
    for at, cell in enumerate(header if others else ()):
        if cell and at not in taken and chosen.setdefault(cell, at) != at:
            raise InputError(f"{name} has the column {cell!r} twice. Rename or remove one.")
    return dict(sorted(chosen.items(), key=lambda item: item[1]))
