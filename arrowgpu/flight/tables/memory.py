"""The memory that a server's process holds."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from arrowgpu.backends.selection import backend_for

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def keep_message_buffers() -> None:
    """Have glibc reuse gRPC's buffers. It would unmap them after each call, and fault them in at the next.

    Each of its arenas then keeps up to 64 MiB, so there are to be few, and not one for each thread.
    """
    for setting, value in {_M_MMAP_THRESHOLD: 32 << 20, _M_TRIM_THRESHOLD: 64 << 20, _M_ARENA_MAX: 4}.items():
        _in_glibc("mallopt", setting, value)


def in_use(device: str) -> dict[str, int]:
    found = {"arrow_bytes": pa.total_allocated_bytes()}
    with suppress(OSError):
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        found["resident_bytes"] = pages * os.sysconf("SC_PAGE_SIZE")
    if device != "cpu":
        with _pool_of(device) as pool:
            found |= {"device_bytes": pool.used_bytes(), "device_pool_bytes": pool.total_bytes()}
    return found


def give_back(device: str) -> None:
    """Return what is free on `device`, for other processes to use."""
    if device == "cpu":
        pa.default_memory_pool().release_unused()
        _in_glibc("malloc_trim", 0)
    else:
        with _pool_of(device) as pool:
            pool.free_all_blocks()


@contextmanager
def _pool_of(device: str) -> Iterator[Any]:
    with backend_for(device).activate():
        yield sys.modules["cupy"].get_default_memory_pool()


def _in_glibc(function: str, *arguments: int) -> None:
    if sys.platform == "linux":
        with suppress(AttributeError):
            getattr(ctypes.CDLL(None), function)(*arguments)
