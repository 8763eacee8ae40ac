"""Search of a host column that fits no GPU: only the cells that could hold a hit are fetched."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from arrowgpu.backends.budget import Budget
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Allowance, Backend, Neighbours, Question
from arrowgpu.search.outcome import Outcome, finished, no_hits, with_block
from arrowgpu.vectors.arrays import Array, namespace, to_host
from arrowgpu.vectors.dense import Dense

# Fetching more than one row in so many is no quicker than streaming them all.
_ROWS_PER_FETCHED = 4
_STREAMED = "has been streamed"


@dataclass(frozen=True)
class NearCells:
    """`rows` keep their copies. `in_block` searches some of them, on the device, with no filter."""

    backend: Backend
    rows: Dense
    allowed: Array | None
    queries: Dense
    question: Question
    budget: Budget
    in_block: Callable[[Dense, Allowance], Outcome]

    def search(self) -> tuple[Neighbours, np.ndarray] | None:
        """The hits and the unusable rows. None if the column is better streamed."""
        rows, queries, (k, metric, radius), device = (
            self.rows,
            self.queries.matrix,
            self.question,
            self.budget.device,
        )
        # An outline takes a pass of its own, which a single search would not repay.
        if not rows.already_derived(_STREAMED):
            rows.derived(_STREAMED, "cpu", lambda: True)
            return None
        outline, most = self.backend.outline(rows, metric, self.budget), len(rows) // _ROWS_PER_FETCHED
        if outline is None or (nearest := outline.rows_near(queries, None, most)) is None:
            return None
        found, limits = self._among(nearest), move_array(np.full(len(queries), radius), device)
        xp = namespace(limits)
        if found.positions.shape[1] == k:
            limits = xp.fmin(limits, found.distances[:, -1])
        if (near := outline.rows_near(queries, limits, most)) is None:
            return None
        if not np.array_equal(near, nearest):
            found = self._among(near)
        filling = no_hits(len(queries), min(k, len(rows)) - found.positions.shape[1], device)
        return Neighbours(*map(xp.hstack, zip(found, filling, strict=True))), outline.unusable

    def _among(self, positions: np.ndarray) -> Neighbours:
        """The hits among the rows at ascending `positions`, which are fetched a block at a time."""
        rows, device, half, outcome = self.rows, self.budget.device, self.budget.work_bytes // 2, None
        for passing in (rows.valid, self.allowed):
            positions = positions if passing is None else positions[to_host(passing)[positions]]
        step = max(1, half // self.backend.copy_bytes_per_row(rows))
        for start in range(0, len(positions), step):
            block = Dense(self.backend.gathered(rows, positions[start : start + step], device))
            own = self.in_block(block, Allowance(half, keep_copies=False))
            outcome = with_block(outcome, own, start, self.question.k)
        distances, places = finished(outcome, self.queries, device).found
        return Neighbours(distances, move_array(np.append(positions, -1), device)[places])
