"""What the current GPU can do, and which of its paths to take."""

import os
import re
from functools import cache
from typing import NamedTuple

import cupy
from cupy.cuda import runtime

from arrowgpu.errors import InvalidValueError

_PATH_VARIABLE, _CARD_VARIABLE = "ARROWGPU_CUDA_PATH", "ARROWGPU_CUDA_CARD"
# These sm_75 cards lack tensor cores, and run their instructions slowly.
_WITHOUT_TENSOR_CORES = re.compile(r"GTX|MX|\bT\d{3}")


class Card(NamedTuple):
    capability: int
    multiprocessors: int
    shared_bytes: int
    float64_slowdown: int
    """How many times slower float64 arithmetic is than float32."""
    memory_bytes: int
    has_tensor_cores: bool = True
    """Of the kind that multiplies int8."""
    is_forced: bool = False
    """Whether another card stands in for this one."""

    @property
    def architecture(self) -> str:
        if self.is_forced:
            # The driver translates this card's code for the real one.
            return f"compute_{self.capability}"
        return "sm_90a" if self.capability == 90 else f"sm_{self.capability}"

    @property
    def has_slow_float64(self) -> bool:
        return self.float64_slowdown >= 16

    @property
    def float64_cost(self) -> int:
        """How many times slower float64 is than it would be at the best rate, which is half of float32's."""
        return max(1, self.float64_slowdown // 2)

    @property
    def macros(self) -> dict[str, int]:
        """What every kernel is compiled with."""
        return {"SLOW_FLOAT64": int(self.has_slow_float64)}

    @property
    def paths(self) -> tuple[str, ...]:
        """The scans that it can run, fastest first, and then search with no screen at all."""
        every = "hopper", "portable", "plain", "direct"
        return every[0 if self.capability == 90 else 1 if self.has_tensor_cores else 2 :]

    def forced_path(self) -> str | None:
        path = os.environ.get(_PATH_VARIABLE) or None
        if path is not None and path not in self.paths:
            raise InvalidValueError(f"{_PATH_VARIABLE} is {path!r}; this card has {', '.join(self.paths)}")
        return path

    def path(self) -> str:
        return self.forced_path() or self.paths[0]

    def scan_path(self) -> str:
        """For work that has no `direct` path."""
        path = self.path()
        return self.paths[0] if path == "direct" else path


PROFILES = {
    "p100": Card(60, 56, 48 << 10, 2, 16 << 30, has_tensor_cores=False),
    "v100": Card(70, 80, 96 << 10, 2, 16 << 30, has_tensor_cores=False),
    "t4": Card(75, 40, 64 << 10, 32, 15 << 30),
    "a100": Card(80, 108, 163 << 10, 2, 40 << 30),
    "l4": Card(89, 58, 99 << 10, 64, 22 << 30),
}


def current_card() -> Card:
    return card_at(runtime.getDevice())


@cache
def card_at(index: int) -> Card:
    real, name = _real_card(index), os.environ.get(_CARD_VARIABLE)
    if not name:
        return real
    possible = {
        known: card
        for known, card in PROFILES.items()
        if card.capability <= real.capability and card.shared_bytes <= real.shared_bytes
    }
    if name not in possible:
        raise InvalidValueError(
            f"{_CARD_VARIABLE} is {name!r}; unset it, or name a card that this one can stand in for: "
            + (", ".join(possible) or "there is none")
        )
    card = possible[name]
    return card._replace(memory_bytes=min(card.memory_bytes, real.memory_bytes), is_forced=True)


def _real_card(index: int) -> Card:
    device, properties = cupy.cuda.Device(index), runtime.getDeviceProperties(index)
    attributes, capability = device.attributes, int(device.compute_capability)
    return Card(
        capability,
        attributes["MultiProcessorCount"],
        max(attributes["MaxSharedMemoryPerBlock"], attributes["MaxSharedMemoryPerBlockOptin"]),
        attributes.get("SingleToDoublePrecisionPerfRatio", 32),
        properties["totalGlobalMem"],
        capability > 75
        or (capability == 75 and not _WITHOUT_TENSOR_CORES.search(properties["name"].decode())),
    )
