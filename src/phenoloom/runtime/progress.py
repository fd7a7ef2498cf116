"""Progress on standard error: a line for each step, and on a terminal a bar with the time left."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

lazy from rich.console import Console
lazy from rich.markup import escape
lazy from rich.progress import Progress

_shown: ContextVar[bool] = ContextVar("shown", default=False)
_bars: ContextVar[Progress | None] = ContextVar("bars", default=None)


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
def _display() -> Iterator[Progress]:
    if (bars := _bars.get()) is not None:
        yield bars
        return
    with Progress(console=Console(stderr=True), transient=True) as bars:
        _bars.set(bars)
        try:
            yield bars
        finally:
            _bars.set(None)


def track[T](items: Iterable[T], label: str | None, total: int | None = None) -> Iterator[T]:
    """Yield the items, under a bar where there is a label and someone to see it."""
    if label is None or not _shown.get() or not sys.stderr.isatty():
        yield from items
        return
    with _display() as bars:
        task = bars.add_task(escape(label), total=total)
        try:
            for item in items:
                yield item
                bars.advance(task)
        finally:
            bars.remove_task(task)
