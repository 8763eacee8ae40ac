"""Exact search of a column of any size: whole where its copies fit the device, else block by block."""

from typing import NamedTuple

import numpy as np

from arrowgpu import options
from arrowgpu.backends import placement
from arrowgpu.backends.protocol import Allowance, Backend, Neighbours, Question
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import OutOfMemoryError
from arrowgpu.metrics import Metric
from arrowgpu.search.grouped import knn_by_group
from arrowgpu.search.merge import merge
from arrowgpu.vectors import cache
from arrowgpu.vectors.arrays import Array, to_host
from arrowgpu.vectors.dense import Dense

_WORK_BYTES = 1 << 30
_SMALLEST_WORK_BYTES = 1 << 20
# Within one block, back ends may number the rows in 32 bits.
_MOST_BLOCK_ROWS = 1 << 30


class Outcome(NamedTuple):
    found: Neighbours
    eligible: int
    unusable: np.ndarray


class _Asked(NamedTuple):
    queries: Dense
    groups: np.ndarray | None
    question: Question


class ExactSearch:
    """The searches that one call makes on a dense column, under one metric and one filter.

    With `groups`, a code for each row, a query matches only the rows of its own code, and -1 none.
    """

    def __init__(self, rows: Dense, metric: Metric, allowed: Array | None, groups: np.ndarray | None = None):
        self._rows, self._metric, self._groups = rows, metric, groups
        self.backend: Backend = backend_for(placement.work_device(rows.device))
        self._allowed = None if allowed is None else placement.move_array(allowed, self.backend.device)

    def run(
        self, queries: Dense, k: int, radius: float = np.inf, query_groups: np.ndarray | None = None
    ) -> Outcome:
        """Each query's neighbours, on the back end's device. Without groups, min(k, eligible rows) wide."""
        asked = _Asked(queries, query_groups, Question(k, self._metric, radius))
        limit, work_bytes, block_rows = options.memory_limit(), _WORK_BYTES, _MOST_BLOCK_ROWS
        if limit is not None:
            work_bytes = min(work_bytes, int(limit * cache.WORK_SHARE))
            block_rows = min(block_rows, self._rows_within(int(limit * (1 - cache.WORK_SHARE))))
        while True:
            try:
                with self.backend.activate():
                    return self._in_blocks(asked, block_rows, work_bytes)
            except OutOfMemoryError:
                if work_bytes <= _SMALLEST_WORK_BYTES:
                    raise
            cache.evict(self.backend.device)
            work_bytes //= 4
            block_rows = min(block_rows, self._rows_within(4 * work_bytes))

    def _rows_within(self, nbytes: int) -> int:
        return max(1, nbytes // self.backend.copy_bytes_per_row(self._rows))

    def _in_blocks(self, asked: _Asked, block_rows: int, work_bytes: int) -> Outcome:
        rows, queries = self._rows, asked.queries
        if 0 < len(rows) <= block_rows:
            outcome = self._in_one(None, asked, Allowance(work_bytes, rows.keeps_copies))
        else:
            outcome = Outcome(self._no_hits(len(queries), 0), 0, np.empty(0, np.int64))
            for start in range(0, len(rows), block_rows):
                cache.make_room(self.backend.device, block_rows * self.backend.copy_bytes_per_row(rows))
                block = self._in_one(slice(start, start + block_rows), asked, Allowance(work_bytes, False))
                outcome = Outcome(
                    merge(outcome.found, block.found, start, asked.question.k),
                    outcome.eligible + block.eligible,
                    np.concatenate([outcome.unusable, block.unusable + start]),
                )
        if queries.valid is not None and outcome.found.positions.size:
            null = placement.move_array(np.flatnonzero(~queries.valid), self.backend.device)
            outcome.found.distances[null], outcome.found.positions[null] = np.nan, -1
        return outcome

    def _in_one(self, part: slice | None, asked: _Asked, allowance: Allowance) -> Outcome:
        backend, rows, allowed, groups = self.backend, self._rows, self._allowed, self._groups
        if part is not None:
            rows = rows[part]
            allowed, groups = (None if whole is None else whole[part] for whole in (allowed, groups))
        if not allowance.keep_copies:
            # A storage of its own shares copies within this call and lets them go after it.
            rows = Dense(rows.values, rows.valid)
        rows = placement.resident(rows, backend.device)
        eligible = backend.eligible(rows, allowed)
        queries, query_groups, question = asked
        if question.k > eligible.size:
            question = question._replace(k=eligible.size)
        if not question.k or not len(queries):
            found = self._no_hits(len(queries), question.k)
        elif groups is None or query_groups is None:
            found = backend.knn(rows, queries.matrix, question, eligible, allowance)
        else:
            found = knn_by_group(backend, rows, groups, queries, query_groups, question, eligible, allowance)
        unusable, matchable = backend.unusable(rows, question.metric), eligible.size
        if len(unusable):
            matchable -= len(unusable) if allowed is None else int(to_host(allowed)[unusable].sum())
        if matchable < question.k:
            found = Neighbours(*(column[:, :matchable].copy() for column in found))
        return Outcome(found, matchable, unusable)

    def _no_hits(self, queries: int, k: int) -> Neighbours:
        filled = np.full((queries, k), np.nan), np.full((queries, k), -1, np.int64)
        return Neighbours(*(placement.move_array(column, self.backend.device) for column in filled))
