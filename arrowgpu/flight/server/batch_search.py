"""A batch of queries, searched piece by piece while its later pieces are still arriving."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from arrowgpu.accessor.verbs.compared_rows import own_rows
from arrowgpu.backends.protocol import Matches
from arrowgpu.errors import about
from arrowgpu.flight.protocol.commands import Command
from arrowgpu.flight.protocol.messages import own_bytes
from arrowgpu.flight.server import search as hits
from arrowgpu.flight.server.workers import Workers
from arrowgpu.flight.tables.table import Bounded, Table
from arrowgpu.frames.adapter import as_array
from arrowgpu.frames.columns import vector_column
from arrowgpu.index.originals import count_present
from arrowgpu.search.matches import DEFAULT_K

_NO_HITS = Matches(*(np.empty(0, dtype) for dtype in ("i8", "i8", "i8", "f8")))


def search(table: Table, command: Command, pieces: Iterable[pa.RecordBatch], workers: Workers) -> pa.Table:
    """The hits of each query, numbered unless the command says that there is a single one."""
    search, asked, begun = _Search(table, command), 0, []
    try:
        for piece in pieces:
            hits.check_hits(table, asked + len(piece), search.k, search.columns)
            begun.append(workers.begin(search.run, piece, asked))
            asked += len(piece)
        return pa.concat_tables([future.result() for future in begun])
    finally:
        for future in begun:
            future.cancel()


class _Search:
    def __init__(self, table: Table, command: Command) -> None:
        self._table, self._command, self._at = table, command, vector_column(table, command.on)
        self._added = ("_distance",) if command.single else ("_query", "_rank", "_distance")
        self.k = hits.hits_wanted(command, DEFAULT_K)
        self.columns = hits.columns_kept(table, command, self._added)
        self._sizes: list[int] = []

    def run(self, piece: pa.RecordBatch, first: int) -> pa.Table:
        """Search a piece whose first query has the number `first`."""
        table, at, found = self._table, self._at, _NO_HITS
        table.limits.check_result(sum(self._sizes))
        batch = Bounded(pa.Table.from_batches([piece]), table.limits)
        with about(f"counting from query {first:,}" if first else "query"):
            asking = vector_column(batch)
            hits.check_densified(table, at, batch, asking)
            queries = own_rows(batch, asking)
        if count_present(queries):
            rows, asked = hits.rows_and_queries(table, at, as_array(queries))
            found = hits.find_hits(table, at, self._command, rows, asked.rows, self.k)
        known = {"_query": found.queries + first, "_rank": found.ranks, "_distance": found.distances}
        taken = table.take(found.positions, self.columns, {name: known[name] for name in self._added})
        self._sizes.append(sum(map(own_bytes, taken.to_batches())))
        table.limits.check_result(sum(self._sizes))
        return taken
