"""Checks on `out`, the caller's array to fill."""

import numpy as np

from arrowgpu.backends.program import carrier
from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.row_moves import address_of
from arrowgpu.vectors.value_types import VALUE_TYPES

_TYPES = frozenset(VALUE_TYPES)


def check_out(out: Array, shape: tuple[int, ...], dtype: np.dtype, valid: np.ndarray | None) -> None:
    """`out` must take a result of this shape and type, and mark its null rows with NaN."""
    if out.shape != shape:
        raise InvalidValueError(f"expected out= of shape {shape}, as the result has, and found {out.shape}")
    if out.dtype != dtype and not (
        out.dtype in _TYPES and np.can_cast(carrier(dtype), carrier(out.dtype), "same_kind")
    ):
        raise InvalidTypeError(
            f"out= holds {out.dtype.name}, which cannot take the result's {dtype.name} values; "
            f"give an array of {dtype.name}"
        )
    if not out.flags.c_contiguous or address_of(out) % out.dtype.itemsize:
        raise InvalidValueError(
            "expected out= to be C-contiguous and aligned; give a whole array, or a run of its rows"
        )
    if valid is not None and out.dtype.kind in "iu":
        raise InvalidValueError(
            f"row {int(valid.argmin())} of the result is null, which out= of {out.dtype.name} cannot mark; "
            "give an array of floats, where it becomes NaN, or drop the null rows"
        )


def overlaps(out: Array, values: Array) -> bool:
    """Whether two arrays on one device, whose rows are contiguous, may share memory."""
    start, span = address_of(values), (len(values) - 1) * values.strides[0]
    end = start + max(span, 0) + values.nbytes // max(len(values), 1)
    return start + min(span, 0) < address_of(out) + out.nbytes and address_of(out) < end


def is_same_memory(out: Array, values: Array) -> bool:
    """Whether each value lies exactly where its result goes, which makes writing in place safe."""
    return (address_of(values), values.shape, values.strides) == (address_of(out), out.shape, out.strides)
