"""One number from a kernel to the host, written straight into host memory, which spares a copy."""

import threading

import cupy
import numpy as np
from cupy.cuda import runtime

_own = threading.local()


class StatusFlag:
    def __init__(self, device: int) -> None:
        pinned = cupy.cuda.alloc_pinned_memory(4)
        memory = cupy.cuda.UnownedMemory(pinned.ptr, 4, pinned, device)
        self.on_device = cupy.ndarray(1, np.int32, cupy.cuda.MemoryPointer(memory, 0))
        self._on_host = np.frombuffer(pinned, np.int32, 1)
        self._on_host[0] = 0

    def take(self) -> int:
        """Wait for the current stream, and return what was written since the last call, or 0."""
        runtime.streamSynchronize(cupy.cuda.get_current_stream().ptr)
        value, self._on_host[0] = self._on_host.item(), 0
        return int(value)


def status_flag() -> StatusFlag:
    """This thread's, for the current device."""
    flags: dict[int, StatusFlag] = _own.__dict__.setdefault("flags", {})
    device = runtime.getDevice()
    if device not in flags:
        flags[device] = StatusFlag(device)
    return flags[device]
