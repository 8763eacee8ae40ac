"""Sparse rows against dense centres, at a cost that follows the stored entries.

A distance is the sum over the row's entries plus the centre's squares elsewhere. Those are all its squares
less the ones at the entries, and so that the difference cannot cancel, each square is split in two: a high
part, on a grid so coarse that sums of them are exact, and a remainder too small to matter.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from arrowgpu.backends.cpu.kmeans.choice import Add, at_once, biases, screen, settle, sizes_from
from arrowgpu.backends.cpu.threads import for_each
from arrowgpu.backends.fixed_point import Grid, Sizes, precision_of
from arrowgpu.metrics import Metric, has_direction
from arrowgpu.vectors import sparse_csr, sparse_scipy
from arrowgpu.vectors.sparse import Sparse

_AT_ONCE = 1 << 18


class _Squares(NamedTuple):
    """For each centre: a power of two above its squared length, and the sums of its squares' two parts."""

    centres: np.ndarray
    ceilings: np.ndarray
    high: np.ndarray
    low: np.ndarray


class SparseRows:
    def __init__(self, rows: Sparse, metric: Metric) -> None:
        csr = rows.csr
        values, owners = csr.values.astype(np.float64), sparse_csr.entry_rows(csr.offsets, len(csr.values))
        self.live = np.ones(len(rows), bool) if rows.valid is None else rows.valid.copy()
        self.live[owners[~np.isfinite(values)]] = False
        if metric is Metric.COSINE:
            squared = np.bincount(owners, values * values, len(rows))
            self.live &= has_direction(squared)
            values *= (1 / np.sqrt(squared))[owners]
        values[~self.live[owners]] = 0
        self._matrix = sparse_scipy.host_matrix(csr._replace(values=values), rows.dim)
        self._squared = np.bincount(owners, values * values, len(rows))
        self._longest = int(np.diff(csr.offsets).max())
        self.values_per_row = 1 + len(values) // len(rows)
        self._squares: _Squares | None = None
        self.sizes = self._survey(precision_of(rows.dtype))

    def _survey(self, precision: int) -> Sizes:
        matrix, values = self._matrix, np.abs(self._matrix.data)
        peaks, row_peaks = np.zeros(matrix.shape[1]), np.zeros(matrix.shape[0])
        np.maximum.at(peaks, matrix.indices, values)
        np.maximum.at(row_peaks, _owners(matrix), values)
        return sizes_from(peaks, row_peaks[self.live], precision)

    def nearest(self, centres: np.ndarray) -> np.ndarray:
        labels, squares = np.empty(len(self.live), np.int32), self._squares_of(centres)
        by_term, squared = np.ascontiguousarray(centres.T), squares.high + squares.low
        step, error = max(1, at_once(_AT_ONCE) // len(centres)), (self._longest + 8) * 2.0**-50

        def choose(start: int) -> None:
            part = slice(start, start + step)
            products = self._matrix[part] @ by_term
            products += biases(squared, error)
            found, _, close, candidates = screen(products, self._squared[part], squared, error)
            found[close] = settle(
                candidates, lambda row_ids, to: self.distances(start + close[row_ids], centres, to)
            )
            labels[part] = found

        for_each(choose, range(0, len(labels), step), self._matrix.nnz * len(centres))
        labels[~self.live] = -1
        return labels

    def distances(self, at: np.ndarray, centres: np.ndarray, labels: np.ndarray) -> np.ndarray:
        found, squares = np.empty(len(at)), self._squares_of(centres)
        step = max(1, at_once(_AT_ONCE) // self.values_per_row)
        for start in range(0, len(at), step):
            rows, to = self._matrix[at[start : start + step]], labels[start : start + step]
            owners = _owners(rows)
            opposite = centres[to[owners], rows.indices]
            parts = np.square(rows.data - opposite), *_split(opposite**2, squares.ceilings[to[owners]])
            inside, high, low = (np.bincount(owners, part, len(to)) for part in parts)
            outside = (squares.high[to] - high) + (squares.low[to] - low)
            found[start : start + step] = inside + np.maximum(outside, 0)
        return found

    def all_distances(self, at: np.ndarray, centres: np.ndarray) -> np.ndarray:
        squares = self._squares_of(centres)
        lengths = self._squared[at, None] + (squares.high + squares.low)
        found = lengths - 2 * (self._matrix[at] @ centres.T)
        row_ids, cancelled = np.nonzero(found < lengths / 16)
        found[row_ids, cancelled] = self.distances(at[row_ids], centres, cancelled)
        return found

    def terms(
        self, at: np.ndarray, weights: np.ndarray, grid: Grid, joined: np.ndarray, left: np.ndarray
    ) -> tuple[np.ndarray, Add]:
        rows = self._matrix[at]
        owners, row_stride = _owners(rows), np.int64(len(grid.factors))
        leaving = left[owners] >= 0

        def add(limb: np.ndarray, digits: np.ndarray, lock: AbstractContextManager) -> None:
            sums = limb.reshape(-1)
            with lock:
                np.add.at(sums, joined[owners] * row_stride + rows.indices, digits)
                np.subtract.at(sums, (left[owners] * row_stride + rows.indices)[leaving], digits[leaving])

        return rows.data * weights[owners] * grid.factors[rows.indices], add

    def gram(self) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
        """The products of some rows with all, and each row's own."""
        by_term = self._matrix.T.tocsr()
        return lambda some: (self._matrix[some] @ by_term).toarray(), self._squared

    def _squares_of(self, centres: np.ndarray) -> _Squares:
        if self._squares is None or self._squares.centres is not centres:
            ceilings = np.ldexp(2.0, np.frexp(np.einsum("ij,ij->i", centres, centres))[1])
            step, sums = max(1, at_once(_AT_ONCE) // centres.shape[1]), np.empty((2, len(centres)))
            for start in range(0, len(centres), step):
                part = slice(start, start + step)
                sums[:, part] = [
                    half.sum(axis=1) for half in _split(centres[part] ** 2, ceilings[part, None])
                ]
            self._squares = _Squares(centres, ceilings, *sums)
        return self._squares


def _owners(matrix: Any) -> np.ndarray:
    return sparse_csr.entry_rows(matrix.indptr, matrix.nnz)


def _split(squares: np.ndarray, ceilings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    high = (squares + ceilings) - ceilings
    return high, squares - high
