"""Batch searches, joins, expressions and indexes on served tables, through the accessor's own functions."""

from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.accessor.arguments.conditions import excluded_values
from arrowgpu.accessor.index import Index
from arrowgpu.accessor.series import SeriesAccessor
from arrowgpu.accessor.verbs import hybrid
from arrowgpu.accessor.verbs.compared_rows import own_rows
from arrowgpu.accessor.verbs.evaluate import evaluate_on
from arrowgpu.accessor.verbs.join import FILTERS, columns_of, join_nearest
from arrowgpu.accessor.verbs.result_columns import SCORE
from arrowgpu.errors import InvalidValueError, about
from arrowgpu.flight.protocol.commands import INDEX_OPTIONS, Command
from arrowgpu.flight.protocol.messages import own_bytes
from arrowgpu.flight.server.search import (
    HIT_BYTES,
    RESULT_LIMIT,
    ColumnSearch,
    check_densified,
    check_hits,
    columns_for,
    excluded_in,
    index_for,
    listed,
)
from arrowgpu.flight.tables.bounded import Bounded
from arrowgpu.flight.tables.table import Table
from arrowgpu.frames import arrow_columns
from arrowgpu.frames.adapter import as_array
from arrowgpu.frames.columns import column_named, vector_column
from arrowgpu.frames.results import series_like
from arrowgpu.index.lookup import checked_effort
from arrowgpu.index.originals import count_present, nulls_like
from arrowgpu.metrics import Metric, as_search_metric
from arrowgpu.search import radius
from arrowgpu.vectors.arrays import Array, to_host
from arrowgpu.vectors.dense import Dense

T = TypeVar("T")

# Each may take a search's working memory on the device.
_THREADS = 8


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
    search = ColumnSearch(table, command, table.allowed(command.where, command.filter_key))
    batch, asked, begun = _BatchSearch(search), 0, []
    try:
        for piece in pieces:
            search.check_size(asked + len(piece), batch.columns.kept)
            begun.append(workers.begin(batch.run, piece, asked))
            asked += len(piece)
        return pa.concat_tables([future.result() for future in begun])
    finally:
        for future in begun:
            future.cancel()


class _BatchSearch:
    def __init__(self, search: ColumnSearch) -> None:
        self._search = search
        self.columns = columns_for(search.table, search.command, is_batch=not search.command.single)
        self._sizes: list[int] = []

    def run(self, piece: pa.RecordBatch, first: int) -> pa.Table:
        """Search a piece whose first query has the number `first`."""
        search, table, command = self._search, self._search.table, self._search.command
        table.limits.check_result(sum(self._sizes))
        batch = Bounded(pa.Table.from_batches([piece]), table.limits)
        excluded = excluded_values(excluded_in(batch, command), len(batch), is_batch=True)
        if excluded:
            batch = Bounded(batch.data.drop_columns(list(set(command.exclude.values()))), table.limits)
        with about(f"counting from query {first:,}" if first else "query"):
            given = _queries_in(batch, vector_column(batch), table, search.at, command.metric)
        rows, (queries, _) = search.with_queries(given)
        found = search.constrained_hits(rows, queries, excluded)
        taken = self.columns.take(table, found._replace(queries=found.queries + first))
        self._sizes.append(sum(map(own_bytes, taken.to_batches())))
        table.limits.check_result(sum(self._sizes))
        return taken


def hybrid_search(table: Table, command: Command, batch: Bounded, allowed: Array | None) -> pa.Table:
    """The batch has a column of queries for each of the searched columns, by the same name."""
    if command.single and len(batch) != 1:
        raise InvalidValueError(
            f"single stands for one query, and the batch has {len(batch):,}; leave it out"
        )
    settings = {name: getattr(command, name) for name in ("metrics", "weights", "candidates")}
    k = command.cutoff.k
    fusion = hybrid.read_fusion(table, dict.fromkeys(command.queries), k, **settings)
    check_hits(table, len(batch), k, columns_for(table, command, not command.single, SCORE).kept)
    table.limits.check_k(command.candidates, "candidates")
    table.limits.check_result(len(batch) * len(fusion.searched) * min(fusion.depth, len(table)) * HIT_BYTES)
    queries, using = {}, {}
    for at, metric in zip(fusion.searched, map(as_search_metric, fusion.metrics), strict=True):
        name = table.data.schema.names[at]
        with about("the batch"):
            given = _queries_in(batch, column_named(batch, name, "queries"), table, at, metric)
        queries[name] = given if not command.single else given[0][0] if metric is Metric.MAXSIM else given[0]
        using[name] = table.lookup(at, metric, index_for(table, at, command, metric), None)
    return hybrid.hybrid_search(
        table,
        queries,
        k,
        where=allowed,
        columns=listed(command.columns),
        using=using,
        exclude=excluded_in(batch, command) if not command.single else _first_of(excluded_in(batch, command)),
        distinct=listed(command.distinct),
        per_group=command.per_group,
        **settings,
    )


def join(table: Table, command: Command, batch: Bounded, allowed: Array | None) -> pa.Table:
    by, how = listed(command.by), command.how
    at = columns_of(table, "right", command.on, command.right_on, by)[0]
    asking = columns_of(batch, "left", command.on, command.left_on, by)[0]
    # Which of the table's columns a choice names is for the join to say. Its result is measured too.
    kept = range(len(table.names())) if command.columns is None and how not in FILTERS else ()
    check_hits(table, len(batch), command.cutoff.k, kept)
    check_densified(table, at, batch, asking)
    excluded_in(batch, command)
    using = None
    if not command.one_to_one:
        using = table.lookup(
            at, command.metric, index_for(table, at, command), checked_effort(command.effort)
        )
    if using is None and table.live_rows < len(table):
        allowed = table.live_mask() if allowed is None else table.live_mask() & to_host(allowed)
    passed_on = "on", "left_on", "right_on", "how", "suffixes", "effort", "one_to_one", "exclude", "per_group"
    with radius.limited_to(table.limits.result_bytes, RESULT_LIMIT):
        joined = join_nearest(
            batch,
            table,
            **{name: getattr(command, name) for name in passed_on},
            k=command.k,
            max_distance=command.max_distance,
            min_distance=command.min_distance,
            by=by,
            metric=command.metric if command.states_metric else None,
            exclusive=False,
            using=using,
            where=allowed,
            columns=listed(command.columns),
            distinct=listed(command.distinct),
        )
    table.limits.check_result(joined.nbytes)
    columns = joined.columns
    if how not in FILTERS and table.live_rows < len(table):
        at = joined.schema.names.index("index_right")
        numbers = table.row_numbers(columns[at].fill_null(0).to_numpy())
        columns[at] = pa.array(numbers, mask=columns[at].is_null().to_numpy())
    # Otherwise the schema would depend on whether this batch had an unmatched row.
    fields = [field.with_nullable(field.nullable or how == "left") for field in joined.schema]
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, joined.schema.metadata))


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
    if table.form(at) is None and command.metric is not Metric.MAXSIM:
        table.read(at)
        raise InvalidValueError(
            f"{table.describe(at)} holds {table.type_name(at)!s:.80}; convert it with ag.tensor first"
        )
    options = {name: getattr(command, name) for name in (*INDEX_OPTIONS, "metric", "originals")}
    if table.form(at) is None:
        column = pd.Series(pd.arrays.ArrowExtensionArray(table.column(at)), name=table.names()[at])
    else:
        column = pd.Series(as_array(table.vectors(at)), name=table.names()[at], copy=False)
    index = SeriesAccessor(column).build_index(command.kind, **options)
    return index if command.recall is None else index.tune(command.recall)


def _queries_in(batch: Bounded, asking: int, table: Table, at: int, metric: Metric) -> Any:
    """As a caller would give them: a vector column, or for MaxSim a frame of one column."""
    if metric is Metric.MAXSIM:
        return batch.data.select([asking])
    check_densified(table, at, batch, asking)
    queries, form = own_rows(batch, asking), table.form(at)
    if count_present(queries) or form is None:
        return as_array(queries)
    # Null queries may not say how wide they are.
    batch.limits.check_batch(len(queries) * nulls_like(form, 1).nbytes)
    return as_array(nulls_like(form, len(queries)))


def _first_of(columns: dict[Hashable, pa.ChunkedArray]) -> dict[Hashable, Any]:
    return {name: column[0] for name, column in columns.items()}


def _first_whole_row(data: pa.Table) -> pa.Table:
    """Each column's first value that is not null: enough to tell the shape of an expression's result."""
    firsts = [
        max(pc.index(column.is_valid(), True).as_py(), 0) if column.null_count else 0
        for column in data.columns
    ]
    return pa.Table.from_arrays(
        [column.slice(at, 1) for column, at in zip(data.columns, firsts, strict=True)], schema=data.schema
    )
