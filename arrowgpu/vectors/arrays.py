"""NumPy and CuPy arrays under one name, without importing CuPy for host data."""

from math import prod
from typing import Any, TypeAlias

import numpy as np

from arrowgpu.errors import LESS_MEMORY, OutOfMemoryError, is_foreign_lack_of_memory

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


class on_device_of:
    """A context that makes the GPU that holds `array` current, and turns a lack of memory into our error."""

    __slots__ = ("_gpu",)

    def __init__(self, array: Array) -> None:
        self._gpu = None if isinstance(array, np.ndarray) else array.device

    def __enter__(self) -> None:
        if self._gpu is not None:
            self._gpu.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._gpu is not None:
            self._gpu.__exit__(kind, error, traceback)
        if error is not None and is_foreign_lack_of_memory(error):
            place = "the host" if self._gpu is None else f"cuda:{self._gpu.id}"
            raise OutOfMemoryError(f"{place} is out of memory ({error}); {LESS_MEMORY}") from None


def to_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.get()


def wait_for(array: Array) -> None:
    """Return once the work queued on the current stream of `array`'s GPU is done."""
    with on_device_of(array):
        namespace(array).cuda.get_current_stream().synchronize()


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """A host array that starts on a 64-byte boundary, as Arrow and DLPack consumers prefer."""
    size = prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)
