"""The batches of one put, checked and moved to the device while later ones are still arriving."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa

from arrowgpu.errors import Advice, about, warn
from arrowgpu.flight.protocol.limits import Limits
from arrowgpu.flight.protocol.warnings import unwarned
from arrowgpu.flight.tables import validation
from arrowgpu.flight.tables.columns import ColumnBuilder
from arrowgpu.flight.tables.segment import Segment
from arrowgpu.frames import range_labels
from arrowgpu.frames.categories import with_wide_codes

_MOST_WAITING = 8
_UNNAMED_RANGE = (
    "the index is an unnamed range, so hits will not have its labels; to keep them, name it with "
    "rename_axis('id'). reset_index(drop=True) silences this"
)


class Arrived(NamedTuple):
    rows: Segment
    batches: list[pa.RecordBatch]


def gather(
    batches: Iterable[pa.RecordBatch],
    schema: pa.Schema | None,
    device: str,
    limits: Limits,
    check_size: Callable[[int], None],
    expected_rows: int = 0,
) -> Arrived:
    """`batches`, of which there is one at least, as a segment of `schema`, or else of the first one's."""
    return gather_as_they_are(
        labelled(batches, schema, check_size), schema, device, limits, check_size, expected_rows
    )


def gather_as_they_are(
    remaining: Iterator[pa.RecordBatch],
    schema: pa.Schema | None,
    device: str,
    limits: Limits,
    check_size: Callable[[int], None],
    expected_rows: int,
) -> Arrived:
    first = next(remaining)
    arrival = _Arrival(
        unwarned(first.schema) if schema is None else schema, device, limits, check_size, expected_rows
    )
    arrival.add(first)
    with ThreadPoolExecutor(1, "arrowgpu upload") as uploader:
        waiting: deque[Future[None]] = deque()
        for batch in remaining:
            waiting.append(uploader.submit(arrival.add, batch))
            while waiting and (waiting[0].done() or len(waiting) > _MOST_WAITING):
                waiting.popleft().result()
        while waiting:
            waiting.popleft().result()
    return arrival.finish()


def labelled(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema | None, check_size: Callable[[int], None]
) -> Iterator[pa.RecordBatch]:
    """`batches` with a column for labels noted as a range, if it is named or the table has such a column.

    Every batch notes the whole frame's range, so only their total shows whether the note is still true.
    """
    for noted, run in groupby(batches, lambda batch: range_labels.noted_range(batch.schema)):
        is_wanted = schema is not None and range_labels.UNNAMED in schema.names
        if noted is None or (noted.name is None and not is_wanted):
            if schema is None and noted is not None and noted.labels != range(len(noted.labels)):
                warn(Advice(_UNNAMED_RANGE))
            for batch in run:
                schema = batch.schema if schema is None else schema
                yield batch
            continue
        held, nbytes, start = [], 0, 0
        for batch in run:
            validation.check_schema(batch.schema)
            nbytes += validation.size_of(batch)
            check_size(nbytes)
            held.append(batch)
        is_true = sum(map(len, held)) == len(noted.labels)
        for batch in held:
            own = noted._replace(labels=noted.labels[start : start + len(batch)])
            start += len(batch)
            yield range_labels.with_labels(batch, own) if is_true else batch


class _Arrival:
    _schema: pa.Schema
    _checked: pa.Schema
    _batches: list[pa.RecordBatch]

    def __init__(
        self, schema: pa.Schema, device: str, limits: Limits, check_size: Callable[[int], None], rows: int
    ) -> None:
        self._device, self._limits, self._check_size, self._rows = device, limits, check_size, rows
        self._begin(validation.check_schema(schema))

    def add(self, batch: pa.RecordBatch) -> None:
        if not batch.schema.equals(self._checked):
            wider = validation.widened(self._schema, validation.check_schema(batch.schema))
            if not wider.equals(self._schema):
                self._retype(wider)
            self._checked = batch.schema
        try:
            self._keep(batch)
        except validation.NarrowCodesError as error:
            at, field = self._schema.get_field_index(error.name), self._schema.field(error.name)
            self._retype(self._schema.set(at, field.with_type(with_wide_codes(field.type))))
            self.add(batch)

    def finish(self) -> Arrived:
        columns = []
        for name, builder in zip(self._schema.names, self._builders, strict=True):
            with about(f"column {name!r}"):
                columns.append(builder.finish())
        return Arrived(
            Segment(self._schema, columns, self._nbytes, self._limits, self._device), self._batches
        )

    def _retype(self, schema: pa.Schema) -> None:
        earlier = self._batches
        self._begin(schema)
        for held in earlier:
            self._keep(held)

    def _begin(self, schema: pa.Schema) -> None:
        self._schema = self._checked = schema
        self._batches = []
        self._nbytes = 0
        self._builders = []
        for field in schema:
            with about(f"column {field.name!r}"):
                self._builders.append(ColumnBuilder(field, self._device, self._limits, self._rows))

    def _keep(self, batch: pa.RecordBatch) -> None:
        size = validation.size_of(batch)
        self._check_size(self._nbytes + size)
        batch = validation.conformed(batch, self._schema, self._limits)
        self._nbytes += max(size, batch.nbytes)
        self._check_size(self._nbytes)
        if len(batch) or not self._batches:
            self._batches.append(batch)
            for name, builder, chunk in zip(self._schema.names, self._builders, batch.columns, strict=True):
                with about(f"column {name!r}"):
                    builder.add(chunk)
