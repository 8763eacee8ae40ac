"""Single queries from many clients, answered by as few scans as possible.

One thread scans. Whatever arrives during a scan goes into the next, so a lone query waits for nothing.
"""

import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from pyarrow import flight

from arrowgpu.accessor.verbs.result_columns import ResultColumns
from arrowgpu.backends.protocol import Matches
from arrowgpu.errors import ArrowGpuError, InvalidValueError, collecting_warnings
from arrowgpu.flight.protocol import errors, messages
from arrowgpu.flight.protocol.commands import Command
from arrowgpu.flight.protocol.warnings import with_warnings
from arrowgpu.flight.server.search import FLOAT64, ColumnSearch, check_hits, columns_for
from arrowgpu.flight.tables.catalog import Catalog
from arrowgpu.flight.tables.table import Table
from arrowgpu.index.lookup import Lookup
from arrowgpu.search.shared_terms import advice_on, share_no_term
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.sparse import Sparse

Item = TypeVar("Item")
Key = TypeVar("Key")


class _Shape(NamedTuple):
    """What may differ between the results of one scan."""

    k: int | None
    columns: ResultColumns


class _PendingQuery:
    __slots__ = ("allowed", "command", "done", "outcome", "table", "values")

    def __init__(self, command: Command, values: bytes | None) -> None:
        self.command, self.values = command, values
        self.table: Table | None = None
        """With a filter, the table of which `allowed` is true."""
        self.allowed: Array | None = None
        self.outcome: flight.FlightDataStream | ArrowGpuError | None = None
        self.done = threading.Lock()
        self.done.acquire()


class Batcher:
    def __init__(self, catalog: Catalog, options: Callable[[], AbstractContextManager[Any]]) -> None:
        self.queries = self.scans = 0
        self._catalog, self._options = catalog, options
        self._waiting: SimpleQueue[_PendingQuery | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="arrowgpu scans", daemon=True)
        self._thread.start()

    def search(self, command: Command, values: bytes | None) -> flight.FlightDataStream:
        """The hits of the command's query, or of the one whose float64 `values` are given."""
        asked = _PendingQuery(command, values)
        if command.where is not None:
            # On the caller's thread, so that a slow filter holds up no other search.
            asked.table = self._catalog[command.table]
            with self._options():
                asked.allowed = asked.table.allowed(command.where, command.filter_key)
        self._waiting.put(asked)
        asked.done.acquire()
        if isinstance(asked.outcome, ArrowGpuError):
            raise type(asked.outcome)(str(asked.outcome))
        return asked.outcome

    def close(self) -> None:
        """Call it once nobody can ask any more."""
        self._waiting.put(None)
        self._thread.join()

    def _run(self) -> None:
        with self._options():
            while self._answer_those_waiting():
                pass

    def _answer_those_waiting(self) -> bool:
        waiting = self._waiting
        arrived = [waiting.get()]
        arrived += [waiting.get() for _ in range(waiting.qsize())]
        groups = _grouped(filter(None, arrived), lambda asked: (asked.command.scan_key, asked.table))
        for group in groups.values():
            self.queries += len(group)
            self._answer(group)
            for asked in group:
                asked.done.release()
        return None not in arrived

    def _answer(self, group: list[_PendingQuery]) -> None:
        """If the group fails, its halves are tried, so that a bad query fails only itself."""
        try:
            first = group[0]
            table = self._catalog[first.command.table] if first.table is None else first.table
            self._search(ColumnSearch(table, first.command, first.allowed), group)
            return
        except Exception as error:
            if len(group) == 1:
                group[0].outcome = errors.as_ours(error)
                return
        self._answer(group[: len(group) // 2])
        self._answer(group[len(group) // 2 :])

    def _search(self, search: ColumnSearch, group: list[_PendingQuery]) -> None:
        table, index, shapes = search.table, search.index, {}
        for own in {asked.command for asked in group}:
            shapes[own] = shape = _Shape(own.cutoff.k, columns_for(table, own, is_batch=False))
            check_hits(table, 1, shape.k, shape.columns.kept)
        if index is None or index.kind == "flat":
            scans: Iterable[list[_PendingQuery]] = [group]
        elif index.kind == "ivf":
            # It looks further for a larger k, so its first hits may differ.
            scans = _grouped(group, lambda asked: shapes[asked.command].k).values()
        else:
            # Where a graph search starts depends on the query's place in its batch.
            scans = ([asked] for asked in group)
        for sharing in scans:
            _scan(search, sharing, shapes)
            self.scans += 1


def search_alone(search: ColumnSearch, values: bytes | None) -> flight.FlightDataStream:
    """A query with constraints may take many scans, so it stays off the thread that others wait for."""
    table, command = search.table, search.command
    columns = columns_for(table, command, is_batch=False)
    search.check_size(1, columns.kept)
    with collecting_warnings() as warnings:
        found = search.constrained_hits(*_query_of(search, command, values), {})
    return messages.table_stream(with_warnings(columns.take(table, found), warnings), command.fragments)


def _scan(search: ColumnSearch, group: list[_PendingQuery], shapes: dict[Command, _Shape]) -> None:
    places = _grouped(range(len(group)), lambda place: shapes[group[place].command])
    largest = max(shape.k or 0 for shape in places) or None
    rows, queries = _queries(search, group)
    with collecting_warnings() as warnings:
        found = search.hits(rows, queries, largest, numbered=len(group) > 1)
    for shape, alike in places.items():
        own = found if len(places) == 1 else _among(found, alike, shape.k)
        taken = shape.columns.take(search.table, own)
        starts = [0] if len(group) == 1 else np.searchsorted(own.queries, alike).tolist()
        askers, advice = [group[place] for place in alike], {}
        if isinstance(queries, Sparse) and not all(asked.command.states_metric for asked in askers):
            unshared = np.split(share_no_term(rows, queries, own.queries, own.positions), starts[1:])
            advice = {
                asked: [advice_on(search.name)]
                for asked, flags in zip(askers, unshared, strict=True)
                if flags.any() and not asked.command.states_metric
            }
        _share_out(with_warnings(taken, warnings), starts, askers, advice)


def _queries(search: ColumnSearch, group: list[_PendingQuery]) -> tuple[Vectors | Lookup, Vectors]:
    """The column's rows, and the group's queries in one batch."""
    if (usual := search.with_values([asked.values or b"" for asked in group])) is not None:
        return usual
    parts: list[Any] = []
    for asked in group:
        rows, part = _query_of(search, asked.command, asked.values)
        parts.append(part.reshape((part.width,)) if isinstance(part, Dense) else part)
    if len({(part.width, part.dtype) for part in parts}) > 1:
        raise InvalidValueError("the queries differ in width, and must be searched apart")
    return rows, parts[0] if len(parts) == 1 else type(parts[0]).concat(parts)


def _query_of(
    search: ColumnSearch, command: Command, values: bytes | None
) -> tuple[Vectors | Lookup, Vectors]:
    rows, (query, is_batch) = search.with_queries(
        command.query if values is None else np.frombuffer(values, FLOAT64)
    )
    if is_batch:
        raise InvalidValueError("a ticket takes one query, and this is several or none; use do_exchange")
    return rows, query


def _among(found: Matches, places: list[int], k: int | None) -> Matches:
    chosen = np.isin(found.queries, places) & (True if k is None else found.ranks < k)
    return Matches(*(column[chosen] for column in found))


def _share_out(
    taken: pa.Table, starts: list[int], askers: list[_PendingQuery], advice: dict[_PendingQuery, Any]
) -> None:
    """The rows of all these queries were taken at once. Give each its slice."""
    is_small = messages.is_small(taken)
    for asked, start, stop in zip(askers, starts, [*starts[1:], len(taken)], strict=True):
        own = with_warnings(taken.slice(start, stop - start), advice.get(asked, []))
        asked.outcome = (
            flight.RecordBatchStream(own) if is_small else messages.table_stream(own, asked.command.fragments)
        )


def _grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
