"""Exact search of a sparse column: over cached posting lists where they fit, else block by block."""

from math import inf

import numpy as np

from arrowgpu import options
from arrowgpu.backends.placement import move_array, work_device
from arrowgpu.backends.postings import Postings, Scope, building_bytes, spans_within
from arrowgpu.backends.protocol import Backend, Neighbours
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import OutOfMemoryError
from arrowgpu.metrics import Metric
from arrowgpu.search.exact import Outcome
from arrowgpu.search.merge import merge
from arrowgpu.vectors import cache
from arrowgpu.vectors.arrays import Array, to_host
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_csr import Csr

_WORK_BYTES = 1 << 30
_SMALLEST_WORK_BYTES = 1 << 20
# Posting lists number the rows of a block in 32 bits.
_MOST_BLOCK_ROWS = 1 << 30


class SparseSearch:
    """The searches that one call makes on a sparse column, under one metric and one filter.

    `row_groups` are int64 codes. With them a query matches only rows of its own code, and -1 matches none.
    """

    def __init__(
        self, rows: Sparse, metric: Metric, allowed: Array | None, row_groups: np.ndarray | None = None
    ) -> None:
        self._rows, self._metric = rows, metric
        self.backend: Backend = backend_for(work_device(rows.device))
        self._allowed, self._row_groups = self._here(allowed), self._codes(row_groups)
        self._passing = None if allowed is None else to_host(allowed)
        # Held here too, so that a column which caches nothing is inverted once a call and not once a run.
        self._whole: Postings | None = rows.already_derived(("postings", self.backend.device))

    def run(
        self, queries: Sparse, k: int, radius: float = inf, query_groups: np.ndarray | None = None
    ) -> Outcome:
        """Each query's neighbours within `radius`, min(k, eligible rows) wide, on the back end's device."""
        limit, work_bytes, block_bytes = options.memory_limit(), _WORK_BYTES, None
        if limit is not None:
            work_bytes = min(work_bytes, int(limit * cache.WORK_SHARE))
            block_bytes = int(limit * (1 - cache.WORK_SHARE))
        row_groups = None if query_groups is None else self._row_groups
        scope = Scope(
            self._allowed, radius, row_groups, None if row_groups is None else self._codes(query_groups)
        )
        while True:
            try:
                with self.backend.activate():
                    return self._in_blocks(queries, k, scope, block_bytes, work_bytes)
            except OutOfMemoryError:
                if work_bytes <= _SMALLEST_WORK_BYTES:
                    raise
            self._whole = None
            cache.evict(self.backend.device)
            work_bytes //= 4
            block_bytes = min(block_bytes or 4 * work_bytes, 4 * work_bytes)

    def _in_blocks(
        self, queries: Sparse, k: int, scope: Scope, block_bytes: int | None, work_bytes: int
    ) -> Outcome:
        rows, device, asked = self._rows, self.backend.device, queries.csr
        blocks = self._blocks(block_bytes)
        if len(blocks) == 1:
            if self._whole is None:
                self._whole = rows.derived(("postings", device), device, lambda: self._inverted(rows))
            outcome = self._in_one(self._whole, blocks[0], asked, k, scope, work_bytes)
        else:
            outcome = Outcome(self._no_hits(len(queries), 0), 0, np.empty(0, np.int64))
            cache.make_room(device, block_bytes or 0)
            for part in blocks:
                block = self._in_one(self._inverted(rows[part]), part, asked, k, scope, work_bytes)
                outcome = Outcome(
                    merge(outcome.found, block.found, part.start, k),
                    outcome.eligible + block.eligible,
                    np.concatenate([outcome.unusable, block.unusable + part.start]),
                )
        if queries.valid is not None and outcome.found.positions.size:
            null = move_array(np.flatnonzero(~queries.valid), device)
            outcome.found.distances[null], outcome.found.positions[null] = np.nan, -1
        return outcome

    def _blocks(self, block_bytes: int | None) -> list[slice]:
        count = len(self._rows)
        if self._whole is not None or (block_bytes is None and 0 < count <= _MOST_BLOCK_ROWS):
            return [slice(0, count)]
        csr = self._rows.csr
        per_row, per_entry = building_bytes(csr)
        bytes_before = to_host(csr.offsets).astype(np.int64) * per_entry + np.arange(count + 1) * per_row
        most = per_row * _MOST_BLOCK_ROWS
        return spans_within(bytes_before, most if block_bytes is None else min(most, block_bytes))

    def _inverted(self, rows: Sparse) -> Postings:
        return self.backend.postings(Csr(*map(self._here, rows.csr)), rows.valid)

    def _in_one(
        self, postings: Postings, part: slice, queries: Csr, k: int, scope: Scope, work_bytes: int
    ) -> Outcome:
        missing, valid = postings.missing(self._metric), self._rows.valid
        if self._passing is None:
            eligible = postings.count - len(missing)
        else:
            passing = self._passing[part]
            eligible = int(np.count_nonzero(passing) - np.count_nonzero(passing[missing]))
        k, count = min(k, eligible), len(queries.offsets) - 1
        if k and count:
            scope = scope._replace(
                allowed=None if scope.allowed is None else scope.allowed[part],
                row_groups=None if scope.row_groups is None else scope.row_groups[part],
            )
            found = self.backend.sparse_knn(postings, queries, k, self._metric, scope, work_bytes)
        else:
            found = self._no_hits(count, k)
        return Outcome(found, eligible, missing if valid is None else missing[valid[part][missing]])

    def _no_hits(self, queries: int, k: int) -> Neighbours:
        filled = np.full((queries, k), np.nan), np.full((queries, k), -1, np.int64)
        return Neighbours(*map(self._here, filled))

    def _codes(self, groups: np.ndarray | None) -> Array:
        return None if groups is None else self._here(np.ascontiguousarray(groups, np.int64))

    def _here(self, array: Array | None) -> Array:
        return None if array is None else move_array(array, self.backend.device)
