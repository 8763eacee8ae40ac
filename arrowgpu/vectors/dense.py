"""Rows of one shape and value type, on the host or a GPU."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from math import prod
from typing import Any, Self, TypeVar

import numpy as np

from arrowgpu.vectors.arrays import Array, device_of
from arrowgpu.vectors.cache import Cache

T = TypeVar("T")


@dataclass(slots=True)
class _Storage:
    """What a column and all its views share."""

    values: Array
    valid: np.ndarray | None
    cache: Cache


class Dense:
    """A window of rows on a storage. Slices are views: they share its values, nulls and cache.

    `values` has shape (rows, *cell) and is C-contiguous. `valid` is a host array, False at null rows,
    whose values mean nothing. `borrowed` says that someone else can write to `values`.
    """

    __slots__ = ("_storage", "_window")

    def __init__(self, values: Array, valid: np.ndarray | None = None, *, borrowed: bool = False) -> None:
        self._storage = _Storage(values, valid, Cache(borrowed=borrowed))
        self._window = range(len(values))

    def __len__(self) -> int:
        return len(self._window)

    def __getitem__(self, rows: slice) -> Self:
        view = object.__new__(type(self))
        view._storage, view._window = self._storage, self._window[rows]
        return view

    @property
    def values(self) -> Array:
        """The rows, shaped (rows, *cell). Strided only where the view has a step."""
        return self._in_window(self._storage.values)

    @property
    def matrix(self) -> Array:
        """The rows with each cell flattened."""
        values = self.values
        return values if values.ndim == 2 else values.reshape(len(self), self.width)

    @property
    def valid(self) -> np.ndarray | None:
        """False at null rows. None means that there are none."""
        valid = self._storage.valid
        return None if valid is None else self._in_window(valid)

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return self._storage.values.shape[1:]

    @property
    def width(self) -> int:
        return prod(self.cell_shape)

    @property
    def dtype(self) -> np.dtype:
        return self._storage.values.dtype

    @property
    def device(self) -> str:
        return device_of(self._storage.values)

    @property
    def nbytes(self) -> int:
        return len(self) * self.width * self.dtype.itemsize

    @property
    def keeps_copies(self) -> bool:
        """Whether what `derived` builds outlives this call."""
        return self._storage.cache.keeps

    def derived(self, name: Hashable, device: str, build: Callable[[], T]) -> T:
        """A copy of these rows on `device` in some other form, built once until the next write."""
        return self._storage.cache.get((self._window, name), device, build)

    def already_derived(self, name: Hashable) -> Any:
        return self._storage.cache.peek((self._window, name))

    def whole(self) -> tuple[Self, slice]:
        """The view of the entire storage, and the slice of it that gives these rows."""
        everything = self[:]
        everything._window = range(len(self._storage.values))
        return everything, self._slice()

    def _slice(self) -> slice:
        window = self._window
        if not window:
            return slice(0, 0)
        return slice(window.start, window.stop if window.stop >= 0 else None, window.step)

    def _in_window(self, array: Array) -> Array:
        return array if self._window == range(len(array)) else array[self._slice()]
