"""Rows that are each a matrix of token vectors, of any length. MaxSim reads columns into them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from arrowgpu.vectors.arrays import Array, device_of
from arrowgpu.vectors.cache import Cache
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import copy_rows, take_rows
from arrowgpu.vectors.window import Storage, Window, valid_of_all


@dataclass(slots=True)
class _Storage(Storage):
    matrix: Array
    offsets: np.ndarray


class Tokens(Window):
    """Row i has the tokens `matrix[offsets[i] : offsets[i + 1]]`. Those that are all zeros are padding.

    `matrix` is C-contiguous. `offsets`, which are int64 from 0, and `valid` are on the host.
    """

    __slots__ = ()

    _storage: _Storage

    def __init__(
        self, matrix: Array, offsets: np.ndarray, valid: np.ndarray | None = None, *, borrowed: bool = False
    ) -> None:
        self._window = range(len(offsets) - 1)
        self._storage = _Storage(self._window, valid, Cache(borrowed=borrowed), matrix, offsets)

    @classmethod
    def of_lengths(cls, matrix: Array, lengths: np.ndarray) -> Self:
        """A row with no token is null."""
        offsets = np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths, dtype=np.int64)])
        return cls(matrix, offsets, None if lengths.all() else lengths > 0)

    @classmethod
    def of_cells(cls, rows: Dense) -> Self:
        """Cells with two axes, in place. The result keeps its copies for as long as `rows` do."""

        def viewed() -> tuple[Self]:
            (length, width), values = rows.cell_shape, rows.values
            matrix = (values if values.flags.c_contiguous else copy_rows(values)).reshape(-1, width)
            offsets = np.arange(0, len(matrix) + 1, length)
            # In a tuple, so that the cache does not count the column's own bytes.
            return (cls(matrix, offsets, rows.valid, borrowed=not rows.keeps_copies),)

        return rows.derived("tokens", "cpu", viewed)[0]

    @classmethod
    def nulls(cls, count: int, width: int, dtype: np.dtype) -> Self:
        return cls.of_lengths(np.empty((0, width), dtype), np.zeros(count, np.int64))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """The rows of `parts`, which agree in width, value type and device, in new memory."""
        matrix = Dense.concat([Dense(part.matrix) for part in parts]).values
        lengths = np.concatenate([np.zeros(1, np.int64), *(np.diff(part.offsets) for part in parts)])
        return cls(matrix, np.cumsum(lengths), valid_of_all(parts))

    def __getitem__(self, rows: slice) -> Self:
        view = super().__getitem__(rows)
        if view._window.step != 1:
            return self.take(np.arange(len(self))[rows])
        if not len(view):
            view._window = range(0)
        return view

    @property
    def matrix(self) -> Array:
        (matrix, offsets), window = (self._storage.matrix, self._storage.offsets), self._window
        is_whole = window == self._storage.all_rows
        return matrix if is_whole else matrix[int(offsets[window.start]) : int(offsets[window.stop])]

    @property
    def offsets(self) -> np.ndarray:
        offsets = self._storage.offsets[self._window.start : self._window.stop + 1]
        return offsets - offsets[0] if offsets[0] else offsets

    @property
    def width(self) -> int:
        """Of a token. It is 0 where there is none to tell."""
        return int(self._storage.matrix.shape[1])

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return (self.width,)

    @property
    def dtype(self) -> np.dtype:
        return self._storage.matrix.dtype

    @property
    def device(self) -> str:
        return device_of(self._storage.matrix)

    @property
    def nbytes(self) -> int:
        return int(self.matrix.nbytes) + 8 * len(self)

    def map_arrays(self, function: Callable[[Array], Array]) -> Self:
        return type(self)(function(self.matrix), self.offsets, self._own_valid())

    def copy(self) -> Self:
        return self.map_arrays(copy_rows)

    def apart(self, *, borrowed: bool = False) -> Self:
        """The same rows, for reading only, in a storage of their own whose copies go when it does."""
        return type(self)(self.matrix, self.offsets, self.valid, borrowed=borrowed)

    def astype(self, dtype: np.dtype) -> Self:
        """These rows if they have that type, else a copy. A value that would not survive is an error."""
        return self if dtype == self.dtype else self.map_arrays(lambda m: Dense(m).astype(dtype).values)

    def take(self, positions: np.ndarray) -> Self:
        """New rows from host int64 `positions`, each in range or -1 for a null."""
        offsets, valid, is_there = self.offsets, self.valid, positions >= 0
        if valid is not None and len(self):
            is_there &= valid[positions]
        lengths = np.where(is_there, offsets[positions + 1] - offsets[positions], 0)
        return self.of_lengths(take_rows(self.matrix, runs_from(offsets[positions], lengths)), lengths)


def runs_from(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The positions of runs that have these starts and lengths, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
