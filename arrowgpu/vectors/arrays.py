"""NumPy and CuPy arrays under one name, without importing CuPy for host data."""

from contextlib import AbstractContextManager, nullcontext
from math import prod
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy or a CuPy array."""

ALIGNMENT = 64


def namespace(array: Array) -> Any:
    """`numpy` or `cupy`, whichever `array` belongs to."""
    if isinstance(array, np.ndarray):
        return np
    import cupy

    return cupy


def device_of(array: Array) -> str:
    return "cpu" if isinstance(array, np.ndarray) else f"cuda:{array.data.device_id}"


def on_device_of(array: Array) -> AbstractContextManager[Any]:
    """Make the GPU that holds `array` the current one."""
    return nullcontext() if isinstance(array, np.ndarray) else namespace(array).cuda.Device(array.device.id)


def to_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.get()


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """A host array that starts on a 64-byte boundary, as Arrow and DLPack consumers prefer."""
    size = prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def empty_beside(array: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """An aligned array on the device that holds `array`."""
    if isinstance(array, np.ndarray):
        return aligned_empty(shape, dtype)
    with on_device_of(array):
        return namespace(array).empty(shape, dtype)
