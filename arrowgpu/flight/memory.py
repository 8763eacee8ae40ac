"""The memory that a server's process holds."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import pyarrow as pa


def in_use(device: str) -> dict[str, int]:
    found = {"arrow_bytes": pa.total_allocated_bytes()}
    with suppress(OSError):
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        found["resident_bytes"] = pages * os.sysconf("SC_PAGE_SIZE")
    if device != "cpu":
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(int(device.removeprefix("cuda:"))):
            pool = cupy.get_default_memory_pool()
            found |= {"device_bytes": pool.used_bytes(), "device_pool_bytes": pool.total_bytes()}
    return found


def give_back(device: str) -> None:
    """Return what is free in the pools, for other processes to use."""
    pa.default_memory_pool().release_unused()
    if device != "cpu":
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(int(device.removeprefix("cuda:"))):
            cupy.get_default_memory_pool().free_all_blocks()
