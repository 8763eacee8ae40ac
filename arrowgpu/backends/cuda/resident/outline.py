"""The cells of a column that is too large for the GPU. A search fetches only those near its queries."""

from typing import NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.budget import Budget
from arrowgpu.backends.cuda.knn.pruned import cell_bounds
from arrowgpu.backends.cuda.runtime.memory import pooled
from arrowgpu.backends.cuda.runtime.transfer import download, upload
from arrowgpu.backends.cuda.scan.cells import Cells, cells_of_streamed
from arrowgpu.backends.placement import move_array
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense

_QUERIES_AT_ONCE = 64


class CellOutline(NamedTuple):
    """An `Outline`. It is all on the host, where blocks that stream cannot crowd it out."""

    device: str
    cells: Cells
    metric: Metric
    order: np.ndarray
    """The rows, cell after cell."""
    starts: np.ndarray
    unusable: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.cells.nbytes + self.order.nbytes

    def rows_near(self, queries: Array, limits: Array | None, most: int) -> np.ndarray | None:
        cells, sizes = Cells(*(upload(array, self.device) for array in self.cells)), np.diff(self.starts)
        is_wanted = np.zeros(len(sizes), bool)
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            part = slice(start, start + _QUERIES_AT_ONCE)
            exact = upload(move_array(queries[part], "cpu").astype(np.float64), self.device)
            bounds = cell_bounds(cells, exact, self.metric)
            with pooled():
                if limits is None:
                    promises = np.where(sizes > 0, download(bounds["distances"]), np.inf)
                    is_wanted[promises.argmin(axis=1)] = True
                else:
                    is_wanted |= ~download(cupy.all(bounds["floors"] > limits[part, None], axis=0))
            if sizes[is_wanted].sum() > most:
                return None
        runs = [self.order[self.starts[cell] : self.starts[cell + 1]] for cell in np.flatnonzero(is_wanted)]
        # The stable sort merges ordered runs.
        return np.sort(np.concatenate([self.order[:0], *runs]), kind="stable").astype(np.int64)


def outline(rows: Dense, metric: Metric, budget: Budget) -> CellOutline | None:
    if not metric.is_product:
        return None
    # The cache cannot keep None.
    kept = rows.derived(
        ("outline", metric, budget.device), "cpu", lambda: _built(rows, metric, budget) or "no"
    )
    return kept if isinstance(kept, CellOutline) else None


def _built(rows: Dense, metric: Metric, budget: Budget) -> CellOutline | None:
    made = cells_of_streamed(rows, metric, budget)
    if made is None:
        return None
    cells, labels, unusable = made
    order = np.argsort(labels, kind="stable").astype(np.min_scalar_type(len(rows)))
    starts = np.append(0, np.cumsum(np.bincount(labels, minlength=len(cells.centres))))
    return CellOutline(budget.device, Cells(*map(download, cells)), metric, order, starts, unusable)
