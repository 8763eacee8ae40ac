"""Dense rows against centres: a float32 product, a float64 one for its close calls, then direct sums."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from arrowgpu.backends.cpu.kmeans.choice import Add, at_once, screen, settle, sizes_from
from arrowgpu.backends.cpu.threads import for_each
from arrowgpu.backends.cpu.topk.eligible import live_rows
from arrowgpu.backends.fixed_point import Grid, Sizes, precision_of
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense

_VALUES_AT_ONCE = 1 << 16
_SCORES_AT_ONCE = 1 << 18
_ORIGIN_SAMPLE_ROWS = 64
# NumPy is slow to reduce short rows, so up to these sizes each centre's scores lie together.
_FEW_CENTRES, _FEW_VALUES = 32, 128


class DenseRows:
    def __init__(self, rows: Dense, metric: Metric) -> None:
        self._matrix, self.values_per_row = rows.matrix, rows.width
        self.live = live_rows(rows, metric)
        self._present = np.flatnonzero(self.live)
        self._step = max(1, at_once(_VALUES_AT_ONCE) // rows.width)
        self._units: np.ndarray | None = None
        if metric is Metric.COSINE:
            units = np.zeros(len(rows))
            for part in self._parts(len(self._present), self._step):
                at = self._present[part]
                units[at] = 1 / np.sqrt(np.square(self._wide(at)).sum(axis=1))
            self._units = units
        self.sizes = self._survey(precision_of(rows.dtype))
        # The screen's largest value is then under 2^20.
        self._gain = np.ldexp(1.0, 19 - self.sizes.exponents.max())

    def _survey(self, precision: int) -> Sizes:
        peaks, row_peaks = np.zeros(self.values_per_row), np.empty(len(self._present))
        for part in self._parts(len(self._present), self._step):
            values = np.abs(self._wide(self._present[part]))
            peaks, row_peaks[part] = np.maximum(peaks, values.max(axis=0)), values.max(axis=1)
        return sizes_from(peaks, row_peaks, precision)

    def nearest(self, centres: np.ndarray) -> np.ndarray:
        labels = np.full(len(self.live), -1, np.int32)
        if not len(self._present):
            return labels
        narrow_rows, row_squared = self._screen
        wide = centres - self._origin
        narrow, squared = (wide * self._gain).astype(np.float32), np.square(wide).sum(axis=1)
        scaled_squared, error = squared * self._gain**2, 2.0 * (self.values_per_row + 8)
        by_centre = len(centres) <= _FEW_CENTRES and self.values_per_row <= _FEW_VALUES

        @cache
        def originals() -> np.ndarray:
            return np.isin(np.arange(len(centres)), np.unique(centres, axis=0, return_index=True)[1])

        def in_float64(at: np.ndarray) -> np.ndarray:
            rows = self._wide(at) - self._origin
            found, close, candidates = screen(
                rows @ wide.T, np.square(rows).sum(axis=1), squared, error * 2.0**-51
            )
            if candidates.sum() > len(centres):
                # A copy of an earlier centre never wins.
                candidates &= originals()
            found[close] = settle(
                candidates, lambda row_ids, to: self.distances(at[close[row_ids]], centres, to)
            )
            return found

        def choose(part: slice) -> None:
            rows, at = narrow_rows[part], self._present[part]
            products = (narrow @ rows.T).T if by_centre else rows @ narrow.T
            found, close, _ = screen(products, row_squared[part], scaled_squared, error * 2.0**-24)
            if len(close):
                found[close] = in_float64(at[close])
            labels[at] = found

        step = max(32, at_once(_SCORES_AT_ONCE) // max(len(centres), self.values_per_row // 4))
        for_each(choose, self._parts(len(self._present), step), narrow_rows.size * len(centres))
        return labels

    def distances(self, at: np.ndarray, centres: np.ndarray, labels: np.ndarray) -> np.ndarray:
        found = np.empty(len(at))

        def measure(part: slice) -> None:
            # Unlike BLAS and einsum, this sum's order depends on the width alone.
            found[part] = np.square(self._wide(at[part]) - centres[labels[part]]).sum(axis=1)

        for_each(measure, self._parts(len(at), self._step), 4 * len(at) * self.values_per_row)
        return found

    def all_distances(self, at: np.ndarray, centres: np.ndarray) -> np.ndarray:
        from scipy.spatial.distance import cdist

        found = np.empty((len(at), len(centres)))

        def measure(part: slice) -> None:
            cdist(self._wide(at[part]), centres, "sqeuclidean", out=found[part])

        for_each(measure, self._parts(len(at), self._step), len(at) * centres.size)
        return found

    def terms(
        self, at: np.ndarray, weights: np.ndarray, grid: Grid, joined: np.ndarray, left: np.ndarray
    ) -> tuple[np.ndarray, Add]:
        from scipy.sparse import csr_array

        terms = self._wide(at)
        terms *= weights[:, None]
        terms *= grid.factors[:-1]
        leavers = np.flatnonzero(left >= 0)
        touched, row_ids = np.unique(np.append(joined, left[leavers]), return_inverse=True)
        signs = np.repeat(np.array([1, -1], np.int64), [len(at), len(leavers)])
        changes = csr_array((signs, (row_ids, np.append(np.arange(len(at)), leavers))))

        def add(limb: np.ndarray, digits: np.ndarray) -> None:
            limb[touched, :-1] += changes @ digits

        return terms, add

    def gram(self) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
        """The products of some rows with all, and each row's own, about an origin that suits them."""
        rows = self._wide(self._present) - self._origin
        return lambda some: (rows @ rows[some].T).T, np.square(rows).sum(axis=1)

    @cached_property
    def _origin(self) -> np.ndarray:
        return np.median(self._wide(self._present[:: 1 + len(self._present) // _ORIGIN_SAMPLE_ROWS]), axis=0)

    @cached_property
    def _screen(self) -> tuple[np.ndarray, np.ndarray]:
        narrow = np.empty((len(self._present), self.values_per_row), np.float32)
        squared, origin = np.empty(len(narrow)), self._origin

        def encode(part: slice) -> None:
            narrow[part] = scaled = (self._wide(self._present[part]) - origin) * self._gain
            squared[part] = np.einsum("ij,ij->i", scaled, scaled)

        for_each(encode, self._parts(len(narrow), self._step), 4 * narrow.size)
        return narrow, squared

    def _wide(self, at: np.ndarray) -> np.ndarray:
        wide = self._matrix[at].astype(np.float64, order="C", copy=False)
        if self._units is not None:
            wide *= self._units[at, None]
        return wide

    @staticmethod
    def _parts(count: int, step: int) -> list[slice]:
        return [slice(start, start + step) for start in range(0, count, step)]
