"""Input checks that all estimators share. Each raises `InputError`, which is a `ValueError`."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from sklearn.utils.validation import check_is_fitted, validate_data

from phenoloom.runtime.errors import InputError


def check_matrix(
    estimator: Any,
    X: Any,
    *,
    fitting: bool,
    dtype: DTypeLike = np.float64,
    sparse: bool = False,
    non_negative: bool = False,
) -> Any:
    """Return `X` as a finite, C-ordered matrix, or as CSR where it is sparse and `sparse` allows that.

    When `fitting`, the estimator learns the number and names of the columns. Otherwise it must have been
    fitted, and on the same columns. The result may share memory with `X`, so do not write to it.
    """
    if not fitting:
        check_is_fitted(estimator)
    try:
        return validate_data(
            estimator,
            X,
            reset=fitting,
            dtype=dtype,
            order="C",
            accept_sparse="csr" if sparse else False,
            ensure_non_negative=non_negative,
        )
    except ValueError as error:
        raise InputError(str(error)) from None


def check_count(name: str, value: object, *, least: int = 1) -> int:
    """Return a parameter that must be a whole number."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Refuse a parameter that is none of its choices."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def seed_of(random_state: int | np.random.RandomState | np.random.Generator | None) -> int:
    """The seed for `runtime.seeds` that a `random_state` stands for. None gives a fresh one."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31 - 1))
    return check_count("random_state", random_state, least=0)
