"""Every row within a distance of each query."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arrowgpu import options
from arrowgpu.backends.protocol import Matches, Neighbours
from arrowgpu.errors import OutOfMemoryError
from arrowgpu.metrics import Metric
from arrowgpu.search.choice import search_of
from arrowgpu.vectors.arrays import Array, on_device_of, to_host
from arrowgpu.vectors.host_memory import physical_memory

_FIRST_K = 128
_K_GROWTH = 16
_HITS_AT_ONCE = 1 << 24
_BYTES_PER_MATCH = 32
_SAMPLED_ROWS, _SAMPLED_QUERIES = 4096, 256
# An estimate refuses a search only if it is this far past the limit. Nearer, the count itself decides.
_BENEFIT_OF_THE_DOUBT = 1.5


def all_within(
    rows: Any, queries: Any, radius: float, metric: Metric, allowed: Array | None, groups: Any
) -> tuple[Matches, np.ndarray]:
    """The matches, on the host, and the unusable rows. A query whose line fills is asked again with more."""
    row_groups, query_groups = groups or (None, None)
    search, limit = search_of(rows, metric, allowed, row_groups), options.memory_limit()
    limit = limit or physical_memory() // 2
    counts, parts = np.zeros(len(queries), np.int64), []
    pending, k, unusable = np.arange(len(queries)), _FIRST_K, None
    while len(pending) or unusable is None:
        unfinished = [pending[:0]]
        step = max(1, min(_HITS_AT_ONCE, limit // _BYTES_PER_MATCH) // k)
        for start in range(0, max(1, len(pending)), step):
            batch = pending[start : start + step]
            asked = queries[start : start + step] if k == _FIRST_K else queries.take(batch)
            found, eligible, unusable = search.run(asked, k, radius, _of(query_groups, batch))
            counts[batch], positions, distances = _packed(found)
            is_full = (counts[batch] == k) & (k < eligible)
            kept = np.repeat(~is_full, counts[batch]) if is_full.any() else slice(None)
            parts.append((batch[~is_full], positions[kept], distances[kept]))
            unfinished.append(batch[is_full])
            _refuse_past(limit, "at least", counts.sum())
        pending = np.concatenate(unfinished)
        if k == _FIRST_K and len(pending) * eligible * _BYTES_PER_MATCH > limit:
            share = _share_within(rows, queries, pending, radius, metric, allowed, groups)
            expected = counts.sum() + len(pending) * (share * len(rows) - k)
            if expected * _BYTES_PER_MATCH > _BENEFIT_OF_THE_DOUBT * limit:
                _refuse_past(limit, "about", expected)
        k = min(_K_GROWTH * k, max(eligible, 1))
    return _in_query_order(counts, parts), unusable


def _packed(found: Neighbours) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each line's number of hits, and all lines' positions and distances, on the host."""
    lines, width = found.positions.shape
    with on_device_of(found.positions):
        (cells,) = (found.positions >= 0).ravel().nonzero()
        positions, distances = found.positions.ravel()[cells], found.distances.ravel()[cells]
        return (
            np.bincount(to_host(cells) // max(width, 1), minlength=lines),
            to_host(positions),
            to_host(distances),
        )


def _in_query_order(counts: np.ndarray, parts: Sequence[tuple[np.ndarray, ...]]) -> Matches:
    answered, positions, distances = map(np.concatenate, zip(*parts, strict=True))
    asked_by = np.repeat(np.arange(len(counts)), counts)
    ranks = np.arange(len(asked_by)) - np.repeat(np.cumsum(counts) - counts, counts)
    starts = np.empty(len(counts), np.int64)
    starts[answered] = np.cumsum(counts[answered]) - counts[answered]
    order = np.repeat(starts, counts) + ranks
    return Matches(asked_by, ranks, positions[order], distances[order])


def _share_within(
    rows: Any, queries: Any, pending: np.ndarray, radius: float, metric: Metric, allowed: Any, groups: Any
) -> float:
    """The share of the rows that the average query of `pending` matches, from a sample of both."""
    random = np.random.default_rng(0)
    asked = random.choice(pending, min(len(pending), _SAMPLED_QUERIES), replace=False)
    sampled = np.sort(random.choice(len(rows), min(len(rows), _SAMPLED_ROWS), replace=False))
    row_groups, query_groups = groups or (None, None)
    passing = None if allowed is None else to_host(allowed)[sampled]
    search = search_of(rows.take(sampled), metric, passing, _of(row_groups, sampled))
    found = search.run(queries.take(asked), len(sampled), radius, _of(query_groups, asked)).found
    return np.count_nonzero(to_host(found.positions) >= 0) / (len(asked) * len(sampled))


def _of(codes: np.ndarray | None, positions: np.ndarray) -> np.ndarray | None:
    return None if codes is None else codes[positions]


def _refuse_past(limit: int, how_sure: str, hits: float) -> None:
    if hits * _BYTES_PER_MATCH > limit:
        what = "memory_limit" if options.memory_limit() else "half of this machine's memory"
        raise OutOfMemoryError(
            f"{how_sure} {int(hits):,} pairs lie within max_distance, which takes "
            f"{int(hits) * _BYTES_PER_MATCH:,} bytes, and {what} is {limit:,}; "
            "lower max_distance, give k, or send fewer queries"
        )
