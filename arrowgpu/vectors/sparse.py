"""Sparse rows of one width and value type, on the host or a GPU."""

from collections.abc import Callable, Sequence
from threading import RLock
from typing import Any, Self

import numpy as np

from arrowgpu.errors import OutOfMemoryError
from arrowgpu.vectors import sparse_csr, sparse_scipy
from arrowgpu.vectors.arrays import Array, device_of, on_device_of, to_host
from arrowgpu.vectors.cache import Cache
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.loans import Loan
from arrowgpu.vectors.row_moves import copy_rows, new_rows
from arrowgpu.vectors.sparse_csr import Csr
from arrowgpu.vectors.window import Storage, Window, valid_of_all

_settling = RLock()
# Waiting writes take room of their own, so they stay a small share of the rows.
_FEWEST_WAITING = 1024


class _Storage(Storage):
    """Rows differ in length, so a write moves them all. Writes therefore wait, and go in together."""

    __slots__ = ("_csr", "_touched", "_valid", "_waiting", "_waiting_rows", "device", "dim", "dtype")

    def __init__(self, valid: np.ndarray | None, cache: Cache, csr: Csr, dim: int) -> None:
        self.all_rows, self.cache, self._valid, self._csr = range(len(csr.offsets) - 1), cache, valid, csr
        self.dim, self.dtype, self.device = dim, csr.values.dtype, device_of(csr.values)
        self._waiting: list[tuple[np.ndarray, Sparse]] = []
        self._waiting_rows = 0
        self._touched: set[int] = set()

    def true_at(self, rows: range | np.ndarray) -> tuple[Csr, np.ndarray | None]:
        """The arrays and nulls, right for `rows` at least. Reading other rows leaves the writes waiting."""
        if self._waiting and (len(rows) > _FEWEST_WAITING or not self._touched.isdisjoint(rows)):
            self._settle()
        return self._csr, self._valid

    @property
    def csr(self) -> Csr:
        if self._waiting:
            self._settle()
        return self._csr

    @property
    def valid(self) -> np.ndarray | None:  # type: ignore[override]
        if self._waiting:
            self._settle()
        return self._valid

    def write(self, targets: np.ndarray, rows: "Sparse") -> None:
        with _settling:
            self._waiting.append((targets, rows.copy()))
            self._waiting_rows += len(targets)
            # The new arrays were never lent, whatever became of the old ones.
            stale, self.cache = self.cache, Cache()
            stale.drop()
            if self._waiting_rows >= max(_FEWEST_WAITING, len(self.all_rows) // 64) or not stale.keeps:
                self._settle()
            else:
                self._touched.update(targets.tolist())

    def _settle(self) -> None:
        with _settling:
            if not self._waiting:
                return
            parts, sources = [Sparse(self._csr, self.dim, self._valid)], np.arange(len(self.all_rows))
            start = len(sources)
            for targets, rows in self._waiting:
                np.maximum.at(sources, targets, start + np.arange(len(rows)))
                parts.append(rows)
                start += len(rows)
            written = Sparse.concat(parts).take(sources)
            self._csr, self._valid, self._waiting, self._waiting_rows = written.csr, written.valid, [], 0
            self._touched = set()


class Sparse(Window):
    """Rows in compressed sparse form.

    `csr` starts at offset 0, its indices rise within each row and lie in [0, dim), and they have the type
    of its offsets. `valid` is a host array, False at null rows, which have no entries. `borrowed` says that
    someone else can write to the arrays. Nothing here does: a write puts new arrays in the storage.
    """

    __slots__ = ()

    _storage: _Storage

    def __init__(
        self, csr: Csr, dim: int, valid: np.ndarray | None = None, *, borrowed: bool = False
    ) -> None:
        self._window = range(len(csr.offsets) - 1)
        self._storage = _Storage(valid, Cache(borrowed=borrowed), csr, dim)

    @classmethod
    def nulls(cls, rows: int, dim: int, dtype: np.dtype) -> Self:
        """A host column of null rows."""
        indexed_by = sparse_csr.index_type(dim, 0)
        csr = Csr(np.zeros(rows + 1, indexed_by), np.empty(0, indexed_by), np.empty(0, dtype))
        return cls(csr, dim, np.zeros(rows, bool) if rows else None)

    @classmethod
    def from_dense(cls, rows: Dense) -> Self:
        """The values of `rows` that are not zero, with cells flattened, on the same device."""
        runs = rows.runs()
        with on_device_of(runs[0]):
            parts = [sparse_csr.from_matrix(run.reshape(len(run), rows.width)) for run in runs]
        csr = parts[0] if len(parts) == 1 else sparse_csr.concat(parts, rows.width)
        if rows.valid is None:
            return cls(csr, rows.width)
        return cls(csr, rows.width).take(np.where(rows.valid, np.arange(len(rows)), -1))

    @classmethod
    def concat(cls, parts: Sequence["Sparse"]) -> Self:
        """The rows of `parts`, which share a device, a width and a value type, in a storage of their own."""
        dim = parts[0].dim
        return cls(sparse_csr.concat([part.csr for part in parts], dim), dim, valid_of_all(parts))

    @property
    def csr(self) -> Csr:
        """The rows. Indices and values are the storage's own unless the view has a step."""
        window = self._window
        whole = self._storage.true_at(window)[0]
        if window == self._storage.all_rows:
            return whole
        if not window:
            return sparse_csr.window(whole, 0, 0)
        if window.step == 1 or len(window) == 1:
            return sparse_csr.window(whole, window[0], window[-1] + 1)
        return sparse_csr.take(whole, np.arange(window.start, window.stop, window.step), self.dim)

    @property
    def valid(self) -> np.ndarray | None:
        valid = self._storage.true_at(self._window)[1]
        return None if valid is None else self._in_window(valid)

    @property
    def values(self) -> Array:
        """The stored values of all the rows, end to end."""
        return self.csr.values

    @property
    def dim(self) -> int:
        return self._storage.dim

    @property
    def width(self) -> int:
        return self.dim

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return (self.dim,)

    @property
    def dtype(self) -> np.dtype:
        return self._storage.dtype

    @property
    def device(self) -> str:
        return self._storage.device

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.csr)

    def apart(self, *, borrowed: bool = False) -> Self:
        """The same rows, for reading only, in a storage of their own whose copies go when it does."""
        return type(self)(self.csr, self.dim, self.valid, borrowed=borrowed)

    def twin(self) -> Self:
        """The same rows and copies, in a storage of their own: a write to either leaves the other alone."""
        other = self[:]
        other._storage = _Storage(self._storage.valid, self.cache, self._storage.csr, self.dim)
        return other

    def host_row(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        """The indices and values of one row of a host column, as views."""
        row = self._window[position]
        offsets, indices, values = self._storage.true_at(range(row, row + 1))[0]
        entries = slice(offsets[row], offsets[row + 1])
        return indices[entries], values[entries]

    def copy(self) -> Self:
        return self.concat([self])

    def map_arrays(self, function: Callable[[Array], Array]) -> Self:
        """A column of its own, from `function`'s copy of each array: the way to another device."""
        return type(self)(Csr(*map(function, self.csr)), self.dim, self._own_valid())

    def astype(self, dtype: np.dtype) -> Self:
        """These rows if they have that type, else a copy. A value that would not survive is an error."""
        if dtype == self.dtype:
            return self
        offsets, indices, values = self.csr
        csr = Csr(copy_rows(offsets), copy_rows(indices), sparse_csr.cast(values, dtype, offsets))
        return type(self)(csr, self.dim, self._own_valid())

    def take(self, positions: Array) -> Self:
        """The rows at `positions`, which are in range, in a storage of their own. -1 gives a null row."""
        positions = to_host(positions).astype(np.int64, copy=False)
        rows, valid = self._in_storage(positions), positions >= 0
        whole, held = self._storage.true_at(rows)
        if held is not None:
            valid[valid] = held[rows[valid]]
        csr = sparse_csr.take(whole, rows, self.dim)
        return type(self)(csr, self.dim, None if valid.all() else valid)

    def write(self, positions: Array, rows: "Sparse") -> None:
        """Put `rows` (one for all, or one each) at `positions`, which are in range. The last writer wins."""
        targets = self._in_storage(to_host(positions).astype(np.int64, copy=False))
        if len(targets):
            self._storage.write(targets, rows)

    def to_dense(self) -> Dense:
        """The rows with their zeros written out, on the same device."""
        csr = self.csr
        size = len(self) * self.dim * self.dtype.itemsize
        try:
            matrix = new_rows(csr.values, (len(self), self.dim), self.dtype)
        except (MemoryError, ValueError, OverflowError):
            raise OutOfMemoryError(
                f"{len(self):,} rows of {self.dim:,} {self.dtype} values take {size:,} bytes when dense, "
                f"more than {self.device} has free; keep them sparse (to_scipy), or convert fewer rows"
            ) from None
        sparse_csr.fill_matrix(csr, matrix)
        return Dense(matrix, self._own_valid())

    def to_scipy(self) -> Any:
        """A CSR array over these rows' memory: SciPy's, read-only, on the host, and cupyx's on a GPU.

        Null rows are empty. A value type that the library lacks is widened, in a copy, to one that holds it.
        """
        if self.device == "cpu":
            return sparse_scipy.host_matrix(self.csr, self.dim)
        return sparse_scipy.device_matrix(self.lend(), self.dim)

    def lend(self) -> Csr:
        """A device column's arrays, for others. Nothing is cached while they live and can be written."""
        loan = Loan()
        self._storage.cache.suspend_while(loan)
        return Csr(*map(loan.over, self.csr))

    def __reduce__(self) -> tuple[Any, ...]:
        # A view pickles its own rows, not the whole storage.
        return _restore, (self.csr, self.dim, self._own_valid())

    def _in_storage(self, positions: np.ndarray) -> np.ndarray:
        return np.where(positions < 0, -1, self._window.start + positions * self._window.step)


def _restore(csr: Csr, dim: int, valid: np.ndarray | None) -> Sparse:
    # Pickle's buffers are not aligned, and out-of-band ones belong to the caller.
    return Sparse(Csr(*map(copy_rows, csr)), dim, valid)
