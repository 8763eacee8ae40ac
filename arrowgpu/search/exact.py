"""Exact search of a column of any size.

It is searched whole where it fits the device. A host column that does not fit keeps its quantized copy there.
Failing that, the cells near the queries are fetched, or else all of it passes block by block.
"""

from typing import NamedTuple

import numpy as np

from arrowgpu import options
from arrowgpu.backends import placement
from arrowgpu.backends.block_sizes import MOST_BLOCK_ROWS, Demand
from arrowgpu.backends.blocks import Blocks
from arrowgpu.backends.budget import Budget, within_memory
from arrowgpu.backends.protocol import Allowance, Backend, Hidden, Neighbours, Question
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import OutOfMemoryError
from arrowgpu.metrics import Metric
from arrowgpu.search.grouped import knn_by_group
from arrowgpu.search.near_cells import NearCells
from arrowgpu.search.outcome import Outcome, finished, merging_bytes, no_hits, with_block
from arrowgpu.vectors.arrays import Array, to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.packed_bits import unsigned

# For each row: its flags, and its place among the eligible ones.
_LISTING_BYTES = 12
# For each row: its code twice over, its place in the order, and what sorting takes.
_GROUPING_BYTES = 48


class _Asked(NamedTuple):
    queries: Dense
    groups: np.ndarray | None
    question: Question
    hidden: Hidden | None


class ExactSearch:
    """The searches that one call makes on a dense column, under one metric and one filter.

    With `groups`, a code for each row, a query matches only the rows of its own code, and -1 none.
    """

    def __init__(self, rows: Dense, metric: Metric, allowed: Array | None, groups: np.ndarray | None = None):
        rows = unsigned(rows, metric)
        self._rows, self._metric, self._allowed, self._groups = rows, metric, allowed, groups
        self.backend: Backend = backend_for(placement.work_device(rows.device))
        # Held so that a column which caches nothing is uploaded and screened once a call and not once a run.
        self._whole: Blocks[Dense] | None = None
        self._near = _ready_on(self.backend.device, rows)

    def run(
        self,
        queries: Dense,
        k: int,
        radius: float = np.inf,
        query_groups: np.ndarray | None = None,
        hidden: Hidden | None = None,
    ) -> Outcome:
        """Each query's neighbours, on the back end's device. Without groups, min(k, eligible rows) wide.

        `hidden` rows may be passed over, and may not.
        """
        if queries.in_chunks:
            queries = queries.copy()
        asked = _Asked(
            unsigned(queries, self._metric), query_groups, Question(k, self._metric, radius), hidden
        )
        if self._near is not None:
            try:
                with self.backend.activate():
                    allowance = Allowance(Budget.on(self.backend.device).work_bytes, self._rows.keeps_copies)
                    outcome = self._in_one(self._near, None, asked, allowance)
                    return finished(outcome, queries, self.backend.device)
            except OutOfMemoryError:
                self._near = None
        return within_memory(self.backend, lambda budget: self._planned(asked, budget))

    def blocks(self, budget: Budget, hits: int = 0) -> Blocks[Dense]:
        """The column as it is screened when so many hits are held beside it."""
        return Blocks(self._rows, budget, self._extra_per_row(budget), reserved=merging_bytes(hits, budget))

    def _extra_per_row(self, budget: Budget, screened: bool = True) -> int:
        rows, extra = self._rows, _LISTING_BYTES
        if screened:
            transfer = 0 if rows.device == budget.device else rows.width * rows.dtype.itemsize
            extra = self.backend.copy_bytes_per_row(rows) - transfer
        if budget.row_bytes is None:
            # The first quantized copy is usually the only one; running out of memory shows otherwise.
            extra //= 3
        return extra + (0 if self._groups is None else _GROUPING_BYTES)

    def _plan(self, budget: Budget, queries: int, k: int) -> tuple[Blocks[Dense], Allowance]:
        if self._whole is not None and self._whole.budget == budget:
            return self._whole, self._whole.allowance
        self._whole, rows, reserved = None, self._rows, merging_bytes(queries * k, budget)
        if (
            rows.device != budget.device
            and self.backend.scans_as_rows_arrive(rows, queries, self._metric)
            and not Demand([rows], budget, self._extra_per_row(budget), reserved=reserved).fits()
        ):
            # The room that quantized copies would take makes for fewer blocks.
            blocks = Blocks(rows, budget, self._extra_per_row(budget, screened=False), reserved=reserved)
            return blocks, blocks.allowance._replace(may_screen=False)
        blocks = self.blocks(budget, queries * k)
        self._whole = blocks if blocks.whole else None
        return blocks, blocks.allowance

    def _planned(self, asked: _Asked, budget: Budget) -> Outcome:
        steady = self._staying_on_the_host(asked, budget)
        if steady is None:
            return self._in_blocks(asked, budget)
        # What follows renumbers the rows or the queries.
        asked = asked._replace(hidden=None)
        queries, _, question, _ = asked
        answer = self.backend.knn_resident(steady, queries.matrix, question, self._allowed, budget)
        if answer is None:
            return self._in_near_cells(steady, asked, budget) or self._in_blocks(asked, budget)
        outcome = self._counted(answer.found, answer.unusable)
        if len(answer.left) and outcome.found.positions.size:
            if budget.row_bytes is not None:
                budget = budget._replace(row_bytes=budget.row_bytes - answer.held_bytes)
            rest = self._in_blocks(asked._replace(queries=queries.take(answer.left)), budget).found
            for column, values in zip(outcome.found, rest, strict=True):
                column[placement.move_array(answer.left, budget.device)] = values
        return finished(outcome, queries, budget.device)

    def _staying_on_the_host(self, asked: _Asked, budget: Budget) -> Dense | None:
        """The rows in a storage that keeps copies, if a GPU cannot keep the rows themselves."""
        rows = self._rows
        if (
            rows.device != "cpu"
            or budget.device == "cpu"
            or self._groups is not None
            or self._whole is not None
        ):
            return None
        steady = rows.steady() if len(rows) and len(asked.queries) else None
        if steady is None or not rows.keeps_copies:
            return steady
        if self.backend.has_resident_copy(steady, self._metric, budget.device):
            return steady
        queries = len(asked.queries)
        is_screened = not self.backend.scans_as_rows_arrive(rows, queries, self._metric)
        extra, reserved = (
            self._extra_per_row(budget, is_screened),
            merging_bytes(queries * asked.question.k, budget),
        )
        return None if Demand([rows], budget, extra, reserved=reserved).fits() else steady

    def _in_near_cells(self, rows: Dense, asked: _Asked, budget: Budget) -> Outcome | None:
        def in_block(block: Dense, allowance: Allowance) -> Outcome:
            return ExactSearch(block, self._metric, None)._in_one(block, None, asked, allowance)

        queries, _, question, _ = asked
        answer = NearCells(self.backend, rows, self._allowed, queries, question, budget, in_block).search()
        return None if answer is None else finished(self._counted(*answer), queries, budget.device)

    def _counted(self, found: Neighbours, unusable: np.ndarray) -> Outcome:
        """With the number of rows that can match, and no wider than that."""
        masks = [to_host(mask) for mask in (self._rows.valid, self._allowed) if mask is not None]
        matchable = len(self._rows) - len(unusable)
        if masks:
            passing = masks[0] & masks[-1]
            matchable = int(np.count_nonzero(passing) - np.count_nonzero(passing[unusable]))
        if matchable < found.positions.shape[1]:
            found = Neighbours(*(column[:, :matchable].copy() for column in found))
        return Outcome(found, matchable, unusable)

    def _in_blocks(self, asked: _Asked, budget: Budget) -> Outcome:
        queries, k, outcome = asked.queries, asked.question.k, None
        blocks, allowance = self._plan(budget, len(queries), k)
        if len(blocks) > 1 and queries.device != budget.device and queries.nbytes <= budget.work_bytes // 4:
            asked = asked._replace(queries=placement.move(queries, budget.device))
            allowance = allowance._replace(work_bytes=budget.work_bytes - queries.nbytes)
        for start, block in blocks:
            part = slice(start, start + len(block))
            outcome = with_block(outcome, self._in_one(block, part, asked, allowance), start, k)
        return finished(outcome, queries, budget.device)

    def _in_one(self, rows: Dense, part: slice | None, asked: _Asked, allowance: Allowance) -> Outcome:
        backend, allowed, groups = self.backend, self._allowed, self._groups
        if part is not None:
            allowed, groups = (None if whole is None else whole[part] for whole in (allowed, groups))
        allowed = None if allowed is None else placement.move_array(allowed, backend.device)
        eligible = backend.eligible(rows, allowed)
        queries, query_groups, question, hidden = asked
        if hidden is not None and part is not None:
            hidden = hidden._replace(rows=hidden.rows[part])
        if question.k > eligible.size:
            question = question._replace(k=eligible.size)
        if not question.k or not len(queries):
            found = no_hits(len(queries), question.k, backend.device)
        elif groups is None or query_groups is None:
            found = backend.knn(rows, queries.matrix, question, eligible, allowance, hidden)
        else:
            found = knn_by_group(backend, rows, groups, queries, query_groups, question, eligible, allowance)
        unusable, matchable = backend.unusable(rows, question.metric), eligible.size
        if len(unusable):
            matchable -= len(unusable) if allowed is None else int(to_host(allowed)[unusable].sum())
        if matchable < question.k:
            found = Neighbours(*(column[:, :matchable].copy() for column in found))
        return Outcome(found, matchable, unusable)


def _ready_on(device: str, rows: Dense) -> Dense | None:
    """The column, if it can be searched with no planning: that would take as long as one query does."""
    if options.memory_limit() is not None or not 0 < len(rows) <= MOST_BLOCK_ROWS:
        return None
    near = placement.already_on(rows, device)
    return near if near is None or rows.keeps_copies else near.apart()
