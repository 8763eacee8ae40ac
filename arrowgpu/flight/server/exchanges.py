"""Batch searches, joins, expressions and indexes on served tables, through the accessor's own functions."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.accessor.index import Index
from arrowgpu.accessor.series import SeriesAccessor
from arrowgpu.accessor.verbs.compared_rows import own_rows
from arrowgpu.accessor.verbs.evaluate import evaluate_on
from arrowgpu.accessor.verbs.join import columns_of, join_nearest
from arrowgpu.backends.protocol import Matches
from arrowgpu.errors import InvalidValueError, about
from arrowgpu.flight.protocol.commands import INDEX_OPTIONS, Command
from arrowgpu.flight.protocol.messages import own_bytes
from arrowgpu.flight.server.search import (
    RESULT_LIMIT,
    check_densified,
    check_hits,
    columns_for,
    find_hits,
    index_for,
    rows_and_queries,
)
from arrowgpu.flight.tables.table import Bounded, Table
from arrowgpu.frames import arrow_columns
from arrowgpu.frames.adapter import as_array
from arrowgpu.frames.columns import vector_column
from arrowgpu.frames.results import series_like
from arrowgpu.index.lookup import Lookup, checked_effort
from arrowgpu.index.originals import count_present
from arrowgpu.search import radius
from arrowgpu.search.shared_terms import warn_of_unshared
from arrowgpu.vectors.dense import Dense

T = TypeVar("T")

# Each may take a search's working memory on the device.
_THREADS = 8
_NO_HITS = Matches(*(np.empty(0, dtype) for dtype in ("i8", "i8", "i8", "f8")))


class Workers:
    """The threads on which batches are searched, joined and evaluated.

    gRPC's own threads lose their thread-local state, such as cuBLAS's handles, after each call.
    """

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_THREADS, "arrowgpu work")

    def begin(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """It runs under the caller's options, and adds to the caller's warnings."""
        return self._pool.submit(copy_context().run, function, *arguments)

    def close(self) -> None:
        self._pool.shutdown()


def search(table: Table, command: Command, pieces: Iterable[pa.RecordBatch], workers: Workers) -> pa.Table:
    """The hits of each query, numbered unless the command says that there is a single one.

    A batch is searched piece by piece, while its later pieces are still arriving.
    """
    search, asked, begun = _BatchSearch(table, command), 0, []
    try:
        for piece in pieces:
            check_hits(table, asked + len(piece), command.constraints.k, search.columns.kept)
            begun.append(workers.begin(search.run, piece, asked))
            asked += len(piece)
        return pa.concat_tables([future.result() for future in begun])
    finally:
        for future in begun:
            future.cancel()


class _BatchSearch:
    def __init__(self, table: Table, command: Command) -> None:
        self._table, self._command, self._at = table, command, vector_column(table, command.on)
        self.columns = columns_for(table, command, is_batch=not command.single)
        self._sizes: list[int] = []

    def run(self, piece: pa.RecordBatch, first: int) -> pa.Table:
        """Search a piece whose first query has the number `first`."""
        table, at, found = self._table, self._at, _NO_HITS
        table.limits.check_result(sum(self._sizes))
        batch = Bounded(pa.Table.from_batches([piece]), table.limits)
        with about(f"counting from query {first:,}" if first else "query"):
            asking = vector_column(batch)
            check_densified(table, at, batch, asking)
            queries = own_rows(batch, asking)
        if count_present(queries):
            rows, asked = rows_and_queries(table, at, as_array(queries))
            found = find_hits(table, at, self._command, rows, asked.rows, self._command.constraints.k)
            if not self._command.states_metric:
                warn_of_unshared(rows, asked.rows, found, table.describe(at))
        taken = self.columns.take(table, found._replace(queries=found.queries + first))
        self._sizes.append(sum(map(own_bytes, taken.to_batches())))
        table.limits.check_result(sum(self._sizes))
        return taken


def join(table: Table, command: Command, batch: Bounded) -> pa.Table:
    by = None if command.by is None else list(command.by)
    at = columns_of(table, "right", command.on, command.right_on, by)[0]
    asking = columns_of(batch, "left", command.on, command.left_on, by)[0]
    check_hits(table, len(batch), command.constraints.k, range(len(table.columns)))
    check_densified(table, at, batch, asking)
    index = index_for(table, at, command)
    with radius.limited_to(table.limits.result_bytes, RESULT_LIMIT):
        joined = join_nearest(
            batch,
            table,
            **{name: getattr(command, name) for name in ("on", "left_on", "right_on", "how")},
            **command.constraints._asdict(),
            by=by,
            metric=command.metric if command.states_metric else None,
            exclusive=False,
            suffixes=command.suffixes,
            using=None if index is None else Lookup(index._snapshot, checked_effort(command.effort)),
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


def _first_whole_row(data: pa.Table) -> pa.Table:
    """Each column's first value that is not null: enough to tell the shape of an expression's result."""
    firsts = [
        max(pc.index(column.is_valid(), True).as_py(), 0) if column.null_count else 0
        for column in data.columns
    ]
    return pa.Table.from_arrays(
        [column.slice(at, 1) for column, at in zip(data.columns, firsts, strict=True)], schema=data.schema
    )
