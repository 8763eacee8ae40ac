"""Whether columns fit a device, and where to cut those that do not."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.backends.budget import Budget, free_on, spans_within
from arrowgpu.vectors import cache
from arrowgpu.vectors.arrays import to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse

MOST_BLOCK_ROWS = 1 << 30
"""Within one block, back ends may number the rows in 32 bits."""

# Up to this much is joined on the host in one go.
_MODEST_BYTES = 256 << 20
# A GPU with less to spare had better drop its cached copies.
_SMALLEST_PLANNED_BYTES = 16 << 20
# Longer blocks would gain nothing, and nothing overlaps the first one's copy or the last one's work.
_LARGEST_STREAMED_BYTES = 3 << 30


@dataclass(frozen=True, slots=True)
class Demand:
    """What working on the same rows of several columns takes, beside the columns' own copies."""

    columns: Sequence[Any]
    """Each is `Dense` or `Sparse`."""
    budget: Budget
    extra_per_row: int = 0
    extra_per_entry: int = 0
    reserved: int = 0

    def fits(self) -> bool:
        """Whether the columns can be on the device whole. If so, other copies have made way for them."""
        device, room = self.budget.device, self._room()
        if len(self.columns[0]) > MOST_BLOCK_ROWS:
            return False
        found: list[Any] = [placement.already_on(rows, device) for rows in self.columns]
        all_there = all(rows is not None for rows in found)
        if room is None and all_there:
            return True
        nbytes = self._bytes(copies=1)
        if room is not None and nbytes > room:
            return False
        if not all_there and not self._device_can_hold(nbytes):
            return False
        own = [rows.cache for rows in (*self.columns, *found) if rows is not None]
        cache.make_room(device, min(nbytes + self.reserved, self.budget.row_bytes or 0), own)
        return True

    def room_for_blocks(self, most_bytes: int = _LARGEST_STREAMED_BYTES) -> int:
        """The bytes that blocks may take together. Cached copies have made way for them."""
        device, room = self.budget.device, min(self._room() or most_bytes, most_bytes)
        if any(map(self._is_copied, self.columns)):
            spare = _MODEST_BYTES if device == "cpu" else free_on(device, 2 * room) // 2
            room = min(room, max(spare, _SMALLEST_PLANNED_BYTES))
        cache.make_room(device, min(room + self.reserved, self.budget.row_bytes or 0))
        return room

    def edges(self, align: int = 1, most_bytes: int = _LARGEST_STREAMED_BYTES) -> list[int]:
        """Where blocks start and the last one ends, when two are on the device at once."""
        count, room = len(self.columns[0]), self.room_for_blocks(most_bytes)
        per_row, per_entry = self._rates(copies=2)
        if not per_entry:
            most = min(MOST_BLOCK_ROWS, room // per_row)
            return [*range(0, count, max(align, most - most % align)), count]
        edges = np.append(np.arange(0, count, align), count)
        bytes_before = edges * per_row
        for rows, each in per_entry:
            bytes_before += to_host(rows.csr.offsets)[edges].astype(np.int64) * each
        spans = spans_within(bytes_before, min(room, per_row * MOST_BLOCK_ROWS))
        return [int(edges[span.start]) for span in spans] + [count]

    def _room(self) -> int | None:
        whole = self.budget.row_bytes
        return None if whole is None else max(whole - self.reserved, whole // 8)

    def _is_copied(self, rows: Dense | Sparse) -> bool:
        return not placement.lies_on(rows, self.budget.device)

    def _rates(self, copies: int) -> tuple[int, list[tuple[Sparse, int]]]:
        """The bytes for each row, and for each entry of each sparse column."""
        per_row, per_entry = self.extra_per_row, []
        for rows in self.columns:
            held = copies * self._is_copied(rows)
            if isinstance(rows, Dense):
                per_row += held * rows.width * rows.dtype.itemsize
            else:
                offsets, indices, values = rows.whole()[0].csr
                per_row += held * offsets.itemsize
                per_entry.append((rows, self.extra_per_entry + held * (indices.itemsize + values.itemsize)))
        return max(1, per_row), per_entry

    def _bytes(self, copies: int) -> int:
        per_row, per_entry = self._rates(copies)
        return len(self.columns[0]) * per_row + sum(len(rows.values) * each for rows, each in per_entry)

    def _device_can_hold(self, nbytes: int) -> bool:
        if self.budget.device == "cpu":
            # The chunks may be a file's, which is mapped so as not to be held.
            in_chunks = any(isinstance(rows, Dense) and rows.in_chunks for rows in self.columns)
            return nbytes <= _MODEST_BYTES or not in_chunks
        return device_can_hold(self.budget, nbytes + self.reserved)


def device_can_hold(budget: Budget, nbytes: int) -> bool:
    """Whether a GPU has room for `nbytes` and the work on them. If so, cached copies have made way."""
    needed = nbytes + min(budget.work_bytes, nbytes // 4)
    if (lacking := needed - free_on(budget.device, needed)) <= 0:
        return True
    cached = cache.cached_bytes(budget.device)
    if lacking <= cached:
        cache.evict(budget.device, cached - lacking)
    return lacking <= cached
