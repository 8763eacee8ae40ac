"""Progress bars for work that turns out to be long. Short work pays for a clock reading and nothing else."""

import sys
import threading
from collections.abc import Iterable, Iterator, Sized
from functools import cache
from importlib.util import find_spec
from time import monotonic
from typing import Any, Self, TypeVar

from arrowgpu import options

T = TypeVar("T")

DELAY_SECONDS = 2.0
_ROOM_FOR_CTRL_C = 2


class _Running(threading.local):
    def __init__(self) -> None:
        self.tasks: list[Progress] = []


_running = _Running()


class Progress:
    """One task, as a context: ``with Progress("k-means", 300, "round") as task: ...; task.advance()``.

    Its bar appears once it has lasted two seconds, and is erased when it ends, however it ends. `total` may
    be None, or an upper bound. A task inside another gets a line of its own only if it is long itself, and
    its steps keep the outer bars up to date.
    """

    __slots__ = ("_bar", "_done", "_label", "_peers", "_started", "_total", "_unit", "_wanted")

    def __init__(self, label: str, total: int | None = None, unit: str = "row") -> None:
        self._label, self._total, self._unit = label, total, unit
        self._done, self._wanted = 0, True
        self._bar: Any = None

    def __enter__(self) -> Self:
        self._started, self._peers = monotonic(), _running.tasks
        self._peers.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        self._peers.remove(self)
        if self._bar is not None:
            self._bar.erase()

    def advance(self, steps: int = 1) -> None:
        """Count `steps` more as done. With 0, only let the bars appear and their clocks move."""
        self._done += steps
        now = monotonic()
        for task in self._peers:
            if now - task._started < DELAY_SECONDS:
                return
            task._draw(now)

    def _draw(self, now: float) -> None:
        if self._bar is None and self._wanted:
            self._wanted = False
            kind = _kind_of_bar() if options.progress() else None
            if kind is not None:
                self._open(kind, now - self._started)
        if self._bar is not None:
            self._bar.update(self._done - self._bar.n)

    def _open(self, kind: Any, elapsed: float) -> None:
        self._bar = kind(
            desc=self._label,
            total=self._total,
            unit=self._unit,
            unit_scale=(self._total or 0) >= 10_000,
            leave=False,
            miniters=0,
            smoothing=0,
            delay=DELAY_SECONDS / 2,
        )
        if isinstance(self._bar.ncols, int):
            self._bar.ncols = min(self._bar.ncols - _ROOM_FOR_CTRL_C, 100) if self._bar.ncols > 20 else None
        # The bar's clock starts when the work did.
        self._bar.start_t -= elapsed
        self._bar.last_print_t -= elapsed


def tracked(items: Iterable[T], label: str, unit: str = "block", total: int | None = None) -> Iterator[T]:
    """`items`, each counted as one step of a task. Use it directly in a `for` statement."""
    with Progress(label, len(items) if isinstance(items, Sized) else total, unit) as task:
        for item in items:
            yield item
            task.advance()


def _kind_of_bar() -> Any:
    """The class of bar that suits whoever is watching. None in a log or a pipe."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        return _bar_class(widget=find_spec("ipywidgets") is not None)
    try:
        return _bar_class(widget=False) if sys.stderr.isatty() else None
    except (AttributeError, ValueError):
        return None


@cache
def _bar_class(widget: bool) -> Any:
    if widget:
        from tqdm.notebook import tqdm
    else:
        from tqdm.std import tqdm

    class Bar(tqdm):
        # tqdm's watching thread would outlive the bar, and make a later fork unsafe.
        monitor_interval = 0

        def refresh(self, *_: Any, **__: Any) -> None:
            # tqdm's own would keep the lock if Ctrl-C came now.
            with self.get_lock():
                super().refresh(nolock=True)

        def erase(self) -> None:
            # A notebook would keep an unfinished bar, in red.
            self.total, self.delay = self.n, 0
            if not widget:
                # Ctrl-C may have come before tqdm noted what it drew, and the terminal adds a "^C".
                self.display(" " * ((self.ncols or 0) + _ROOM_FOR_CTRL_C))
            self.close()

    return Bar
