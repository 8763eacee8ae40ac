"""The hits of a block of queries in one shard, and in neighbouring shards together."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from arrowgpu.accessor.arguments.conditions import (
    ValueLists,
    checked_positions,
    excluding_columns,
    excluding_values,
    read_conditions,
)
from arrowgpu.accessor.arguments.keys import key_codes
from arrowgpu.accessor.verbs.compared_rows import own_rows, rows_and_queries
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Matches
from arrowgpu.dask.filters import allowed_in_shard, refuse_printed_lists
from arrowgpu.dask.partitions import position_of
from arrowgpu.errors import about
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.assembly import rows_at
from arrowgpu.frames.columns import column_named
from arrowgpu.frames.libraries import adapt
from arrowgpu.frames.scalars import scalars_of
from arrowgpu.metrics import Metric
from arrowgpu.search.arguments import comparable_queries
from arrowgpu.search.choice import search_of
from arrowgpu.search.conditions import Conditions, Exclusion, Sieve, within_quota
from arrowgpu.search.constrained import ConstrainedSearch
from arrowgpu.search.cutoff import Cutoff
from arrowgpu.search.radius import all_within
from arrowgpu.search.shared_terms import share_no_term
from arrowgpu.vectors.arrays import device_of, on_device_of
from arrowgpu.vectors.sparse import Sparse


class ShardConditions(NamedTuple):
    """The arguments that each shard makes its own `Conditions` of."""

    values: Mapping[Hashable, ValueLists] = {}
    """What a search excludes."""
    columns: Mapping[Hashable, Hashable] = {}
    """What a join excludes: for a column of the shard, one of the block."""
    positions: Exclusion | None = None
    """What `kneighbors` excludes, among the rows of all shards and for the queries of all blocks."""
    distinct: tuple[Hashable, ...] = ()
    per_group: int = 1
    min_distance: float | None = None

    @property
    def read(self) -> list[Hashable]:
        """The shard's columns."""
        return [*self.values, *self.columns, *self.distinct]


class Place(NamedTuple):
    """Where a shard and a block lie among all of them."""

    first_row: int
    rows: int
    first_query: int
    queries: int


class ShardRequest(NamedTuple):
    """What every shard is asked."""

    on: Hashable
    name: str
    """The column as messages name it."""
    metric: Metric
    cutoff: Cutoff
    by: tuple[Hashable, ...] = ()
    triples: Any = None
    exclusive: bool = False
    states_metric: bool = True
    conditions: ShardConditions = ShardConditions()

    @property
    def needs_place(self) -> bool:
        """Whether a shard must know its positions. A row must not use up the hits of its own group."""
        return self.conditions.positions is not None or (self.exclusive and bool(self.conditions.distinct))

    @property
    def kept(self) -> int | None:
        """How many hits a query keeps until its own row, whose position no shard knows, is dropped."""
        k = self.cutoff.k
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
    keys: pd.DataFrame | None = None
    """Each hit's keys under `distinct`."""

    @property
    def ranks(self) -> np.ndarray:
        counts = np.bincount(self.queries)
        return np.arange(len(self.queries)) - np.repeat(np.cumsum(counts) - counts, counts)

    def at(self, chosen: np.ndarray) -> "Hits":
        queries, positions, distances = (column[chosen] for column in self[:3])
        unshared = None if self.unshared is None else self.unshared[chosen]
        keys = None if self.keys is None else self.keys.iloc[chosen]
        return self._replace(
            queries=queries, positions=positions, distances=distances, unshared=unshared, keys=keys
        )

    def first(self, k: int | None) -> "Hits":
        return self if k is None else self.at(self.ranks < min(k, len(self.queries)))


def scan(shard: Any, block: Any, mask: Any, place: Place | None = None, *, request: ShardRequest) -> Hits:
    """`block` is a pandas frame of the queries, followed by their keys and the columns that they exclude."""
    frame, asking, name = adapt(shard), adapt(block), request.name
    at = position_of(frame, request.on)
    allowed = allowed_in_shard(frame, request.triples, mask)
    groups = None
    if request.by:
        keys = [range(1, 1 + len(request.by)), [column_named(frame, key, "by") for key in request.by]]
        query_codes, row_codes = key_codes([asking, frame], keys, "by")
        groups = row_codes, query_codes
    if block.iloc[:, 0].count() or request.metric is Metric.MAXSIM:
        searched = frame, at, f"{name} in one partition"
        rows, queries = rows_and_queries(searched, (asking, 0, "the query"), request.metric)
    else:
        # The rows are still counted.
        rows = own_rows(frame, at)
        queries = rows.take(np.full(len(block), -1))
    conditions = _conditions(frame, at, asking, request, place)
    with about(name):
        queries = comparable_queries(rows, queries, request.metric)
        found, eligible, unusable = _found(rows, queries, request, allowed, groups, conditions)
    present = len(rows) if rows.valid is None else int(rows.valid.sum())
    if request.exclusive and request.metric is Metric.MAXSIM:
        # A row of padding alone is missing too.
        present = search_of(rows, request.metric).run(rows[:0], 1).eligible + len(unusable)
    is_watched = isinstance(queries, Sparse) and not request.states_metric
    unshared = share_no_term(rows, queries, *found[:2]) if is_watched else None
    own_keys = _keys_at(frame, found[1], request.conditions.distinct)
    return Hits(
        *found, np.array([len(rows)]), unusable, eligible, present - len(unusable), unshared, own_keys
    )


def _conditions(
    frame: Adapter, at: int, asking: Adapter, request: ShardRequest, place: Place | None
) -> Conditions:
    values, columns, positions, distinct, per_group, min_distance = request.conditions
    for side, names in ((frame, [*values, *columns]), (asking, columns.values())):
        for name in names:
            refuse_printed_lists(side, name, "exclude")
    exclusions = [*excluding_values(frame, values), *excluding_columns(asking, frame, columns)]
    if place is not None and positions is not None:
        own = np.arange(place.first_query, place.first_query + len(asking))
        positions = checked_positions(positions, place.queries, place.rows).of_queries(own)
        exclusions.append(positions.among(place.first_row, len(frame)))
    if place is not None and request.exclusive:
        exclusions.append(Exclusion.of_self(len(asking), len(frame), place.first_query - place.first_row))
    return read_conditions(
        frame, at, exclusions, distinct=list(distinct) or None, per_group=per_group, min_distance=min_distance
    )


def _keys_at(frame: Adapter, positions: np.ndarray, names: Sequence[Hashable]) -> pd.DataFrame | None:
    if not names:
        return None
    rows = adapt(rows_at(frame, positions, [column_named(frame, name, "distinct") for name in names]))
    arrays = [scalars_of(rows, at) for at in range(len(names))]
    return pd.DataFrame({at: pd.Series(array, dtype=array.dtype) for at, array in enumerate(arrays)})


def keys_of(parts: Sequence[Hits]) -> tuple[pd.DataFrame, np.ndarray]:
    """The keys of all their hits, and a code for each hit's group."""
    frames: list[Any] = [part.keys for part in parts]
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    # pandas would round integers to join them with floats.
    mixed = {at: object for at in frames[0].columns if len({frame[at].dtype for frame in frames}) > 1}
    keys = pd.concat([frame.astype(mixed) for frame in frames], ignore_index=True)
    return keys, key_codes([adapt(keys)], [range(keys.shape[1])], "distinct")[0]


def merged(*parts: Hits, k: int | None, per_group: int = 1) -> Hits:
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
    chosen = np.argsort(order, kind="stable")
    if parts[0].keys is not None:
        keys, groups = keys_of(parts)
        is_within = within_quota(hits.queries[chosen], groups[chosen], per_group)
        return hits._replace(keys=keys).at(chosen[is_within]).first(k)
    # `ranks` counts each query's hits, so it is that of the sorted ones already.
    return hits.at(chosen if k is None else chosen[hits.ranks < min(k, len(chosen))])


def _on_host(hits: Matches) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return (
        move_array(hits.queries, "cpu"),
        move_array(hits.positions, "cpu"),
        move_array(hits.distances, "cpu"),
    )


def _found(
    rows: Any, queries: Any, request: ShardRequest, allowed: Any, groups: Any, conditions: Conditions
) -> tuple[tuple[np.ndarray, np.ndarray, np.ndarray], int, np.ndarray]:
    """Each hit's query, position and distance; how many rows were eligible, if k is given; the unusable."""
    radius = request.cutoff.radius
    if request.kept is None:
        matches, unusable = all_within(rows, queries, radius, request.metric, allowed, groups)
        if conditions.bind(None):
            with on_device_of(matches.positions):
                matches = Sieve(conditions, device_of(matches.positions)).hits(matches, None)
        return _on_host(matches), 0, unusable
    if conditions.bind(request.kept):
        constrained = ConstrainedSearch(rows, queries, request.metric, conditions, radius, allowed, groups)
        return _on_host(constrained.run(request.kept)), constrained.eligible, constrained.unusable
    row_groups, query_groups = groups or (None, None)
    search = search_of(rows, request.metric, allowed, row_groups)
    found, eligible, unusable = search.run(queries, request.kept, radius, query_groups)
    distances, positions = (move_array(column, "cpu") for column in found)
    is_hit = positions >= 0
    return (is_hit.nonzero()[0], positions[is_hit], distances[is_hit]), eligible, unusable
