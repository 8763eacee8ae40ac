"""What every search of a served table shares: its limits, its index, its filter and its columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arrowgpu.accessor.arguments.queries import Queries, read_queries
from arrowgpu.accessor.index import Index
from arrowgpu.accessor.verbs.result_columns import ResultColumns, result_columns
from arrowgpu.accessor.verbs.search import with_queries
from arrowgpu.backends.protocol import Matches
from arrowgpu.errors import InvalidValueError, about
from arrowgpu.extensions.arrow.sparse import is_sparse_layout
from arrowgpu.flight.protocol.commands import Command
from arrowgpu.flight.tables.table import Bounded, Table
from arrowgpu.index.lookup import Lookup, checked_effort
from arrowgpu.search import radius
from arrowgpu.search.matches import find_matches
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors

RESULT_LIMIT = "this server's --max-result-bytes"
_HIT_BYTES = 24


def rows_and_queries(table: Table, at: int, query: Any) -> tuple[Vectors, Queries]:
    with about(table.describe(at)):
        if table.columns[at].vectors is None and table.column(at).null_count == len(table):
            # Nothing says how wide its rows would be, and none can match.
            return Dense.nulls(0, (1,), np.dtype(np.uint8)), read_queries(query, None)
        return with_queries(table, at, query)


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
    arguments: dict[str, Any] = {**command.constraints._asdict(), "k": k, "allowed": allowed, "name": name}
    with about(name):
        if k is not None:
            return find_matches(searched, queries, metric=command.metric, numbered=numbered, **arguments)
        with radius.limited_to(table.limits.result_bytes, RESULT_LIMIT):
            return find_matches(searched, queries, metric=command.metric, **arguments)


def index_for(table: Table, at: int, command: Command) -> Index | None:
    index = None if command.exact else table.indexes.get(at)
    if index is not None and index.metric == command.metric:
        return index
    if command.effort is not None:
        raise InvalidValueError(
            "effort applies to an index, and this search is exact; "
            f"build one with metric={command.metric.value!r}"
        )
    return None


def columns_for(table: Table, command: Command, is_batch: bool) -> ResultColumns:
    return result_columns(table, None if command.columns is None else list(command.columns), is_batch)


def check_hits(table: Table, queries: int, k: int | None, columns: Sequence[int]) -> None:
    """Refuse before searching, if rows of the usual size would be too much."""
    table.limits.check_k(k)
    table.limits.check_result(queries * min(k or 0, len(table)) * (_HIT_BYTES + table.mean_row(columns)))


def check_densified(table: Table, at: int, batch: Bounded, asking: int) -> None:
    held = table.columns[at].vectors
    if is_sparse_layout(batch.column(asking).type) and (held is None or isinstance(held.rows, Dense)):
        queries = batch.read(asking)
        batch.limits.check_batch(len(queries) * queries.width * queries.dtype.itemsize)
