"""Which rows take part in a search: those that pass its filter, are not null, and have a distance."""

import numpy as np

from arrowgpu.backends.cpu.threads import for_each
from arrowgpu.backends.protocol import Eligible
from arrowgpu.metrics import Metric, has_direction
from arrowgpu.vectors.dense import Dense

_VALUES_AT_ONCE = 1 << 18


def usable(matrix: np.ndarray, metric: Metric) -> np.ndarray:
    """False where a vector holds NaN or inf or, under cosine, has no float64 length to divide by."""
    if metric is Metric.COSINE:
        wide = matrix.astype(np.float64, copy=False)
        squared = np.einsum("ij,ij->i", wide, wide)
        return has_direction(squared)
    return np.isfinite(matrix).all(axis=1)


def unusable(rows: Dense, metric: Metric) -> np.ndarray:
    def find() -> np.ndarray:
        matrix, step = rows.matrix, max(1, _VALUES_AT_ONCE // rows.width)
        broken = np.zeros(len(rows), bool)

        def check(start: int) -> None:
            block = matrix[start : start + step]
            if block.dtype != np.float32:
                broken[start : start + step] = ~usable(block, metric)
                return
            # An ordinary length in float32 settles nearly every row, without a wider copy.
            squared = np.einsum("ij,ij->i", block, block)
            doubtful = np.flatnonzero(~((squared < np.inf) & ((squared > 0) | (metric is not Metric.COSINE))))
            broken[start + doubtful] = ~usable(block[doubtful], metric)

        for_each(check, range(0, len(rows), step), 4 * matrix.size)
        return np.flatnonzero(broken if rows.valid is None else broken & rows.valid)

    return rows.derived(("unusable", metric is Metric.COSINE), "cpu", find)


def eligible(rows: Dense, allowed: np.ndarray | None) -> Eligible:
    valid = rows.valid
    passing = valid if allowed is None else allowed if valid is None else valid & allowed
    if passing is None:
        return Eligible(len(rows), None, None)
    positions = np.flatnonzero(passing)
    return Eligible(len(positions), positions, allowed)


def live_rows(rows: Dense, metric: Metric) -> np.ndarray:
    """A fresh mask of the rows that are neither null nor unusable."""
    live = np.ones(len(rows), bool) if rows.valid is None else rows.valid.copy()
    live[unusable(rows, metric)] = False
    return live
