"""The hits of a batch of queries as one flat list, cut off by count, by distance or by both."""

from typing import Any

import numpy as np

from arrowgpu.backends.placement import move_array, work_device
from arrowgpu.backends.protocol import Matches, Neighbours
from arrowgpu.metrics import Metric
from arrowgpu.search.arguments import comparable_queries, warn_of_unusable
from arrowgpu.search.choice import search_of, template_of
from arrowgpu.search.conditions import NO_CONDITIONS, Conditions, Exclusion, Sieve
from arrowgpu.search.constrained import ConstrainedSearch
from arrowgpu.search.cutoff import DEFAULT_K, Diversity, read_cutoff
from arrowgpu.search.diversity import diversified
from arrowgpu.search.grouped import codes_at
from arrowgpu.search.outcome import flattened
from arrowgpu.search.pairs import Side, close_pairs
from arrowgpu.search.radius import all_within, refuse_too_many
from arrowgpu.search.rounds import queries_to_gather, run_in_rounds
from arrowgpu.vectors.arrays import Array, device_of, namespace, on_device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import address_of
from arrowgpu.vectors.sorting import argsort

# NumPy keeps the books of so few sooner than kernels are launched.
_FEW_CANDIDATES = 4096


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
    conditions: Conditions = NO_CONDITIONS,
    diversity: Diversity | None = None,
    numbered: bool = True,
    name: str = "the column",
    device: str = "cpu",
) -> Matches:
    """The hits, on `device`. `k=None` means 10, or every row within `max_distance` if that is given.

    With `groups`, the codes of the rows and of the queries, a query matches only rows of its own code, and
    -1 matches nothing. With `exclusive`, query i never matches row i. A caller that reads neither `queries`
    nor `ranks` says `numbered=False`, and may then get None for them.
    """
    wanted = read_cutoff(DEFAULT_K, k=k, max_distance=max_distance)
    k, radius = wanted.k, wanted.radius
    queries = comparable_queries(template_of(rows), queries, metric)
    if groups is not None and (radius < np.inf or not isinstance(rows, Dense)):
        # Only the dense search for k hits reads the rows' codes on a GPU.
        groups = move_array(groups[0], "cpu"), groups[1]
    depth, home = k, device
    if diversity is not None:
        depth = diversity.candidates
        home = "cpu" if len(queries) * depth <= _FEW_CANDIDATES else work_device(rows.device)
    if exclusive and conditions.bind(depth):
        # A row must not use up the hits of its own group.
        conditions, exclusive = conditions.excluding(Exclusion.of_self(len(queries), len(rows))), False
    if depth is not None and conditions.bind(depth):
        search = ConstrainedSearch(rows, queries, metric, conditions, radius, allowed, groups)
        matches, unusable = search.run(depth), search.unusable
    else:
        row_groups, query_groups = groups or (None, None)
        sides = Side(queries, None, query_groups), Side(rows, allowed, row_groups)
        asked_k, numbered = depth and depth + exclusive, numbered or exclusive or diversity is not None
        matches, unusable = joined_matches(sides, asked_k, radius, metric, home) or _searched(
            sides, asked_k, radius, metric, home, numbered
        )
        if exclusive:
            matches = _without_self(matches, len(queries), min(depth or len(rows), len(rows)))
        elif conditions.bind(depth):
            with on_device_of(matches.positions):
                matches = Sieve(conditions, home).hits(matches, None)
    warn_of_unusable(unusable, metric, name)
    if diversity is not None:
        matches = diversified(rows, matches, k or DEFAULT_K, diversity.weight, metric)
    if device_of(matches.positions) == device:
        return matches
    return Matches(*(None if column is None else move_array(column, device) for column in matches))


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
    return flattened(found) if numbered or len(queries) != 1 else _only_result(found), unusable


def _only_result(found: Neighbours) -> Matches:
    hits = int(np.count_nonzero(move_array(found.positions, "cpu") >= 0))
    return Matches(None, None, found.positions[0, :hits], found.distances[0, :hits])


def _without_self(matches: Matches, queries: int, k: int) -> Matches:
    asked_by, ranks, positions, distances = matches
    with on_device_of(positions):
        is_self = positions == asked_by
        own_ranks = namespace(positions).full(queries, k + 1, np.int64)
        own_ranks[asked_by[is_self]] = ranks[is_self]
        ranks = ranks - (ranks > own_ranks[asked_by])
        (kept,) = (~is_self & (ranks < k)).nonzero()
        return Matches(asked_by[kept], ranks[kept], positions[kept], distances[kept])
