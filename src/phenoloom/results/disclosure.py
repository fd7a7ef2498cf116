"""Hiding small counts, also from being worked out from their neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from phenoloom.runtime.arrays import Array


@dataclass(frozen=True)
class Counts:
    """What a reader can know about a column of counts.

    `of` is the whole that each count is a part of (a column or a number): the remainder is protected too.
    `sums` has an entry for each way in which the counts add up to known totals: rows that agree on the
    entry's columns make one total, so `[[]]` is the whole table and `[["a"], ["b"]]` a cross-tabulation.
    `derived` names the columns that would give a hidden count away, such as shares and test statistics.
    """

    column: str
    of: str | int | None = None
    sums: Sequence[Sequence[str]] = ()
    derived: Sequence[str] = ()


def is_small(count: Array | int, min_cell: int) -> Array:
    return np.asarray((count > 0) & (count < min_cell))


def count_text(count: int, min_cell: int) -> str:
    """A count as a sentence may state it."""
    return f"fewer than {min_cell}" if is_small(count, min_cell) else f"{count:,}"


def hide_small(table: pl.DataFrame, min_cell: int, *declared: Counts) -> pl.DataFrame:
    """Null the small counts, the others that would give them away, and all that is derived from either.

    A count goes wherever its whole, declared before it, has gone: with its share it would give the whole.
    """
    hidden: dict[str, Array] = {}
    for counts in declared:
        seed = hidden.get(counts.of) if isinstance(counts.of, str) else None
        mask = _hidden_cells(table, counts, min_cell, seed)
        for name in (counts.column, *counts.derived):
            hidden[name] = mask | hidden.get(name, False)
    return table.with_columns(
        pl.when(pl.Series(~mask)).then(name).alias(name) for name, mask in hidden.items()
    )


def _hidden_cells(table: pl.DataFrame, counts: Counts, min_cell: int, seed: Array | None) -> Array:
    parts = [table[counts.column].fill_null(0).to_numpy().astype(np.int64)]
    if counts.of is not None:
        whole = table[counts.of].fill_null(0).to_numpy() if isinstance(counts.of, str) else counts.of
        parts.append(whole - parts[0])
    cells = np.array(parts)
    hidden: Array = is_small(cells, min_cell).any(axis=0) | table[counts.column].is_null().to_numpy()
    if seed is not None:
        hidden |= seed
    totals = [rows for keys in counts.sums for rows in _groups(table, keys)]
    # A zero hides little, as a reader can often tell that it is one.
    cost = np.where(cells.min(axis=0) > 0, cells[0], np.inf)
    while exposed := _exposed(totals, cells, hidden, min_cell, crossed=len(counts.sums) > 1):
        for rows in exposed:
            shown = rows[~hidden[rows]]
            if shown.size:
                hidden[shown[cost[shown].argmin()]] = True
    return hidden


def _groups(table: pl.DataFrame, keys: Sequence[str]) -> list[Array]:
    if not keys:
        return [np.arange(table.height)]
    rows = table.select(keys).with_row_index("_row").group_by(keys, maintain_order=True).agg("_row")
    return [group.to_numpy() for group in rows["_row"]]


def _exposed(totals: list[Array], cells: Array, hidden: Array, min_cell: int, crossed: bool) -> list[Array]:
    """The totals that give away a hidden cell, or a small sum of them, and still have a cell to hide."""
    partly = [rows for rows in totals if 0 < hidden[rows].sum() < len(rows)]
    exposed = [
        rows
        for rows in partly
        if hidden[rows].sum() == 1 or is_small(cells[:, rows[hidden[rows]]].sum(axis=1), min_cell).any()
    ]
    if exposed or not crossed or not partly:
        return exposed
    # Several totals together can fix a cell: it then lies in the row space of their equations.
    unknown = np.flatnonzero(hidden)
    equations = np.array([np.isin(unknown, rows) for rows in totals if hidden[rows].any()], dtype=float)
    fixed = unknown[np.einsum("ij,ji->i", np.linalg.pinv(equations, rcond=1e-9), equations) > 1 - 1e-6]
    return [rows for rows in partly if np.isin(rows, fixed).any()][:1]


def hide_steps(remaining: Sequence[int], min_cell: int) -> list[int | None]:
    """The falling counts of an attrition table, less those that would show a small step by subtraction."""
    shown: list[int | None] = []
    previous = None
    for count in remaining:
        gaps = np.array([count, count - remaining[-1], 0 if previous is None else previous - count])
        if is_small(gaps, min_cell).any():
            shown.append(None)
        else:
            shown.append(previous := count)
    return shown


def attrition_table(steps: Sequence[tuple[str, int]], min_cell: int, unit: str = "patients") -> pl.DataFrame:
    """step, the count left after it, and how many it removed. Pass it to `Draft.table` as it is."""
    left = pl.Series(unit, hide_steps([count for _, count in steps], min_cell), pl.Int64)
    return pl.DataFrame({"step": [rule for rule, _ in steps], unit: left, "removed": -left.diff()})


def hide_near(attrition: pl.DataFrame, others: Array, min_cell: int, keep_last: bool) -> pl.DataFrame:
    """An attrition table that stands beside others, less the counts that lie just off one of theirs."""
    gaps = np.abs(attrition["patients"].to_numpy()[:, None] - others)
    near = np.asarray(is_small(gaps, min_cell).any(axis=1))
    near[-1] &= not keep_last
    shown = pl.when(pl.Series(~near)).then("patients")
    return attrition.with_columns(shown, removed=-shown.diff())
