"""Copies derived from a column's storage, kept while they are true and fit the memory limit."""

import itertools
import os
import threading
import weakref
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from arrowgpu import options

T = TypeVar("T")

# Re-entrant: a loan's finalizer can run inside any allocation, this module's included.
_lock = threading.RLock()
_caches: "weakref.WeakSet[Cache]" = weakref.WeakSet()
_clock = itertools.count()

WORK_SHARE = 0.25
"""The part of `memory_limit` that caches leave free for working memory, up to the next."""
_MOST_LEFT_BYTES = 2 << 30


@dataclass(slots=True)
class _Entry:
    value: Any
    device: str
    nbytes: int
    last_used: int


class Cache:
    """The derived copies of one storage. Nothing is kept while someone else can write to it."""

    def __init__(self, *, borrowed: bool = False) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._outside_writers = int(borrowed)
        self._version = 0

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickled or deep-copied column owns its new memory and starts with no copies.
        return Cache, ()

    @property
    def keeps(self) -> bool:
        return self._outside_writers == 0

    def peek(self, key: Hashable) -> Any:
        """The copy kept under `key`, or None."""
        entry = self._entries.get(key)
        if entry is None:
            return None
        entry.last_used = next(_clock)
        return entry.value

    def get(self, key: Hashable, device: str, build: Callable[[], T]) -> T:
        """The copy under `key`, built if need be. Its `nbytes` count against `device`."""
        found = self.peek(key)
        if found is not None:
            return found
        version = self._version
        value = build()
        nbytes = getattr(value, "nbytes", 0)
        with _lock:
            if self.keeps and version == self._version and make_room(device, nbytes):
                self._entries[key] = _Entry(value, device, nbytes, next(_clock))
                _caches.add(self)
        return value

    def forget(self, key: Hashable) -> None:
        with _lock:
            self._entries.pop(key, None)

    def drop(self) -> None:
        """Forget every copy. Call it after each write to the storage."""
        with _lock:
            self._version += 1
            self._entries = {}

    def suspend_while(self, loan: object) -> None:
        """Keep nothing for as long as `loan`, through which others can write, is alive."""
        with _lock:
            self._outside_writers += 1
            self.drop()
        weakref.finalize(loan, self._end_loan)

    def _end_loan(self) -> None:
        with _lock:
            self._outside_writers -= 1
            self.drop()


def left_for_work(limit: int) -> int:
    return min(int(limit * WORK_SHARE), _MOST_LEFT_BYTES)


def make_room(device: str, nbytes: int, sparing: Collection[Cache] = ()) -> bool:
    """Evict the least recently used copies until `nbytes` more fit. False if they never could.

    The copies in `sparing` stay, and count as part of `nbytes`.
    """
    limit = options.memory_limit()
    if limit is None:
        return True
    room = limit - left_for_work(limit) - nbytes
    if room >= 0:
        evict(device, room, sparing)
    return room >= 0


def evict(device: str, down_to: int = 0, sparing: Collection[Cache] = ()) -> None:
    with _lock:
        held = [found for found in _entries_on(device) if found[1] not in sparing]
        total = sum(entry.nbytes for entry, _, _ in held)
        for entry, cache, key in sorted(held, key=lambda found: found[0].last_used):
            if total <= down_to:
                break
            cache._entries.pop(key, None)
            total -= entry.nbytes


def cached_bytes(device: str) -> int:
    with _lock:
        return sum(entry.nbytes for entry, _, _ in _entries_on(device))


def _entries_on(device: str) -> list[tuple[_Entry, Cache, Hashable]]:
    return [
        (entry, cache, key)
        for cache in list(_caches)
        for key, entry in list(cache._entries.items())
        if entry.device == device
    ]


def _renew_lock() -> None:
    """A forked child would wait for ever for a lock that another of its parent's threads held."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
