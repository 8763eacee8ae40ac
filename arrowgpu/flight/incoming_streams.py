"""Where a put ends, and where each batch of an exchange does."""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from arrowgpu.errors import InvalidValueError
from arrowgpu.flight import incoming, messages
from arrowgpu.flight.limits import Limits
from arrowgpu.flight.tables import Bounded


def until_committed(reader: Any, check_size: Callable[[int], None]) -> Iterator[pa.RecordBatch]:
    """The batches of a put. A client that hung up looks like one that finished, hence the mark."""
    any_came = False
    for batch, note in messages.received(reader, check_size):
        if batch is not None:
            any_came = True
            yield batch
        if note is not None and note.get("commit") is True:
            if not any_came:
                raise InvalidValueError("a put needs one batch or more, even if it has no rows")
            return
    raise InvalidValueError(
        'the put ended without the app_metadata {"commit": true}, so the table is as it was; send that last'
    )


def whole_batches(reader: Any, limits: Limits) -> Iterator[Bounded]:
    """Each batch of an exchange, checked, once all its pieces are here."""
    pieces: list[pa.RecordBatch] = []
    nbytes = 0
    for piece, note in messages.received(reader, limits.check_batch):
        if piece is not None:
            if not pieces:
                incoming.check_schema(piece.schema)
            elif not piece.schema.equals(pieces[0].schema):
                raise InvalidValueError("the pieces of a batch differ in their columns; send it again")
            nbytes += incoming.size_of(piece)
            limits.check_batch(nbytes)
            pieces.append(piece)
        if note is not None and pieces:
            yield Bounded(pa.Table.from_batches(pieces), limits)
            pieces, nbytes = [], 0
    if pieces:
        raise messages.cut_short()
