"""Changing the value type of rows. Floats may round; nothing may overflow, wrap or be cut off."""

from math import prod
from typing import Any

import numpy as np

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.vectors.arrays import Array, namespace, on_device_of, to_host
from arrowgpu.vectors.row_moves import new_rows
from arrowgpu.vectors.value_types import BFLOAT16

_BLOCK_VALUES = {"host": 1 << 17, "device": 1 << 25}


def cast_rows(
    rows: Array, dtype: np.dtype, valid: np.ndarray | None = None, numbers: np.ndarray | None = None
) -> Array:
    """A copy of `rows` in `dtype`. Rows that are not `valid` go unchecked; errors cite `numbers[row]`."""
    if rows.dtype.kind == "c" and dtype.kind != "c":
        raise InvalidTypeError(
            f"{rows.dtype.name} values cannot become {dtype.name} without losing their imaginary part; "
            "take the real part or the absolute value first"
        )
    xp = namespace(rows)
    result = new_rows(rows, rows.shape, dtype)
    step = max(1, _BLOCK_VALUES["host" if xp is np else "device"] // max(1, prod(rows.shape[1:])))
    with on_device_of(rows), np.errstate(all="ignore"):
        for start in range(0, len(rows) if rows.size else 0, step):
            part = slice(start, start + step)
            before = widened(rows[part])
            _store(result[part], before)
            lost = _lost(before, widened(result[part]), dtype)
            if lost is None or not lost.any():
                continue
            lost = lost.reshape(len(lost), -1)
            faulty = to_host(lost.any(axis=1)) & (True if valid is None else valid[part])
            if faulty.any():
                row = int(faulty.argmax())
                value = to_host(before[row]).ravel()[to_host(lost[row]).argmax()]
                raise _refusal(start + row if numbers is None else numbers[start + row], value, dtype)
    return result


def widened(rows: Array) -> Array:
    """bfloat16 as float32, which every NumPy and CuPy function takes; any other type as it is."""
    if rows.dtype != BFLOAT16:
        return rows
    with on_device_of(rows):
        return (rows.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(np.float32)


def _store(target: Array, values: Array) -> None:
    xp = namespace(target)
    if xp is np or target.dtype != BFLOAT16:
        xp.copyto(target, values, casting="unsafe")
        return
    # Round to nearest even on the bits, as ml_dtypes does: CuPy's own bfloat16 casts are partial.
    single = values.astype(np.float32)
    bits, half = single.view(np.uint32), np.uint32(16)
    rounded = (bits + np.uint32(0x7FFF) + ((bits >> half) & np.uint32(1))) >> half
    rounded = xp.where(xp.isnan(single), np.uint32(0x7FC0), rounded)
    xp.copyto(target.view(np.uint16), rounded, casting="unsafe")


def _lost(before: Array, after: Array, dtype: np.dtype) -> Array | None:
    """Where the cast did more than round. None if it cannot have."""
    xp = namespace(before)
    if dtype != BFLOAT16 and np.can_cast(before.dtype, dtype):
        return None
    if dtype.kind not in "iu":
        finite = xp.isfinite(after)
        return None if finite.all() else xp.isfinite(before) & ~finite
    limits = np.iinfo(dtype)
    if before.dtype.kind in "iu":
        own, scalar = np.iinfo(before.dtype), before.dtype.type
        return (before < scalar(max(limits.min, own.min))) | (before > scalar(min(limits.max, own.max)))
    # The largest int64 is no float, but the power of two above it is.
    exact = before.astype(np.float64)
    return ~((exact >= float(limits.min)) & (exact < float(limits.max + 1)) & (xp.floor(exact) == exact))


def _refusal(row: int, value: Any, dtype: np.dtype) -> InvalidValueError:
    if dtype.kind not in "iu":
        reason = f"is too large for {dtype.name}; choose a wider type, or scale the values"
    elif value != np.floor(value):
        reason = f"is not a whole number, as {dtype.name} needs; round the values first, or keep a float type"
    else:
        limits = np.iinfo(dtype)
        reason = f"is outside {dtype.name}'s {limits.min} to {limits.max}; choose a wider type, or clip first"
    return InvalidValueError(f"row {row} holds {value!s}, which {reason}")
