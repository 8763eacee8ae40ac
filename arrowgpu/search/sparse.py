"""Exact search of a sparse column: over cached posting lists where they fit, else block by block."""

from collections.abc import Iterator
from math import inf

import numpy as np

from arrowgpu.backends.blocks import Blocks
from arrowgpu.backends.budget import Budget, within_memory
from arrowgpu.backends.placement import move_array, work_device
from arrowgpu.backends.postings import Postings, Scope, building_bytes
from arrowgpu.backends.protocol import Backend
from arrowgpu.backends.selection import backend_for
from arrowgpu.metrics import Metric
from arrowgpu.search.outcome import Outcome, finished, merging_bytes, no_hits, with_block
from arrowgpu.vectors.arrays import Array, to_host
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_csr import Csr


class SparseSearch:
    """The searches that one call makes on a sparse column, under one metric and one filter.

    `row_groups` are int64 codes. With them a query matches only rows of its own code, and -1 matches none.
    """

    def __init__(
        self, rows: Sparse, metric: Metric, allowed: Array | None, row_groups: np.ndarray | None = None
    ) -> None:
        self._rows, self._metric = rows, metric
        self.backend: Backend = backend_for(work_device(rows.device))
        self._allowed, self._row_groups = allowed, row_groups
        self._passing = None if allowed is None else to_host(allowed)
        # Held here too, so that a column which caches nothing is inverted once a call and not once a run.
        self._whole: Postings | None = rows.already_derived(("postings", self.backend.device))

    def run(
        self, queries: Sparse, k: int, radius: float = inf, query_groups: np.ndarray | None = None
    ) -> Outcome:
        """Each query's neighbours within `radius`, min(k, eligible rows) wide, on the back end's device."""

        def attempt(budget: Budget) -> Outcome:
            # Should memory run out, the lists are not held through the next attempt.
            whole, self._whole = self._whole, None
            codes = None if self._row_groups is None else self._codes(query_groups)
            scope, asked, outcome = Scope(None, radius, None, codes), queries.csr, None
            for start, postings in [(0, whole)] if whole else self._lists(budget, len(queries) * k):
                block = self._in_one(postings, start, asked, k, scope, budget.work_bytes)
                outcome = with_block(outcome, block, start, k)
                self._whole = postings if postings.count == len(self._rows) else None
                del postings
            return finished(outcome, queries, budget.device)

        return within_memory(self.backend, attempt)

    def blocks(self, budget: Budget, hits: int = 0) -> Blocks[Sparse]:
        """The column as it is searched when so many hits are held beside it."""
        per_row, per_entry = building_bytes(self._rows.whole()[0].csr)
        return Blocks(
            self._rows, budget, per_row, extra_per_entry=per_entry, reserved=merging_bytes(hits, budget)
        )

    def _lists(self, budget: Budget, hits: int) -> Iterator[tuple[int, Postings]]:
        rows, device, blocks = self._rows, budget.device, self.blocks(budget, hits)
        if blocks.whole:
            # The lists hold the rows, which are therefore not cached apart.
            yield 0, rows.derived(("postings", device), device, lambda: self._inverted(rows))
        else:
            yield from ((start, self._inverted(block)) for start, block in blocks)

    def _inverted(self, rows: Sparse) -> Postings:
        return self.backend.postings(Csr(*map(self._here, rows.csr)), rows.valid)

    def _in_one(
        self, postings: Postings, start: int, queries: Csr, k: int, scope: Scope, work_bytes: int
    ) -> Outcome:
        part = slice(start, start + postings.count)
        missing, valid = postings.missing(self._metric), self._rows.valid
        if self._passing is None:
            eligible = postings.count - len(missing)
        else:
            passing = self._passing[part]
            eligible = int(np.count_nonzero(passing) - np.count_nonzero(passing[missing]))
        k, count = min(k, eligible), len(queries.offsets) - 1
        if k and count:
            if self._allowed is not None:
                scope = scope._replace(allowed=self._here(self._allowed[part]))
            if scope.query_groups is not None and self._row_groups is not None:
                scope = scope._replace(row_groups=self._codes(self._row_groups[part]))
            found = self.backend.sparse_knn(postings, queries, k, self._metric, scope, work_bytes)
        else:
            found = no_hits(count, k, self.backend.device)
        return Outcome(found, eligible, missing if valid is None else missing[valid[part][missing]])

    def _codes(self, groups: np.ndarray | None) -> Array:
        return None if groups is None else self._here(np.ascontiguousarray(groups, np.int64))

    def _here(self, array: Array | None) -> Array:
        return None if array is None else move_array(array, self.backend.device)
