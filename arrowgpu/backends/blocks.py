"""A column of any size as consecutive blocks on the work device, and trying again with less memory."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from arrowgpu import options
from arrowgpu.backends import placement
from arrowgpu.backends.placement import Rows
from arrowgpu.backends.postings import spans_within
from arrowgpu.backends.protocol import Allowance, Backend
from arrowgpu.errors import OutOfMemoryError
from arrowgpu.vectors import cache
from arrowgpu.vectors.arrays import to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse

T = TypeVar("T")

_WORK_BYTES = 1 << 30
_SMALLEST_WORK_BYTES = 1 << 20
# Within one block, back ends may number the rows in 32 bits.
_MOST_BLOCK_ROWS = 1 << 30


class Budget(NamedTuple):
    """The memory that one attempt may use on a device."""

    device: str
    work_bytes: int
    """For whatever does not grow with the rows of a block."""
    row_bytes: int | None
    """For blocks and what grows with them. None means whatever the device has."""

    @classmethod
    def on(cls, device: str) -> "Budget":
        limit = options.memory_limit()
        if limit is None:
            return cls(device, _WORK_BYTES, None)
        work_bytes = min(_WORK_BYTES, int(limit * cache.WORK_SHARE))
        return cls(device, work_bytes, int(limit * (1 - cache.WORK_SHARE)))

    def shrunk(self) -> "Budget":
        return Budget(
            self.device, self.work_bytes // 4, min(self.row_bytes or self.work_bytes, self.work_bytes)
        )


def within_memory(backend: Backend, attempt: Callable[[Budget], T]) -> T:
    """Call `attempt` with the back end active. While memory runs out, evict the caches and offer less."""
    budget = Budget.on(backend.device)
    while True:
        try:
            with backend.activate():
                return attempt(budget)
        except OutOfMemoryError:
            if budget.work_bytes <= _SMALLEST_WORK_BYTES:
                raise
        cache.evict(backend.device)
        budget = budget.shrunk()


class Blocks(Generic[Rows]):
    """Each iteration gives `rows` as `(start, block)`, in order, for reading on the budget's device.

    A column that fits is one block, with its caches. Otherwise a block's memory is reused once the next is
    asked for; work already queued on the current stream may still read it. No rows means no blocks.

    `extra_per_row` and `extra_per_entry` (of a sparse column) are the bytes that the caller adds while it
    works on a block, and `reserved` those that it holds throughout, such as a label for each row.
    Every start is a multiple of `align`, even where so many rows exceed the budget.
    """

    def __init__(
        self,
        rows: Rows,
        budget: Budget,
        extra_per_row: int = 0,
        *,
        extra_per_entry: int = 0,
        reserved: int = 0,
        align: int = 1,
    ) -> None:
        self._rows: Rows = rows
        self._budget = budget
        self._held: Rows | None = None
        room = None if budget.row_bytes is None else max(budget.row_bytes - reserved, budget.row_bytes // 8)
        self._edges = _edges(rows, budget.device, room, extra_per_row, extra_per_entry, align)

    def __len__(self) -> int:
        return len(self._edges) - 1

    @property
    def whole(self) -> bool:
        """Whether every pass gives the same single block, so that what is derived from it can be kept."""
        return len(self._edges) == 2

    @property
    def longest(self) -> int:
        """The most rows in a block."""
        return max((stop - start for start, stop in pairwise(self._edges)), default=0)

    @property
    def allowance(self) -> Allowance:
        return Allowance(self._budget.work_bytes, self.whole and self._rows.keeps_copies)

    def __iter__(self) -> Iterator[tuple[int, Rows]]:
        rows, device = self._rows, self._budget.device
        if self.whole:
            if self._held is None:
                self._held = placement.resident(rows if rows.keeps_copies else _apart(rows), device)
            yield 0, self._held
            return
        cache.make_room(device, self._budget.row_bytes or 0)
        for start, stop in pairwise(self._edges):
            yield start, placement.move(_apart(rows[start:stop]), device)


def _apart(rows: Rows) -> Rows:
    """The same memory in a storage of its own, whose copies go when it does."""
    if isinstance(rows, Sparse):
        return Sparse(rows.csr, rows.dim, rows.valid)
    return Dense(rows.values, rows.valid)


def _edges(rows: Rows, device: str, room: int | None, per_row: int, per_entry: int, align: int) -> list[int]:
    count, moves = len(rows), rows.device != device
    if not count:
        return [0]
    if room is None and count <= _MOST_BLOCK_ROWS:
        return [0, count]
    if isinstance(rows, Dense):
        per_row += moves * rows.width * rows.dtype.itemsize
        most = min(_MOST_BLOCK_ROWS, count if room is None else room // max(1, per_row))
        return [0, count] if count <= most else [*range(0, count, max(align, most - most % align)), count]
    offsets, indices, values = rows.csr
    per_row = max(1, per_row + moves * offsets.itemsize)
    per_entry += moves * (indices.itemsize + values.itemsize)
    edges = np.append(np.arange(0, count, align), count)
    bytes_before = to_host(offsets)[edges].astype(np.int64) * per_entry + edges * per_row
    most = per_row * _MOST_BLOCK_ROWS
    spans = spans_within(bytes_before, most if room is None else min(most, room))
    return [int(edges[span.start]) for span in spans] + [count]
