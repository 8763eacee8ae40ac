"""The direct float64 distances that define a search's answer."""

from math import gcd

import numpy as np

from arrowgpu.backends.cpu.threads import for_each
from arrowgpu.metrics import Metric

# Small enough that each pass over a batch of pairs stays in the processor's cache.
_VALUES_AT_ONCE = 1 << 16
# Squares and products are summed in runs of these lengths, which keeps the rounding of wide rows small.
_RUN = 128
_DOT_RUN = 512


def as_computed(vectors: np.ndarray, metric: Metric) -> np.ndarray:
    """Contiguous float64 values, or the bytes themselves where they are packed bits."""
    return np.ascontiguousarray(vectors, None if metric.reads_bits else np.float64)


def all_distances(rows: np.ndarray, others: np.ndarray, metric: Metric, out: np.ndarray) -> None:
    """Fill `out` (rows, others) under a metric that no product gives. `others` are as computed."""
    from scipy.spatial.distance import cdist

    rows = as_computed(rows, metric)
    if not metric.reads_bits:
        cdist(rows, others, "cityblock" if metric is Metric.MANHATTAN else "chebyshev", out=out)
        return
    rows, others = _as_words(rows), _as_words(others)
    step = max(1, _VALUES_AT_ONCE // others.size)
    for start in range(0, len(rows), step):
        out[start : start + step] = _between_bits(rows[start : start + step, None], others, metric)


def pair_distances(
    matrix: np.ndarray, positions: np.ndarray, queries: np.ndarray, asked_by: np.ndarray, metric: Metric
) -> np.ndarray:
    """The distance from `queries[asked_by[i]]` (as computed) to `matrix[positions[i]]`, for each i."""
    found = np.empty(len(positions))
    step = max(1, _VALUES_AT_ONCE // matrix.shape[1])
    squared = _dots(queries, queries) if metric is Metric.COSINE and len(queries) <= len(found) else None

    def measure(start: int) -> None:
        part = slice(start, start + step)
        rows, askers = as_computed(matrix[positions[part]], metric), asked_by[part]
        known = None if squared is None else squared[askers]
        found[part] = _paired(rows, queries[askers], metric, query_squared=known)

    for_each(measure, range(0, len(found), step), 4 * len(found) * matrix.shape[1])
    # Sums that overflowed both ways have no value: they rank last.
    found[np.isnan(found)] = np.inf
    return found


def fill_distances(
    out: np.ndarray, matrix: np.ndarray, positions: np.ndarray, queries: np.ndarray, metric: Metric
) -> None:
    """Fill `out` (queries, positions) with the very values that `pair_distances` gives."""
    step = max(1, _VALUES_AT_ONCE // matrix.shape[1])
    for start in range(0, len(positions), step):
        rows, tile = (
            as_computed(matrix[positions[start : start + step]], metric),
            out[:, start : start + step],
        )
        if metric in (Metric.EUCLIDEAN, Metric.SQEUCLIDEAN):
            tile[...] = _euclidean(queries, rows, metric)
            continue
        squared = _dots(rows, rows) if metric is Metric.COSINE else None
        # A product needs no temporary for each value.
        few = max(1, _VALUES_AT_ONCE // (len(rows) if metric.is_product else rows.size))
        for at in range(0, len(queries), few):
            tile[at : at + few] = _paired(rows, queries[at : at + few, None], metric, squared)
    out[np.isnan(out)] = np.inf


def product_of_lengths(left_squared: np.ndarray, right_squared: np.ndarray | float) -> np.ndarray:
    """What cosine divides by."""
    both = left_squared * right_squared
    # One root of the product makes a row's distance to itself exactly 0; two roots cannot overflow.
    lengths, extreme = np.sqrt(both), (both <= 1e-290) | (both >= 1e290)
    if extreme.any():
        np.copyto(lengths, np.sqrt(left_squared) * np.sqrt(right_squared), where=extreme)
    return lengths


def _paired(
    rows: np.ndarray,
    queries: np.ndarray,
    metric: Metric,
    row_squared: np.ndarray | None = None,
    query_squared: np.ndarray | None = None,
) -> np.ndarray:
    """Along the last axis. The squared lengths are given where they are at hand."""
    if metric.reads_bits:
        return _between_bits(_as_words(rows), _as_words(queries), metric)
    if metric is Metric.DOT:
        return 0.0 - _dots(rows, queries)
    if metric is Metric.COSINE:
        lengths = product_of_lengths(
            _dots(rows, rows) if row_squared is None else row_squared,
            _dots(queries, queries) if query_squared is None else query_squared,
        )
        return np.maximum(1 - _dots(rows, queries) / lengths, 0)
    gaps = rows - queries
    if metric.is_product:
        return _euclidean(np.zeros((1, gaps.shape[1])), gaps, metric)[0]
    np.abs(gaps, out=gaps)
    return gaps.sum(axis=-1) if metric is Metric.MANHATTAN else gaps.max(axis=-1)


def _euclidean(queries: np.ndarray, rows: np.ndarray, metric: Metric) -> np.ndarray:
    """Of every query to every row. SciPy adds each pair's squares from first to last."""
    from scipy.spatial.distance import cdist

    squared = cdist(queries[:, :_RUN], rows[:, :_RUN], "sqeuclidean")
    for start in range(_RUN, rows.shape[1], _RUN):
        squared += cdist(queries[:, start : start + _RUN], rows[:, start : start + _RUN], "sqeuclidean")
    return np.sqrt(squared, out=squared) if metric is Metric.EUCLIDEAN else squared


def _as_words(packed: np.ndarray) -> np.ndarray:
    return packed.view(f"u{gcd(packed.shape[-1], 8)}")


def _between_bits(left: np.ndarray, right: np.ndarray, metric: Metric) -> np.ndarray:
    differing = np.bitwise_count(left ^ right).sum(axis=-1, dtype=np.int64)
    if metric is Metric.BIT_HAMMING:
        return differing
    # Two empty sets are equal.
    return differing / np.maximum(np.bitwise_count(left | right).sum(axis=-1, dtype=np.int64), 1)


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    # Unlike BLAS, einsum adds a short run in an order set by its length alone, so equal rows give equal bits.
    total = np.einsum("...j,...j->...", left[..., :_DOT_RUN], right[..., :_DOT_RUN])
    for start in range(_DOT_RUN, left.shape[-1], _DOT_RUN):
        run = slice(start, start + _DOT_RUN)
        total += np.einsum("...j,...j->...", left[..., run], right[..., run])
    return total
