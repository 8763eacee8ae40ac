"""What to install when there is a GPU that cannot be used, given what is installed already."""

import ctypes
import os
import re
from collections.abc import Sequence
from importlib import metadata
from typing import NamedTuple

OLDEST_CAPABILITY = 60
# As in pyproject.toml, which does not bind a CuPy that was installed apart.
OLDEST_CUPY = "14.0"
_OLDEST_UNDER_CUDA_13 = 75
_NVML_DRIVER_NOT_LOADED = 9


class Installation(NamedTuple):
    driver: int
    """The newest CUDA that the driver supports."""
    capability: int | None
    """Of the card, if that is known."""
    packages: Sequence[str]

    @classmethod
    def here(cls, driver: int, capability: int | None = None) -> "Installation":
        names = {re.sub(r"[-_.]+", "-", found.name or "").lower() for found in metadata.distributions()}
        return cls(driver, capability or min(_capabilities() or [0]) or None, sorted(names))

    def remedy(self) -> str:
        """It never adds a second CuPy, nor one for another CUDA than the user's RAPIDS is for."""
        if (self.capability or OLDEST_CAPABILITY) < OLDEST_CAPABILITY:
            return f"the oldest cards that work are sm_{OLDEST_CAPABILITY} (Pascal)"
        cupys = [name for name in self.packages if re.fullmatch(r"cupy(-cuda\d+x?)?", name)]
        cuda = self._fitting_cuda(cupys)
        if cupys == ["cupy"]:
            return f"update CuPy to {OLDEST_CUPY} or later, for CUDA {cuda}, with the tool that installed it"
        wanted = f"cupy-cuda{cuda}x"
        install = f'pip install --upgrade "{wanted}[ctk]>={OLDEST_CUPY}"'
        if cuda == 12 and (self.capability or 0) >= 100:
            install += ' "nvidia-cuda-nvrtc-cu12>=12.9"'
        if cupys in ([], [wanted]):
            return f"run `{install}`"
        return f"run `pip uninstall {' '.join(cupys)}` and then `{install}`"

    def _fitting_cuda(self, cupys: list[str]) -> int:
        if self.driver < 13 or (self.capability or _OLDEST_UNDER_CUDA_13) < _OLDEST_UNDER_CUDA_13:
            return 12
        for cuda in (12, 13):
            if f"rmm-cu{cuda}" in self.packages:
                return cuda
        if cupys in (["cupy-cuda12x"], ["cupy-cuda13x"]):
            return int(cupys[0][-3:-1])
        # PyTorch and JAX bring most of the libraries.
        return 12 if "nvidia-cublas-cu12" in self.packages else 13


def has_visible_gpu() -> bool:
    """For a machine with a driver. One that does not answer may well have a GPU."""
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() not in ("", "-1") and _capabilities() != []


def _capabilities() -> list[int] | None:
    """Of each GPU, from NVML, which needs no CuPy and leaves CUDA unstarted. None if it does not say."""
    try:
        nvml = ctypes.CDLL("nvml.dll" if os.name == "nt" else "libnvidia-ml.so.1")
    except OSError:
        return None
    if status := nvml.nvmlInit_v2():
        return [] if status == _NVML_DRIVER_NOT_LOADED else None
    count, major, minor, handle = ctypes.c_uint(), ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    found, failed = [], nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    for index in range(count.value):
        failed = (
            failed
            or nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle))
            or nvml.nvmlDeviceGetCudaComputeCapability(handle, ctypes.byref(major), ctypes.byref(minor))
        )
        found.append(10 * major.value + minor.value)
    nvml.nvmlShutdown()
    return None if failed else found
