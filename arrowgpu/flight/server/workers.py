"""The threads on which batches are searched, joined and evaluated."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

T = TypeVar("T")

# Each may take a search's working memory on the device.
_THREADS = 8


class Workers:
    """gRPC's own threads lose their thread-local state, such as cuBLAS's handles, after each call."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_THREADS, "arrowgpu work")

    def begin(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """It runs under the caller's options, and adds to the caller's warnings."""
        return self._pool.submit(copy_context().run, function, *arguments)

    def close(self) -> None:
        self._pool.shutdown()
