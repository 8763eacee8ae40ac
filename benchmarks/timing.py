"""Wall-clock timing of calls that may leave work queued on a GPU."""

import statistics
import sys
import time
from collections.abc import Callable

from arrowgpu.backends.cuda.runtime import availability


def once_ms(function: Callable[[], object]) -> float:
    _finish_gpu_work()
    start = time.perf_counter()
    result = function()
    _finish_gpu_work()
    elapsed = time.perf_counter() - start
    del result
    return elapsed * 1e3


def median_ms(function: Callable[[], object], repeats: int = 5) -> float:
    """The median of `repeats` calls, after one more that warms the caches."""
    once_ms(function)
    return statistics.median(once_ms(function) for _ in range(repeats))


def in_turns_ms(*functions: Callable[[], object], repeats: int = 9) -> list[float]:
    """Each one's median. They take turns, since the host's speed drifts."""
    rounds = [[once_ms(function) for function in functions] for _ in range(1 + repeats)]
    return [statistics.median(times[1:]) for times in zip(*rounds, strict=True)]


def in_runs_ms(*functions: Callable[[], object], turns: int = 9, repeats: int = 11) -> list[float]:
    """As `in_turns_ms`, with a run of calls at each turn, which keeps the CPU's caches warm."""
    rounds = [[median_ms(function, repeats) for function in functions] for _ in range(turns)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def free_memory() -> None:
    """Give back what torch's and CuPy's pools hold unused."""
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()
    sys.modules["cupy"].get_default_memory_pool().free_all_blocks()


def _finish_gpu_work() -> None:
    if "cupy" in sys.modules and availability.why_unusable() is None:
        sys.modules["cupy"].cuda.runtime.deviceSynchronize()
