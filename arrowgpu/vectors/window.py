"""What dense and sparse rows share: they are a window on a storage, with its nulls and its cache."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.cache import Cache

T = TypeVar("T")


@dataclass(slots=True)
class Storage:
    """What a column and all its views share. A subclass adds the values."""

    all_rows: range
    valid: np.ndarray | None
    cache: Cache


class Window:
    """Some rows of a storage, evenly spaced. Slices are views: they share its values, nulls and cache."""

    __slots__ = ("_storage", "_window")

    _storage: Storage
    _window: range

    def __len__(self) -> int:
        return len(self._window)

    def __getitem__(self, rows: slice) -> Self:
        view = object.__new__(type(self))
        view._storage, view._window = self._storage, self._window[rows]
        return view

    @property
    def valid(self) -> np.ndarray | None:
        """False at null rows, on the host. None means that there are none."""
        valid = self._storage.valid
        return None if valid is None else self._in_window(valid)

    @property
    def has_nulls(self) -> bool:
        valid = self.valid
        return valid is not None and not valid.all()

    @property
    def keeps_copies(self) -> bool:
        """Whether what `derived` builds outlives this call."""
        return self._storage.cache.keeps

    @property
    def cache(self) -> Cache:
        return self._storage.cache

    def derived(self, name: Hashable, device: str, build: Callable[[], T]) -> T:
        """A copy of these rows on `device` in some other form, built once until the next write."""
        return self._storage.cache.get((self._window, name), device, build)

    def already_derived(self, name: Hashable) -> Any:
        return self._storage.cache.peek((self._window, name))

    def forget(self, name: Hashable) -> None:
        """Drop a derived copy that another has replaced."""
        self._storage.cache.forget((self._window, name))

    def whole(self) -> tuple[Self, slice]:
        """The view of the entire storage, and the slice of it that gives these rows."""
        everything = self[:]
        everything._window = self._storage.all_rows
        return everything, self._slice()

    def _own_valid(self) -> np.ndarray | None:
        valid = self.valid
        return None if valid is None or valid.all() else valid.copy()

    def _slice(self) -> slice:
        window = self._window
        if not window:
            return slice(0, 0)
        return slice(window.start, window.stop if window.stop >= 0 else None, window.step)

    def _in_window(self, array: Array) -> Array:
        return array if self._window == self._storage.all_rows else array[self._slice()]


def valid_of_all(parts: Sequence[Window]) -> np.ndarray | None:
    """The `valid` of the rows of `parts`, end to end."""
    if not any(part.has_nulls for part in parts):
        return None
    return np.concatenate([np.ones(len(part), bool) if part.valid is None else part.valid for part in parts])
