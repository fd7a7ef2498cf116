"""The only place that knows where work runs: threads by default, Dask with a scheduler."""

import operator
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache, partial, reduce
from pathlib import Path
from threading import Event
from typing import Any, Protocol

from threadpoolctl import ThreadpoolController

from phenoloom.runtime.cluster import connected, received, shipped
from phenoloom.runtime.progress import showing, track


@dataclass(frozen=True)
class _Workers:
    threads: int
    client: Any = None
    abandoned: Event | None = None  # inside a task: set once no one waits for its result


_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_MERGED_AT_ONCE = 8
_ALL_CORES = _Workers(_CORES)
_workers: ContextVar[_Workers] = ContextVar("workers", default=_ALL_CORES)


def threads() -> int:
    """How many threads the caller may use: 1 inside a task."""
    return _workers.get().threads


def on_cluster() -> bool:
    """Whether shards go to other processes, so that it pays to cut a job into more of them."""
    return _workers.get().client is not None


@contextmanager
def workers(jobs: int | None = None, scheduler: str | None = None) -> Iterator[None]:
    """Run the work inside on `jobs` threads, and its shards on a Dask scheduler where one is named."""
    outer = _workers.get()
    with ExitStack() as stack:
        client = stack.enter_context(connected(scheduler)) if scheduler else outer.client
        if jobs:
            stack.enter_context(_native_pools(len(sys.modules)).limit(limits=min(jobs, _CORES)))
        token = _workers.set(_Workers(jobs or outer.threads, client))
        stack.callback(_workers.reset, token)
        yield


class _Running(Protocol):
    @property
    def jobs(self) -> int | None: ...
    @property
    def scheduler(self) -> str | None: ...
    @property
    def quiet(self) -> bool: ...


@contextmanager
def working(settings: _Running) -> Iterator[None]:
    """The workers and the progress display that a command's options ask for."""
    with workers(settings.jobs, settings.scheduler), showing(not settings.quiet):
        yield


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix="phenoloom")


@lru_cache(maxsize=1)
def _native_pools(_modules_loaded: int) -> ThreadpoolController:
    """Finding the BLAS and OpenMP libraries takes milliseconds, so look again only after an import."""
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Also for small products between maps: BLAS's own threads would spin on while ours work."""
    with _native_pools(len(sys.modules)).limit(limits=1, user_api="blas"):
        yield


def _task[T, R](function: Callable[[T], R], item: T, abandoned: Event | None = None) -> R:
    # Nested maps run in place, so a full pool cannot wait on itself.
    _workers.set(_Workers(1, None, abandoned))
    # OpenMP's limit belongs to each thread; BLAS's belongs to the process, and the caller holds it.
    with _native_pools(len(sys.modules)).limit(limits=1, user_api="openmp"):
        return function(item)


def _sent_task(function: bytes | Path, item: object) -> Any:
    return _task(received(function), item)


def _in_order[T, R](submit: Callable[[T], Future[R]], items: list[T], ahead: int) -> Iterator[R]:
    """At most `ahead` results wait in memory, and an error or Ctrl-C cancels what has not started."""
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(submit(item))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _results[T, R](function: Callable[[T], R], items: list[T], local: bool) -> Iterator[R]:
    where = _workers.get()
    if where.client is not None and not local:
        ahead = 2 * max(1, sum(where.client.nthreads().values()))
        with shipped(where.client, function) as sent:
            yield from _in_order(partial(where.client.submit, _sent_task, sent, pure=False), items, ahead)
    elif where.threads == 1 or len(items) <= 1:
        for item in items:
            if where.abandoned is not None and where.abandoned.is_set():
                raise CancelledError
            yield function(item)
    else:
        with one_blas_thread():
            yield from _on_threads(function, items, where.threads)


def _on_threads[T, R](function: Callable[[T], R], items: list[T], count: int) -> Iterator[R]:
    abandoned, latest = Event(), deque[Future[R]](maxlen=3 * count)

    def submit(item: T) -> Future[R]:
        latest.append(_pool(count).submit(_task, function, item, abandoned))
        return latest[-1]

    try:
        yield from _in_order(submit, items, 3 * count)
    except BaseException:
        # Running tasks stop at their next nested map. Wait for them, as their folders are about to go.
        abandoned.set()
        wait([future for future in latest if future.running()], timeout=2)
        raise


def each_shard[T, R](
    function: Callable[[T], R], shards: Iterable[T], label: str | None = None, *, local: bool = False
) -> Iterator[R]:
    """`map_shards`, a result at a time."""
    items = list(shards)
    return iter(track(_results(function, items, local), label, len(items)))


def map_shards[T, R](
    function: Callable[[T], R], shards: Iterable[T], label: str | None = None, *, local: bool = False
) -> list[R]:
    """Apply a function to each shard, and return the results in the shards' order.

    `local` keeps the work on this machine's threads. Use it for blocks of an array in memory, restarts and
    resamples: a Dask round costs more than they do, and a task that writes to a shared array needs it.
    """
    return list(each_shard(function, shards, label, local=local))


def sum_shards[T, R](
    function: Callable[[T], R],
    shards: Iterable[T],
    label: str | None = None,
    *,
    local: bool = False,
    add: Callable[[R, R], R] = operator.add,
) -> R:
    """Add up a function's results in the shards' order, holding only a few of them at a time."""
    return reduce(add, each_shard(function, shards, label, local=local))


def merge_shards[T, R](
    function: Callable[[T], R], shards: Iterable[T], merge: Callable[..., R], label: str | None = None
) -> R:
    """`sum_shards` for tallies, where merging several costs little more than merging one."""
    held: list[R] = []
    for result in each_shard(function, shards, label):
        held = [merge(*held), result] if len(held) > _MERGED_AT_ONCE else [*held, result]
    return merge(*held)


def blocks(rows: int, size: int) -> list[slice]:
    """Slices of `size` rows. They do not depend on the number of threads, so neither do sums over them."""
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]
