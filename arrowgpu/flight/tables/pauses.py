"""Work that waits for a pause in a table's changes."""

import threading
import time
from collections.abc import Callable
from contextvars import copy_context

PAUSE_SECONDS = 0.25


class PauseWatcher:
    """Calls `work` with a table's name, on one thread, once that name has not been noted for a while."""

    def __init__(self, work: Callable[[str], None]) -> None:
        self._work, self._news = work, threading.Condition()
        self._due: dict[str, float] = {}
        self._thread: threading.Thread | None = None
        self._is_closed = False

    def note(self, name: str) -> None:
        with self._news:
            self._due[name] = time.monotonic() + PAUSE_SECONDS
            if self._thread is None:
                # The context carries the server's options.
                self._thread = threading.Thread(
                    None, copy_context().run, "arrowgpu merges", [self._run], daemon=True
                )
                self._thread.start()
            elif len(self._due) == 1:
                self._news.notify()

    def close(self) -> None:
        with self._news:
            self._is_closed = True
            self._news.notify()
        if self._thread is not None:
            self._thread.join()

    def _run(self) -> None:
        while (name := self._next()) is not None:
            self._work(name)

    def _next(self) -> str | None:
        with self._news:
            while not self._is_closed:
                name = min(self._due, key=self._due.__getitem__, default=None)
                left = None if name is None else self._due[name] - time.monotonic()
                if name is not None and left is not None and left <= 0:
                    del self._due[name]
                    return name
                self._news.wait(left)
        return None
