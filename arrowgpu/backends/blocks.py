"""A column of any size as consecutive blocks on the work device."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import pairwise
from typing import Any, Generic

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.backends.block_sizes import Demand
from arrowgpu.backends.budget import Budget
from arrowgpu.backends.placement import Rows
from arrowgpu.backends.protocol import Allowance
from arrowgpu.progress import Progress
from arrowgpu.vectors.arrays import Array, device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import copy_into, new_rows_on
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_csr import Csr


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
        self._held: Rows | None = None
        self.budget = budget
        demand = Demand([rows], budget, extra_per_row, extra_per_entry, reserved)
        self._edges = [0] if not len(rows) else [0, len(rows)] if demand.fits() else demand.edges(align)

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
        return Allowance(self.budget.work_bytes, self.whole and self._rows.keeps_copies)

    def __iter__(self) -> Iterator[tuple[int, Rows]]:
        if not self.whole:
            return self._streamed() if len(self) else iter(())
        if self._held is None:
            rows, device = self._rows, self.budget.device
            self._held = placement.resident(rows if rows.keeps_copies else rows.apart(), device)
        return iter([(0, self._held)])

    def _streamed(self) -> Iterator[tuple[int, Rows]]:
        blocks = blocks_of(self._rows, self._edges, self.budget.device)
        with closing(blocks), Progress("streaming", len(self._rows)) as task:
            for start, block in zip(self._edges, blocks, strict=False):
                yield start, block
                block.cache.drop()
                task.advance(len(block))


def blocks_of(rows: Rows, edges: Sequence[int], device: str) -> Generator[Rows]:
    """The rows between each two `edges` on `device`, which is current, until the next are asked for."""
    parts = [rows[start:stop] for start, stop in pairwise(edges)]
    if rows.device != "cpu" or device == "cpu":
        yield from (placement.move(part.apart(), device) for part in parts)
        return
    from arrowgpu.backends.cuda.runtime.prefetch import arriving

    parcels: Iterator[Any]
    if isinstance(rows, Dense):
        parcels, most = ([part.runs()] for part in parts), [max(map(len, parts)) * rows.width]
    else:
        parcels = ([[array] for array in part.csr] for part in parts)
        entries = int(np.diff(rows.csr.offsets[list(edges)]).max())
        most = [max(map(len, parts)) + 1, entries, entries]
    with closing(arriving(parcels, most)) as arrivals:
        for part, arrays in zip(parts, arrivals, strict=True):
            if isinstance(rows, Dense):
                yield Dense(arrays[0], part.valid)
            else:
                yield Sparse(Csr(*arrays), rows.dim, part.valid)


def blocks_to_fill(out: Array, edges: Sequence[int], device: str) -> Generator[Array]:
    """An array on `device` for each block of the contiguous `out`, which has them all once this has ended."""
    parts = [out[start:stop] for start, stop in pairwise(edges)]
    home = device_of(out)
    if home == device:
        yield from parts
    elif home == "cpu":
        from arrowgpu.backends.cuda.runtime.prefetch import leaving

        yield from leaving(parts)
    else:
        for part in parts:
            filled = new_rows_on(device, part.shape, part.dtype)
            yield filled
            copy_into(part, placement.move_array(filled, home))
