"""Running blocks of work on as many threads as BLAS would use.

BLAS is held to one thread meanwhile: the NumPy passes between its products then run in parallel too.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")

# Starting threads costs about as much as this many multiplications.
_WORTH_THREADS = 1 << 22
_inside_task = ContextVar("arrowgpu_inside_task", default=False)


class _BlasLimit:
    """The limit is the whole process's, so the first caller sets it and the last one lifts it."""

    def __init__(self) -> None:
        self._blas = ThreadpoolController().select(user_api="blas")
        self._lock, self._restore = threading.Lock(), ExitStack()
        self._holders, self._threads = 0, 1

    def threads(self) -> int:
        with self._lock:
            return self._threads if self._holders else self._current()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._threads = self._current()
                self._restore.enter_context(self._blas.limit(limits=1))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._restore.close()

    def _current(self) -> int:
        return min((library.num_threads for library in self._blas.lib_controllers), default=1)


_creation = threading.Lock()
_the_limit = cache(_BlasLimit)


def _blas_limit() -> _BlasLimit:
    with _creation:
        return _the_limit()


def thread_count() -> int:
    return _blas_limit().threads()


def for_each(task: Callable[[T], None], items: Sequence[T], operations: int, overhead: int = 0) -> None:
    """Call `task` on each item, in no fixed order. `operations` estimates the work of all.

    `overhead` is what each task spends in the interpreter besides, where threads can only take turns.
    """
    worthwhile = operations >= _WORTH_THREADS and not _inside_task.get()
    useful = 1 + operations // max(1, overhead * len(items))
    threads = min(len(items), useful, thread_count()) if worthwhile else 1
    if threads <= 1:
        for item in items:
            task(item)
        return
    with _blas_limit().held():
        pool, outside = ThreadPoolExecutor(threads), _inside_task.set(True)
        try:
            # The context carries the options and NumPy's error state.
            for running in [pool.submit(copy_context().run, task, item) for item in items]:
                running.result()
        finally:
            _inside_task.reset(outside)
            pool.shutdown(cancel_futures=True)
