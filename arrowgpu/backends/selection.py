"""The back end for a device."""

from functools import cache

from arrowgpu.backends.cpu.backend import CpuBackend
from arrowgpu.backends.protocol import Backend


@cache
def backend_for(device: str) -> Backend:
    if device == "cpu":
        return CpuBackend()
    from arrowgpu.backends.cuda.backend import CudaBackend

    return CudaBackend(device)
