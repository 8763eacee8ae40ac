"""Whether a GPU can be used and, if not, why."""

import ctypes
import os
from functools import cache
from typing import Any

from numpy.lib import NumpyVersion

from arrowgpu.errors import DeviceError

# As in pyproject.toml, which does not bind a CuPy that was installed apart.
_OLDEST_CUPY = "14.2.0"
_started_in: int | None = None


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA release that the NVIDIA driver supports, or None without a driver."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    if driver.cuDriverGetVersion(ctypes.byref(version)) or not version.value:
        return None
    return version.value // 1000, version.value % 1000 // 10


def why_unusable() -> str | None:
    """What stands between this process and a GPU, with the way out. None if one is usable."""
    reason = _probe()
    if reason is None and _started_in != os.getpid():
        return (
            "this process was forked after its parent had used CUDA, which does not survive a fork; "
            "start workers with multiprocessing.get_context('spawn')"
        )
    return reason


def was_usable() -> bool:
    """Whether a GPU is usable, or was until a fork: then "auto" must fail rather than quietly slow down."""
    return _probe() is None


def require(device: str = "cuda") -> str:
    """Resolve "cuda" or "cuda:N" to a usable "cuda:N"."""
    reason = why_unusable()
    if reason is not None:
        raise DeviceError(f"a GPU is needed and none is usable: {reason}")
    return f"cuda:{_runtime().getDevice()}" if device == "cuda" else _existing(device)


@cache
def _existing(device: str) -> str:
    index, count = int(device.removeprefix("cuda:")), _runtime().getDeviceCount()
    if index >= count:
        raise DeviceError(f"there is no {device}; this machine has cuda:0 to cuda:{count - 1}")
    return f"cuda:{index}"


@cache
def _runtime() -> Any:
    from cupy.cuda import runtime

    return runtime


def describe(device: str) -> str:
    """The card's name, compute capability and memory."""
    card = _runtime().getDeviceProperties(int(require(device).removeprefix("cuda:")))
    memory = card["totalGlobalMem"] / 2**30
    return f"{card['name'].decode()}, sm_{card['major']}{card['minor']}, {memory:.0f} GiB"


@cache
def _probe() -> str | None:
    global _started_in
    driver = driver_version()
    if driver is None:
        return "no NVIDIA driver was found; install one, or work on the CPU with device='cpu'"
    if driver[0] < 12:
        return f"the NVIDIA driver supports CUDA {driver[0]}.{driver[1]} and 12 is needed; update it"
    remedy = f"install arrowgpu's cu{min(driver[0], 13)} extra"
    try:
        import cupy
    except ImportError as error:
        return f"CuPy cannot be imported ({str(error).strip()}); {remedy}"
    if NumpyVersion(cupy.__version__) < _OLDEST_CUPY:
        return f"CuPy is {cupy.__version__} and {_OLDEST_CUPY} or later is needed; {remedy}"
    try:
        cupy.cuda.runtime.getDeviceCount()
        cupy.cuda.nvrtc.getVersion()
    except (RuntimeError, OSError, ImportError) as error:
        return (
            f"CUDA did not start ({error}); check CUDA_VISIBLE_DEVICES, start workers with 'spawn' "
            f"rather than 'fork', or {remedy}"
        )
    _started_in = os.getpid()
    return None
