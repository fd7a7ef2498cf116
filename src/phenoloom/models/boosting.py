"""LightGBM, set to give the same trees on any number of cores."""

from threading import Lock
from types import ModuleType
from typing import Any

from phenoloom.runtime.errors import InputError

_IMPORTING = Lock()  # A first import can fail where two threads make it at once.


def lightgbm() -> ModuleType:
    try:
        with _IMPORTING:
            import lightgbm
    except OSError as error:
        raise InputError(
            f"LightGBM cannot load ({error}). It needs the system's OpenMP library: libgomp1 on Debian and "
            "Ubuntu, libgomp on Red Hat, libomp on macOS, the Visual C++ runtime on Windows."
        ) from None
    return lightgbm


def boosting_parameters(seed: int, **chosen: Any) -> dict[str, Any]:
    """Binary boosting on one thread: run folds and settings side by side with `map_shards` instead."""
    return {
        "objective": "binary",
        "num_threads": 1,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
        "seed": seed,
        **chosen,
    }
