"""The types that operations work in and give: NumPy's, with bfloat16 following float16's rules."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from arrowgpu.backends.program import HALVES
from arrowgpu.errors import InvalidTypeError
from arrowgpu.ops.functions import BITWISE, COMPARISONS, LOGICAL, TAKE_COMPLEX, UFUNCS
from arrowgpu.vectors.value_types import BFLOAT16

BOOL, INT8, UINT8, INT64, UINT64, FLOAT16, FLOAT32, FLOAT64, COMPLEX128 = map(
    np.dtype, ["bool", "int8", "uint8", "int64", "uint64", "float16", "float32", "float64", "complex128"]
)

Promotable: TypeAlias = np.dtype | type
"""A value type; or `int`, `float` or `complex` for a Python number, which gives way to the other operands."""


def loop_types(name: str, types: Sequence[Promotable]) -> tuple[np.dtype, ...]:
    """The types in which the ufunc `name` takes its arguments, and then that of its result."""
    if name in LOGICAL:
        return (BOOL,) * (len(types) + 1)
    fixed = [dtype for dtype in types if isinstance(dtype, np.dtype)]
    if name in COMPARISONS and fixed and fixed[0].kind in "biu":
        # Whatever its size, a Python integer compares by value.
        types = [(UINT64 if fixed[0] == UINT64 else INT64) if dtype is int else dtype for dtype in types]
    elif name not in BITWISE and all(dtype is BOOL for dtype in types):
        # Comparisons count as 0 and 1, where NumPy would add them with `or` and refuse to subtract them.
        types = [INT8 if name in ("subtract", "negative") else UINT8] * len(types)
    try:
        loop = _resolved(UFUNCS[name], types)
    except TypeError:
        loop = None
    if loop is None or (loop[0].kind == "c" and name not in TAKE_COMPLEX):
        found = " and ".join(getattr(dtype, "name", None) or dtype.__name__ for dtype in types)  # type: ignore[union-attr]
        raise InvalidTypeError(
            f"{name} is not defined for {found} values; convert them to a type that it takes"
        )
    return loop


def common_type(*types: Promotable) -> np.dtype:
    return _resolved(np.add, types)[-1]


def total_type(dtype: np.dtype) -> np.dtype:
    """The type in which values of `dtype` are added up: 64 bits, which float16 alone has no need of."""
    if dtype == FLOAT16:
        return FLOAT32
    return {"b": INT64, "i": INT64, "u": UINT64, "c": COMPLEX128}.get(dtype.kind, FLOAT64)


def sum_type(dtype: np.dtype) -> np.dtype:
    return total_type(dtype) if dtype.kind in "biu" else dtype


def mean_type(dtype: np.dtype) -> np.dtype:
    return FLOAT64 if dtype.kind in "biu" else dtype


def part_type(dtype: np.dtype) -> np.dtype:
    """The type of a value's real part."""
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def require_real(dtype: np.dtype, what: str) -> None:
    if dtype.kind == "c":
        raise InvalidTypeError(
            f"{what} needs real values and found {dtype.name}; take the absolute value or the real part first"
        )


def _resolved(ufunc: np.ufunc, types: Sequence[Promotable]) -> tuple[np.dtype, ...]:
    halves = {dtype for dtype in types if isinstance(dtype, np.dtype) and dtype in HALVES}
    stand_in = FLOAT32 if len(halves) > 1 else FLOAT16
    loop = ufunc.resolve_dtypes((*(stand_in if dtype in halves else dtype for dtype in types), None))
    return tuple(BFLOAT16 if dtype == FLOAT16 and BFLOAT16 in halves else dtype for dtype in loop)
