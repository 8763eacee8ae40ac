"""The commands that come through `do_action`, and the JSON that answers each."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any

import arrowgpu
from arrowgpu.flight.protocol import commands, limits
from arrowgpu.flight.protocol.commands import Command
from arrowgpu.flight.server import exchanges
from arrowgpu.flight.server.coalescing import Batcher
from arrowgpu.flight.tables import memory
from arrowgpu.flight.tables.catalog import Catalog
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.tokens import Tokens

DESCRIPTIONS = {
    "health": "The server's version, device, memory, limits and counters",
    "tables": "The tables' names",
    "describe": "A table's size, vector columns and indexes",
    "delete": "Remove the rows of a table that pass a filter",
    "drop": "Remove a table",
    "build_index": "Index a vector column",
    "drop_index": "Remove a column's index",
}
_KINDS = {Dense: "tensor", Sparse: "sparse", Tokens: "tokens"}
_COUNTERS = (
    "puts",
    "deletes",
    "gets",
    "searches",
    "joins",
    "evals",
    "errors",
    "internal_errors",
    "refused_tokens",
)


class Counters:
    def __init__(self) -> None:
        self._counts, self._lock = Counter(dict.fromkeys(_COUNTERS, 0)), threading.Lock()
        self.open_streams = 0

    def count(self, name: str) -> None:
        with self._lock:
            self._counts[name] += 1

    @contextmanager
    def streaming(self) -> Iterator[None]:
        """Counts a put or an exchange for as long as it lasts."""
        with self._lock:
            self.open_streams += 1
        try:
            yield
        finally:
            with self._lock:
                self.open_streams -= 1

    def read(self) -> dict[str, int]:
        with self._lock:
            return dict(self._counts)


class Actions:
    def __init__(self, catalog: Catalog, batcher: Batcher, counters: Counters) -> None:
        self._catalog, self._batcher, self._counters = catalog, batcher, counters
        self._started = time.monotonic()

    def run(self, command: Command) -> dict[str, Any]:
        action: Callable[[Command], dict[str, Any]] = getattr(self, f"_{command.name}")
        return action(command)

    def _health(self, _: Command) -> dict[str, Any]:
        catalog, batcher, counters = self._catalog, self._batcher, self._counters.read()
        tables = catalog.tables().values()
        counters["searches"] += batcher.queries
        return {
            "status": "ok",
            "version": arrowgpu.__version__,
            "protocol": commands.VERSION,
            "device": catalog.device,
            "uptime_seconds": round(time.monotonic() - self._started, 3),
            "open_streams": self._counters.open_streams,
            "tables": len(tables),
            "rows": sum(table.live_rows for table in tables),
            "memory": {"table_bytes": sum(table.nbytes for table in tables), **memory.in_use(catalog.device)},
            "limits": {
                **asdict(catalog.limits),
                "command_bytes": limits.COMMAND_BYTES,
                "filter_terms": limits.FILTER_TERMS,
                "excluded_values": limits.EXCLUDED_VALUES,
            },
            "counters": {**counters, "single_queries": batcher.queries, "single_query_scans": batcher.scans},
        }

    def _tables(self, _: Command) -> dict[str, Any]:
        return {"tables": sorted(self._catalog.tables())}

    def _describe(self, command: Command) -> dict[str, Any]:
        table, vectors = self._catalog[command.table], {}
        rows: Any
        for at, name in enumerate(table.names()):
            rows, index = table.form(at), table.indexes.get(at)
            if rows is None and index is not None:
                rows = table.tokens(at)[0]
            if rows is not None:
                vectors[name] = {
                    "kind": _KINDS[type(rows)],
                    "dtype": rows.dtype.name,
                    "shape": list(rows.cell_shape),
                    "index": None
                    if index is None
                    else {"kind": index.kind, "metric": index.metric, "effort": index.effort},
                }
        return {"rows": table.live_rows, "nbytes": table.nbytes, "vectors": vectors}

    def _delete(self, command: Command) -> dict[str, Any]:
        removed = self._catalog.delete(command.table, command.where)
        self._counters.count("deletes")
        return {"removed": removed}

    def _drop(self, command: Command) -> dict[str, Any]:
        self._catalog.drop(command.table)
        return {}

    def _build_index(self, command: Command) -> dict[str, Any]:
        self._catalog.set_index(command.table, command.on, partial(exchanges.build_index, command))
        return {}

    def _drop_index(self, command: Command) -> dict[str, Any]:
        self._catalog.set_index(command.table, command.on, None)
        return {}
