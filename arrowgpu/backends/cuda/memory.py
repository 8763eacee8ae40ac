"""Device memory: where working memory comes from, and what happens when there is none."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import cupy
import numpy as np

from arrowgpu.errors import OutOfMemoryError


def index_of(device: str) -> int:
    return int(device.removeprefix("cuda:"))


@contextmanager
def allocating_on(device: str) -> Iterator[None]:
    """Make `device` current, and turn an allocator's refusal (CuPy's or RMM's) into our error."""
    try:
        with cupy.cuda.Device(index_of(device)):
            yield
    except OutOfMemoryError:
        raise
    except MemoryError as error:
        raise OutOfMemoryError(
            f"{device} is out of memory ({error}); free other arrays, or keep the column on the host"
        ) from None


def scratch(shape: int | tuple[int, ...], dtype: Any) -> cupy.ndarray:
    """An uninitialised array for arrowgpu's own use."""
    if not _allocator_is_unpooled():
        return cupy.ndarray(shape, dtype)
    size = shape if isinstance(shape, int) else prod(shape)
    return cupy.ndarray(shape, dtype, cupy.get_default_memory_pool().malloc(size * np.dtype(dtype).itemsize))


def zeroed_scratch(shape: int | tuple[int, ...], dtype: Any) -> cupy.ndarray:
    array = scratch(shape, dtype)
    array.data.memset_async(0, array.nbytes, cupy.cuda.get_current_stream())
    return array


def _allocator_is_unpooled() -> bool:
    """Importing cuDF hands CuPy to RMM, which by default asks the driver, and so waits, at every call."""
    hook = sys.modules.get("rmm.allocators.cupy")
    if hook is None or cupy.cuda.get_allocator() is not hook.rmm_cupy_allocator:
        return False
    resources = sys.modules["rmm.mr"]
    return type(resources.get_current_device_resource()) is resources.CudaMemoryResource
