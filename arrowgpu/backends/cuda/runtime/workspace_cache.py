"""Keeping one small search's working memory and packed launches for the next search like it."""

import threading
from collections.abc import Hashable
from typing import Any

import cupy

from arrowgpu import options


class WorkspaceCache:
    """Holds at most one pipeline. It is taken out while it runs, so no two calls share it."""

    __slots__ = ("_held", "_most_bytes")

    def __init__(self, most_bytes: int = 32 << 20) -> None:
        self._most_bytes = most_bytes
        self._held: dict[Hashable, Any] = {}

    @staticmethod
    def key(*likeness: Hashable) -> Hashable:
        # Work may still be queued on the memory, so it serves only the stream that last used it.
        return (
            cupy.cuda.runtime.getDevice(),
            cupy.cuda.get_current_stream().ptr,
            threading.get_ident(),
            likeness,
        )

    def take(self, key: Hashable) -> Any:
        return self._held.pop(key, None)

    def keep(self, key: Hashable, pipeline: Any, nbytes: int) -> None:
        if nbytes <= self._most_bytes and options.memory_limit() is None:
            self._held = {key: pipeline}
