"""The hits of a batch of queries as one flat list, cut off by count, by distance or by both."""

from typing import NamedTuple

import numpy as np

from arrowgpu import options
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.errors import OutOfMemoryError
from arrowgpu.metrics import Metric
from arrowgpu.search.arguments import check_comparable, checked_k, checked_radius
from arrowgpu.search.exact import ExactSearch
from arrowgpu.vectors.arrays import Array, device_of, on_device_of, to_host
from arrowgpu.vectors.dense import Dense

DEFAULT_K = 10
_FIRST_RADIUS_K = 64
_HITS_AT_ONCE = 1 << 24
_BYTES_PER_MATCH = 32
# For this few hits, two transfers are quicker than the kernels of `nonzero`.
_DECIDED_ON_HOST = 4096


class Matches(NamedTuple):
    """One item a hit, ordered by query and then by rank."""

    queries: Array
    ranks: Array
    positions: Array
    distances: Array


def find_matches(
    rows: Dense,
    queries: Dense,
    k: int | None,
    metric: Metric,
    *,
    allowed: Array | None = None,
    max_distance: float | None = None,
    name: str = "the column",
    device: str = "cpu",
) -> Matches:
    """The hits, on `device`. `k=None` means 10, or every row within `max_distance` if that is given."""
    radius = np.inf if max_distance is None else checked_radius(max_distance)
    k = None if k is None else checked_k(k)
    check_comparable(rows, queries)
    search = ExactSearch(rows, metric, allowed)
    if k is None and max_distance is not None:
        matches, unusable = _all_within(search, queries, radius)
        matches = Matches(*(move_array(column, device) for column in matches))
    else:
        found, _, unusable = search.run(queries, k or DEFAULT_K)
        matches = _flattened(Neighbours(*(move_array(column, device) for column in found)), radius)
    search.warn_of(unusable, name)
    return matches


def _flattened(found: Neighbours, radius: float) -> Matches:
    distances, positions = found
    with on_device_of(distances):
        # NaN marks a line's filling, and is within no radius.
        if distances.size <= _DECIDED_ON_HOST and device_of(distances) != "cpu":
            cells = np.array(np.nonzero(move_array(distances, "cpu") <= radius))
            asked_by, ranks = move_array(cells, device_of(distances))
        else:
            asked_by, ranks = (distances <= radius).nonzero()
        if len(ranks) == distances.size:
            return Matches(asked_by, ranks, positions.ravel(), distances.ravel())
        return Matches(asked_by, ranks, positions[asked_by, ranks], distances[asked_by, ranks])


def _all_within(search: ExactSearch, queries: Dense, radius: float) -> tuple[Matches, np.ndarray]:
    """Ask again with a larger k for each query whose last hit is still within the radius."""
    found, eligible, unusable = search.run(queries, _FIRST_RADIUS_K)
    parts: list[Matches] = []
    total, k = 0, _FIRST_RADIUS_K

    def keep_finished(found: Neighbours, asked_by: np.ndarray) -> np.ndarray:
        nonlocal total
        distances, positions = map(to_host, found)
        unfinished = (distances[:, -1:] <= radius).any(axis=1) & (k < eligible)
        part = _flattened(Neighbours(distances[~unfinished], positions[~unfinished]), radius)
        parts.append(part._replace(queries=asked_by[~unfinished][part.queries]))
        total += len(part.queries)
        _refuse_past_limit(total + k * int(unfinished.sum()))
        return asked_by[unfinished]

    pending = keep_finished(found, np.arange(len(queries)))
    while len(pending):
        k = min(8 * k, eligible)
        batches = np.array_split(pending, min(len(pending), -(-len(pending) * k // _HITS_AT_ONCE)))
        pending = np.concatenate(
            [keep_finished(search.run(queries.take(batch), k).found, batch) for batch in batches]
        )
    joined = Matches(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.argsort(joined.queries, kind="stable")
    return Matches(*(column[order] for column in joined)), unusable


def _refuse_past_limit(hits: int) -> None:
    limit = options.memory_limit()
    if limit is not None and hits * _BYTES_PER_MATCH > limit:
        raise OutOfMemoryError(
            f"at least {hits:,} rows lie within max_distance, which takes {hits * _BYTES_PER_MATCH:,} bytes "
            f"and memory_limit is {limit:,}; lower max_distance, give k, or raise the limit"
        )
