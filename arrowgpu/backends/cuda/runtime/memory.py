"""Device memory: where working memory comes from, and what happens when there is none."""

import sys
from contextlib import AbstractContextManager, nullcontext
from math import inf, prod
from time import monotonic
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from arrowgpu.backends.cuda.runtime.card import card_at
from arrowgpu.errors import OutOfMemoryError

# Larger results go back to the allocator in force when they are freed, where cuDF can use the room.
_SMALL_BYTES = 4 << 20
_CHECKED_BYTES = 1 << 20
_TRUSTED_SECONDS = 0.05
_last_answers: dict[int, tuple[float, int]] = {}


def index_of(device: str) -> int:
    return int(device.removeprefix("cuda:"))


class allocating_on:
    """A context that makes `device` current, and turns an allocator's refusal into our error."""

    __slots__ = ("_before", "_index")

    def __init__(self, device: str) -> None:
        self._index = index_of(device)

    def __enter__(self) -> None:
        self._before = runtime.getDevice()
        if self._before != self._index:
            runtime.setDevice(self._index)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._before != self._index:
            runtime.setDevice(self._before)
        if isinstance(error, MemoryError) and not isinstance(error, OutOfMemoryError):
            raise OutOfMemoryError(
                f"cuda:{self._index} is out of memory ({error}); "
                "free other arrays, or keep the column on the host"
            ) from None


def scratch(shape: int | tuple[int, ...], dtype: Any) -> cupy.ndarray:
    """An uninitialised array for arrowgpu's own use."""
    return _allocated(shape, dtype, inf)


def pooled() -> AbstractContextManager[None]:
    """A context in which CuPy's own temporaries come from where `scratch` does."""
    pool = cupy.get_default_memory_pool()
    return cupy.cuda.using_allocator(pool.malloc) if _allocator_is_unpooled() else nullcontext()


def new_array(shape: int | tuple[int, ...], dtype: Any) -> cupy.ndarray:
    """An uninitialised array that may be handed to the user."""
    return _allocated(shape, dtype, _SMALL_BYTES)


def _allocated(shape: int | tuple[int, ...], dtype: Any, most_pooled: float) -> cupy.ndarray:
    count, is_unpooled = shape if isinstance(shape, int) else prod(shape), _allocator_is_unpooled()
    if count < _CHECKED_BYTES // 16 and not is_unpooled:
        return cupy.ndarray(shape, dtype)
    size = count * np.dtype(dtype).itemsize
    # Under WSL and Windows the driver does not refuse: it lends host memory, and everything crawls.
    if size >= _CHECKED_BYTES and (free := free_bytes(size)) < size:
        raise MemoryError(f"{size:,} bytes are needed and {free:,} are free")
    if is_unpooled and size <= most_pooled:
        return cupy.ndarray(shape, dtype, cupy.get_default_memory_pool().malloc(size))
    return cupy.ndarray(shape, dtype)


def zeroed_scratch(shape: int | tuple[int, ...], dtype: Any) -> cupy.ndarray:
    return fill_bytes(scratch(shape, dtype), 0)


def fill_bytes(array: cupy.ndarray, byte: int) -> cupy.ndarray:
    """Set every byte of a contiguous array, with no kernel to compile."""
    array.data.memset_async(byte, array.nbytes, cupy.cuda.get_current_stream())
    return array


def free_bytes(wanted: float = inf) -> int:
    """What the current device can still lend. Another's pool is opaque, so then it is all that there is.

    Asking the driver would slow small searches, so a recent answer serves if it leaves twice the `wanted`.
    """
    pool, index = cupy.get_default_memory_pool(), runtime.getDevice()
    most = card_at(index).memory_bytes
    if cupy.cuda.get_allocator() != pool.malloc and not _allocator_is_unpooled():
        return most
    most, used = min(pool.get_limit() or most, most), pool.used_bytes()
    until, for_the_pool = _last_answers.get(index, (0, 0))
    if monotonic() > until or min(most, for_the_pool) - used < 2 * wanted:
        for_the_pool = runtime.memGetInfo()[0] + pool.total_bytes()
        _last_answers[index] = monotonic() + _TRUSTED_SECONDS, for_the_pool
    return max(0, min(most, for_the_pool) - used)


def _allocator_is_unpooled() -> bool:
    """Importing cuDF hands CuPy to RMM, which by default asks the driver, and so waits, at every call."""
    hook = sys.modules.get("rmm.allocators.cupy")
    if hook is None or cupy.cuda.get_allocator() is not hook.rmm_cupy_allocator:
        return False
    resources = sys.modules["rmm.mr"]
    return type(resources.get_current_device_resource()) is resources.CudaMemoryResource
