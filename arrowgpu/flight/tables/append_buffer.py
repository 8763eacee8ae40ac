"""Vectors on a device with room to grow, so that an append costs its own rows.

An append writes only past the rows that exist, so an earlier version stays true for whoever is searching it.
Of each version, one extension at most may be kept.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from arrowgpu.backends.placement import move_array
from arrowgpu.errors import OutOfMemoryError
from arrowgpu.vectors.arrays import Array, device_of, on_device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.row_moves import copy_into, new_rows_on
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_csr import Csr, index_type

_GROWTH = 1.5
_GATHERED_BYTES = 64 << 20


@dataclass(frozen=True)
class _Buffer:
    room: Array
    used: int = 0

    @classmethod
    def like(cls, array: Array, device: str, capacity: int = 0) -> Self:
        return cls(new_rows_on(device, (capacity, *array.shape[1:]), array.dtype))

    @property
    def filled(self) -> Array:
        return self.room[: self.used]

    def extended(self, values: Array) -> Self:
        room, device, used = self.room, device_of(self.room), self.used + len(values)
        if used > len(room):
            try:
                room = self.like(room, device, max(used, int(self.used * _GROWTH))).room
            except OutOfMemoryError:
                room = self.like(room, device, used).room
            copy_into(room[: self.used], self.filled)
        copy_into(room[self.used : used], move_array(values, device))
        return type(self)(room, used)

    def astype(self, dtype: np.dtype) -> Self:
        with on_device_of(self.room):
            return self if dtype == self.room.dtype else type(self)(self.filled.astype(dtype), self.used)


@dataclass(frozen=True)
class AppendBuffer:
    _arrays: tuple[_Buffer, ...]
    _valid: _Buffer
    _has_nulls: bool
    _dim: int | None

    @classmethod
    def like(cls, rows: Vectors, device: str, capacity: int = 0) -> Self:
        """No rows yet, of the form that `rows` have."""
        valid = _Buffer.like(np.empty(0, bool), "cpu", capacity)
        if isinstance(rows, Dense):
            return cls((_Buffer.like(rows.values, device, capacity),), valid, False, None)
        offsets, indices, values = (_Buffer.like(array, device) for array in rows.csr)
        return cls(
            (offsets.extended(np.zeros(1, offsets.room.dtype)), indices, values), valid, False, rows.dim
        )

    @cached_property
    def rows(self) -> Vectors:
        """Always the same object, on which searches keep their screening copies."""
        valid = self._valid.filled if self._has_nulls else None
        filled = [buffer.filled for buffer in self._arrays]
        return Dense(filled[0], valid) if self._dim is None else Sparse(Csr(*filled), self._dim, valid)

    def extended(self, rows: Vectors) -> Self:
        """`rows` agree with these in kind, shape and value type, and may lie on any device."""
        valid = self._valid.extended(np.ones(len(rows), bool) if rows.valid is None else rows.valid)
        arrays = (self._arrays[0].extended(rows.values),) if isinstance(rows, Dense) else self._with(rows)
        return type(self)(arrays, valid, self._has_nulls or rows.has_nulls, self._dim)

    def taken(self, positions: np.ndarray, capacity: int) -> Self:
        """These rows in new memory. Few are gathered at a time, so that there is no third copy."""
        rows = self.rows
        if not isinstance(rows, Dense):
            return self.like(rows, rows.device).extended(rows.take(positions))
        taken, step = (
            self.like(rows, rows.device, capacity),
            max(1, _GATHERED_BYTES // max(1, rows[:1].nbytes)),
        )
        for start in range(0, len(positions), step):
            taken = taken.extended(rows.take(positions[start : start + step]))
        return taken

    def _with(self, rows: Sparse) -> tuple[_Buffer, ...]:
        (offsets, indices, values), added = self._arrays, rows.csr
        indexed_by = index_type(rows.dim, values.used + len(added.values))
        with on_device_of(added.values):
            ends = added.offsets[1:].astype(indexed_by) + values.used
            added_indices = added.indices.astype(indexed_by, copy=False)
        return (
            offsets.astype(indexed_by).extended(ends),
            indices.astype(indexed_by).extended(added_indices),
            values.extended(added.values),
        )
