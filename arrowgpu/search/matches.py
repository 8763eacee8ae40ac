"""The hits of a batch of queries as one flat list, cut off by count, by distance or by both."""

from typing import Any

import numpy as np

from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Matches, Neighbours
from arrowgpu.metrics import Metric
from arrowgpu.search.arguments import comparable_queries, warn_of_unusable
from arrowgpu.search.choice import search_of, template_of
from arrowgpu.search.constraints import DEFAULT_K, read_constraints
from arrowgpu.search.radius import all_within
from arrowgpu.search.rounds import run_in_rounds
from arrowgpu.vectors.arrays import Array, device_of, namespace, on_device_of

# For this few hits, two transfers are quicker than the kernels of `nonzero`.
_DECIDED_ON_HOST = 4096


def find_matches(
    rows: Any,
    queries: Any,
    k: int | None,
    metric: Metric,
    *,
    allowed: Array | None = None,
    max_distance: float | None = None,
    groups: tuple[np.ndarray, np.ndarray] | None = None,
    exclusive: bool = False,
    numbered: bool = True,
    name: str = "the column",
    device: str = "cpu",
) -> Matches:
    """The hits, on `device`. `k=None` means 10, or every row within `max_distance` if that is given.

    With `groups`, the codes of the rows and of the queries, a query matches only rows of its own code, and
    -1 matches nothing. With `exclusive`, query i never matches row i. A caller that reads neither `queries`
    nor `ranks` says `numbered=False`, and may then get None for them.
    """
    wanted = read_constraints(DEFAULT_K, k=k, max_distance=max_distance)
    k, radius = wanted.k, wanted.radius
    queries = comparable_queries(template_of(rows), queries, metric)
    if k is None:
        matches, unusable = all_within(rows, queries, radius, metric, allowed, groups)
        matches, k = Matches(*(move_array(column, device) for column in matches)), len(rows)
    else:
        row_groups, query_groups = groups or (None, None)
        search = search_of(rows, metric, allowed, row_groups)
        found, _, unusable = run_in_rounds(search, device, queries, k + exclusive, radius, query_groups)
        found = Neighbours(*(move_array(column, device) for column in found))
        matches = _flattened(found) if numbered or exclusive or len(queries) != 1 else _only_result(found)
    warn_of_unusable(unusable, metric, name)
    return _without_self(matches, len(queries), min(k, len(rows))) if exclusive else matches


def _only_result(found: Neighbours) -> Matches:
    hits = int(np.count_nonzero(move_array(found.positions, "cpu") >= 0))
    return Matches(None, None, found.positions[0, :hits], found.distances[0, :hits])


def _flattened(found: Neighbours) -> Matches:
    distances, positions = found
    with on_device_of(positions):
        if positions.size <= _DECIDED_ON_HOST and device_of(positions) != "cpu":
            cells = np.array(np.nonzero(move_array(positions, "cpu") >= 0))
            asked_by, ranks = move_array(cells, device_of(positions))
        else:
            asked_by, ranks = (positions >= 0).nonzero()
        if len(ranks) == positions.size:
            return Matches(asked_by, ranks, positions.ravel(), distances.ravel())
        return Matches(asked_by, ranks, positions[asked_by, ranks], distances[asked_by, ranks])


def _without_self(matches: Matches, queries: int, k: int) -> Matches:
    asked_by, ranks, positions, distances = matches
    with on_device_of(positions):
        is_self = positions == asked_by
        own_ranks = namespace(positions).full(queries, k + 1, np.int64)
        own_ranks[asked_by[is_self]] = ranks[is_self]
        ranks = ranks - (ranks > own_ranks[asked_by])
        (kept,) = (~is_self & (ranks < k)).nonzero()
        return Matches(asked_by[kept], ranks[kept], positions[kept], distances[kept])
