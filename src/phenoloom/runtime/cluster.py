"""A Dask cluster, as `shards` uses it. Its workers share this machine's temporary folder."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

from phenoloom.runtime.errors import InputError
from phenoloom.runtime.staging import PrivateFolder
from phenoloom.runtime.version import __version__

_SENT_BYTES = 1 << 20  # a larger function goes by way of the folder, and each worker reads it once
_LOADING = Lock()


@contextmanager
def connected(scheduler: str) -> Iterator[Any]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError("--scheduler needs Dask. Install phenoloom with its `cluster` extra.") from None
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except OSError, ValueError:
        raise InputError("No Dask scheduler answers at the address given in --scheduler.") from None
    with client:
        _check_workers(client)
        try:
            yield client
        except KilledWorker:
            raise InputError(
                "Several Dask workers died on the same task, most likely for want of memory. Give each thread "
                "of a worker 2 GB."
            ) from None


def _check_workers(client: Any) -> None:
    probe = PrivateFolder()

    def seen(path: Path) -> tuple[str | None, bool]:  # Local, so that it travels without phenoloom.
        try:
            from phenoloom.runtime.version import __version__ as installed
        except ImportError:
            return None, False
        return installed, path.is_dir()

    for worker, (installed, shared) in client.run(seen, probe.path, on_error="ignore").items():
        if installed != __version__:
            raise InputError(f"The Dask worker {worker} lacks phenoloom {__version__}. Install it there.")
        if not shared:
            raise InputError(
                f"The Dask worker {worker} cannot see the temporary folder {tempfile.gettempdir()}. Set TMPDIR "
                "to a folder that all workers share under the same path, and run them as the same user."
            )


@contextmanager
def shipped(client: Any, function: Callable[..., Any]) -> Iterator[bytes | Path]:
    """A function, with all that it refers to, in a form that `received` takes on a worker."""
    import cloudpickle

    packed: bytes = cloudpickle.dumps(function)
    if len(packed) <= _SENT_BYTES:
        yield packed
        return
    folder = PrivateFolder()
    (folder.path / "function").write_bytes(packed)
    del packed
    try:
        yield folder.path / "function"
    finally:
        folder.remove()
    client.run(_forget, on_error="ignore")


def received(function: bytes | Path) -> Any:
    if isinstance(function, bytes):
        return pickle.loads(function)
    with _LOADING:
        return _loaded(function)


@lru_cache(maxsize=1)
def _loaded(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)


def _forget() -> None:
    _loaded.cache_clear()
