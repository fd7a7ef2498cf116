"""Numbers as a report writes them."""

from collections.abc import Iterable

import polars as pl

DASH = "–"


def figure(value: float | None) -> str:
    """Three significant digits, and whole numbers in full."""
    if value is None:
        return DASH
    if isinstance(value, int) or abs(value) >= 100:
        return f"{value:,.0f}"
    if 0 < value < 0.001:
        return "< 0.001"
    return f"{value:#.3g}" if abs(value) >= 0.1 else f"{value:.2g}"


def estimate(value: float | None, low: float | None, high: float | None, style: str = ".2f") -> str:
    """Such as "0.82 (0.79 to 0.85)". `style` is a Python format, such as ".0%"."""
    if value is None:
        return DASH
    if low is None or high is None:
        return f"{value:{style}}"
    return f"{value:{style}} ({low:{style}} to {high:{style}})"


def estimates(value: str, low: str = "low", high: str = "high", style: str = ".2f") -> pl.Expr:
    """`estimate` on three columns."""
    return pl.struct(value, low, high).map_elements(
        lambda row: estimate(row[value], row[low], row[high], style), return_dtype=pl.String
    )


def p_value(p: float | None, name: str = "p") -> str:
    if p is None:
        return f"no {name}-value"
    return f"{name} < 0.001" if p < 0.001 else f"{name} = {p:.3f}" if p < 0.1 else f"{name} = {p:.2f}"


def listing(items: Iterable[object]) -> str:
    """Such as "a, b and c"."""
    words = [str(item) for item in items]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
