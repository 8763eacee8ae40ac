"""Searches, joins, expressions and indexes on served tables, through the accessor's own functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.accessor import joining
from arrowgpu.accessor.compared_rows import own_rows
from arrowgpu.accessor.expressions import evaluate_on
from arrowgpu.accessor.index import Index
from arrowgpu.accessor.searching import kept_columns, with_queries
from arrowgpu.accessor.series import SeriesAccessor
from arrowgpu.backends.protocol import Matches
from arrowgpu.errors import InvalidValueError, about
from arrowgpu.extensions.sparse_arrow import is_sparse_layout
from arrowgpu.flight.commands import INDEX_OPTIONS, Command
from arrowgpu.flight.tables import Bounded, Table
from arrowgpu.frames import arrow_columns
from arrowgpu.frames.adapter import Vectors, as_array
from arrowgpu.frames.columns import vector_column
from arrowgpu.frames.results import series_like
from arrowgpu.index.lookup import Lookup, checked_effort
from arrowgpu.index.originals import count_present
from arrowgpu.search import radius
from arrowgpu.search.matches import DEFAULT_K, find_matches
from arrowgpu.vectors.dense import Dense

_HIT_BYTES = 24
_RESULT_LIMIT = "this server's --max-result-bytes"
_NO_HITS = Matches(*(np.empty(0, dtype) for dtype in ("i8", "i8", "i8", "f8")))


def search(table: Table, command: Command, batch: Bounded) -> pa.Table:
    """The hits of each query in `batch`, numbered."""
    at, added = vector_column(table, command.on), ("_query", "_rank", "_distance")
    kept, k = columns_kept(table, command, added), hits_wanted(command, DEFAULT_K)
    check_hits(table, len(batch), k, kept)
    with about("query"):
        asking = vector_column(batch)
        _check_densified(table, at, batch, asking)
        queries = own_rows(batch, asking)
    hits = _NO_HITS
    if count_present(queries):
        with about(table.describe(at)):
            rows, asked = with_queries(table, at, as_array(queries))
        hits = find_hits(table, at, command, rows, asked.rows, k)
    return table.take(
        hits.positions, kept, dict(zip(added, (hits.queries, hits.ranks, hits.distances), strict=True))
    )


def join(table: Table, command: Command, batch: Bounded) -> pa.Table:
    by = None if command.by is None else list(command.by)
    at = joining.columns_of(table, "right", command.on, command.right_on, by)[0]
    asking = joining.columns_of(batch, "left", command.on, command.left_on, by)[0]
    check_hits(table, len(batch), hits_wanted(command, 1), range(len(table.columns)))
    _check_densified(table, at, batch, asking)
    with radius.limited_to(table.limits.result_bytes, _RESULT_LIMIT):
        joined = joining.join_nearest(
            batch,
            table,
            command.k,
            **{name: getattr(command, name) for name in ("on", "left_on", "right_on", "max_distance", "how")},
            by=by,
            metric=command.metric,
            exclusive=False,
            suffixes=command.suffixes,
            using=index_for(table, at, command),
            effort=command.effort,
        )
    table.limits.check_result(joined.nbytes)
    # Otherwise the schema would depend on whether this batch had an unmatched row.
    fields = [field.with_nullable(field.nullable or command.how == "left") for field in joined.schema]
    return pa.Table.from_arrays(joined.columns, schema=pa.schema(fields, joined.schema.metadata))


def evaluate(command: Command, batch: Bounded) -> pa.Table:
    """`batch` with the expression's value in the column `into`, which is added or replaced."""
    if len(batch) > 1:
        first = evaluate_on(
            Bounded(_first_whole_row(batch.data), batch.limits), command.expression, command.values, None
        )
        if isinstance(first, Dense):
            batch.limits.check_result(len(batch) * first.width * first.dtype.itemsize)
    rows = evaluate_on(batch, command.expression, command.values, None)
    data, column = batch.data, series_like(batch, rows, command.into)
    data = data.replace_schema_metadata(arrow_columns.without_range_index(data.schema, [command.into]))
    if command.into in batch.names():
        data = data.set_column(batch.names().index(command.into), command.into, column)
    else:
        data = data.append_column(command.into, column)
    batch.limits.check_result(data.nbytes)
    return data


def build_index(command: Command, table: Table, at: int) -> Index:
    if table.columns[at].vectors is None:
        table.read(at)
        raise InvalidValueError(
            f"{table.describe(at)} holds {table.type_name(at)!s:.80}; convert it with ag.tensor first"
        )
    options = {name: getattr(command, name) for name in (*INDEX_OPTIONS, "metric", "originals")}
    column = pd.Series(as_array(table.vectors(at)), name=table.names()[at], copy=False)
    index = SeriesAccessor(column).build_index(command.kind, **options)
    return index if command.recall is None else index.tune(command.recall)


def find_hits(
    table: Table,
    at: int,
    command: Command,
    rows: Vectors,
    queries: Vectors,
    k: int | None,
    numbered: bool = True,
) -> Matches:
    allowed, name = table.allowed(command.where, command.filter_key), table.describe(at)
    index = index_for(table, at, command)
    searched = rows if index is None else Lookup(index._snapshot, checked_effort(command.effort))
    arguments: dict[str, Any] = {"allowed": allowed, "max_distance": command.max_distance, "name": name}
    with about(name):
        if k is not None:
            return find_matches(searched, queries, k, command.metric, numbered=numbered, **arguments)
        with radius.limited_to(table.limits.result_bytes, _RESULT_LIMIT):
            return find_matches(searched, queries, k, command.metric, **arguments)


def index_for(table: Table, at: int, command: Command) -> Index | None:
    index = None if command.exact else table.indexes.get(at)
    if index is not None and index.metric == command.metric:
        return index
    if command.effort is not None:
        raise InvalidValueError(
            f"effort applies to an index, and this search is exact; "
            f"build one with metric={command.metric.value!r}"
        )
    return None


def hits_wanted(command: Command, default: int) -> int | None:
    """None for every row within `max_distance`."""
    return default if command.k is None and command.max_distance is None else command.k


def columns_kept(table: Table, command: Command, added: Sequence[str]) -> list[int]:
    names = table.names()
    kept = range(len(names)) if command.columns is None else kept_columns(table, list(command.columns))
    return [at for at in kept if names[at] not in added]


def check_hits(table: Table, queries: int, k: int | None, columns: Sequence[int]) -> None:
    """Refuse before searching, if rows of the usual size would be too much."""
    table.limits.check_k(k)
    table.limits.check_result(queries * min(k or 0, len(table)) * (_HIT_BYTES + table.mean_row(columns)))


def _check_densified(table: Table, at: int, batch: Bounded, asking: int) -> None:
    held = table.columns[at].vectors
    if is_sparse_layout(batch.column(asking).type) and (held is None or isinstance(held.rows, Dense)):
        queries = batch.read(asking)
        batch.limits.check_batch(len(queries) * queries.width * queries.dtype.itemsize)


def _first_whole_row(data: pa.Table) -> pa.Table:
    """Each column's first value that is not null: enough to tell the shape of an expression's result."""
    firsts = [
        max(pc.index(column.is_valid(), True).as_py(), 0) if column.null_count else 0
        for column in data.columns
    ]
    return pa.Table.from_arrays(
        [column.slice(at, 1) for column, at in zip(data.columns, firsts, strict=True)], schema=data.schema
    )
