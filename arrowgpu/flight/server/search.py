"""What every search of a served table shares: its limits, its index, its filter and its columns."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from arrowgpu.accessor.arguments.conditions import ValueLists, excluding_values, read_conditions
from arrowgpu.accessor.arguments.index import index_queries
from arrowgpu.accessor.arguments.queries import Queries, read_queries
from arrowgpu.accessor.index import Index
from arrowgpu.accessor.verbs.result_columns import DISTANCE, ResultColumns, result_columns
from arrowgpu.accessor.verbs.search import with_queries
from arrowgpu.backends.protocol import Matches
from arrowgpu.errors import InvalidValueError, about
from arrowgpu.extensions.arrow.lists import is_list, lengths_of, storage_of
from arrowgpu.extensions.arrow.sparse import is_sparse_layout
from arrowgpu.flight.protocol import limits
from arrowgpu.flight.protocol.commands import Command
from arrowgpu.flight.tables.bounded import Bounded
from arrowgpu.flight.tables.table import Table
from arrowgpu.frames.columns import column_named, vector_column
from arrowgpu.index.lookup import Lookup, checked_effort
from arrowgpu.metrics import Metric
from arrowgpu.search import radius
from arrowgpu.search.cutoff import DEFAULT_K, read_diversity
from arrowgpu.search.matches import find_matches
from arrowgpu.search.shared_terms import warn_of_unshared
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.sparse import Sparse

FLOAT64 = np.dtype("<f8")
RESULT_LIMIT = "this server's --max-result-bytes"
HIT_BYTES = 24


class ColumnSearch:
    """The searches that a command makes of one column. `allowed` is what `Table.allowed` gave."""

    def __init__(self, table: Table, command: Command, allowed: Array | None) -> None:
        self.table, self.command, self.at = table, command, vector_column(table, command.on)
        self.name, self.index = table.describe(self.at), index_for(table, self.at, command)
        self._allowed = allowed
        self._lookup = table.lookup(self.at, command.metric, self.index, checked_effort(command.effort))

    def with_queries(self, query: Any) -> tuple[Vectors | Lookup, Queries]:
        table, at = self.table, self.at
        with about(self.name):
            if self._lookup is not None:
                return self._lookup, index_queries(self._lookup.snapshot, query)
            if table.form(at) is None and table.column(at).null_count == len(table):
                # Nothing says how wide its rows would be, and none can match.
                return Dense.nulls(0, (1,), np.dtype(np.uint8)), read_queries(query, None)
            return cast(tuple[Vectors, Queries], with_queries(table, at, query))

    def with_values(self, values: Sequence[bytes]) -> tuple[Vectors | Lookup, Dense] | None:
        """Likewise for queries as float64. None unless the rows are dense, and all are as wide."""
        rows = self.table.form(self.at)
        if self.command.metric is Metric.MAXSIM:
            return None
        if not isinstance(rows, Dense) or set(map(len, values)) != {rows.width * FLOAT64.itemsize}:
            return None
        matrix = np.frombuffer(b"".join(values), FLOAT64).reshape(len(values), -1)
        return rows if self._lookup is None else self._lookup, Dense(matrix, borrowed=True)

    def hits(self, rows: Vectors | Lookup, queries: Vectors, k: int | None, **more: Any) -> Matches:
        """`more` are further arguments of `find_matches`."""
        command = self.command
        more |= {**command.cutoff._asdict(), "k": k, "allowed": self._allowed, "name": self.name}
        with about(self.name):
            if k is not None:
                return find_matches(rows, queries, metric=command.metric, **more)
            more["numbered"] = True
            with radius.limited_to(self.table.limits.result_bytes, RESULT_LIMIT):
                return find_matches(rows, queries, metric=command.metric, **more)

    def constrained_hits(
        self, rows: Vectors | Lookup, queries: Vectors, excluded: Mapping[Hashable, ValueLists]
    ) -> Matches:
        table, command = self.table, self.command
        conditions = read_conditions(
            table,
            self.at,
            excluding_values(table, excluded),
            distinct=listed(command.distinct),
            per_group=command.per_group,
            min_distance=command.min_distance,
        )
        diversity = read_diversity(command.diversity, command.candidates, command.cutoff.k)
        found = self.hits(rows, queries, command.cutoff.k, conditions=conditions, diversity=diversity)
        if not command.states_metric:
            warn_of_unshared(rows, queries, found, self.name)
        return found

    def check_size(self, queries: int, columns: Sequence[int]) -> None:
        k = self.command.cutoff.k
        diversity = read_diversity(self.command.diversity, self.command.candidates, k)
        check_hits(self.table, queries, k if diversity is None else k or DEFAULT_K, columns)
        if diversity is not None:
            check_hits(self.table, queries, diversity.candidates, (), "candidates")


def index_for(table: Table, at: int, command: Command, metric: Metric | None = None) -> Index | None:
    index, metric = None if command.exact else table.indexes.get(at), metric or command.metric
    if index is not None and index.metric == metric:
        return index
    if command.effort is not None:
        raise InvalidValueError(
            f"effort applies to an index, and this search is exact; build one with metric={metric.value!r}"
        )
    return None


def listed(names: tuple[str, ...] | None) -> list[str] | None:
    """The accessor would take a tuple for one name."""
    return None if names is None else list(names)


def columns_for(table: Table, command: Command, is_batch: bool, measure: str = DISTANCE) -> ResultColumns:
    return result_columns(table, listed(command.columns), is_batch, measure)


def check_hits(
    table: Table, queries: int, k: int | None, columns: Sequence[int], argument: str = "k"
) -> None:
    """Refuse before searching, if rows of the usual size would be too much."""
    table.limits.check_k(k, argument)
    table.limits.check_result(queries * min(k or 0, table.live_rows) * (HIT_BYTES + table.mean_row(columns)))


def check_densified(table: Table, at: int, batch: Bounded, asking: int) -> None:
    if is_sparse_layout(batch.column(asking).type) and not isinstance(table.form(at), Sparse):
        queries = batch.read(asking)
        batch.limits.check_batch(len(queries) * queries.width * queries.dtype.itemsize)


def excluded_in(batch: Bounded, command: Command) -> dict[Hashable, pa.ChunkedArray]:
    """For each of the table's columns, the values that the batch's rows exclude."""
    excluded: dict[Hashable, pa.ChunkedArray] = {}
    for name, own in command.exclude.items():
        with about("the batch"):
            excluded[name] = column = batch.column(column_named(batch, own, "exclude"))
        for chunk in map(storage_of, column.chunks):
            if is_list(chunk.type):
                limits.check_excluded(int(lengths_of(chunk).max(initial=0)))
    return excluded
