"""Whether a GPU can be used and, if not, why."""

import ctypes
import os
from functools import cache
from typing import Any

from numpy.lib import NumpyVersion

from arrowgpu.backends.cuda.runtime.remedies import (
    OLDEST_CAPABILITY,
    OLDEST_CUPY,
    Installation,
    has_visible_gpu,
)
from arrowgpu.errors import DeviceError, warn

_started_in: int | None = None
_has_warned = False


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
    """What stands between this process and its current GPU, with the way out. None if it is usable."""
    return _why_not_started() or _why_not_compiled_for(_runtime().getDevice())


def auto_takes_gpu() -> bool:
    """Whether a GPU is usable, or was until a fork: then "auto" must fail rather than quietly slow down."""
    global _has_warned
    reason = _probe()
    if reason is None and _started_in == os.getpid():
        reason = _why_not_compiled_for(_runtime().getDevice())
    if reason is not None and not _has_warned:
        _has_warned = True
        if driver_version() is not None and has_visible_gpu():
            warn(
                f"arrowgpu is working on the CPU, because it cannot use this machine's GPU: {reason}. "
                "ag.set_options(device='cpu') silences this",
                UserWarning,
            )
    return reason is None


def require(device: str = "cuda") -> str:
    """Resolve "cuda" or "cuda:N" to a usable "cuda:N"."""
    reason = _why_not_started()
    if reason is not None:
        raise DeviceError(f"a GPU is needed and none is usable: {reason}")
    return _usable(f"cuda:{_runtime().getDevice()}" if device == "cuda" else device)


def _why_not_started() -> str | None:
    reason = _probe()
    if reason is None and _started_in != os.getpid():
        return (
            "this process was forked after its parent had used CUDA, which does not survive a fork; "
            "start workers with multiprocessing.get_context('spawn')"
        )
    return reason


@cache
def _usable(device: str) -> str:
    index, count = int(device.removeprefix("cuda:")), _runtime().getDeviceCount()
    if index >= count:
        raise DeviceError(f"there is no {device}; this machine has cuda:0 to cuda:{count - 1}")
    if reason := _why_not_compiled_for(index):
        raise DeviceError(f"a GPU is needed and cuda:{index} is not usable: {reason}")
    return f"cuda:{index}"


@cache
def _why_not_compiled_for(index: int) -> str | None:
    from cupy.cuda import nvrtc

    from arrowgpu.backends.cuda.runtime.card import card_at

    capability, (major, minor) = card_at(index).capability, nvrtc.getVersion()
    if capability >= OLDEST_CAPABILITY and capability in nvrtc.getSupportedArchs():
        return None
    remedy = Installation.here((driver_version() or (major,))[0], capability).remedy()
    return f"the kernels cannot be compiled for its sm_{capability} by CUDA {major}.{minor}; {remedy}"


@cache
def _runtime() -> Any:
    from cupy.cuda import runtime

    return runtime


def describe(device: str) -> str:
    """The card's name, compute capability and memory."""
    index = int(device.removeprefix("cuda:"))
    card = _runtime().getDeviceProperties(index)
    memory, reason = card["totalGlobalMem"] / 2**30, _why_not_compiled_for(index)
    facts = f"{card['name'].decode()}, sm_{card['major']}{card['minor']}, {memory:.0f} GiB"
    return facts if reason is None else f"{facts}, not usable: {reason}"


@cache
def _probe() -> str | None:
    driver = driver_version()
    if driver is None:
        return "no NVIDIA driver was found; install one, or work on the CPU with device='cpu'"
    if driver[0] < 12:
        return f"the NVIDIA driver supports CUDA {driver[0]}.{driver[1]} and 12 is needed; update it"
    try:
        import cupy

        if NumpyVersion(cupy.__version__) < f"{OLDEST_CUPY}.0":
            trouble = f"CuPy is {cupy.__version__}, and {OLDEST_CUPY} or later is needed"
        elif (built_for := cupy.cuda.runtime.runtimeGetVersion() // 1000) > driver[0]:
            trouble = f"CuPy is for CUDA {built_for}, and the driver supports {driver[0]}.{driver[1]}"
        else:
            cupy.cuda.nvrtc.getVersion()
            return _why_no_device()
    # A broken installation fails in many ways, and none may stop work on the CPU.
    except Exception as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        trouble = "CuPy is not installed" if is_absent else f"CuPy does not work ({_gist(error)})"
    return f"{trouble}; {Installation.here(driver[0]).remedy()}"


def _why_no_device() -> str | None:
    global _started_in
    try:
        _runtime().getDeviceCount()
    except RuntimeError as error:
        return (
            f"CUDA did not start ({error}); check nvidia-smi and CUDA_VISIBLE_DEVICES, and start workers "
            "with 'spawn' rather than 'fork'"
        )
    _started_in = os.getpid()
    return None


def _gist(error: Exception) -> str:
    """CuPy wraps the cause in a page of advice."""
    return str(error.__cause__ or error).strip().partition("\n")[0]
