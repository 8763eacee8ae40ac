"""When a table's segments are joined and their removed rows dropped, and doing so.

A segment is copied only once an eighth as many rows have been removed from it or written after it. So each
written row pays for a bounded number of copied ones, and a search scans few segments and few removed rows.
"""

import numpy as np

from arrowgpu.accessor.index import Index
from arrowgpu.flight.tables.segment import Segment
from arrowgpu.flight.tables.table import Table
from arrowgpu.index.originals import working_on
from arrowgpu.metrics import Metric

SHARE = 1 / 8
# Quantizing this much again costs less than searching one more segment does.
SMALL_BYTES = {"cpu": 1 << 20, "cuda": 32 << 20}
# The keys of a merged segment are hashed again too.
_SMALL_ROWS = 1 << 14


def first_due(table: Table, start: int = 0) -> int | None:
    """The first segment, from `start` on, that should now be merged with all those after it."""
    segments, small = table.segments, SMALL_BYTES[table.work_device.partition(":")[0]]
    structured = [index._snapshot for index in table.indexes.values() if index.kind != "flat"]
    for at, segment in enumerate(segments[start:], start):
        enough = 0 if segment.nbytes <= small and len(segment) <= _SMALL_ROWS else len(segment) * SHARE
        if structured and not at:
            enough = min(snapshot.worth_absorbing for snapshot in structured)
        later = sum(other.live_rows for other in segments[at + 1 :])
        if _is_worn(segment) or (at + 1 < len(segments) and later >= enough):
            return at
    return None


def merged(table: Table, start: int, *, thoroughly: bool = False) -> Table:
    """With the segments from `start` on as one. Unless `thoroughly`, the first may keep its removed rows."""
    first, *later = table.segments[start:]
    is_purged = first.marks is not None and (thoroughly or _is_worn(first))
    with working_on(table.work_device):
        whole = first.purged(sum(segment.live_rows for segment in (first, *later))) if is_purged else first
        for segment in later:
            whole = whole.followed_by(segment.purged())
    indexes = table.indexes
    if indexes and not start and whole is not first:
        kept = np.arange(len(first))
        kept = kept[first.are_live(kept)] if is_purged else kept
        indexes = {
            at: Index(index._snapshot.over(whole.searched(at, Metric(index.metric)), kept))
            for at, index in indexes.items()
        }
    return Table([*table.segments[:start], whole], table.limits, indexes)


def compacted(table: Table) -> Table:
    return table if table.is_compact else merged(table, 0, thoroughly=True)


def _is_worn(segment: Segment) -> bool:
    marks = segment.marks
    return marks is not None and (
        marks.removed > len(segment) * SHARE or marks.removed_bytes > segment.nbytes * SHARE
    )
