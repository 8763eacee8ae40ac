"""The direct float64 distances that define a search's answer."""

import numpy as np

from arrowgpu.backends.cpu.threads import for_each
from arrowgpu.metrics import Metric

# Small enough that each pass over a batch of pairs stays in the processor's cache.
_VALUES_AT_ONCE = 1 << 16


def pair_distances(
    matrix: np.ndarray, positions: np.ndarray, queries: np.ndarray, asked_by: np.ndarray, metric: Metric
) -> np.ndarray:
    """The distance from `queries[asked_by[i]]` (float64) to `matrix[positions[i]]`, for each i."""
    found = np.empty(len(positions))
    step = max(1, _VALUES_AT_ONCE // matrix.shape[1])

    def measure(start: int) -> None:
        part = slice(start, start + step)
        rows = np.ascontiguousarray(matrix[positions[part]], np.float64)
        found[part] = _line_by_line(rows, queries[asked_by[part]], metric)

    for_each(measure, range(0, len(found), step), 4 * len(found) * matrix.shape[1])
    # Sums that overflowed both ways have no value: they rank last.
    found[np.isnan(found)] = np.inf
    return found


def _line_by_line(rows: np.ndarray, queries: np.ndarray, metric: Metric) -> np.ndarray:
    if metric is Metric.DOT:
        return 0.0 - _dots(rows, queries)
    if metric is Metric.COSINE:
        row_squared, query_squared = _dots(rows, rows), _dots(queries, queries)
        product = row_squared * query_squared
        # One root of the product makes a row's distance to itself exactly 0; two roots cannot overflow.
        in_range = (product > 1e-290) & (product < 1e290)
        lengths = np.where(in_range, np.sqrt(product), np.sqrt(row_squared) * np.sqrt(query_squared))
        return np.maximum(1 - _dots(rows, queries) / lengths, 0)
    rows -= queries
    squared = _dots(rows, rows)
    return np.sqrt(squared) if metric is Metric.EUCLIDEAN else squared


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    # Unlike BLAS and einsum, this sum's order depends on the width alone, so equal rows give equal bits.
    return (left * right).sum(axis=1)
