"""A client's side of the protocol: calls, their messages, and the server's errors and warnings."""

import json
import os
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import flight

from arrowgpu.errors import ArrowGpuError, InvalidTypeError, InvalidValueError
from arrowgpu.flight.protocol import access, commands, errors, messages, warnings
from arrowgpu.flight.protocol.messages import Unit
from arrowgpu.io.paths import about_file, local_path

_SCHEMES = "grpc", "grpc+tcp", "grpc+tls"
_FAILURES = flight.FlightError, pa.ArrowException, OSError
_COMMIT = b'{"commit": true}'


class Connection:
    def __init__(self, uri: Any, token: Any, certificate: Any, timeout: Any) -> None:
        # The line that the server prints may come with its end.
        uri = uri.strip() if isinstance(uri, str) else uri
        host = _checked_host(uri)
        if timeout is not None and (not isinstance(timeout, int | float) or not 0 < timeout < 1e9):
            raise InvalidValueError(f"timeout must be a positive number of seconds or None, not {timeout!r}")
        if certificate is not None and not uri.startswith("grpc+tls:"):
            raise InvalidValueError(
                f"tls_cert is given and {uri} is not encrypted; start it with grpc+tls://"
            )
        headers = (
            [] if token is None else [(b"authorization", b"Bearer " + access.checked_token(token).encode())]
        )
        self.address = uri
        self._options = flight.FlightCallOptions(timeout=timeout, headers=headers)
        self._stream_options = flight.FlightCallOptions(headers=headers)
        settings = [(f"grpc.max_{way}_message_length", messages.MESSAGE_BYTES) for way in ("send", "receive")]
        settings += [("grpc.enable_http_proxy", 0)] if access.is_loopback(host) else []
        roots = None if certificate is None else _pem(certificate)
        self._translated = _Translated(uri)
        self._connect = partial(flight.FlightClient, uri, tls_root_certs=roots, generic_options=settings)
        with self._translated:
            self._flight = self._connect()
        self._streams: set[Any] = set()
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            self._flight = None
            for reader in self._streams:
                reader.cancel()

    def act(self, name: str, **fields: Any) -> dict[str, Any]:
        client, action = self._open(), flight.Action(name, commands.encode(name, **fields))
        with self._translated:
            (result,) = client.do_action(action, self._options)
        return warnings.heard_in_json(json.loads(result.body.to_pybytes()))

    def get(self, ticket: bytes) -> pa.Table:
        client = self._open()
        with self._translated:
            reader = client.do_get(flight.Ticket(ticket), self._options)
            batches = [batch for batch, _ in messages.received(reader)]
            table = pa.Table.from_batches(batches or [messages.empty_batch(reader.schema)])
        return warnings.heard_in_table(table)

    def put(self, command: bytes, first: Unit, later: Iterable[Unit]) -> dict[str, Any]:
        client, schema = self._open(), messages.opening_schema(first[0].schema)
        with self._translated:
            writer, replies = client.do_put(
                flight.FlightDescriptor.for_command(command), schema, self._options
            )
        try:
            sender = messages.Sender(writer, fragments=True, schema=schema)
            self._send(sender, writer, first)
            for unit in later:
                self._send(sender, writer, unit)
            with self._translated:
                with suppress(*_FAILURES):
                    # If the server has refused already, closing says why.
                    writer.write_metadata(_COMMIT)
                    writer.done_writing()
                reply = replies.read()
                writer.close()
        finally:
            # Without the commit, this makes the server discard what it has.
            with suppress(*_FAILURES):
                writer.close()
        if reply is None:
            raise errors.ServerError(f"{self.address} did not acknowledge the put; check what it holds")
        return warnings.heard_in_json(json.loads(reply.to_pybytes()))

    def exchange(self, command: bytes, units: Iterable[Unit], is_stream: bool) -> Generator[Unit, None, None]:
        """The answer to each unit. One is sent only when its answer is wanted, so neither side can clog."""
        client, options = self._open(), self._stream_options if is_stream else self._options
        with self._translated:
            writer, reader = client.do_exchange(flight.FlightDescriptor.for_command(command), options)
        with self._lock:
            self._streams.add(reader)
        try:
            sender, replies = messages.Sender(writer, fragments=True), messages.received(reader)
            for unit in units:
                self._open()
                self._send(sender, writer, unit)
                if not is_stream:
                    # The server can then end the call with its answer, which spares a round trip.
                    with suppress(*_FAILURES):
                        writer.done_writing()
                yield self._next_unit(replies, writer)
            with self._translated:
                writer.close()
        finally:
            with self._lock:
                self._streams.discard(reader)
            reader.cancel()
            with suppress(*_FAILURES):
                writer.close()

    def _open(self) -> flight.FlightClient:
        if self._translated.was_unreachable:
            # gRPC would fail calls for up to two minutes before it tried a restarted server again.
            with self._lock, self._translated:
                self._translated.was_unreachable = False
                self._flight = None if self._flight is None else self._connect()
        client = self._flight
        if client is None:
            raise InvalidValueError(f"the client of {self.address} is closed; call ag.connect again")
        return client

    def _send(self, sender: messages.Sender, writer: Any, unit: Unit) -> None:
        with self._translated:
            try:
                sender.send(unit)
            except _FAILURES:
                # The write knows only that the call has ended. Closing says why.
                writer.close()
                raise

    def _next_unit(self, replies: Iterator[Any], writer: Any) -> Unit:
        pieces = []
        with self._translated:
            for piece, note in replies:
                pieces.append(piece)
                if note is not None:
                    break
            else:
                writer.close()
                raise errors.UnreachableError(f"{self.address} ended the stream early; start it again")
        warnings.heard_in_json(note)
        return pieces


class _Translated:
    """A context in which Flight's errors become ours. The user's own code must stay outside it."""

    def __init__(self, address: str) -> None:
        self._address, self.was_unreachable = address, False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, _FAILURES) and not isinstance(error, ArrowGpuError):
            ours = errors.from_flight(error, self._address)
            if isinstance(ours, errors.UnreachableError):
                self.was_unreachable = True
            raise ours from None


def _checked_host(uri: Any) -> str:
    if not isinstance(uri, str):
        raise InvalidTypeError(
            f"expected an address such as 'grpc://127.0.0.1:8815', not a {type(uri).__name__}"
        )
    if "@" in uri or "?" in uri:
        raise InvalidValueError("an address takes no user, password or query; pass the secret as token=")
    with suppress(ValueError):
        parts = urlsplit(uri)
        # urlsplit passes over white space, where Flight does not.
        is_bare = parts.path in ("", "/") and len(uri.split()) == 1
        if parts.scheme in _SCHEMES and parts.hostname and parts.port and is_bare:
            return parts.hostname
    raise InvalidValueError(
        f"expected an address such as 'grpc://HOST:PORT' or 'grpc+tls://HOST:PORT', and found {uri!r:.80}"
    )


def _pem(certificate: Any) -> bytes:
    """The text of a certificate, given as such or as the path of its file."""
    if isinstance(certificate, str | bytes) and b"-----BEGIN " in os.fsencode(certificate):
        return os.fsencode(certificate)
    path = local_path(certificate)
    with about_file(path):
        content = path.read_bytes()
        if b"-----BEGIN CERTIFICATE" not in content:
            raise InvalidValueError("it holds no certificate in PEM form; give the server's --tls-cert file")
    return content
