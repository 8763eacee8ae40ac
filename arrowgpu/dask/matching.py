"""The graph that searches and joins share.

Each shard is scanned where it lives, and only positions and distances are merged. Then each shard gives up
the rows that won, so what moves is the queries and k hits for each of them.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from arrowgpu.dask.graph import Ref, Refs, TaskGraph
from arrowgpu.dask.patches import load_concat
from arrowgpu.dask.shard_search import Hits, Place, ShardRequest, merged, scan
from arrowgpu.dask.task_function import TaskFunction
from arrowgpu.errors import InvalidValueError, warn
from arrowgpu.frames.assembly import rows_at
from arrowgpu.frames.columns import selected_columns
from arrowgpu.frames.libraries import adapt
from arrowgpu.search.arguments import warn_of_unusable
from arrowgpu.search.shared_terms import advice_on

_FEW_HITS = 4096


class Winners(NamedTuple):
    """The hits of a block of queries, with the rows that they name."""

    hits: Hits
    rows: Any
    places: np.ndarray
    """Each hit's position in `rows`."""


class Gathering(NamedTuple):
    """`gather(*parts)` gives `Winners`. The task that uses them calls it, which spares a round."""

    gather: Callable[..., Winners]
    parts: Refs


class Matching:
    """The task functions are made on the client, whose options they keep, and laid out on the scheduler."""

    def __init__(
        self, request: ShardRequest, columns: Sequence[Hashable] | None = None, trims: bool = False
    ) -> None:
        """`columns` are fetched, or with None no rows are.

        `trims` lets each shard go once it is scanned, keeping only its own hits.
        """
        if columns is not None:
            load_concat()
        self._request, self._trims, self._fetches = request, trims, columns is not None
        self._scan = TaskFunction(scan, request=request)
        self._merge = TaskFunction(merged, k=request.kept, per_group=request.conditions.per_group)
        self._finish = TaskFunction(_finished, request=request)
        self._trim = TaskFunction(_trimmed, columns=columns)
        self._fetch = TaskFunction(_fetched, columns=columns)
        self._scan_and_trim = TaskFunction(_scanned_and_trimmed, request=request, columns=columns)
        self._choose = TaskFunction(_chosen, request=request, columns=columns)

    def hits(self, graph: TaskGraph, shards: Refs, blocks: Refs, masks: Refs | None = None) -> Refs:
        """The `Hits` of each block of queries."""
        return [hits for hits, _ in self.scanned(graph, shards, blocks, masks)]

    def winners(
        self, graph: TaskGraph, shards: Refs, blocks: Refs, masks: Refs | None = None
    ) -> list[Gathering]:
        """Of each block of queries."""
        scanned = self.scanned(graph, shards, blocks, masks)
        return [self.fetching(graph, shards, hits, [scans]) for hits, scans in scanned]

    def fetching(self, graph: TaskGraph, shards: Refs, hits: Ref, scans: Sequence[Refs]) -> Gathering:
        """The rows of `hits`, each of which one of the `scans` of its shard has found."""
        if not self._fetches:
            return Gathering(_without_rows, [hits])
        if self._trims:
            shards = [graph.task("fetch", self._trim, *own) for own in zip(shards, *scans, strict=True)]
        rows = [graph.task("fetch", self._fetch, shard, hits, at) for at, shard in enumerate(shards)]
        return Gathering(_gathered, [hits, *rows])

    def local_winners(
        self, graph: TaskGraph, shards: Refs, block: Any, masks: Refs | None = None
    ) -> Gathering:
        """Of a block that the client holds. Where the hits are few, their rows come with them."""
        k = self._request.cutoff.k
        are_few = k is not None and len(block) * k * len(shards) <= _FEW_HITS
        if not are_few or self._request.exclusive or not self._fetches:
            return self.winners(graph, shards, [graph.constant(block)], masks)[0]
        pairs = _with_masks(shards, masks)
        scans = [graph.task("scan", self._scan_and_trim, shard, block, mask) for shard, mask in pairs]
        return Gathering(self._choose, scans)

    def scanned(
        self, graph: TaskGraph, shards: Refs, blocks: Refs, masks: Refs | None
    ) -> Sequence[tuple[Ref, Refs]]:
        """For each block of queries, its `Hits` in all the shards and in each."""
        pairs, lengths, results = _with_masks(shards, masks), None, []
        if self._request.exclusive:
            lengths = graph.task("lengths", _listed, *(graph.task("length", len, block) for block in blocks))
        if self._request.needs_place:
            sizes = [
                graph.task("lengths", _listed, *(graph.task("length", len, part) for part in parts))
                for parts in (shards, blocks)
            ]
        for number, block in enumerate(blocks):
            places: list[Any] = [None] * len(pairs)
            if self._request.needs_place:
                places = [graph.task("length", _place, at, number, *sizes) for at in range(len(pairs))]
            scans = [
                graph.task("scan", self._scan, shard, block, mask, place)
                for (shard, mask), place in zip(pairs, places, strict=True)
            ]
            parts = graph.combined(self._merge, scans)
            results.append((graph.task("merge", self._finish, number, lengths, *parts), scans))
        return results


def _gathered(hits: Hits, *rows: Any) -> Winners:
    filled = [part for part in rows if len(part)] or [rows[0]]
    together = filled[0] if len(filled) == 1 else load_concat()(filled, uniform=True)
    return Winners(hits, together, np.unique(hits.positions, return_inverse=True)[1])


def _without_rows(hits: Hits) -> Winners:
    return Winners(hits, None, hits.positions)


def no_winners(meta: Any) -> Winners:
    none = np.empty(0, np.int64)
    return Winners(Hits(none, none, np.empty(0), none, none, 0, 0), meta, none)


def _with_masks(shards: Refs, masks: Refs | None) -> list[tuple[Any, Any]]:
    if masks is not None and len(masks) != len(shards):
        raise InvalidValueError(
            f"where: Dask reads the mask in {len(masks):,} partition(s) and the frame in {len(shards):,}; "
            "make the mask from this frame's own columns, or give triples"
        )
    return list(zip(shards, masks or [None] * len(shards), strict=True))


def _listed(*items: Any) -> list[Any]:
    return list(items)


def _place(shard: int, block: int, sizes: list[int], lengths: list[int]) -> Place:
    return Place(sum(sizes[:shard]), sum(sizes), sum(lengths[:block]), sum(lengths))


def _finished(block: int, lengths: list[int] | None, *parts: Hits, request: ShardRequest) -> Hits:
    hits = merged(*parts, k=request.kept, per_group=request.conditions.per_group)
    # Every block meets the same rows.
    if not block:
        warn_of_unusable(hits.unusable, request.metric, request.name)
    if lengths is not None:
        hits = _without_self(hits, block, lengths).first(request.cutoff.k)
    if hits.unshared is not None and hits.unshared.any():
        warn(advice_on(request.name))
    return hits


def _without_self(hits: Hits, block: int, lengths: list[int]) -> Hits:
    if sum(lengths) != hits.sizes.sum():
        raise InvalidValueError(
            f"exclusive=True is for a frame joined with itself, and the left has {sum(lengths):,} rows and "
            f"the right {hits.sizes.sum():,}; join the same rows on both sides, or leave it out"
        )
    return hits.at(hits.positions != hits.queries + sum(lengths[:block]))


class _Trimmed(NamedTuple):
    rows: Any
    positions: np.ndarray


def _trimmed(shard: Any, *scans: Hits, columns: Sequence[Hashable]) -> _Trimmed:
    positions = _distinct(np.concatenate([hits.positions for hits in scans]))
    return _Trimmed(_taken(shard, positions, columns), positions)


def _fetched(shard: Any, hits: Hits, number: int, *, columns: Sequence[Hashable]) -> Any:
    """The winning rows of one shard, in order and each once."""
    positions = hits.positions - hits.sizes[:number].sum()
    positions = _distinct(positions[(positions >= 0) & (positions < hits.sizes[number])])
    if isinstance(shard, _Trimmed):
        shard, positions = shard.rows, np.searchsorted(shard.positions, positions)
    return _taken(shard, positions, columns)


def _scanned_and_trimmed(
    shard: Any, block: Any, mask: Any, *, request: ShardRequest, columns: Sequence[Hashable]
) -> tuple[Hits, _Trimmed]:
    hits = scan(shard, block, mask, request=request)
    return hits, _trimmed(shard, hits, columns=columns)


def _chosen(*parts: tuple[Hits, _Trimmed], request: ShardRequest, columns: Sequence[Hashable]) -> Winners:
    hits = _finished(0, None, *(own for own, _ in parts), request=request)
    return _gathered(hits, *(_fetched(rows, hits, at, columns=columns) for at, (_, rows) in enumerate(parts)))


def _distinct(positions: np.ndarray) -> np.ndarray:
    """`np.unique` hashes, which takes several times as long."""
    ordered = np.sort(positions)
    return ordered[np.diff(ordered, prepend=-1) > 0]


def _taken(shard: Any, positions: np.ndarray, columns: Sequence[Hashable]) -> Any:
    frame = adapt(shard)
    return rows_at(frame, positions, selected_columns(frame, list(columns), "columns"))
