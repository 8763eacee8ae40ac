"""Single queries from many clients, answered by as few scans as possible.

One thread scans. Whatever arrives during a scan goes into the next, so a lone query waits for nothing.
"""

import threading
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from queue import SimpleQueue
from typing import Any

import numpy as np
from pyarrow import flight

from arrowgpu.accessor.searching import with_queries
from arrowgpu.backends.protocol import Matches
from arrowgpu.errors import ArrowGpuError, InvalidValueError, about, collecting_warnings
from arrowgpu.flight import answers, failures, messages
from arrowgpu.flight.catalog import Catalog
from arrowgpu.flight.commands import Command
from arrowgpu.flight.tables import Table
from arrowgpu.frames.adapter import Vectors
from arrowgpu.frames.columns import vector_column
from arrowgpu.search.matches import DEFAULT_K
from arrowgpu.vectors.dense import Dense

_FLOAT64 = np.dtype("<f8")


class _Asked:
    __slots__ = ("command", "done", "outcome", "values")

    def __init__(self, command: Command, values: bytes | None) -> None:
        self.command, self.values = command, values
        self.outcome: flight.FlightDataStream | ArrowGpuError | None = None
        self.done = threading.Lock()
        self.done.acquire()


class Batcher:
    def __init__(self, catalog: Catalog, options: Callable[[], AbstractContextManager[Any]]) -> None:
        self.queries = self.scans = 0
        self._catalog, self._options = catalog, options
        self._waiting: SimpleQueue[_Asked | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="arrowgpu scans", daemon=True)
        self._thread.start()

    def search(self, command: Command, values: bytes | None) -> flight.FlightDataStream:
        """The hits of the command's query, or of the one whose float64 `values` are given."""
        asked = _Asked(command, values)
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
        waiting, groups = self._waiting, dict[Hashable, list[_Asked]]()
        arrived = [waiting.get()]
        arrived += [waiting.get() for _ in range(waiting.qsize())]
        for asked in filter(None, arrived):
            groups.setdefault(asked.command.scan_key, []).append(asked)
        for group in groups.values():
            self.queries += len(group)
            self._answer(group)
            for asked in group:
                asked.done.release()
        return None not in arrived

    def _answer(self, group: list[_Asked]) -> None:
        """If the group fails, its halves are tried, so that a bad query fails only itself."""
        try:
            self._scan(self._catalog[group[0].command.table], group)
            return
        except Exception as error:
            if len(group) == 1:
                ours = failures.as_ours(error)
                # A new error, without the frames that hold the table.
                group[0].outcome = type(ours)(str(ours))
                return
        self._answer(group[: len(group) // 2])
        self._answer(group[len(group) // 2 :])

    def _scan(self, table: Table, group: list[_Asked]) -> None:
        command = group[0].command
        at, wanted = vector_column(table, command.on), {}
        for own in {asked.command for asked in group}:
            wanted[own] = answers.hits_wanted(own, DEFAULT_K), answers.columns_kept(table, own, ["_distance"])
            answers.check_hits(table, 1, *wanted[own])
        if len(wanted) > 1 and _depends_on_k(table, at, command):
            for k in {k for k, _ in wanted.values()} - {wanted[command][0]}:
                self._scan(table, [asked for asked in group if wanted[asked.command][0] == k])
            group = [asked for asked in group if wanted[asked.command][0] == wanted[command][0]]
        with about(table.describe(at)):
            rows, queries = _queries(table, at, group)
        largest = max(wanted[asked.command][0] or 0 for asked in group) or None
        with collecting_warnings() as warnings:
            hits = answers.find_hits(table, at, command, rows, queries, largest, numbered=len(group) > 1)
        self.scans += 1
        if len(wanted) == 1:
            _share_out(table, hits, wanted[command][1], group, range(len(group)), warnings)
            return
        places: dict[Hashable, list[int]] = {}
        for place, asked in enumerate(group):
            places.setdefault((wanted[asked.command][0], *wanted[asked.command][1]), []).append(place)
        for (k, *columns), alike in places.items():
            own_hits = hits if len(group) == 1 else _among(hits, alike, k)
            _share_out(table, own_hits, columns, group, alike, warnings)


def _depends_on_k(table: Table, at: int, command: Command) -> bool:
    """An approximate index looks further for a larger k, so its first hits may differ."""
    return answers.index_for(table, at, command) is not None


def _queries(table: Table, at: int, group: list[_Asked]) -> tuple[Vectors, Vectors]:
    """The column's rows, and the group's queries in one batch."""
    held = table.columns[at].vectors
    if held is not None and isinstance(rows := held.rows, Dense):
        size, given = rows.width * _FLOAT64.itemsize, [asked.values for asked in group]
        if all(values is not None and len(values) == size for values in given):
            return rows, Dense(
                np.frombuffer(b"".join(given), _FLOAT64).reshape(len(group), -1), borrowed=True
            )
    parts = []
    for asked in group:
        query = asked.command.query if asked.values is None else np.frombuffer(asked.values, _FLOAT64)
        rows, (part, is_batch) = with_queries(table, at, query)
        if is_batch:
            raise InvalidValueError("a ticket takes one query, and this is several or none; use do_exchange")
        parts.append(part.reshape((part.width,)) if isinstance(part, Dense) else part)
    if len({(part.width, part.dtype) for part in parts}) > 1:
        raise InvalidValueError("the queries differ in width, and must be searched apart")
    return rows, parts[0] if len(parts) == 1 else type(parts[0]).concat(parts)


def _among(hits: Matches, places: list[int], k: int | None) -> Matches:
    chosen = np.isin(hits.queries, places) & (True if k is None else hits.ranks < k)
    return Matches(*(column[chosen] for column in hits))


def _share_out(
    table: Table, hits: Matches, columns: list[int], group: list[_Asked], places: Any, warnings: list[str]
) -> None:
    """Take the rows of all these queries at once, and give each its slice."""
    found = messages.with_warnings(
        table.take(hits.positions, columns, {"_distance": hits.distances}), warnings
    )
    is_small = messages.is_small(found)
    starts = [0] if len(group) == 1 else np.searchsorted(hits.queries, places).tolist()
    for place, start, stop in zip(places, starts, [*starts[1:], len(found)], strict=True):
        asked, own = group[place], found.slice(start, stop - start)
        asked.outcome = (
            flight.RecordBatchStream(own) if is_small else messages.table_stream(own, asked.command.fragments)
        )
