"""A table from the data folder, as it stood when its last change was acknowledged."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from sys import maxsize

import numpy as np
import pyarrow as pa

from arrowgpu.accessor.index import Index
from arrowgpu.flight.protocol.limits import Limits
from arrowgpu.flight.tables.columns import filled
from arrowgpu.flight.tables.put import gather_as_they_are, labelled
from arrowgpu.flight.tables.store import StoredTable
from arrowgpu.flight.tables.table import Table
from arrowgpu.frames.columns import vector_column
from arrowgpu.metrics import Metric


def loaded(
    stored: StoredTable,
    indexes: Iterable[tuple[str, Index, int]],
    device: str,
    limits: Limits,
    check_size: Callable[[int], None],
) -> Table:
    """The rows that the indexes cover are its first segment, so that they need no building."""
    saved = {column: (index._snapshot, rows) for column, index, rows in indexes}
    covered = max((rows for _, rows in saved.values()), default=stored.rows)
    check_read: Callable[[int], None]
    if len(stored.removed):
        # They do not count against the limits.
        reading = replace(limits, table_bytes=maxsize, total_bytes=maxsize)
        batches, check_read = stored.batches, reading.check_table
    else:
        reading, batches, check_read = limits, labelled(stored.batches, None, check_size), check_size
    parts = (map(itemgetter(1), part) for _, part in groupby(_split_at(batches, covered), itemgetter(0)))
    first = gather_as_they_are(next(parts), None, device, reading, check_read, covered).rows
    columns, caught_up = list(first.columns), {}
    for column, (snapshot, count) in saved.items():
        at = vector_column(first, column)
        metric = snapshot.body.metric
        if columns[at].is_blank and metric is not Metric.MAXSIM:
            # No row is left to tell the vectors' shape.
            columns[at] = filled(columns[at], snapshot.body.rows, device)
            first = first.with_columns(list(columns))
        caught_up[at] = Index(
            snapshot if count == covered else snapshot.over(first.searched(at, metric), np.arange(count))
        )
    table = Table([first.numbered_from(0)], reading)
    for part in parts:
        later = gather_as_they_are(
            part, first.data.schema, device, reading, check_read, stored.rows - covered
        )
        table = table.followed_by(later.rows.numbered_from(covered), is_accepted=True)
    table = Table(table.segments, limits, caught_up).less(stored.removed)
    check_size(table.nbytes)
    return table


def _split_at(batches: Iterable[pa.RecordBatch], row: int) -> Iterator[tuple[bool, pa.RecordBatch]]:
    """Each batch, and whether it lies past so many rows. The first never does."""
    start = 0
    for at, batch in enumerate(batches):
        within = min(max(row - start, 0), len(batch))
        if within or not at:
            yield False, batch.slice(0, within)
        if within < len(batch):
            yield True, batch.slice(within)
        start += len(batch)
