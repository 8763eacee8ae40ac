"""From a frame and the caller's arguments to the search functions, and back."""

from typing import Any

from arrowgpu.accessor.arguments.conditions import (
    check_in_step,
    excluded_values,
    excluding_positions,
    excluding_values,
    read_conditions,
)
from arrowgpu.accessor.arguments.index import index_queries
from arrowgpu.accessor.arguments.queries import Queries, read_queries, read_sparse_queries, read_token_queries
from arrowgpu.accessor.arguments.where import allowed_rows
from arrowgpu.accessor.verbs.result_columns import result_columns
from arrowgpu.accessor.verbs.using import checked_hits, checked_lookup, metric_without_index
from arrowgpu.backends.protocol import Matches, Neighbours
from arrowgpu.errors import about
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.columns import UNKNOWN_SHAPE, vector_column, vectors_in
from arrowgpu.frames.tokens import tokens_in
from arrowgpu.index.lookup import Lookup
from arrowgpu.metrics import Metric, as_search_metric, is_unstated
from arrowgpu.search import neighbours
from arrowgpu.search.choice import Rows
from arrowgpu.search.cutoff import DEFAULT_K, read_cutoff, read_diversity
from arrowgpu.search.matches import find_matches
from arrowgpu.search.shared_terms import warn_of_unshared
from arrowgpu.vectors.arrays import namespace, on_device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.tokens import Tokens


def search(
    frame: Adapter,
    query: Any,
    *,
    on: Any,
    metric: Any,
    where: Any,
    columns: Any,
    using: Any = None,
    effort: Any = None,
    exclude: Any = None,
    distinct: Any = None,
    per_group: Any = 1,
    min_distance: Any = None,
    diversity: Any = None,
    candidates: Any = None,
    **cutoff: Any,
) -> Any:
    at = vector_column(frame, on)
    allowed, name = allowed_rows(frame, where), frame.describe(at)
    is_default = metric is None
    with about(name):
        rows: Rows | Lookup
        if using is None:
            metric = metric_without_index(metric, effort)
            rows, queries = with_queries(frame, at, query, metric)
        else:
            rows = checked_lookup(frame, using, metric, effort)
            metric, queries = rows.snapshot.body.metric, index_queries(rows.snapshot, query)
        wanted = read_cutoff(DEFAULT_K, **cutoff)
    variety = read_diversity(diversity, candidates, wanted.k)
    check_in_step(exclude, queries.is_batch, query)
    exclusions = excluding_values(frame, excluded_values(exclude, len(queries.rows), queries.is_batch))
    conditions = read_conditions(
        frame, at, exclusions, distinct=distinct, per_group=per_group, min_distance=min_distance
    )
    result = result_columns(frame, columns, queries.is_batch)

    def find() -> Matches:
        with about(name):
            return find_matches(
                rows,
                queries.rows,
                metric=metric,
                allowed=allowed,
                conditions=conditions,
                diversity=variety,
                numbered=queries.is_batch,
                name=name,
                device=frame.device,
                **wanted._asdict(),
            )

    hits = checked_hits(frame, at, name, rows, find) if isinstance(rows, Lookup) else find()
    if is_default and metric is Metric.EUCLIDEAN:
        warn_of_unshared(rows, queries.rows, hits, name)
    return result.take(frame, hits)


def kneighbors(
    frame: Adapter, queries: Any, k: Any, *, on: Any, metric: Any, where: Any, exclude: Any = None
) -> Neighbours:
    at, ranked_by = vector_column(frame, on), as_search_metric(metric)
    allowed, name = allowed_rows(frame, where), frame.describe(at)
    with about(name):
        if queries is None:
            rows, asking, is_batch = rows_for(frame, at, ranked_by), None, True
        else:
            rows, (asking, is_batch) = with_queries(frame, at, queries, ranked_by)
        check_in_step(exclude, is_batch, frame.data if queries is None else queries)
        exclusion = excluding_positions(exclude, len(rows if asking is None else asking), is_batch, len(rows))
        found = neighbours.kneighbors(
            rows, asking, k, ranked_by, allowed=allowed, exclusion=exclusion, name=name
        )
    if is_unstated(metric):
        warn_of_unshared(rows, rows if asking is None else asking, found, name)
    return found


def rows_for(frame: Adapter, at: int, metric: Metric | None) -> Rows:
    return tokens_in(frame, at) if metric is Metric.MAXSIM else vectors_in(frame, at)


def with_queries(frame: Adapter, at: int, query: Any, metric: Metric | None = None) -> tuple[Rows, Queries]:
    """A column's rows as `metric` reads them, and the queries as rows of the same kind."""
    rows = rows_for(frame, at, metric)
    if isinstance(rows, Tokens):
        return rows, read_token_queries(query)
    if not isinstance(rows, Dense):
        return rows, read_sparse_queries(query, rows.dim)
    has_values = len(rows) and (rows.valid is None or rows.valid.any())
    if has_values or rows.cell_shape != UNKNOWN_SHAPE:
        return rows, read_queries(query, rows.cell_shape)
    # Nothing says how wide this column's rows would be, so any query fits them.
    queries = read_queries(query, None)
    with on_device_of(rows.values):
        blank = namespace(rows.values).zeros((len(rows), queries.rows.width), rows.dtype)
    return Dense(blank, rows.valid), queries
