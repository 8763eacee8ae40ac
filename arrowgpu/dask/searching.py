"""`search`, `hybrid_search` and `kneighbors` over the partitions of a Dask frame."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from arrowgpu.accessor.arguments.conditions import (
    check_in_step,
    excluded_positions,
    excluded_values,
    excluding_values,
    read_conditions,
)
from arrowgpu.accessor.arguments.keys import key_columns
from arrowgpu.accessor.arguments.where import allowed_rows
from arrowgpu.accessor.verbs.compared_rows import own_rows, own_tokens
from arrowgpu.accessor.verbs.hybrid import Fusion, check_counts, read_fusion
from arrowgpu.accessor.verbs.result_columns import DISTANCE, SCORE, result_columns
from arrowgpu.accessor.verbs.search import rows_for, with_queries
from arrowgpu.accessor.verbs.using import metric_without_index
from arrowgpu.backends.protocol import Matches, Neighbours
from arrowgpu.dask import metadata
from arrowgpu.dask.filters import checked_triples
from arrowgpu.dask.graph import Refs, TaskGraph, computed, holding, is_persisted, one_partition, planned
from arrowgpu.dask.matching import Matching, Winners, no_winners
from arrowgpu.dask.partitions import position_of
from arrowgpu.dask.rowwise import check_beside
from arrowgpu.dask.shard_search import Hits, ShardConditions, ShardRequest, keys_of
from arrowgpu.dask.task_function import TaskFunction
from arrowgpu.errors import InvalidTypeError, InvalidValueError, about
from arrowgpu.filters.triples import Alternatives, columns_tested
from arrowgpu.frames.adapter import as_array
from arrowgpu.frames.columns import column_named
from arrowgpu.frames.libraries import adapt
from arrowgpu.frames.partitioned import is_partitioned
from arrowgpu.frames.scalars import scalars_of
from arrowgpu.frames.tokens import as_lists
from arrowgpu.matching.fusion import fuse
from arrowgpu.metrics import DEFAULT_METRIC, Metric, as_search_metric, is_unstated
from arrowgpu.search.arguments import checked_k, comparable_queries
from arrowgpu.search.cutoff import DEFAULT_K, Cutoff, read_cutoff
from arrowgpu.search.neighbours import width_under


def search(
    data: Any,
    query: Any,
    *,
    on: Any,
    metric: Any,
    where: Any,
    columns: Any,
    k: Any,
    max_distance: Any,
    diversity: Any,
    candidates: Any,
    **conditions: Any,
) -> Any:
    if diversity is not None or candidates is not None:
        raise InvalidValueError(
            "diversity and candidates are not offered on Dask, since the picks need the candidates' vectors "
            "in one place; search one query for k=100, compute the result, and search that with diversity"
        )
    request, masks, filtered = _request(
        data, on, metric, where, read_cutoff(DEFAULT_K, k=k, max_distance=max_distance)
    )
    block, is_batch = _queries(data, request, query)
    check_in_step(conditions["exclude"], is_batch, query)
    request = request._replace(conditions=_of_search(data, request.on, len(block), is_batch, **conditions))
    meta = adapt(data._meta)
    chosen, names = result_columns(meta, columns, is_batch), meta.names()
    kept = [names[at] for at in chosen.kept]
    matching = Matching(request, kept, trims=not is_persisted(data))
    plan = TaskFunction(
        _plan_search, block=block, matching=matching, assemble=TaskFunction(_assembled, is_batch=is_batch)
    )
    result = _found_rows(no_winners(data._meta[kept]), is_batch)
    return planned(
        "search",
        plan,
        result,
        holding(data, [request.on, *kept, *filtered, *request.conditions.read]),
        *masks,
    )


def hybrid_search(
    data: Any,
    queries: Any,
    k: Any,
    *,
    where: Any,
    columns: Any,
    using: Any,
    exclude: Any,
    distinct: Any,
    per_group: Any,
    **settings: Any,
) -> Any:
    exact_metric(None, using, None)
    meta = adapt(data._meta)
    fusion, names = read_fusion(meta, queries, k, **settings), meta.names()
    triples, masks, filtered = filter_on(data, where)
    requests = [
        _request(data, names[at], metric, None, Cutoff(fusion.depth))[0]._replace(triples=triples)
        for at, metric in zip(fusion.searched, fusion.metrics, strict=True)
    ]
    asked = [_queries(data, *pair) for pair in zip(requests, queries.values(), strict=True)]
    check_counts(queries, [len(block) for block, _ in asked])
    is_batch = any(is_batch for _, is_batch in asked)
    check_in_step(exclude, is_batch, *queries.values())
    conditions = _of_search(
        data,
        requests[0].on,
        len(asked[0][0]),
        is_batch,
        exclude=exclude,
        distinct=distinct,
        per_group=per_group,
    )
    requests = [request._replace(conditions=conditions) for request in requests]
    kept = [names[at] for at in result_columns(meta, columns, is_batch, SCORE).kept]
    plan = TaskFunction(
        _plan_hybrid,
        blocks=[block for block, _ in asked],
        matchings=[Matching(request, kept, trims=not is_persisted(data)) for request in requests],
        combine=TaskFunction(_fused, fusion=fusion, per_group=conditions.per_group),
        assemble=TaskFunction(_assembled, is_batch=is_batch, measure=SCORE),
    )
    result = _found_rows(no_winners(data._meta[kept]), is_batch, SCORE)
    read = [*(request.on for request in requests), *kept, *filtered, *conditions.read]
    return planned("search", plan, result, holding(data, read), *masks)


def kneighbors(
    data: Any, queries: Any, k: Any, *, on: Any, metric: Any, where: Any, exclude: Any
) -> Neighbours:
    request, masks, filtered = _request(data, on, metric, where, Cutoff(checked_k(k)))
    shards = holding(data, [request.on, *filtered])
    if queries is None:
        sample = adapt(metadata.sample_of(data, [request.on]))
        with about(request.name):
            rows = rows_for(sample, position_of(sample, request.on), request.metric)
            comparable_queries(rows, rows, request.metric)
        request, asking, is_batch = request._replace(exclusive=True), shards, True
    else:
        block, is_batch = _queries(data, request, queries)
        asking = one_partition(block)
    if exclude is not None:
        check_in_step(exclude, is_batch, queries)
        positions = excluded_positions(exclude, is_batch)
        request = request._replace(conditions=ShardConditions(positions=positions))
    plan = TaskFunction(
        _plan_neighbours,
        matching=Matching(request),
        to_block=TaskFunction(block_of, on=request.on, by=(), metric=request.metric)
        if queries is None
        else None,
        assemble=TaskFunction(_neighbours, request=request),
    )
    return computed("kneighbors", plan, shards, asking, *masks)


def _of_search(
    data: Any, on: Hashable, queries: int, is_batch: bool, *, exclude: Any, **others: Any
) -> ShardConditions:
    values = excluded_values(exclude, queries, is_batch)
    excluding_values(adapt(data._meta), values)
    # The caller may write to the arrays before the graph is computed.
    values = {name: lists._replace(values=lists.values.copy()) for name, lists in values.items()}
    return shard_conditions(data, on, **others)._replace(values=values)


def shard_conditions(
    data: Any, on: Hashable, *, distinct: Any, per_group: Any, min_distance: Any = None
) -> ShardConditions:
    """Checked against the frame's metadata."""
    meta = adapt(data._meta)
    at = position_of(meta, on)
    read_conditions(meta, at, [], distinct=distinct, per_group=per_group, min_distance=min_distance)
    keys = [] if distinct is None else key_columns(meta, distinct, "distinct", at)
    names = tuple(meta.names()[key] for key in keys)
    return ShardConditions(distinct=names, per_group=int(per_group), min_distance=min_distance)


def exact_metric(metric: Any, using: Any, effort: Any) -> str:
    if using is not None:
        raise InvalidTypeError(
            "using= takes the index of one local frame; leave it out, and persist the Dask frame so that its "
            "partitions keep their quantized copies"
        )
    checked = metric_without_index(metric, effort)
    return DEFAULT_METRIC if metric is None else checked


def block_of(
    data: Any, *, on: Hashable, by: Sequence[Hashable], metric: Metric | None = None
) -> pd.DataFrame:
    """The vectors and keys of any library's frame or series: all that the shards need of it."""
    frame = adapt(data)
    at = position_of(frame, on)
    if metric is Metric.MAXSIM:
        vectors = pd.arrays.ArrowExtensionArray(as_lists(own_tokens(frame, at, frame.describe(at))))
    else:
        vectors = as_array(own_rows(frame, at))
    places = [column_named(frame, key, "by") for key in by]
    keys = [as_array(frame.vectors(at)) if frame.is_typed(at) else scalars_of(frame, at) for at in places]
    columns = [pd.Series(column, dtype=column.dtype, copy=False) for column in (vectors, *keys)]
    return pd.DataFrame(dict(zip([on, *by], columns, strict=True)), copy=False)


def _request(
    data: Any, on: Any, metric: Any, where: Any, cutoff: Cutoff
) -> tuple[ShardRequest, list[Any], list[Hashable]]:
    """The request, the Dask mask if there is one, and the columns that its triples test."""
    name, meta = metadata.vector_name(data, on), adapt(data._meta)
    request = ShardRequest(name, meta.describe(position_of(meta, name)), as_search_metric(metric), cutoff)
    request = request._replace(states_metric=not is_unstated(metric))
    triples, masks, filtered = filter_on(data, where)
    return request._replace(triples=triples), masks, filtered


def filter_on(data: Any, where: Any) -> tuple[Alternatives | None, list[Any], list[Hashable]]:
    """The triples, the Dask mask if there is one instead, and the columns that the triples test."""
    if where is None:
        return None, [], []
    sample = adapt(metadata.sample_of(data, []))
    if is_partitioned(where):
        allowed_rows(sample, metadata.sample_of(where, []))
        check_beside(data, where, "where")
        return None, [where], []
    triples = checked_triples(sample, where)
    return triples, [], columns_tested(triples)


def _queries(data: Any, request: ShardRequest, query: Any) -> tuple[pd.DataFrame, bool]:
    """A block of the queries, checked against the column, and whether they were given as a batch."""
    if is_partitioned(query):
        raise InvalidTypeError(
            "the queries must be local and are a Dask collection; compute them, or use join_nearest"
        )
    sample = adapt(metadata.sample_of(data, [request.on]))
    with about(request.name):
        rows, queries = with_queries(sample, position_of(sample, request.on), query, request.metric)
        comparable_queries(rows, queries.rows, request.metric)
    if request.metric is Metric.MAXSIM:
        on_host = pd.arrays.ArrowExtensionArray(as_lists(queries.rows))
    else:
        on_host = as_array(queries.rows).to_device("cpu").copy()
    return pd.DataFrame({"query": on_host}, copy=False), queries.is_batch


def _plan_search(
    graph: TaskGraph,
    shards: Refs,
    masks: Refs | None = None,
    *,
    block: Any,
    matching: Matching,
    assemble: TaskFunction,
) -> None:
    gather, parts = matching.local_winners(graph, shards, block, masks)
    graph.result(assemble, gather, *parts)


def _plan_hybrid(
    graph: TaskGraph,
    shards: Refs,
    masks: Refs | None = None,
    *,
    blocks: list[Any],
    matchings: list[Matching],
    combine: TaskFunction,
    assemble: TaskFunction,
) -> None:
    scanned = [
        matching.scanned(graph, shards, [graph.constant(block)], masks)[0]
        for matching, block in zip(matchings, blocks, strict=True)
    ]
    hits = graph.task("merge", combine, *(ranking for ranking, _ in scanned))
    gather, parts = matchings[0].fetching(graph, shards, hits, [scans for _, scans in scanned])
    graph.result(assemble, gather, *parts)


def _fused(*rankings: Hits, fusion: Fusion, per_group: int) -> Hits:
    """With scores in the place of distances."""
    matches = [Matches(hits.queries, hits.ranks, hits.positions, hits.distances) for hits in rankings]
    groups = None if rankings[0].keys is None else [keys_of(rankings)[1]]
    best = fuse(matches, fusion.weights, int(rankings[0].sizes.sum()), fusion.k, groups, per_group)
    return rankings[0]._replace(
        queries=best.queries, positions=best.positions, distances=best.scores, unshared=None, keys=None
    )


def _assembled(gather: Callable[..., Winners], *parts: Any, is_batch: bool, measure: str = DISTANCE) -> Any:
    return _found_rows(gather(*parts), is_batch, measure)


def _found_rows(winners: Winners, is_batch: bool, measure: str = DISTANCE) -> Any:
    """The winners' rows have only the kept columns."""
    frame, hits = adapt(winners.rows), winners.hits
    found = Matches(hits.queries, hits.ranks, winners.places, hits.distances)
    return result_columns(frame, None, is_batch, measure).take(frame, found)


def _plan_neighbours(
    graph: TaskGraph,
    shards: Refs,
    blocks: Refs,
    masks: Refs | None = None,
    *,
    matching: Matching,
    to_block: TaskFunction | None,
    assemble: TaskFunction,
) -> None:
    if to_block is not None:
        blocks = [graph.task("fetch", to_block, block) for block in blocks]
    lengths = [graph.task("length", len, block) for block in blocks]
    graph.result(assemble, *lengths, *matching.hits(graph, shards, blocks, masks))


def _neighbours(*parts: Any, request: ShardRequest) -> Neighbours:
    """From the length of each block, followed by the hits of each."""
    lengths, blocks = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    first: Hits = blocks[0]
    # A row that the filter excludes can match every eligible row; any other, one fewer.
    most = first.eligible - (request.exclusive and first.eligible == first.usable)
    k, excluded = request.cutoff.k or 0, request.conditions.positions
    width = max(0, min(k, most))
    if excluded is not None:
        longest = max(int(hits.ranks.max(initial=-1)) + 1 for hits in blocks)
        width = width_under(excluded.among(0, int(first.sizes.sum())), k, most, longest)
    shape = sum(lengths), width
    found = Neighbours(np.full(shape, np.nan), np.full(shape, -1, np.int64))
    for start, hits in zip(np.cumsum([0, *lengths[:-1]]), blocks, strict=True):
        cells = hits.queries + start, hits.ranks
        found.distances[cells], found.positions[cells] = hits.distances, hits.positions
    return found
