"""Checking hits against float64, with plain NumPy or CuPy and none of arrowgpu's kernels."""

from typing import Any

import numpy as np

from arrowgpu.vectors.arrays import namespace, to_host

_VALUES_AT_ONCE = 1 << 27
_ROUNDING = 1e-12


def exact_hits(rows: Any, queries: Any, found: tuple[Any, Any], metric: str, allowed: Any = None) -> int:
    """How many of the hits in `found` are the float64 ones, allowing only swaps by rounding."""
    distances, positions = found
    k = positions.shape[1]
    asked_by, near, true = pairs_within(rows, queries, distances[:, -1], metric, allowed)
    order = np.lexsort((near, true, asked_by))
    starts = np.searchsorted(asked_by[order], np.arange(len(queries)))
    if (np.diff(starts, append=len(order)) < k).any():
        return 0
    best = order[starts[:, None] + np.arange(k)]
    xp = namespace(rows)
    claimed = direct_distances(
        rows, positions.ravel(), queries, xp.arange(positions.size) // k, metric
    ).reshape(-1, k)
    distances, positions = to_host(distances), to_host(positions)
    slack = _ROUNDING * (1 if metric == "cosine" else np.abs(true[best]))
    right = (np.abs(claimed - true[best]) <= slack) & (np.abs(distances - true[best]) <= slack)
    in_order = (np.diff(distances) > 0) | ((np.diff(distances) == 0) & (np.diff(positions) > 0))
    right[:, 1:] &= in_order
    # Of two rows at the same distance, the later must not stand in for the earlier.
    right[:, -1] &= (positions[:, -1] <= near[best][:, -1]) | (claimed[:, -1] != true[best][:, -1])
    return int(right.sum())


def pairs_within(rows: Any, queries: Any, radii: Any, metric: str, allowed: Any) -> tuple[np.ndarray, ...]:
    """(query, row, distance) for a superset of the rows within each query's radius."""
    xp = namespace(rows)
    asked = _widened(queries, metric)
    asked_squared = (asked * asked).sum(axis=1)[:, None]
    reach = (radii**2 if metric == "euclidean" else 2 * radii if metric == "cosine" else radii)[:, None]
    reach = reach + 10 * _ROUNDING * abs(reach)
    # No wider than the product's rounding, or rows far from the origin would all be listed.
    rounding = 4 * (rows.shape[1] + 8) * np.finfo(np.float64).eps
    step = max(1, _VALUES_AT_ONCE // max(len(queries), rows.shape[1]))
    parts = []
    for start in range(0, len(rows), step):
        block = _widened(rows[start : start + step], metric)
        squared = (block * block).sum(axis=1)
        margin = rounding * (asked_squared + squared.max())
        estimate = asked @ block.T
        if metric == "dot":
            within = estimate >= -reach - margin
        else:
            estimate -= squared / 2
            within = estimate >= (asked_squared - reach - margin) / 2
        if allowed is not None:
            within &= allowed[start : start + step]
        asked_by, near = xp.nonzero(within)
        parts.append((asked_by, near + start))
    asked_by, near = (xp.concatenate(column) for column in zip(*parts, strict=True))
    return to_host(asked_by), to_host(near), direct_distances(rows, near, queries, asked_by, metric)


def direct_distances(rows: Any, positions: Any, queries: Any, asked_by: Any, metric: str) -> np.ndarray:
    step = _VALUES_AT_ONCE // 4 // rows.shape[1]
    parts = [np.empty(0)]
    for start in range(0, len(positions), step):
        x = _widened(rows[positions[start : start + step]], metric)
        q = _widened(queries[asked_by[start : start + step]], metric)
        terms = x * q if metric in ("dot", "cosine") else (x - q) ** 2
        parts.append(to_host(terms.sum(axis=1)))
    sums = np.concatenate(parts)
    if metric in ("dot", "cosine"):
        return -sums if metric == "dot" else np.maximum(1 - sums, 0)
    return np.sqrt(sums) if metric == "euclidean" else sums


def _widened(vectors: Any, metric: str) -> Any:
    wide = vectors.astype(np.float64)
    return wide / (wide * wide).sum(axis=1, keepdims=True) ** 0.5 if metric == "cosine" else wide
