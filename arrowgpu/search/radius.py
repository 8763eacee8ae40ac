"""Every row within a distance of each query."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from arrowgpu import options
from arrowgpu.backends.protocol import Backend, Matches, Neighbours
from arrowgpu.errors import OutOfMemoryError
from arrowgpu.metrics import Metric
from arrowgpu.progress import tracked
from arrowgpu.search.choice import search_of
from arrowgpu.search.grouped import codes_at
from arrowgpu.search.outcome import HIT_BYTES, RESULTS_SHARE
from arrowgpu.vectors.arrays import Array, to_host
from arrowgpu.vectors.cache import WORK_SHARE
from arrowgpu.vectors.host_memory import physical_memory

_FIRST_K = 128
_K_GROWTH = 8
_HITS_AT_ONCE = 1 << 24
_BYTES_PER_MATCH = 32
_SAMPLED_ROWS, _SAMPLED_QUERIES = 4096, 256
# An estimate refuses a search only if it is this far past the limit. Nearer, the count itself decides.
_BENEFIT_OF_THE_DOUBT = 1.5

_imposed: ContextVar[tuple[int, str] | None] = ContextVar("arrowgpu_matches_limit", default=None)


class _Part(NamedTuple):
    """The finished hits of some queries, each a run in the flattened `hits`."""

    hits: Neighbours
    queries: np.ndarray
    starts: np.ndarray


@contextmanager
def limited_to(nbytes: int, what: str) -> Iterator[None]:
    """Refuse this thread's searches whose matches would take more than `nbytes`, which is `what`."""
    token = _imposed.set((nbytes, what))
    try:
        yield
    finally:
        _imposed.reset(token)


def all_within(
    rows: Any, queries: Any, radius: float, metric: Metric, allowed: Array | None, groups: Any
) -> tuple[Matches, np.ndarray]:
    """The matches, on the device that found them, and the unusable rows.

    A query whose result fills is asked again with a longer one.
    """
    row_groups, query_groups = groups or (None, None)
    search = search_of(rows, metric, allowed, row_groups)
    backend, limit = search.backend, _limit()[0]
    hits_at_once = min(_HITS_AT_ONCE, int(limit * (1 - WORK_SHARE) * RESULTS_SHARE) // HIT_BYTES)
    counts, parts = np.zeros(len(queries), np.int64), []
    pending, k, unusable, held = np.arange(len(queries)), _FIRST_K, None, 0
    while len(pending) or unusable is None:
        unfinished, step = [], max(1, hits_at_once // k)
        for start in tracked(range(0, max(1, len(pending)), step), "radius search", "batch"):
            batch = pending[start : start + step]
            # While all are pending, they are a view.
            asked = queries[start : start + step] if len(pending) == len(queries) else queries.take(batch)
            found, eligible, unusable = search.run(asked, k, radius, codes_at(query_groups, batch))
            with backend.activate():
                if found.positions.size:
                    counts[batch] = to_host((found.positions >= 0).sum(axis=1))
                _refuse_past(limit, "at least", counts.sum())
                is_full = (counts[batch] == k) & (k < eligible)
                (query_ids,) = np.nonzero(~is_full)
                hits = Neighbours(*(column.ravel() for column in found))
                part = _Part(hits, batch[query_ids], query_ids * found.positions.shape[1])
                held += hits.positions.size
                # Most of a result is usually filling, which is kept only while there is little of it.
                parts.append(part if held <= hits_at_once else _without_filling(backend, part, counts))
            unfinished.append(batch[is_full])
        was_first, pending = k == _FIRST_K, np.concatenate(unfinished)
        if was_first and len(pending) * eligible * _BYTES_PER_MATCH > limit:
            share = _share_within(rows, queries, pending, radius, metric, allowed, groups)
            expected = counts.sum() + len(pending) * (share * len(rows) - k)
            if expected * _BYTES_PER_MATCH > _BENEFIT_OF_THE_DOUBT * limit:
                _refuse_past(limit, "about", expected)
        k = min(_K_GROWTH * k, max(eligible, 1))
    with backend.activate():
        return _placed(backend, parts, counts, _starts(counts), int(counts.sum())), unusable


def refuse_too_many(hits: int) -> None:
    _refuse_past(_limit()[0], "at least", hits)


def _without_filling(backend: Backend, part: _Part, counts: np.ndarray) -> _Part:
    own_counts, targets = counts[part.queries], np.zeros(len(counts), np.int64)
    targets[part.queries] = _starts(own_counts)
    packed = _placed(backend, [part], counts, targets, int(own_counts.sum()))
    return _Part(Neighbours(packed.distances, packed.positions), part.queries, targets[part.queries])


def _placed(
    backend: Backend, parts: list[_Part], counts: np.ndarray, targets: np.ndarray, total: int
) -> Matches:
    out = Matches(*(backend.new_array((total,), np.dtype(dtype)) for dtype in ("i8", "i8", "i8", "f8")))
    for hits, queries, starts in parts:
        if counts[queries].any():
            backend.place_hits(hits, np.stack([starts, targets[queries], counts[queries], queries]), out)
    return out


def _starts(counts: np.ndarray) -> np.ndarray:
    return np.cumsum(counts) - counts


def _share_within(
    rows: Any, queries: Any, pending: np.ndarray, radius: float, metric: Metric, allowed: Any, groups: Any
) -> float:
    """The share of the rows that the average query of `pending` matches, from a sample of both."""
    random = np.random.default_rng(0)
    asked = random.choice(pending, min(len(pending), _SAMPLED_QUERIES), replace=False)
    sampled = np.sort(random.choice(len(rows), min(len(rows), _SAMPLED_ROWS), replace=False))
    row_groups, query_groups = groups or (None, None)
    passing = None if allowed is None else to_host(allowed)[sampled]
    search = search_of(rows.take(sampled), metric, passing, codes_at(row_groups, sampled))
    found = search.run(queries.take(asked), len(sampled), radius, codes_at(query_groups, asked)).found
    return np.count_nonzero(to_host(found.positions) >= 0) / (len(asked) * len(sampled))


def _limit() -> tuple[int, str]:
    stated = options.memory_limit()
    own = (stated, "memory_limit") if stated else (physical_memory() // 2, "half of this machine's memory")
    return min(own, _imposed.get() or own)


def _refuse_past(limit: int, how_sure: str, hits: float) -> None:
    if hits * _BYTES_PER_MATCH > limit:
        raise OutOfMemoryError(
            f"{how_sure} {int(hits):,} pairs lie within max_distance, which takes "
            f"{int(hits) * _BYTES_PER_MATCH:,} bytes, and {_limit()[1]} is {limit:,}; "
            "lower max_distance, give k, or send fewer queries"
        )
