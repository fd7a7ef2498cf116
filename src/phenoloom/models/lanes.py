"""Sixteen float32 numbers as one value inside a kernel.

Embedding rows are about a hundred numbers long. Numba's loop vectoriser spends more on a loop that short (alias
checks, a scalar tail) than on its arithmetic. With rows padded to whole lanes there is neither. LLVM splits
the value into whatever registers the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from phenoloom.runtime.arrays import Array
from phenoloom.runtime.kernels import kernel

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_MATRIX = types.Array(types.float32, 2, "C")
# Callers leave out the first argument, which Numba supplies.
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


def zero_rows(rows: int, columns: int) -> Array:
    """A float32 matrix of zeros, widened to whole lanes, each of which lies on one cache line."""
    width = -(-columns // LANES) * LANES
    buffer = np.zeros(rows * width + LANES, np.float32)
    skip = -(buffer.ctypes.data // buffer.itemsize) % LANES
    return buffer[skip : skip + rows * width].reshape(rows, width)


def padded(matrix: Array) -> Array:
    """A copy of a matrix in the form of `zero_rows`."""
    rows = zero_rows(*matrix.shape)
    rows[:, : matrix.shape[1]] = matrix
    return rows


class _Lanes(types.Type):
    pass


_lanes = _Lanes("Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)  # type: ignore[no-untyped-call]


def _address(context: Any, builder: Any, matrix: Any, row: Any, column: Any) -> Any:
    array = context.make_array(_MATRIX)(context, builder, matrix)
    pointer = cgutils.get_item_pointer(context, builder, _MATRIX, array, [row, column])
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(order))(order))


@_intrinsic
def load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + LANES]`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, *arguments), align=4)

    return _lanes(_MATRIX, types.intp, types.intp), build


@_intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """`matrix[row, column : column + LANES] = value`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, *arguments[:3]), align=4)

    return types.void(_MATRIX, types.intp, types.intp, _lanes), build


@_intrinsic
def spread(typing: Any, number: Any) -> Any:
    """One number in every lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), arguments[0], ir.IntType(32)(0))
        return _shuffle(builder, first, [0] * LANES)

    return _lanes(types.float32), build


@_intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while (half := vector.type.count // 2) > 0:
            lanes = list(range(2 * half))
            vector = builder.fadd(
                _shuffle(builder, vector, lanes[:half]), _shuffle(builder, vector, lanes[half:])
            )
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float32(_lanes), build


def _define(operation: Any, instruction: str) -> None:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=("contract",))

    lower_builtin(operation, _lanes, _lanes)(build)

    @type_callable(operation)
    def result_type(context: Any) -> Any:
        return lambda left, right: _lanes if left == right == _lanes else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


@kernel
def logistic(x: float) -> np.float32:
    """1 / (1 + exp(-x)) to within 0.001, by a Padé approximant of tanh. Unlike `exp`, it vectorises."""
    h = min(max(np.float32(x) * np.float32(0.5), np.float32(-3.6)), np.float32(3.6))
    s = h * h
    tanh = (
        h
        * (np.float32(945) + s * (np.float32(105) + s))
        / (np.float32(945) + s * (np.float32(420) + np.float32(15) * s))
    )
    return np.float32(0.5) + np.float32(0.5) * tanh
