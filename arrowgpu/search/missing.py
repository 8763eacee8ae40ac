"""The rows of a column that are not null and yet have no distance to anything."""

from typing import Any

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.backends.blocks import Blocks
from arrowgpu.backends.budget import Budget, within_memory
from arrowgpu.backends.selection import backend_for
from arrowgpu.metrics import LEAST_SQUARED_LENGTH, Metric
from arrowgpu.vectors.arrays import Array, namespace, on_device_of, to_host
from arrowgpu.vectors.casting import widened
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse

_BYTES_PER_ROW = 32


def unusable_rows(rows: Dense | Sparse, metric: Metric) -> np.ndarray:
    """The ascending positions of rows that hold NaN or inf, or are zero under cosine."""
    if not len(rows) or (rows.dtype.kind in "iu" and metric is not Metric.COSINE):
        return np.empty(0, np.int64)
    find = _in_sparse if isinstance(rows, Sparse) else _in_dense
    return rows.derived(("unusable", metric is Metric.COSINE), "cpu", lambda: find(rows, metric))


def _in_dense(rows: Any, metric: Metric) -> np.ndarray:
    backend = backend_for(placement.work_device(rows.device))

    def attempt(budget: Budget) -> np.ndarray:
        blocks = Blocks(rows, budget, _BYTES_PER_ROW)
        return np.concatenate([backend.unusable(block, metric) + start for start, block in blocks])

    return within_memory(backend, attempt)


def _in_sparse(rows: Any, metric: Metric) -> np.ndarray:
    offsets, _, values = rows.csr
    xp, values = namespace(values), widened(values)
    with on_device_of(values), np.errstate(all="ignore"):
        measures = values.astype(np.float64) ** 2 if metric is Metric.COSINE else values
        faulty = to_host(xp.flatnonzero(~xp.isfinite(measures)))
        broken = np.zeros(len(rows), bool)
        if len(faulty):
            broken[np.searchsorted(to_host(offsets), faulty, side="right") - 1] = True
        if metric is Metric.COSINE:
            broken |= _too_short(measures, offsets)
    return np.flatnonzero(broken if rows.valid is None else broken & rows.valid)


def _too_short(squares: Array, offsets: Array) -> np.ndarray:
    xp, suffices = namespace(squares), squares >= LEAST_SQUARED_LENGTH
    before = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(suffices)])
    short = to_host(xp.diff(before[offsets]) == 0)
    faint = xp.flatnonzero((squares > 0) & ~suffices)
    if len(faint):
        owners = np.searchsorted(to_host(offsets), to_host(faint), side="right") - 1
        short &= np.bincount(owners, to_host(squares[faint]), len(short)) < LEAST_SQUARED_LENGTH
    return short
