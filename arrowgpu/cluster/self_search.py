"""Searches of a column by its own rows, in batches whose hits take bounded memory."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from arrowgpu import options
from arrowgpu.backends.budget import Budget, within_memory
from arrowgpu.backends.density import MOST_ROWS, SelfHits
from arrowgpu.backends.placement import move, move_array, resident, work_device
from arrowgpu.backends.protocol import Neighbours, Question
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import InvalidValueError
from arrowgpu.metrics import Metric
from arrowgpu.search.arguments import comparable_queries
from arrowgpu.search.choice import Search, search_of
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.arrays import Array, namespace, to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse

Batches = Iterator[tuple[np.ndarray, SelfHits]]
"""Some of the askers, on the host, and their results."""

# The part of `memory_limit`, or without one the bytes, for what is kept of each row and one batch of hits.
_OWN_SHARE, _OWN_BYTES = 0.4, 1 << 31
_MOST_QUERIES = 1 << 18
# With the temporaries of merging and reducing them.
_BYTES_PER_HIT = 96
_FEWEST_KEPT = 4
# Its square is the least normal float64, which changes no sum that is not itself near underflow.
_SHARED_VALUE = 2.0**-511


class SelfSearch:
    """`rows` has none missing. The caller holds `bytes_per_row` and `bytes_per_kept` for each hit it keeps.

    Results arrive on the device of `keeper`: the one that searches, or the host if they would not fit there.
    """

    def __init__(
        self, rows: Dense | Sparse, metric: Metric, radius: float, bytes_per_row: int, bytes_per_kept: int
    ) -> None:
        if len(rows) > MOST_ROWS:
            raise InvalidValueError(
                f"expected at most {MOST_ROWS:,} rows and found {len(rows):,}; take a sample"
            )
        comparable_queries(rows, rows, metric)
        self._backend = backend_for(work_device(rows.device))
        self._rows: Any = _searchable(rows, metric, radius)
        self._metric, self._radius, self.count = metric, radius, len(rows)

        limit = options.memory_limit()
        own_bytes = _OWN_BYTES if limit is None else int(limit * _OWN_SHARE)
        self._limit = None if limit is None else max(limit - own_bytes, options.SMALLEST_MEMORY_LIMIT)
        self._batch_bytes = own_bytes // 3
        affordable = ((own_bytes - self._batch_bytes) // len(rows) - bytes_per_row) // bytes_per_kept
        self.most_kept = max(affordable, _FEWEST_KEPT)
        fits = limit is None or affordable >= _FEWEST_KEPT
        self.keeper = self._backend if fits else backend_for("cpu")

    def here(self, array: Array) -> Array:
        return move_array(array, self.keeper.device)

    def nearest(self, askers: np.ndarray, k: int, allowed: np.ndarray | None = None) -> Batches:
        """The k nearest allowed rows of each of the ascending `askers`."""
        search = search_of(self._rows, self._metric, allowed)
        return self._in_batches(askers, k, partial(self._run, search))

    def in_sample(self, askers: np.ndarray, k: int, stride: int) -> Batches:
        """As `nearest`, among every `stride`-th row."""
        search = search_of(self._rows.take(np.arange(0, self.count, stride)), self._metric)
        for batch, results in self._in_batches(askers, k, partial(self._run, search)):
            yield batch, results._replace(positions=results.positions * stride)

    def boruvka(self, askers: np.ndarray, k: int, components: np.ndarray) -> Batches:
        """As `nearest`, among the rows of other components. Those are int32, and -1 hides a row."""
        return self._in_batches(askers, k, partial(self._boruvka, components))

    def _in_batches(
        self, askers: np.ndarray, k: int, find: Callable[[np.ndarray, int], Neighbours]
    ) -> Batches:
        k = min(k, self.count + 1)
        # Scattered askers are copied.
        copied = 0 if _is_a_run(askers) else self._rows.nbytes // self.count
        step = max(1, min(_MOST_QUERIES, self._batch_bytes // (k * _BYTES_PER_HIT + copied)))
        for start in range(0, len(askers), step):
            batch = askers[start : start + step]
            with self._within_its_share():
                distances, positions = (self.here(column) for column in find(batch, k))
            contiguous = namespace(positions).ascontiguousarray
            yield batch, SelfHits(self.here(batch), contiguous(distances), contiguous(positions), k)

    def _within_its_share(self) -> AbstractContextManager[None]:
        return nullcontext() if self._limit is None else options.option_context(memory_limit=self._limit)

    def _run(
        self, search: Search, askers: np.ndarray, k: int, groups: np.ndarray | None = None
    ) -> Neighbours:
        rows = self._rows
        queries = rows[askers[0] : askers[-1] + 1] if _is_a_run(askers) else rows.take(askers)
        return search.run(queries, k, self._radius, groups).found

    def _boruvka(self, components: np.ndarray, askers: np.ndarray, k: int) -> Neighbours:
        rows, backend, question = self._rows, self._backend, Question(k, self._metric, self._radius)

        def masked(budget: Budget) -> tuple[Neighbours, np.ndarray] | None:
            needed = len(rows) * backend.copy_bytes_per_row(rows)
            if budget.row_bytes is not None and needed > budget.row_bytes:
                return None
            near = resident(rows, backend.device)
            return backend.density.knn_boruvka(near, askers, components, question, budget.work_bytes)

        answer = within_memory(backend, masked) if isinstance(rows, Dense) else None
        if answer is None:
            return self._boruvka_by_groups(components, askers, k)
        found, left = answer
        if len(left):
            rest = self._boruvka_by_groups(components, askers[left], k)
            with backend.activate():
                for column, values in zip(found, rest, strict=True):
                    column[move_array(left, backend.device)] = move_array(values, backend.device)
        return found

    def _boruvka_by_groups(self, components: np.ndarray, askers: np.ndarray, k: int) -> Neighbours:
        """Components are the leaves of a binary tree, and at each level an asker searches its sibling.

        Every other component lies in exactly one sibling, so the work is that of one search of all the rows.
        """
        asking = np.unique(components[askers])
        leaves = np.full(components.max() + 2, len(asking))
        leaves[asking], leaves[-1] = np.arange(len(asking)), -1
        codes = leaves[components]
        # Complex numbers sort by distance and then by position, with the NaN that fills short results last.
        best = np.full((len(askers), k), complex(np.nan, -1))
        for level in range(int(codes.max()).bit_length()):
            search = search_of(self._rows, self._metric, None, codes >> level)
            distances, positions = self._run(search, askers, k, codes[askers] >> level ^ 1)
            both = np.hstack([best, to_host(distances) + 1j * to_host(positions)])
            # The stable sort merges the two ordered runs in one pass.
            both.sort(kind="stable")
            best = both[:, :k]
        return Neighbours(best.real.copy(), best.imag.astype(np.int64))


def first_hits(results: SelfHits, count: int, with_distances: bool = True) -> SelfHits:
    """`results` as if no more than `count` hits had been asked for."""
    if not with_distances:
        results = results._replace(distances=None)
    if results.positions.shape[1] <= count:
        return results
    distances = results.distances[:, :count].copy() if with_distances else None
    return SelfHits(results.askers, distances, results.positions[:, :count].copy(), count)


def _is_a_run(ascending: np.ndarray) -> bool:
    return len(ascending) > 0 and ascending[-1] - ascending[0] == len(ascending) - 1


def _searchable(rows: Dense | Sparse, metric: Metric, radius: float) -> Dense | Sparse:
    if isinstance(rows, Sparse) and radius >= {Metric.COSINE: 1, Metric.DOT: 0}.get(metric, np.nan):
        return _with_a_shared_term(rows)
    # A storage of its own, so that all the searches share their copies.
    return rows if rows.keeps_copies else rows.apart()


def _with_a_shared_term(rows: Sparse) -> Sparse:
    """A search passes over rows that share no term with the query, and here they are within reach."""
    offsets, indices, values = move(rows, "cpu").csr
    shared = sparse_csr.Csr(
        offsets + np.arange(len(offsets)),
        np.insert(indices.astype(np.int64), offsets[1:], rows.dim),
        np.insert(values.astype(np.float64), offsets[1:], _SHARED_VALUE),
    )
    return move(Sparse(sparse_csr.packed(shared, rows.dim + 1), rows.dim + 1), rows.device)
