"""Batches of any size as messages under 4 MiB, and back. See docs/internals/flight-protocol.md.

A unit is what one side means as one batch or table. It travels as pieces, which are slices of its rows, or,
where no slice would be small enough, as fragments of an Arrow IPC stream in the messages' metadata.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import pyarrow as pa
from pyarrow import flight

from arrowgpu.errors import InvalidValueError
from arrowgpu.flight.protocol.errors import first_line

MESSAGE_BYTES = 4 << 20
PIECE_BYTES = MESSAGE_BYTES - (32 << 10)
# The first message of a put holds the command too.
SCHEMA_BYTES = 2 << 20

_MORE, _FRAGMENT = b"+", b"#"
_NO_COLUMNS = pa.schema([])
_ANY_LENGTH = pa.ipc.IpcWriteOptions(allow_64bit=True)

Unit = list[pa.RecordBatch]
"""The batches, one at least, of one frame."""


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


def batches_of(table: pa.Table) -> Unit:
    """One at least, and none without rows unless it is the only one."""
    batches = table.to_batches()
    return [batch for batch in batches if len(batch)] or batches[:1] or [empty_batch(table.schema)]


def as_one(batches: Unit) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]
    # `concat_batches` came with pyarrow 19.
    joined = pa.concat_arrays([batch.to_struct_array() for batch in batches])
    return pa.RecordBatch.from_struct_array(joined).replace_schema_metadata(batches[0].schema.metadata)


def own_bytes(rows: pa.RecordBatch | pa.Array) -> int:
    """Without dictionaries, which other rows may share."""
    return rows.nbytes - rows.slice(0, 0).nbytes


def is_small(table: pa.Table) -> bool:
    """Whether any slice of a table with one chunk a column surely fits a message."""
    return table.get_total_buffer_size() + table.schema.serialize().size <= SCHEMA_BYTES


def opening_schema(schema: pa.Schema) -> pa.Schema:
    """The schema with which to open a stream whose reader takes fragments."""
    return schema if schema.serialize().size <= SCHEMA_BYTES else _NO_COLUMNS


class Sender:
    """Writes units to a put or an exchange. `schema` is the stream's, if it has one already."""

    def __init__(self, writer: Any, fragments: bool, schema: pa.Schema | None = None) -> None:
        self._writer, self._fragments, self._schema = writer, fragments, schema

    def send(self, batches: Unit, note: dict[str, Any] | None = None) -> None:
        writer, schema, ending = self._writer, batches[0].schema, json.dumps(note or {}).encode()
        if self._schema is None:
            self._schema = opening_schema(schema) if self._fragments else schema
            writer.begin(self._schema)
        pieces = _pieces(batches, self._fragments) if schema.equals(self._schema) else None
        if pieces is not None:
            for piece in pieces[:-1]:
                writer.write_with_metadata(piece, _MORE)
            writer.write_with_metadata(pieces[-1], ending)
        elif self._fragments:
            for fragment in _fragments(batches):
                writer.write_metadata(fragment)
            writer.write_metadata(ending)
        else:
            raise InvalidValueError(
                "this batch's result has other columns or types than the earlier ones; start a new exchange"
            )


def table_stream(table: pa.Table, fragments: bool) -> flight.FlightDataStream:
    """`table` as the answer to a ticket."""
    # Older versions of Flight send a stream's first dictionaries only.
    batches = batches_of(table.unify_dictionaries())
    fits = not fragments or opening_schema(table.schema) is not _NO_COLUMNS
    pieces = _pieces(batches, fragments) if fits else None
    if pieces is not None:
        return flight.RecordBatchStream(pa.Table.from_batches(pieces))
    carrier, parts = empty_batch(_NO_COLUMNS), _fragments(batches)
    return flight.GeneratorStream(_NO_COLUMNS, ((carrier, part) for part in chain(parts, [b"{}"])))


def received(
    reader: Any, check_size: Callable[[int], None] = lambda nbytes: None
) -> Iterator[tuple[pa.RecordBatch | None, dict[str, Any] | None]]:
    """Each batch of a stream, with the note that ends its unit if it is the last. A note may come alone.

    `check_size` hears how many bytes of fragments are waiting for their end.
    """
    waiting = None
    for batch, metadata in _chunks(reader):
        content = b"" if metadata is None else metadata.to_pybytes()
        if content.startswith(_FRAGMENT):
            waiting = pa.BufferOutputStream() if waiting is None else waiting
            check_size(waiting.tell() + len(content))
            waiting.write(memoryview(content)[1:])
            continue
        note = None if content == _MORE else _note(content)
        if waiting is not None:
            *earlier, batch = _unpacked(waiting.getvalue())
            yield from ((part, None) for part in earlier)
            waiting = None
        yield batch, note
    if waiting is not None:
        raise cut_short()


def cut_short() -> InvalidValueError:
    return InvalidValueError("the stream ended in the middle of a batch; send it again")


def _chunks(reader: Any) -> Iterable[Any]:
    try:
        yield from reader
    except (OSError, pa.ArrowInvalid) as error:
        raise InvalidValueError(f"the stream cannot be read ({first_line(error)}); send it again") from None


def _note(content: bytes) -> dict[str, Any]:
    if content in (b"", b"{}"):
        return {}
    try:
        note = json.loads(content) if len(content) < SCHEMA_BYTES else None
    except (ValueError, RecursionError):
        note = None
    if not isinstance(note, dict):
        raise InvalidValueError(
            f"expected a message's app_metadata to be empty, '+' or a JSON object, and found {content[:40]!r}"
        )
    return note


def _pieces(batches: Unit, all_must_fit: bool) -> list[pa.RecordBatch] | None:
    """None if all must fit a message and one cannot: a row, or a dictionary, is too large."""
    pieces, pending = [], batches[::-1]
    # A slice of no rows still has its dictionaries, which travel whole.
    if all_must_fit and any(batch.slice(0, 0).nbytes > PIECE_BYTES for batch in batches):
        return None
    while pending:
        batch = pending.pop()
        size = _message_size(batch)
        if size > PIECE_BYTES and len(batch) > 1:
            step = max(1, len(batch) * (PIECE_BYTES - 4096) // size)
            pending += [batch.slice(start, step) for start in reversed(range(0, len(batch), step))]
        elif size > PIECE_BYTES and all_must_fit:
            return None
        else:
            pieces.append(batch)
    return pieces


def _message_size(batch: pa.RecordBatch) -> int:
    try:
        return pa.ipc.get_record_batch_size(batch)
    except pa.ArrowCapacityError:
        # It has over 2**31 values.
        return max(batch.nbytes, 1 << 31)


def _fragments(batches: Unit) -> Iterator[bytes]:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batches[0].schema, options=_ANY_LENGTH) as writer:
        for batch in batches:
            writer.write_batch(batch)
    packed = memoryview(sink.getvalue())
    return (_FRAGMENT + packed[start : start + PIECE_BYTES] for start in range(0, len(packed), PIECE_BYTES))


def _unpacked(packed: pa.Buffer) -> list[pa.RecordBatch]:
    try:
        reader = pa.ipc.open_stream(packed)
        return list(reader) or [empty_batch(reader.schema)]
    except (OSError, pa.ArrowException) as error:
        raise InvalidValueError(
            f"the fragments are not an Arrow IPC stream ({first_line(error)}); send them again"
        ) from None
