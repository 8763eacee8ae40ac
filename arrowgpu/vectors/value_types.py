"""The types that a vector's values may have."""

from collections.abc import Iterable
from math import inf
from typing import Any

import ml_dtypes
import numpy as np

from arrowgpu.errors import InvalidTypeError

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
REAL_TYPES = (np.dtype("float16"), BFLOAT16, *map(np.dtype, ["float32", "float64", *_INTEGERS]))
VALUE_TYPES = (*REAL_TYPES, np.dtype("complex64"), np.dtype("complex128"))

FLOAT64_COUNTS_TO = 2**53
"""Past this, float64 lacks some of the integers."""


def as_value_type(spelling: Any) -> np.dtype:
    """The native-order NumPy dtype for a name, a dtype or a scalar type."""
    try:
        dtype = None if spelling is None else np.dtype(spelling).newbyteorder("=")
    except (TypeError, ValueError):
        dtype = None
    if dtype is None or dtype not in VALUE_TYPES:
        legal = ", ".join(value_type.name for value_type in VALUE_TYPES)
        raise InvalidTypeError(f"vectors cannot hold values of type {spelling!s}; use one of {legal}")
    return dtype


def type_holding(types: Iterable[np.dtype]) -> np.dtype:
    """The value type in which to store values of all these types together."""
    distinct = set(types)
    if len(distinct) == 1:
        return distinct.pop()
    # NumPy's promotion of bfloat16 with another type is partial.
    return np.result_type(*(np.float32 if dtype == BFLOAT16 else dtype for dtype in distinct))


def nearest_float(number: Any) -> float:
    """As `float`, but an integer or fraction beyond its range is infinite."""
    try:
        return float(number)
    except OverflowError:
        return inf if number > 0 else -inf
