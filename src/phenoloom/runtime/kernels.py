"""The one place that sets Numba's options."""

from collections.abc import Callable
from typing import Any, cast

import numba

# Reassociation lets loops vectorise. `nnan` and `ninf` stay off, so that tests for NaN and infinity work.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def _compile[F: Callable[..., Any]](function: F, inline: str) -> F:
    # Kernels release the GIL and run under `map_shards`; Numba's own `parallel=True` aborts there.
    # Where the install is read-only, Numba keeps its cache in the user's cache folder instead.
    # A kernel that is called, and not inlined, rounds differently when freshly compiled than from the cache.
    options: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy", "inline": inline}
    return cast(F, numba.njit(cache=True, nogil=True, forceinline=True, **options)(function))


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function on first use, and cache it on disk."""
    return _compile(function, "never")


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Compile a small function into the kernels that call it."""
    return _compile(function, "always")
