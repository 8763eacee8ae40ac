"""`join_nearest` where either frame, or both, is a Dask frame."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from arrowgpu.accessor import gpuvec
from arrowgpu.accessor.arguments.conditions import excluded_columns
from arrowgpu.accessor.arguments.where import allowed_rows
from arrowgpu.accessor.verbs.compared_rows import second_frame
from arrowgpu.accessor.verbs.join import (
    FILTERS,
    check_on,
    columns_of,
    filtered,
    join_columns,
    join_cutoff,
    join_result,
)
from arrowgpu.dask import metadata
from arrowgpu.dask.graph import Refs, TaskGraph, computed, holding, is_persisted, one_partition, planned
from arrowgpu.dask.matching import Matching, Winners, no_winners
from arrowgpu.dask.searching import block_of, exact_metric, filter_on, shard_conditions
from arrowgpu.dask.shard_search import ShardRequest
from arrowgpu.dask.task_function import TaskFunction
from arrowgpu.errors import InvalidTypeError, InvalidValueError, about
from arrowgpu.frames import convert
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.assembly import JoinColumns, rows_at
from arrowgpu.frames.cudf.proxies import unwrap, wrap_like
from arrowgpu.frames.libraries import adapt
from arrowgpu.frames.pandas.private import arrays_of
from arrowgpu.frames.partitioned import is_partitioned
from arrowgpu.metrics import as_search_metric, is_unstated
from arrowgpu.vectors.arrays import to_host


class _Join(NamedTuple):
    request: ShardRequest
    left_on: Hashable
    fetched: list[Hashable]
    """The right frame's columns in the result."""
    tested: list[Hashable]
    """Those that its triples read."""
    chosen: JoinColumns
    """Among the left frame's columns and the fetched ones."""
    how: str

    def matching(self, trims: bool = False) -> Matching:
        return Matching(self.request, None if self.how in FILTERS else self.fetched, trims)

    @property
    def left_keys(self) -> list[Hashable]:
        """What the shards need of the left frame beside its vectors. The keys of `by` come first."""
        return list(dict.fromkeys([*self.request.by, *self.request.conditions.columns.values()]))

    def shards_of(self, right: Any) -> Any:
        request = self.request
        return holding(
            right, [request.on, *request.by, *request.conditions.read, *self.tested, *self.fetched]
        )


def join_dask(left: Any, right: Any, k: Any, *, where: Any, **options: Any) -> Any:
    """A lazy frame with the partitions of the Dask frame `left`."""
    library, shards, allowed = adapt(left._meta).library, right, None
    if not is_partitioned(right):
        local = second_frame(right, "right")
        with about("the right frame"):
            allowed, where = allowed_rows(local, where), None
        shards = one_partition(_in_library(local, library))
    if (found := adapt(shards._meta).library) != library:
        raise InvalidTypeError(
            f"expected partitions of one library, and the left has {library}'s and the right {found}'s; "
            "call .gpuvec.to_cpu() on the one of cuDF"
        )
    join, masks = _checked(left, shards, k=k, where=where, **options)
    meta = _joined(left._meta, no_winners(shards._meta[join.fetched]), join=join, is_part=True)
    plan = TaskFunction(
        _plan_join,
        matching=join.matching(),
        allowed=None if allowed is None else to_host(allowed).copy(),
        to_block=TaskFunction(block_of, on=join.left_on, by=join.left_keys, metric=join.request.metric),
        assemble=TaskFunction(_assembled, join=join),
    )
    return planned("join", plan, meta, left, join.shards_of(shards), *masks, like_first=True)


def join_local(left: Any, right: Any, k: Any, **options: Any) -> Any:
    """A frame of the library of the local frame `left`, computed at once."""
    join, masks = _checked(left, right, k=k, **options)
    block = block_of(left, on=join.left_on, by=join.left_keys, metric=join.request.metric)
    plan = TaskFunction(_plan_winners, block=block, matching=join.matching(trims=not is_persisted(right)))
    winners = computed("winners", plan, join.shards_of(right), *masks)
    return wrap_like(left, _joined(left, winners, join=join, is_part=False))


def _checked(
    left: Any,
    right: Any,
    *,
    on: Any,
    left_on: Any,
    right_on: Any,
    by: Any,
    metric: Any,
    how: Any,
    exclusive: Any,
    suffixes: Any,
    using: Any,
    effort: Any,
    where: Any,
    columns: Any,
    one_to_one: Any,
    exclude: Any,
    distinct: Any,
    per_group: Any,
    min_distance: Any,
    **cutoff: Any,
) -> tuple[_Join, list[Any]]:
    """The join, and the Dask mask of the right frame if there is one."""
    metric = exact_metric(metric, using, effort)
    second_frame(right._meta, "right")
    check_on(on, left_on, right_on)
    left_on, ours = _sample(left, "left", on, left_on)
    right_on, theirs = _sample(right, "right", on, right_on)
    with metadata.rehearsal():
        gpuvec(ours.data).join_nearest(
            theirs.data,
            left_on=left_on,
            right_on=right_on,
            by=by,
            metric=metric,
            how=how,
            exclusive=exclusive if len(ours) else False,
            suffixes=suffixes,
            one_to_one=one_to_one,
            exclude=exclude,
            **cutoff,
        )
    if one_to_one:
        raise InvalidValueError(
            "one_to_one=True is not offered on Dask, since any pair may depend on every other; compute the "
            "frames' ids, keys and vectors, and join those"
        )
    with about("the right frame"):
        triples, masks, tested = filter_on(right, where)
        conditions = shard_conditions(
            right, right_on, distinct=distinct, per_group=per_group, min_distance=min_distance
        )
    at, keys = columns_of(theirs, "right", None, right_on, by)
    request = ShardRequest(
        right_on,
        f"{theirs.describe(at)} of the right frame",
        as_search_metric(metric),
        join_cutoff(how, **cutoff),
        by=tuple(theirs.names()[key] for key in keys),
        triples=triples,
        exclusive=bool(exclusive),
        states_metric=not is_unstated(metric),
        conditions=conditions._replace(columns=excluded_columns(exclude)),
    )
    whole = adapt(left._meta if is_partitioned(left) else left)
    chosen = join_columns(whole, theirs, keys, how, suffixes, columns)
    fetched = [theirs.names()[place] for place in chosen.right]
    return _Join(request, left_on, fetched, tested, chosen._replace(right=range(len(fetched))), how), masks


def _sample(data: Any, side: str, on: Any, own_on: Any) -> tuple[Hashable, Adapter]:
    """The name of one side's vector column, and a row of that side."""
    if not is_partitioned(data):
        frame = adapt(data)
        at, _ = columns_of(frame, side, on, own_on, None)
        return frame.names()[at], adapt(rows_at(frame, np.arange(min(1, len(frame)))))
    with about(f"the {side} frame"):
        name = metadata.vector_name(data, *((on, "on") if own_on is None else (own_on, f"{side}_on")))
    return name, adapt(metadata.sample_of(data, [name]))


def _in_library(frame: Adapter, library: str) -> Any:
    """A frame that later writes to the caller's will not reach."""
    if frame.library == library:
        return frame.replace({})
    # An Arrow table has no index, whatever pandas noted in it.
    data = frame.data.replace_schema_metadata(None) if frame.library == "pyarrow" else frame.data
    return unwrap((convert.to_cudf if library == "cudf" else convert.to_pandas)(data))


def _plan_join(
    graph: TaskGraph,
    lefts: Refs,
    shards: Refs,
    masks: Refs | None = None,
    *,
    matching: Matching,
    allowed: np.ndarray | None,
    to_block: TaskFunction,
    assemble: TaskFunction,
) -> None:
    """`allowed` is the mask of a local right frame."""
    blocks = [graph.task("fetch", to_block, left) for left in lefts]
    masks = masks if allowed is None else [graph.constant(allowed)]
    for left, (gather, parts) in zip(lefts, matching.winners(graph, shards, blocks, masks), strict=True):
        graph.result(assemble, left, gather, *parts)


def _plan_winners(
    graph: TaskGraph, shards: Refs, masks: Refs | None = None, *, block: Any, matching: Matching
) -> None:
    gather, parts = matching.local_winners(graph, shards, block, masks)
    graph.result(gather, *parts)


def _assembled(left: Any, gather: Callable[..., Winners], *parts: Any, join: _Join) -> Any:
    return _joined(left, gather(*parts), join=join, is_part=True)


def _joined(left: Any, winners: Winners, *, join: _Join, is_part: bool) -> Any:
    ours, chosen = adapt(left), join.chosen
    if join.how in FILTERS:
        return filtered(ours, winners.hits.queries, chosen, join.how)
    pairs = winners.hits.queries, winners.places, winners.hits.distances
    result = join_result(ours, adapt(winners.rows), pairs, chosen, join.how)
    if is_part and join.how == "left" and ours.library == "pandas":
        _make_nullable(result, [at for at, source in enumerate(chosen.order) if source >= len(chosen.left)])
    return result


def _make_nullable(frame: pd.DataFrame, columns: Sequence[int]) -> None:
    """All partitions need one type, whichever of them have unmatched rows."""
    for at, values in enumerate(arrays_of(frame)):
        if at in columns and isinstance(values, np.ndarray) and values.dtype.kind in "iub":
            frame.isetitem(at, pd.array(values))
