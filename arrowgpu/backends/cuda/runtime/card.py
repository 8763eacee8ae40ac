"""What the current GPU can do, and which of its paths to take."""

import os
from functools import cache
from typing import NamedTuple

import cupy
from cupy.cuda import runtime

from arrowgpu.errors import InvalidValueError

_PATH_VARIABLE = "ARROWGPU_CUDA_PATH"


class Card(NamedTuple):
    capability: int
    multiprocessors: int
    shared_bytes: int
    float64_slowdown: int
    """How many times slower float64 arithmetic is than float32."""

    @property
    def architecture(self) -> str:
        return "sm_90a" if self.capability == 90 else f"sm_{self.capability}"

    @property
    def paths(self) -> tuple[str, ...]:
        """The scans that it can run, fastest first, and then search with no screen at all."""
        every = "hopper", "portable", "plain", "direct"
        return every[0 if self.capability == 90 else 1 if self.capability >= 80 else 2 :]

    def forced_path(self) -> str | None:
        path = os.environ.get(_PATH_VARIABLE) or None
        if path is not None and path not in self.paths:
            raise InvalidValueError(f"{_PATH_VARIABLE} is {path!r}; this card has {', '.join(self.paths)}")
        return path

    def path(self) -> str:
        return self.forced_path() or self.paths[0]


def current_card() -> Card:
    return _card(runtime.getDevice())


@cache
def _card(index: int) -> Card:
    device = cupy.cuda.Device(index)
    attributes = device.attributes
    return Card(
        int(device.compute_capability),
        attributes["MultiProcessorCount"],
        attributes["MaxSharedMemoryPerBlockOptin"],
        attributes.get("SingleToDoublePrecisionPerfRatio", 32),
    )
