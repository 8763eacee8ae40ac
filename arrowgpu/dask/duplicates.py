"""Near-duplicates over the partitions of a Dask frame, with the rows that one process would keep.

The partitions take turns. Each is sifted where it lives, and its kept rows then visit those that are still to
come. A visit may start only once the last but one has ended, so no worker holds more than two visitors.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from arrowgpu.accessor import gpuvec
from arrowgpu.accessor.arguments.keys import key_codes, key_columns
from arrowgpu.accessor.verbs.compared_rows import own_rows, rows_and_queries
from arrowgpu.accessor.verbs.duplicates import aligned_series
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.dask import metadata
from arrowgpu.dask.graph import Refs, TaskGraph, aligned, holding
from arrowgpu.dask.partitions import position_of
from arrowgpu.dask.searching import block_of
from arrowgpu.dask.task_function import TaskFunction
from arrowgpu.errors import InvalidValueError, about
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.assembly import rows_at
from arrowgpu.frames.columns import column_named, selected_columns
from arrowgpu.frames.libraries import adapt
from arrowgpu.matching.duplicates import Rule, Sifting, nearest_kept, none_near, read_rule
from arrowgpu.metrics import as_metric
from arrowgpu.search.arguments import comparable_queries, warn_of_unusable
from arrowgpu.search.rounds import queries_to_gather


class _Request(NamedTuple):
    on: Hashable
    name: str
    """The column as messages name it."""
    by: list[Hashable]
    rule: Rule

    def keys_in(self, frame: Adapter) -> list[int]:
        return [column_named(frame, key, "by") for key in self.by]

    def sifting(self, frame: Adapter) -> Sifting:
        groups = key_codes([frame], [self.keys_in(frame)], "by")[0] if self.by else None
        with about("in one partition"):
            rows = own_rows(frame, position_of(frame, self.on))
        return Sifting(rows, self.rule, groups)


class _Sifted(NamedTuple):
    kept: np.ndarray
    unusable: np.ndarray
    elsewhere: Neighbours
    """For each row, the nearest kept row of the partitions before it, if one is within the radius."""
    start: int
    """The position of its first row in the whole frame, or 0 where no result needs that."""


class _Visitor(NamedTuple):
    block: pd.DataFrame
    """Vectors, followed by their keys."""
    kept: np.ndarray | None
    """None where the block has only the kept rows."""
    positions: np.ndarray


def duplicated(data: Any, max_distance: Any, **options: Any) -> Any:
    request = _checked(data, max_distance, **options)
    meta = aligned_series(adapt(data._meta), np.empty(0, bool))
    return _lazy(data, request, [], TaskFunction(_flags), meta)


def duplicate_of(data: Any, max_distance: Any, **options: Any) -> Any:
    request = _checked(data, max_distance, **options)
    meta = aligned_series(adapt(data._meta), np.empty(0, np.int64))
    return _lazy(data, request, [], TaskFunction(_stand_ins, request=request), meta, needs_starts=True)


def drop_duplicates(data: Any, max_distance: Any, **options: Any) -> Any:
    request, columns = _checked(data, max_distance, **options), list(data.columns)
    return _lazy(data, request, columns, TaskFunction(_kept_rows, columns=columns), data._meta)


def _checked(
    data: Any, max_distance: Any, *, on: Any, metric: Any, by: Any, keep: Any, prefer: Any
) -> _Request:
    name = metadata.vector_name(data, on)
    sample = adapt(metadata.sample_of(data, [name]))
    with metadata.rehearsal():
        gpuvec(sample.data).duplicated(max_distance, on=name, metric=metric, by=by, keep=keep, prefer=prefer)
    if prefer is not None:
        raise InvalidValueError(
            "prefer is not offered on Dask, whose partitions are gone through in order; leave it out, and "
            f"sort the frame first: ddf.sort_values({prefer!r}, ascending=False)"
        )
    at = position_of(sample, name)
    keys = [] if by is None else [sample.names()[key] for key in key_columns(sample, by, "by", at)]
    return _Request(name, sample.describe(at), keys, read_rule(max_distance, as_metric(metric), keep))


def _lazy(
    data: Any,
    request: _Request,
    columns: list[Hashable],
    finish: TaskFunction,
    meta: Any,
    needs_starts: bool = False,
) -> Any:
    plan = TaskFunction(
        _plan,
        from_end=request.rule.from_end,
        needs_starts=needs_starts,
        sift=TaskFunction(_sifted, request=request),
        pack=TaskFunction(_visitor, request=request),
        visit=TaskFunction(_visited, request=request),
        warn=TaskFunction(_warn, request=request),
        finish=finish,
    )
    return aligned("duplicates", plan, meta, holding(data, [request.on, *request.by, *columns]))


def _plan(
    graph: TaskGraph,
    shards: Refs,
    *,
    from_end: bool,
    needs_starts: bool,
    sift: Callable[..., _Sifted],
    pack: Callable[..., _Visitor],
    visit: Callable[..., Neighbours | None],
    warn: Callable[..., None],
    finish: Callable[..., Any],
) -> None:
    order = range(len(shards))[:: -1 if from_end else 1]
    lengths = [graph.task("fetch", len, shard) for shard in shards] if needs_starts else []
    starts = graph.task("lengths", _starts, *lengths) if needs_starts else None
    elsewhere: list[Any] = [None] * len(shards)
    sifted: list[Any] = [None] * len(shards)
    ended: list[Any] = [None, None]
    for turn, own in enumerate(order):
        sifted[own] = graph.task("scan", sift, shards[own], elsewhere[own], starts, own)
        if not (hosts := order[turn + 1 :]):
            break
        visitor = graph.task("fetch", pack, shards[own], sifted[own], ended[turn])
        for host in hosts:
            elsewhere[host] = graph.task("scan", visit, shards[host], visitor, elsewhere[host])
        if len(hosts) > 2:
            # A task's inputs are sent to it, so each visit's result is first made nothing where it lies.
            signs = [graph.task("fetch", _nothing, elsewhere[host]) for host in hosts]
            ended.append(graph.task("wait", _nothing, *signs))
    warned = graph.task("merge", warn, *(graph.task("fetch", _tally, part) for part in sifted))
    for at, shard in enumerate(shards):
        graph.result(finish, shard, sifted[at], warned if at == order[-1] else None)


def _starts(*lengths: int) -> np.ndarray:
    return np.cumsum([0, *lengths])


def _nothing(*_: Any) -> None:
    pass


def _sifted(
    shard: Any, elsewhere: Neighbours | None, starts: np.ndarray | None, number: int, *, request: _Request
) -> _Sifted:
    sifting, elsewhere = request.sifting(adapt(shard)), elsewhere or none_near(len(shard))
    with about(request.name):
        kept, unusable = sifting.run(elsewhere.positions < 0)
    return _Sifted(kept, unusable, elsewhere, 0 if starts is None else int(starts[number]))


def _visitor(shard: Any, sifted: _Sifted, _: None, *, request: _Request) -> _Visitor:
    """A copy of the kept rows where they are few. Otherwise the partition's own vectors, and a mask."""
    block, positions = block_of(shard, on=request.on, by=request.by), np.flatnonzero(sifted.kept)
    if len(positions) <= min(len(block) // 2, queries_to_gather(adapt(block).vectors(0), 0)):
        return _Visitor(block.take(positions), None, sifted.start + positions)
    return _Visitor(block, sifted.kept, np.arange(sifted.start, sifted.start + len(block)))


def _visited(
    shard: Any, visitor: _Visitor, so_far: Neighbours | None, *, request: _Request
) -> Neighbours | None:
    frame, theirs = adapt(shard), adapt(visitor.block)
    if not len(frame) or not len(theirs):
        return so_far
    groups: Any = None, None
    if request.by:
        keys = [range(1, 1 + len(request.by)), request.keys_in(frame)]
        groups = key_codes([theirs, frame], keys, "by", are_parts=True)
    ours = frame, position_of(frame, request.on), f"{request.name} in one partition"
    rows, queries = rows_and_queries((theirs, 0, "another partition"), ours)
    with about(request.name):
        queries = comparable_queries(rows, queries, request.rule.metric)
        distances, places = nearest_kept(rows, visitor.kept, queries, groups, request.rule)
    found = Neighbours(distances, np.where(places < 0, -1, visitor.positions[places]))
    return found if so_far is None else _nearer(so_far, found)


def _nearer(first: Neighbours, second: Neighbours) -> Neighbours:
    """Item by item. Equal distances go to the lower position."""
    is_tie = (second.distances == first.distances) & (second.positions < first.positions)
    wins = (first.positions < 0) | (second.distances < first.distances) | is_tie
    return Neighbours(*(np.where(wins, new, old) for old, new in zip(first, second, strict=True)))


def _tally(sifted: _Sifted) -> tuple[int, np.ndarray]:
    return len(sifted.kept), sifted.unusable


def _warn(*tallies: tuple[int, np.ndarray], request: _Request) -> None:
    starts = _starts(*(length for length, _ in tallies))
    unusable = np.concatenate([own + start for (_, own), start in zip(tallies, starts, strict=False)])
    warn_of_unusable(unusable, request.rule.metric, request.name)


def _flags(shard: Any, sifted: _Sifted, _: None) -> Any:
    return aligned_series(adapt(shard), ~sifted.kept)


def _kept_rows(shard: Any, sifted: _Sifted, _: None, *, columns: list[Hashable]) -> Any:
    frame = adapt(shard)
    return rows_at(frame, np.flatnonzero(sifted.kept), selected_columns(frame, columns, "columns"))


def _stand_ins(shard: Any, sifted: _Sifted, _: None, *, request: _Request) -> Any:
    frame = adapt(shard)
    sifting = request.sifting(frame)
    with about(request.name):
        distances, places = sifting.stand_ins(sifted.kept)
    here = Neighbours(distances, np.where(places < 0, -1, sifted.start + places))
    return aligned_series(frame, _nearer(sifted.elsewhere, here).positions)
