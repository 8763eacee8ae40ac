"""How much memory an operation may take, cutting work to fit, and trying again with less."""

from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

import numpy as np

from arrowgpu import options
from arrowgpu.backends.protocol import Backend
from arrowgpu.errors import OutOfMemoryError
from arrowgpu.vectors import cache

T = TypeVar("T")

WORK_BYTES = 1 << 30
_SMALLEST_WORK_BYTES = 1 << 20
# Short of this, cached copies had better make way.
_LEAST_PLANNED_BYTES = 32 << 20


class Budget(NamedTuple):
    """The memory that one attempt may use on a device."""

    device: str
    work_bytes: int
    """For whatever does not grow with the rows of a block."""
    row_bytes: int | None
    """For blocks and what grows with them. None means whatever the device has."""

    @classmethod
    def on(cls, device: str) -> "Budget":
        limit = options.memory_limit()
        work_bytes = WORK_BYTES if device == "cpu" else _work_bytes_on(device)
        if limit is None:
            return cls(device, work_bytes, None)
        work_bytes = min(work_bytes, cache.left_for_work(limit))
        return cls(device, work_bytes, limit - cache.left_for_work(limit))

    def shrunk(self) -> "Budget":
        row_bytes = min(self.row_bytes or self.work_bytes, self.work_bytes)
        return Budget(self.device, self.work_bytes // 4, row_bytes)


def _work_bytes_on(device: str) -> int:
    """Up to half of what a GPU has free. It is a power of two, so that plans seldom change."""
    half = max(free_on(device, 2 * WORK_BYTES) // 2, _LEAST_PLANNED_BYTES)
    return min(WORK_BYTES, 1 << half.bit_length() - 1)


def free_on(device: str, wanted: int) -> int:
    """A GPU's free bytes. The answer may be a little old if they are far more than `wanted`."""
    memory = _gpu_memory()
    with memory.allocating_on(device):
        return int(memory.free_bytes(wanted))


@lru_cache
def _gpu_memory() -> Any:
    return import_module("arrowgpu.backends.cuda.runtime.memory")


def within_memory(backend: Backend, attempt: Callable[[Budget], T]) -> T:
    """Call `attempt` with the back end active. While memory runs out, evict the caches and offer less."""
    budget = Budget.on(backend.device)
    while True:
        try:
            with backend.activate():
                return attempt(budget)
        except OutOfMemoryError:
            if budget.work_bytes <= _SMALLEST_WORK_BYTES:
                raise
        cache.evict(backend.device)
        budget = budget.shrunk()


def spans_within(costs_before: np.ndarray, budget: int) -> list[slice]:
    """Runs of items that each cost at most `budget`, or are one item. The costs are summed from 0."""
    spans, start = [], 0
    while start < len(costs_before) - 1:
        stop = max(start + 1, int(np.searchsorted(costs_before, costs_before[start] + budget, "right")) - 1)
        spans.append(slice(start, stop))
        start = stop
    return spans
