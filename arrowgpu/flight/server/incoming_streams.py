"""Where a put ends, and where each batch of an exchange does."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from arrowgpu.errors import InvalidValueError
from arrowgpu.flight.protocol import messages
from arrowgpu.flight.protocol.limits import Limits
from arrowgpu.flight.tables import validation


def until_committed(reader: Any, check_size: Callable[[int], None]) -> Iterator[pa.RecordBatch]:
    """The batches of a put. A client that hung up looks like one that finished, hence the mark."""
    any_came = False
    for batch, note in messages.received(reader, check_size):
        if batch is not None:
            any_came = True
            yield batch
        if note is not None and note.get("commit") is True:
            if not any_came:
                yield messages.empty_batch(validation.check_schema(reader.schema))
            return
    raise InvalidValueError(
        'the put ended without the app_metadata {"commit": true}, so the table is as it was; send that last'
    )


def batches(reader: Any, limits: Limits) -> Iterator[Iterator[pa.RecordBatch]]:
    """The checked pieces of each batch of an exchange. Read one batch's to their end before the next's."""
    received = messages.received(reader, limits.check_batch)
    for first in received:
        if first[0] is not None:
            yield _pieces(chain([first], received), first[0].schema, limits)


def _pieces(received: Iterator[Any], schema: pa.Schema, limits: Limits) -> Iterator[pa.RecordBatch]:
    validation.check_schema(schema)
    nbytes = 0
    for batch, note in received:
        if batch is not None:
            if not batch.schema.equals(schema):
                raise InvalidValueError("the pieces of a batch differ in their columns; send it again")
            nbytes += validation.size_of(batch)
            limits.check_batch(nbytes)
            yield batch
        if note is not None:
            return
    raise messages.cut_short()
