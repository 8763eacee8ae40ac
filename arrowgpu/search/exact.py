"""Exact search of a column of any size: whole where its copies fit the device, else block by block."""

from typing import NamedTuple

import numpy as np

from arrowgpu import options
from arrowgpu.backends import placement
from arrowgpu.backends.protocol import Allowance, Backend, Neighbours
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import OutOfMemoryError, warn
from arrowgpu.metrics import Metric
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


class ExactSearch:
    """The searches that one call makes on a column, under one metric and one filter."""

    def __init__(self, rows: Dense, metric: Metric, allowed: Array | None) -> None:
        self.rows, self.metric = rows, metric
        self.backend: Backend = backend_for(placement.work_device(rows.device))
        self.allowed = None if allowed is None else placement.move_array(allowed, self.backend.device)

    def run(self, queries: Dense, k: int) -> Outcome:
        """Each query's neighbours, min(k, eligible rows) wide, on the back end's device."""
        limit, work_bytes, block_rows = options.memory_limit(), _WORK_BYTES, _MOST_BLOCK_ROWS
        if limit is not None:
            work_bytes = min(work_bytes, int(limit * cache.WORK_SHARE))
            block_rows = min(block_rows, self._rows_within(int(limit * (1 - cache.WORK_SHARE))))
        while True:
            try:
                with self.backend.activate():
                    return self._in_blocks(queries, k, block_rows, work_bytes)
            except OutOfMemoryError:
                if work_bytes <= _SMALLEST_WORK_BYTES:
                    raise
            cache.evict(self.backend.device)
            work_bytes //= 4
            block_rows = min(block_rows, self._rows_within(4 * work_bytes))

    def warn_of(self, unusable: np.ndarray, name: str) -> None:
        if len(unusable):
            zero = ", or are zero, which has no cosine" if self.metric is Metric.COSINE else ""
            warn(
                f"{name}: {len(unusable):,} row(s) hold NaN or inf{zero}, and never match; "
                f"the first is row {unusable[0]}. Drop them or set them to null to silence this"
            )

    def _rows_within(self, nbytes: int) -> int:
        return max(1, nbytes // self.backend.copy_bytes_per_row(self.rows))

    def _in_blocks(self, queries: Dense, k: int, block_rows: int, work_bytes: int) -> Outcome:
        rows, allowed = self.rows, self.allowed
        if not len(rows):
            return Outcome(self._no_hits(len(queries), 0), 0, np.empty(0, np.int64))
        if block_rows >= len(rows):
            outcome = self._in_one(rows, allowed, queries, k, Allowance(work_bytes, rows.keeps_copies))
        else:
            outcome = Outcome(self._no_hits(len(queries), 0), 0, np.empty(0, np.int64))
            cache.make_room(self.backend.device, block_rows * self.backend.copy_bytes_per_row(rows))
            for start in range(0, len(rows), block_rows):
                part = slice(start, start + block_rows)
                passing = None if allowed is None else allowed[part]
                block = self._in_one(rows[part], passing, queries, k, Allowance(work_bytes, False))
                outcome = Outcome(
                    merge(outcome.found, block.found, start, k),
                    outcome.eligible + block.eligible,
                    np.concatenate([outcome.unusable, block.unusable + start]),
                )
        if queries.valid is not None:
            null = placement.move_array(np.flatnonzero(~queries.valid), self.backend.device)
            outcome.found.distances[null], outcome.found.positions[null] = np.nan, -1
        return outcome

    def _in_one(
        self, rows: Dense, allowed: Array | None, queries: Dense, k: int, allowance: Allowance
    ) -> Outcome:
        backend = self.backend
        if not allowance.keep_copies:
            # A storage of its own shares copies within this call and lets them go after it.
            rows = Dense(rows.values, rows.valid)
        rows = placement.resident(rows, backend.device)
        eligible = backend.eligible(rows, allowed)
        k = min(k, eligible.size)
        if k and len(queries):
            found = backend.knn(rows, queries.matrix, k, self.metric, eligible, allowance)
        else:
            found = self._no_hits(len(queries), k)
        unusable, matchable = backend.unusable(rows, self.metric), eligible.size
        if len(unusable):
            matchable -= len(unusable) if allowed is None else int(to_host(allowed)[unusable].sum())
        if matchable < k:
            found = Neighbours(*(column[:, :matchable].copy() for column in found))
        return Outcome(found, matchable, unusable)

    def _no_hits(self, queries: int, k: int) -> Neighbours:
        filled = np.full((queries, k), np.nan), np.full((queries, k), -1, np.int64)
        return Neighbours(*(placement.move_array(column, self.backend.device) for column in filled))
