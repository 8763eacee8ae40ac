"""Rows of one shape and value type, on the host or a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np

from arrowgpu.vectors.arrays import Array, device_of
from arrowgpu.vectors.cache import Cache
from arrowgpu.vectors.casting import cast_rows
from arrowgpu.vectors.chunks import Chunks
from arrowgpu.vectors.mapped_file import MappedFile, Stamp
from arrowgpu.vectors.row_moves import copy_into, copy_rows, new_rows_on, put_rows, take_rows, zero_rows
from arrowgpu.vectors.window import Storage, Window, valid_of_all

_FEW_ROWS = 1024


@dataclass(slots=True)
class _Storage(Storage):
    values: Array | Chunks
    frozen: bool
    own_nulls: int | None = None
    """How many rows are null, for as long as nobody else has seen `valid`, which may then change in place."""
    file: MappedFile | None = None
    """The file in which borrowed values lie, if they can change in no other way than with it."""
    twin: "tuple[Stamp, _Storage] | None" = None
    """The same values in a storage that keeps copies, and the version of `file` of which those are true."""
    is_twin: bool = False


class Dense(Window):
    """Rows with every value written out.

    `values` has shape (rows, *cell) and is C-contiguous. `valid` is a host array, False at null rows,
    whose values mean nothing. `borrowed` says that someone else can write to `values`.
    `frozen` says that we may not: the first write moves the storage to a copy.
    Rows `in_chunks` lie in several host arrays, which only `values` and `matrix` join.
    """

    __slots__ = ("cell_shape", "device", "dtype", "width")

    _storage: _Storage

    def __init__(
        self, values: Array, valid: np.ndarray | None = None, *, borrowed: bool = False, frozen: bool = False
    ) -> None:
        if isinstance(values, np.ndarray):
            device, frozen = "cpu", frozen or not values.flags.writeable
        else:
            device = "cpu" if isinstance(values, Chunks) else device_of(values)
        self._window = range(len(values))
        self._storage = _Storage(self._window, valid, Cache(borrowed=borrowed), values, frozen)
        # Plain attributes, since a search for one query reads them a dozen times.
        self.device: str = device
        self.dtype: np.dtype = values.dtype
        self.cell_shape: tuple[int, ...] = values.shape[1:]
        self.width: int = prod(self.cell_shape)

    @classmethod
    def of_chunks(cls, parts: Sequence[Self]) -> Self:
        """As `concat`, for borrowed host rows that stay where they lie."""
        chunks = Chunks([run for part in parts for run in part.runs()])
        return cls(chunks, valid_of_all(parts), borrowed=True, frozen=True)

    def __getitem__(self, rows: slice) -> Self:
        view = object.__new__(type(self))
        view._storage, view._window = self._storage, self._window[rows]
        view.device, view.dtype = self.device, self.dtype
        view.cell_shape, view.width = self.cell_shape, self.width
        return view

    @property
    def values(self) -> Array:
        """The rows, shaped (rows, *cell). Strided only where the view has a step."""
        values = self._storage.values
        if not isinstance(values, Chunks):
            return values if self._window == self._storage.all_rows else values[self._slice()]
        if 2 * len(self) <= len(values) or len(self.runs()) == 1:
            return values[self._slice()]
        # Whoever asks for this much at once may well ask again.
        self._storage.values = joined = values[:]
        return self._in_window(joined)

    @property
    def valid(self) -> np.ndarray | None:
        storage = self._storage
        if storage.valid is None:
            return None
        if storage.own_nulls is not None and len(self) <= _FEW_ROWS:
            # Or reading a row between writes would make each of them copy the mask.
            return self._in_window(storage.valid).copy()
        storage.own_nulls = None
        return self._in_window(storage.valid)

    @property
    def is_frozen(self) -> bool:
        """Whether the memory is also an index's or Arrow's, or cannot be written."""
        return self._storage.frozen

    @property
    def in_chunks(self) -> bool:
        return isinstance(self._storage.values, Chunks)

    def runs(self) -> list[Array]:
        """The values as one or more consecutive views."""
        values = self._storage.values
        if isinstance(values, Chunks):
            return list(values.runs(self._window)) or [values[:0]]
        return [self._in_window(values)]

    def apart(self, *, borrowed: bool = False) -> Self:
        """The same rows, for reading only, in a storage of their own whose copies go when it does."""
        runs = self.runs()
        values = runs[0] if len(runs) == 1 else Chunks(runs)
        return type(self)(values, self.valid, borrowed=borrowed, frozen=True)

    def watch(self, file: MappedFile) -> None:
        """Note that the storage, if it is borrowed, is a read-only mapping of `file`."""
        if self.is_frozen and not self.keeps_copies:
            self._storage.file = file

    def steady(self) -> Self | None:
        """The same rows and memory in a storage that keeps copies, or None if a write could go unnoticed.

        Those of a mapped file are for reading only, and for one call: asking again is what notices a change.
        """
        if self.keeps_copies:
            return self
        storage = self._storage
        version = None if storage.file is None else storage.file.version()
        if version is None:
            storage.twin = None
            return None
        twin = storage.twin
        if twin is None or twin[0] != version or not twin[1].frozen:
            fresh = _Storage(storage.all_rows, storage.valid, Cache(), storage.values, True, is_twin=True)
            storage.twin = twin = version, fresh
        view = self[:]
        view._storage = twin[1]
        return view

    @property
    def matrix(self) -> Array:
        """The rows with each cell flattened."""
        values = self.values
        return values if values.ndim == 2 else values.reshape(len(self), self.width)

    @property
    def nbytes(self) -> int:
        return len(self) * self.width * self.dtype.itemsize

    @classmethod
    def nulls(cls, count: int, cell_shape: tuple[int, ...], dtype: np.dtype) -> Self:
        """`count` null rows on the host."""
        return cls(zero_rows(np.empty(0), (count, *cell_shape), dtype), np.zeros(count, bool))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """The rows of `parts`, which agree in cell shape, value type and device, in new memory."""
        first = parts[0]
        values = new_rows_on(first.device, (sum(map(len, parts)), *first.cell_shape), first.dtype)
        start = 0
        for run in (run for part in parts for run in part.runs()):
            copy_into(values[start : start + len(run)], run)
            start += len(run)
        return cls(values, valid_of_all(parts))

    def copy(self) -> Self:
        return (
            self.concat([self]) if self.in_chunks else type(self)(copy_rows(self.values), self._own_valid())
        )

    def astype(self, dtype: np.dtype) -> Self:
        """These rows if they have that type, else a copy. A value that would not survive is an error."""
        if dtype == self.dtype:
            return self
        if not self.in_chunks:
            return type(self)(cast_rows(self.values, dtype, self.valid), self._own_valid())
        values, valid, start = new_rows_on("cpu", (len(self), *self.cell_shape), dtype), self._own_valid(), 0
        for run in self.runs():
            part = slice(start, start := start + len(run))
            numbers = np.arange(part.start, part.stop)
            values[part] = cast_rows(run, dtype, None if valid is None else valid[part], numbers)
        return type(self)(values, valid)

    def reshape(self, cell_shape: tuple[int, ...]) -> Self:
        """These rows if their cells have that shape, else a copy. The width must stay the same."""
        if cell_shape == self.cell_shape:
            return self
        return type(self)(self.copy().values.reshape(len(self), *cell_shape), self._own_valid())

    def take(self, positions: np.ndarray) -> Self:
        """New rows from host int64 `positions`, each in range or -1 for a null. The GPU is not waited for."""
        storage = self._storage
        valid = positions >= 0
        if not len(self):
            return type(self)(zero_rows(self.values, (len(positions), *self.cell_shape), self.dtype), valid)
        stored = self._in_storage(np.maximum(positions, 0))
        if storage.valid is not None:
            valid &= storage.valid[stored]
        values = storage.values
        taken = values[stored] if isinstance(values, Chunks) else take_rows(values, stored)
        return type(self)(taken, None if valid.all() else valid)

    def write(self, positions: np.ndarray, rows: Self) -> None:
        """Put `rows`, or their only row, at in-range `positions`. The last of several writers wins.

        `rows` agree with these in cell shape, value type and device.
        """
        if not len(positions):
            return
        # Which of two writes to one row lands is undefined on a GPU.
        targets, from_end = np.unique(positions[::-1], return_index=True)
        rows = rows.copy() if len(rows) == 1 else rows.take(len(positions) - 1 - from_end)
        self._thaw()
        storage, stored = self._storage, self._in_storage(targets)
        put_rows(storage.values, stored, rows.values)
        if storage.valid is not None or rows.valid is not None:
            self._mark(stored, np.broadcast_to(True if rows.valid is None else rows.valid, len(stored)))
        storage.cache.drop()

    def snapshot(self) -> Array:
        """C-contiguous values that will never change: a copy only if they are strided or others can write."""
        may_change = self._storage.is_twin or not self.keeps_copies
        if self.in_chunks or may_change or not self.values.flags.c_contiguous:
            return self.copy().values
        self._storage.frozen = True
        return self.values

    def lend(self, loan: object, *, writable: bool) -> Array:
        """The values, for someone who holds them while `loan` lives. Nothing is cached until then."""
        if writable:
            self._thaw()
        storage, values = self._storage, self.values
        storage.cache.suspend_while(loan)
        if storage.file is not None and values.flags.writeable:
            # Batches that were joined lie in memory, where a write leaves the file as it was.
            storage.file = storage.twin = None
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        # A view pickles its own rows, not the whole storage.
        return _restore, (self.values, self._own_valid())

    def _mark(self, stored: np.ndarray, are_valid: np.ndarray) -> None:
        storage = self._storage
        valid, nulls = storage.valid, storage.own_nulls
        if valid is None or nulls is None:
            valid = np.ones(len(storage.values), bool) if valid is None else valid.copy()
            nulls = len(valid) - int(np.count_nonzero(valid))
        nulls += int(np.count_nonzero(valid[stored])) - int(np.count_nonzero(are_valid))
        valid[stored] = are_valid
        storage.valid, storage.own_nulls = valid if nulls else None, nulls

    def _thaw(self) -> None:
        storage = self._storage
        if storage.frozen:
            storage.values = self.whole()[0].copy().values
            storage.cache.drop()
            # Whoever could write to the old memory cannot reach the new.
            storage.cache, storage.frozen = Cache(), False
            storage.file = storage.twin = None

    def _in_storage(self, positions: np.ndarray) -> np.ndarray:
        window = self._window
        return positions if (window.start, window.step) == (0, 1) else window.start + window.step * positions


def _restore(values: Array, valid: np.ndarray | None) -> Dense:
    # Pickle's buffers are not aligned, and out-of-band ones belong to the caller.
    return Dense(copy_rows(values), valid)
