"""The hits of a batch of queries as one flat list, cut off by count, by distance or by both."""

from typing import Any

import numpy as np

from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Matches, Neighbours
from arrowgpu.metrics import Metric
from arrowgpu.search.arguments import comparable_queries, warn_of_unusable
from arrowgpu.search.choice import search_of, template_of
from arrowgpu.search.constraints import DEFAULT_K, read_constraints
from arrowgpu.search.grouped import codes_at
from arrowgpu.search.pairs import Side, close_pairs
from arrowgpu.search.radius import all_within, refuse_too_many
from arrowgpu.search.rounds import queries_to_gather, run_in_rounds
from arrowgpu.vectors.arrays import Array, device_of, namespace, on_device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import address_of
from arrowgpu.vectors.sorting import argsort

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
    row_groups, query_groups = groups or (None, None)
    sides, asked_k = (Side(queries, None, query_groups), Side(rows, allowed, row_groups)), k and k + exclusive
    matches, unusable = joined_matches(sides, asked_k, radius, metric, device) or _searched(
        sides, asked_k, radius, metric, device, numbered or exclusive
    )
    warn_of_unusable(unusable, metric, name)
    return _without_self(matches, len(queries), min(k or len(rows), len(rows))) if exclusive else matches


def joined_matches(
    sides: tuple[Side, Side], k: int | None, radius: float, metric: Metric, device: str
) -> tuple[Matches, np.ndarray] | None:
    """The hits of the queries among the rows, and the unusable rows. None unless close pairs are sooner."""
    if radius == np.inf:
        return None
    asking, is_self = sides[0], _are_the_same(*sides)
    pairs = close_pairs(sides[is_self:], radius, metric, with_self=is_self)
    if pairs is None:
        return None
    with on_device_of(pairs.firsts):
        found = (pairs.both_ways() if is_self else pairs).matches(k)
        matches = Matches(*(move_array(column, device) for column in found))
    cut, unusable = np.flatnonzero(move_array(pairs.is_cut, "cpu")), pairs.unusable
    del pairs, found
    parts, step = [matches], queries_to_gather(asking.rows, 0, 1)
    for ids in (cut[start : start + step] for start in range(0, len(cut), step)):
        few = Side(asking.rows.take(ids), None, codes_at(asking.groups, ids))
        rest = _searched((few, sides[1]), k, radius, metric, device, numbered=True)[0]
        with on_device_of(rest.queries):
            parts.append(rest._replace(queries=move_array(ids, device)[rest.queries]))
        if k is None:
            refuse_too_many(sum(len(part.queries) for part in parts))
    if k is None:
        refuse_too_many(len(matches.queries))
    if len(parts) > 1:
        with on_device_of(matches.queries):
            joined = Matches(*map(namespace(matches.queries).concatenate, zip(*parts, strict=True)))
            order = argsort(joined.queries)
            matches = Matches(*(column[order] for column in joined))
    return matches, unusable


def _are_the_same(queries: Side, rows: Side) -> bool:
    if not isinstance(rows.rows, Dense) or len(queries.rows) != len(rows.rows) or rows.allowed is not None:
        return False
    one, other = (
        [(address_of(run), run.shape, run.strides, run.dtype) for run in side.rows.runs()]
        for side in (queries, rows)
    )
    beside: Any = (queries.rows.valid, rows.rows.valid), (queries.groups, rows.groups)
    return one == other and all(left is right or np.array_equal(left, right) for left, right in beside)


def _searched(
    sides: tuple[Side, Side], k: int | None, radius: float, metric: Metric, device: str, numbered: bool
) -> tuple[Matches, np.ndarray]:
    (queries, _, query_groups), (rows, allowed, row_groups) = sides
    if k is None:
        groups = None if row_groups is None else (row_groups, query_groups)
        matches, unusable = all_within(rows, queries, radius, metric, allowed, groups)
        return Matches(*(move_array(column, device) for column in matches)), unusable
    search = search_of(rows, metric, allowed, row_groups)
    found, _, unusable = run_in_rounds(search, device, queries, k, radius, query_groups)
    found = Neighbours(*(move_array(column, device) for column in found))
    return _flattened(found) if numbered or len(queries) != 1 else _only_result(found), unusable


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
