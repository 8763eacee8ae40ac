"""The hits of a block of queries in one shard, and in neighbouring shards together."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from arrowgpu.accessor.arguments.keys import key_codes
from arrowgpu.accessor.verbs.compared_rows import own_rows, rows_and_queries
from arrowgpu.backends.placement import move_array
from arrowgpu.dask.filters import allowed_in_shard
from arrowgpu.dask.partitions import position_of
from arrowgpu.errors import about
from arrowgpu.frames.columns import column_named
from arrowgpu.frames.libraries import adapt
from arrowgpu.metrics import Metric
from arrowgpu.search.arguments import comparable_queries
from arrowgpu.search.choice import search_of
from arrowgpu.search.constraints import Constraints
from arrowgpu.search.radius import all_within
from arrowgpu.search.shared_terms import share_no_term
from arrowgpu.vectors.sparse import Sparse


class ShardRequest(NamedTuple):
    """What every shard is asked."""

    on: Hashable
    name: str
    """The column as messages name it."""
    metric: Metric
    constraints: Constraints
    by: tuple[Hashable, ...] = ()
    triples: Any = None
    exclusive: bool = False
    states_metric: bool = True

    @property
    def kept(self) -> int | None:
        """How many hits a query keeps until its own row, whose position no shard knows, is dropped."""
        k = self.constraints.k
        return None if k is None else k + self.exclusive


class Hits(NamedTuple):
    """Ordered by query, distance and position. Positions count from the first of the shards."""

    queries: np.ndarray
    positions: np.ndarray
    distances: np.ndarray
    sizes: np.ndarray
    """The number of rows in each shard."""
    unusable: np.ndarray
    eligible: int
    usable: int
    unshared: np.ndarray | None = None
    """Whether each hit shares no term with its query, where that is to be warned of."""

    @property
    def ranks(self) -> np.ndarray:
        counts = np.bincount(self.queries)
        return np.arange(len(self.queries)) - np.repeat(np.cumsum(counts) - counts, counts)

    def at(self, chosen: np.ndarray) -> "Hits":
        queries, positions, distances = (column[chosen] for column in self[:3])
        unshared = None if self.unshared is None else self.unshared[chosen]
        return self._replace(queries=queries, positions=positions, distances=distances, unshared=unshared)

    def first(self, k: int | None) -> "Hits":
        return self if k is None else self.at(self.ranks < min(k, len(self.queries)))


def scan(shard: Any, block: Any, mask: Any, *, request: ShardRequest) -> Hits:
    """`block` is a pandas frame of the queries, followed by their keys."""
    frame, asking, name = adapt(shard), adapt(block), request.name
    at = position_of(frame, request.on)
    allowed = allowed_in_shard(frame, request.triples, mask)
    groups = None
    if request.by:
        keys = [range(1, 1 + len(request.by)), [column_named(frame, key, "by") for key in request.by]]
        query_codes, row_codes = key_codes([asking, frame], keys, "by")
        groups = row_codes, query_codes
    if block.iloc[:, 0].count():
        rows, queries = rows_and_queries((frame, at, f"{name} in one partition"), (asking, 0, "the query"))
    else:
        # The rows are still counted.
        rows = own_rows(frame, at)
        queries = rows.take(np.full(len(block), -1))
    with about(name):
        queries = comparable_queries(rows, queries, request.metric)
        found, eligible, unusable = _found(rows, queries, request, allowed, groups)
    present = len(rows) if rows.valid is None else int(rows.valid.sum())
    is_watched = isinstance(queries, Sparse) and not request.states_metric
    unshared = share_no_term(rows, queries, *found[:2]) if is_watched else None
    return Hits(*found, np.array([len(rows)]), unusable, eligible, present - len(unusable), unshared)


def merged(*parts: Hits, k: int | None) -> Hits:
    """The hits in consecutive shards, as if they were one."""
    starts = np.cumsum([0, *(part.sizes.sum() for part in parts[:-1])])
    hits = Hits(
        np.concatenate([part.queries for part in parts]),
        np.concatenate([part.positions + start for part, start in zip(parts, starts, strict=True)]),
        np.concatenate([part.distances for part in parts]),
        np.concatenate([part.sizes for part in parts]),
        np.concatenate([part.unusable + start for part, start in zip(parts, starts, strict=True)]),
        sum(part.eligible for part in parts),
        sum(part.usable for part in parts),
    )
    if flags := [part.unshared for part in parts if part.unshared is not None]:
        # A shard that has none has no hits either.
        hits = hits._replace(unshared=np.concatenate(flags))
    # Complex numbers sort by their real part first. A stable sort leaves ties to the earlier shard, and
    # merges sorted runs, which `lexsort` would not.
    order = np.empty(len(hits.queries), np.complex128)
    order.real, order.imag = hits.queries, hits.distances
    # `ranks` counts each query's hits, so it is that of the sorted ones already.
    chosen = np.argsort(order, kind="stable")
    return hits.at(chosen if k is None else chosen[hits.ranks < min(k, len(chosen))])


def _found(
    rows: Any, queries: Any, request: ShardRequest, allowed: Any, groups: Any
) -> tuple[tuple[np.ndarray, np.ndarray, np.ndarray], int, np.ndarray]:
    """Each hit's query, position and distance; how many rows were eligible, if k is given; the unusable."""
    radius = request.constraints.radius
    if request.kept is None:
        matches, unusable = all_within(rows, queries, radius, request.metric, allowed, groups)
        asked_by, positions, distances = (
            move_array(column, "cpu") for column in (matches.queries, matches.positions, matches.distances)
        )
        return (asked_by, positions, distances), 0, unusable
    row_groups, query_groups = groups or (None, None)
    search = search_of(rows, request.metric, allowed, row_groups)
    found, eligible, unusable = search.run(queries, request.kept, radius, query_groups)
    distances, positions = (move_array(column, "cpu") for column in found)
    is_hit = positions >= 0
    return (is_hit.nonzero()[0], positions[is_hit], distances[is_hit]), eligible, unusable
