"""Progress on standard error: a line for each step, and on a terminal a bar with the time left."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

_shown: ContextVar[bool] = ContextVar("shown", default=False)
_bars: ContextVar["Progress | None"] = ContextVar("bars", default=None)


@contextmanager
def showing(enabled: bool) -> Iterator[None]:
    """Show or silence the progress of the work done inside."""
    token = _shown.set(enabled)
    try:
        yield
    finally:
        _shown.reset(token)


def step(message: str) -> None:
    """Say which step starts now."""
    if _shown.get():
        print(message, file=sys.stderr, flush=True)


@contextmanager
def _display() -> Iterator["Progress"]:
    if (bars := _bars.get()) is not None:
        yield bars
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bars:
        _bars.set(bars)
        try:
            yield bars
        finally:
            _bars.set(None)


def track(items: Iterable[T], label: str | None, total: int | None = None) -> Iterator[T]:
    """Yield the items, under a bar where there is a label and someone to see it."""
    if label is None or not _shown.get() or not sys.stderr.isatty():
        yield from items
        return
    from rich.markup import escape

    with _display() as bars:
        task = bars.add_task(escape(label), total=total)
        try:
            for item in items:
                yield item
                bars.advance(task)
        finally:
            bars.remove_task(task)
