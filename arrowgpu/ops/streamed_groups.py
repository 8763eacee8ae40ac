"""Reducing groups of rows that cannot be on the work device at once, to the bits that it would give then."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.backends.block_sizes import Demand
from arrowgpu.backends.blocks import blocks_of, blocks_to_fill
from arrowgpu.backends.budget import Budget, spans_within, within_memory
from arrowgpu.backends.groups import Groups
from arrowgpu.backends.protocol import Backend, Reduction
from arrowgpu.progress import tracked
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import new_rows_on


@dataclass(frozen=True)
class Fetched:
    """Stands in for a host matrix. The CPU reads a few members at a time, and only those are copied."""

    rows: Dense
    dtype: np.dtype

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.rows.width * self.rows.dtype.itemsize // self.dtype.itemsize

    def view(self, dtype: np.dtype) -> "Fetched":
        return replace(self, dtype=dtype)

    def __getitem__(self, members: slice | np.ndarray) -> np.ndarray:
        rows = self.rows[members] if isinstance(members, slice) else self.rows.take(members.astype(np.int64))
        return placement.move_array(rows.matrix, "cpu").view(self.dtype)


def totals_on_gpu(backend: Backend, rows: Fetched, groups: Groups, reduction: Reduction) -> np.ndarray:
    """Each group's sum, minimum or maximum in the total type. `groups`, centres and weights are on the host.

    A GPU cuts long groups into pieces and then reduces the pieces' totals. These are the same pieces.
    """
    from arrowgpu.backends.cuda.ops.segment_reduce import rows_in_a_piece

    reduction = reduction._replace(ordered_as=rows.dtype)
    longest, order, owners = rows_in_a_piece(rows.shape[1], rows.dtype), groups.order, np.arange(groups.count)
    offsets = np.arange(groups.count + 1) * groups.longest if groups.offsets is None else groups.offsets
    while (sizes := np.diff(offsets)).max() > longest:
        firsts = sparse_csr.offsets_from(-(-sizes // longest))
        of_piece = sparse_csr.entry_rows(firsts, int(firsts[-1]))
        starts = offsets[of_piece] + (np.arange(len(of_piece)) - firsts[of_piece]) * longest
        totals = _Level(backend, rows, order, np.append(starts, offsets[-1]), of_piece, reduction).totals()
        rows, order, offsets = Fetched(Dense(totals), totals.dtype), None, firsts
        reduction = reduction._replace(centres=None, weights=None)
    return _Level(backend, rows, order, offsets, owners, reduction).totals()


@dataclass(frozen=True)
class _Level:
    """Runs of members that are short enough for one launch, and the group whose centre each takes."""

    backend: Backend
    source: Fetched
    order: np.ndarray | None
    offsets: np.ndarray
    owners: np.ndarray
    reduction: Reduction

    def totals(self) -> np.ndarray:
        out = new_rows_on("cpu", (len(self.owners), self.source.shape[1]), self.reduction.total_type)
        within_memory(self.backend, lambda budget: self._fill(out, budget))
        return out

    def _fill(self, out: np.ndarray, budget: Budget) -> None:
        rows, device, centres = self.source.rows, budget.device, self.reduction.centres
        weights = self.reduction.weights
        member_bytes = 2 * rows.width * rows.dtype.itemsize + (0 if weights is None else 8)
        run_bytes = 32 * (out.shape[1] + 2)
        bytes_before = (self.offsets - self.offsets[0]) * member_bytes + np.arange(len(out) + 1) * run_bytes
        spans = spans_within(bytes_before, Demand([rows], budget).room_for_blocks())
        edges = [*(span.start for span in spans), len(out)]
        blocks, targets = (
            self._members(self.offsets[edges].tolist(), device),
            blocks_to_fill(out, edges, device),
        )
        with closing(blocks), closing(targets):
            for span, block, target in zip(tracked(spans, "reducing"), blocks, targets, strict=True):
                offsets = self.offsets[span.start : span.stop + 1] - self.offsets[span.start]
                runs = Groups(
                    len(target), int(np.diff(offsets).max()), None, placement.move_array(offsets, device)
                )
                own = None if centres is None else placement.move_array(centres[self.owners[span]], device)
                members = slice(self.offsets[span.start], self.offsets[span.stop])
                factors = None if weights is None else placement.move_array(weights[members], device)
                matrix = block.matrix.view(self.source.dtype)
                self.backend.reduce_groups(
                    matrix, runs, self.reduction._replace(centres=own, weights=factors), target
                )

    def _members(self, edges: list[int], device: str) -> Generator[Dense]:
        rows = self.source.rows
        if self.order is None:
            yield from blocks_of(rows, edges, device)
            return
        for start, stop in pairwise(edges):
            yield placement.move(rows.take(self.order[start:stop].astype(np.int64)), device)
