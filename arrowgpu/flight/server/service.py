"""The Flight calls, each turned into a command and answered from the catalog."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import flight

from arrowgpu import options
from arrowgpu.backends.placement import work_device
from arrowgpu.errors import InvalidValueError, collecting_warnings
from arrowgpu.flight.protocol import access, commands, errors, limits, messages
from arrowgpu.flight.protocol.commands import NO_QUERY, Command
from arrowgpu.flight.protocol.limits import Limits
from arrowgpu.flight.protocol.warnings import warnings_as_json
from arrowgpu.flight.server import exchanges, incoming_streams
from arrowgpu.flight.server.actions import DESCRIPTIONS, Actions, Counters
from arrowgpu.flight.server.coalescing import Batcher, search_alone
from arrowgpu.flight.server.search import ColumnSearch
from arrowgpu.flight.tables.bounded import Bounded
from arrowgpu.flight.tables.catalog import Catalog
from arrowgpu.flight.tables.store import Store
from arrowgpu.flight.tables.table import Table
from arrowgpu.frames.columns import selected_columns
from arrowgpu.frames.range_labels import with_named_range
from arrowgpu.io.paths import FileError
from arrowgpu.ops.parsing import parse

_NO_ROWS = np.empty(0, np.int64)
_COUNTED_AS = {"search": "searches", "hybrid_search": "searches", "join": "joins", "eval": "evals"}


def _call(method: Callable[..., Any]) -> Callable[..., Any]:
    """pyarrow would send the traceback of any error but its own."""

    @wraps(method)
    def guarded(self: "Server", *arguments: Any) -> Any:
        try:
            return method(self, *arguments)
        except Exception as error:
            ours = errors.as_ours(error)
        self._counters.count("internal_errors" if isinstance(ours, errors.ServerError) else "errors")
        raise flight.FlightServerError(*errors.told(ours))

    return guarded


class Server(flight.FlightServerBase):
    """Listens from the moment that it is made. `prepare` may fill the catalog before that."""

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        data: Path | None = None,
        token: str | None = None,
        certificate: tuple[bytes, bytes] | None = None,
        bounds: Limits | None = None,
        prepare: Callable[[Catalog], None] | None = None,
    ) -> None:
        host = access.listening_host(host, token is not None)
        self._device, self._counters, self._workers = work_device("cpu"), Counters(), exchanges.Workers()
        self._store = None if data is None else Store(data)
        self._batcher: Batcher | None = None
        scheme = "grpc" if certificate is None else "grpc+tls"
        checks = {} if token is None else {"token": access.TokenCheck(token, self._count_refusal)}
        try:
            with self._options():
                self._catalog = Catalog(self._device, bounds or Limits(), self._store)
                if prepare is not None:
                    prepare(self._catalog)
            self._batcher = batcher = Batcher(self._catalog, self._options)
            self._search_one, self._actions = batcher.search, Actions(self._catalog, batcher, self._counters)
            self._listen(f"{scheme}://{host}:{port}", certificate, checks)
        except BaseException:
            self._release()
            raise
        self.address = f"{scheme}://{host}:{self.port}"

    def close(self) -> None:
        """Take no more calls, and wait for those in flight."""
        if self._batcher is not None:
            self.shutdown()
            self._release()

    @_call
    def do_get(self, context: Any, ticket: flight.Ticket) -> flight.FlightDataStream:
        content = ticket.ticket
        limits.check_command(len(content))
        text, is_binary, values = content.partition(b"\0")
        command = commands.parse(text, ("search", "get"))
        if command.name == "get":
            return self._get(command)
        if bool(is_binary) == (command.query is not NO_QUERY) or len(values) % 8:
            raise InvalidValueError(
                'a search\'s ticket needs one query: the field "query", or a zero byte and float64 values'
            )
        answer = self._search_alone if command.scan_key is None else self._search_one
        return answer(command, values if is_binary else None)

    @_call
    def do_put(self, context: Any, descriptor: flight.FlightDescriptor, reader: Any, writer: Any) -> None:
        command = _command_in(descriptor, ("put",))
        check_size = self._catalog.size_check(command.table, command.mode == "append")
        check_size(command.nbytes)
        with self._counters.streaming(), self._options(), collecting_warnings() as warnings:
            batches = incoming_streams.until_committed(reader, check_size)
            rows = self._catalog.put(command.table, batches, command.mode, command.rows, command.key)
        self._counters.count("puts")
        writer.write(json.dumps({"rows": rows, **warnings_as_json(warnings)}).encode())

    @_call
    def do_exchange(
        self, context: Any, descriptor: flight.FlightDescriptor, reader: Any, writer: Any
    ) -> None:
        command = _command_in(descriptor, tuple(_COUNTED_AS))
        self._check_before_any_batch(command)
        sender = messages.Sender(writer, command.fragments)
        with self._counters.streaming():
            for pieces in incoming_streams.batches(reader, self._catalog.limits):
                with self._options(), collecting_warnings() as warnings:
                    result = self._answer(command, pieces)
                self._counters.count(_COUNTED_AS[command.name])
                sender.send(messages.batches_of(result), warnings_as_json(warnings))
                del result

    @_call
    def do_action(self, context: Any, action: flight.Action) -> list[bytes]:
        if action.type not in DESCRIPTIONS:
            raise InvalidValueError(
                f"unknown action {action.type!r:.60}; use one of {', '.join(DESCRIPTIONS)}"
            )
        limits.check_command(action.body.size)
        command = commands.parse(action.body.to_pybytes() or commands.encode(action.type), (action.type,))
        with self._options(), collecting_warnings() as warnings:
            answer = self._actions.run(command)
        return [json.dumps(answer | warnings_as_json(warnings)).encode()]

    @_call
    def list_actions(self, context: Any) -> list[tuple[str, str]]:
        return list(DESCRIPTIONS.items())

    @_call
    def list_flights(self, context: Any, criteria: bytes) -> list[flight.FlightInfo]:
        return [_info(name, table) for name, table in sorted(self._catalog.tables().items())]

    @_call
    def get_flight_info(self, context: Any, descriptor: flight.FlightDescriptor) -> flight.FlightInfo:
        name = _table_in(descriptor)
        return _info(name, self._catalog[name])

    @_call
    def get_schema(self, context: Any, descriptor: flight.FlightDescriptor) -> flight.SchemaResult:
        return flight.SchemaResult(self._catalog[_table_in(descriptor)].data.schema)

    def _get(self, command: Command) -> flight.FlightDataStream:
        table = self._catalog[command.table]
        kept = None if command.columns is None else selected_columns(table, command.columns, "columns")
        with self._options():
            data = table.selected(kept, command.where)
        if kept is not None:
            data = data.replace_schema_metadata(table.take(_NO_ROWS, kept, {}).schema.metadata)
        self._counters.count("gets")
        return messages.table_stream(data, command.fragments)

    def _search_alone(self, command: Command, values: bytes | None) -> flight.FlightDataStream:
        if command.exclude:
            raise InvalidValueError(
                "exclude names columns of a batch, and a ticket has none; use do_exchange"
            )
        table = self._catalog[command.table]
        with self._options():
            search = ColumnSearch(table, command, table.allowed(command.where, command.filter_key))
            answer = self._workers.begin(search_alone, search, values).result()
        self._counters.count("searches")
        return answer

    def _check_before_any_batch(self, command: Command) -> None:
        if command.query is not NO_QUERY:
            raise InvalidValueError('an exchange takes its queries as batches; leave out the field "query"')
        if command.name == "eval":
            parse(command.expression)
        else:
            self._catalog[command.table].limits.check_k(command.k)

    def _answer(self, command: Command, pieces: Iterator[pa.RecordBatch]) -> pa.Table:
        if command.name == "search":
            return exchanges.search(self._catalog[command.table], command, pieces, self._workers)
        batch = Bounded(with_named_range(pa.Table.from_batches(list(pieces))), self._catalog.limits)
        if command.name == "eval":
            return self._workers.begin(exchanges.evaluate, command, batch).result()
        table = self._catalog[command.table]
        answer = exchanges.join if command.name == "join" else exchanges.hybrid_search
        # The filter is not for the workers, which other calls wait for.
        allowed = table.allowed(command.where, command.filter_key)
        return self._workers.begin(answer, table, command, batch, allowed).result()

    def _options(self) -> AbstractContextManager[None]:
        return options.option_context(device=self._device, progress=False)

    def _count_refusal(self) -> None:
        self._counters.count("refused_tokens")

    def _listen(self, location: str, certificate: tuple[bytes, bytes] | None, checks: dict[str, Any]) -> None:
        try:
            super().__init__(location, tls_certificates=certificate and [certificate], middleware=checks)
        except pa.ArrowException:
            hint = "" if certificate is None else ", and that the certificate and its key are a pair, in PEM"
            raise FileError(
                f"cannot listen on {location}; check that the address is this machine's and the port is free "
                f"(--port 0 picks one){hint}"
            ) from None

    def _release(self) -> None:
        self._workers.close()
        if self._batcher is not None:
            self._batcher.close()
            self._catalog.close()
            self._batcher = None
        if self._store is not None:
            self._store.close()


def _command_in(descriptor: flight.FlightDescriptor, expected: tuple[str, ...]) -> Command:
    return commands.parse(descriptor.command or b"", expected)


def _table_in(descriptor: flight.FlightDescriptor) -> str:
    """The name in a path of one part, or in a `get` command."""
    path = descriptor.path
    if path is not None and len(path) == 1:
        return commands.table_name(path[0].decode(errors="surrogateescape"))
    return _command_in(descriptor, ("get",)).table


def _info(name: str, table: Table) -> flight.FlightInfo:
    descriptor = flight.FlightDescriptor.for_path(name)
    endpoint = flight.FlightEndpoint(commands.encode("get", table=name), [])
    return flight.FlightInfo(table.data.schema, descriptor, [endpoint], table.live_rows, table.nbytes)
