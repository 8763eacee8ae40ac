"""Joins, expressions and indexes on served tables, through the accessor's own functions."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.accessor.index import Index
from arrowgpu.accessor.series import SeriesAccessor
from arrowgpu.accessor.verbs import join as joining
from arrowgpu.accessor.verbs.evaluate import evaluate_on
from arrowgpu.errors import InvalidValueError
from arrowgpu.flight.protocol.commands import INDEX_OPTIONS, Command
from arrowgpu.flight.server.search import RESULT_LIMIT, check_densified, check_hits, hits_wanted, index_for
from arrowgpu.flight.tables.table import Bounded, Table
from arrowgpu.frames import arrow_columns
from arrowgpu.frames.adapter import as_array
from arrowgpu.frames.results import series_like
from arrowgpu.search import radius
from arrowgpu.vectors.dense import Dense


def join(table: Table, command: Command, batch: Bounded) -> pa.Table:
    by = None if command.by is None else list(command.by)
    at = joining.columns_of(table, "right", command.on, command.right_on, by)[0]
    asking = joining.columns_of(batch, "left", command.on, command.left_on, by)[0]
    check_hits(table, len(batch), hits_wanted(command, 1), range(len(table.columns)))
    check_densified(table, at, batch, asking)
    with radius.limited_to(table.limits.result_bytes, RESULT_LIMIT):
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


def _first_whole_row(data: pa.Table) -> pa.Table:
    """Each column's first value that is not null: enough to tell the shape of an expression's result."""
    firsts = [
        max(pc.index(column.is_valid(), True).as_py(), 0) if column.null_count else 0
        for column in data.columns
    ]
    return pa.Table.from_arrays(
        [column.slice(at, 1) for column, at in zip(data.columns, firsts, strict=True)], schema=data.schema
    )
