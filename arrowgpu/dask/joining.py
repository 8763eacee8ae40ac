"""`join_nearest` where either frame, or both, is a Dask frame."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from arrowgpu.accessor import gpuvec
from arrowgpu.accessor.verbs.compared_rows import second_frame
from arrowgpu.accessor.verbs.join import check_on, columns_of, join_result, result_names
from arrowgpu.dask import metadata
from arrowgpu.dask.graph import Refs, TaskGraph, computed, holding, is_persisted, one_partition, planned
from arrowgpu.dask.matching import Matching, Winners, no_winners
from arrowgpu.dask.searching import block_of, exact_metric
from arrowgpu.dask.shard_search import ShardRequest
from arrowgpu.dask.task_function import TaskFunction
from arrowgpu.errors import InvalidTypeError, about
from arrowgpu.frames import convert
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.assembly import rows_at
from arrowgpu.frames.cudf.proxies import unwrap, wrap_like
from arrowgpu.frames.libraries import adapt
from arrowgpu.frames.pandas_private import arrays_of
from arrowgpu.frames.partitioned import is_partitioned
from arrowgpu.metrics import as_metric, is_unstated
from arrowgpu.search.constraints import DEFAULT_JOIN_K, read_constraints


class _Join(NamedTuple):
    request: ShardRequest
    left_on: Hashable
    right_columns: list[Hashable]
    names: list[Hashable]
    how: str


def join_dask(left: Any, right: Any, k: Any, **options: Any) -> Any:
    """A lazy frame with the partitions of the Dask frame `left`."""
    library = adapt(left._meta).library
    shards = (
        right if is_partitioned(right) else one_partition(_in_library(second_frame(right, "right"), library))
    )
    if (found := adapt(shards._meta).library) != library:
        raise InvalidTypeError(
            f"expected partitions of one library, and the left has {library}'s and the right {found}'s; "
            "call .gpuvec.to_cpu() on the one of cuDF"
        )
    join = _checked(left, shards, k=k, **options)
    meta = _joined(left._meta, no_winners(shards._meta[join.right_columns]), join=join, is_part=True)
    plan = TaskFunction(
        _plan_join,
        matching=Matching(join.request, join.right_columns),
        to_block=TaskFunction(block_of, on=join.left_on, by=join.request.by),
        assemble=TaskFunction(_assembled, join=join),
    )
    return planned("join", plan, meta, left, holding(shards, list(shards.columns)), like_first=True)


def join_local(left: Any, right: Any, k: Any, **options: Any) -> Any:
    """A frame of the library of the local frame `left`, computed at once."""
    join = _checked(left, right, k=k, **options)
    block = block_of(left, on=join.left_on, by=join.request.by)
    matching = Matching(join.request, join.right_columns, trims=not is_persisted(right))
    plan = TaskFunction(_plan_winners, block=block, matching=matching)
    winners = computed("winners", plan, holding(right, list(right.columns)))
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
    **constraints: Any,
) -> _Join:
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
            **constraints,
        )
    at, keys = columns_of(theirs, "right", None, right_on, by)
    right_columns = [name for place, name in enumerate(theirs.names()) if place not in keys]
    request = ShardRequest(
        right_on,
        f"{theirs.describe(at)} of the right frame",
        as_metric(metric),
        read_constraints(DEFAULT_JOIN_K, **constraints),
        by=tuple(theirs.names()[key] for key in keys),
        exclusive=bool(exclusive),
        states_metric=not is_unstated(metric),
    )
    whole = adapt(left._meta if is_partitioned(left) else left)
    return _Join(request, left_on, right_columns, result_names(whole, right_columns, suffixes), how)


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
    *,
    matching: Matching,
    to_block: TaskFunction,
    assemble: TaskFunction,
) -> None:
    blocks = [graph.task("fetch", to_block, left) for left in lefts]
    for left, (gather, parts) in zip(lefts, matching.winners(graph, shards, blocks), strict=True):
        graph.result(assemble, left, gather, *parts)


def _plan_winners(graph: TaskGraph, shards: Refs, *, block: Any, matching: Matching) -> None:
    gather, parts = matching.local_winners(graph, shards, block)
    graph.result(gather, *parts)


def _assembled(left: Any, gather: Callable[..., Winners], *parts: Any, join: _Join) -> Any:
    return _joined(left, gather(*parts), join=join, is_part=True)


def _joined(left: Any, winners: Winners, *, join: _Join, is_part: bool) -> Any:
    ours, theirs = adapt(left), adapt(winners.rows)
    pairs = winners.hits.queries, winners.places, winners.hits.distances
    result = join_result(ours, theirs, range(len(join.right_columns)), pairs, join.names, join.how)
    if is_part and join.how == "left" and ours.library == "pandas":
        _make_nullable(result, range(len(ours.names()), len(join.names)))
    return result


def _make_nullable(frame: pd.DataFrame, columns: Sequence[int]) -> None:
    """All partitions need one type, whichever of them have unmatched rows."""
    for at, values in enumerate(arrays_of(frame)):
        if at in columns and isinstance(values, np.ndarray) and values.dtype.kind in "iub":
            frame.isetitem(at, pd.array(values))
