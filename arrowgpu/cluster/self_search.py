"""Searches of a column by its own rows or by new ones, in batches whose hits take bounded memory."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np

from arrowgpu import options
from arrowgpu.backends.budget import Budget, within_memory
from arrowgpu.backends.density import MOST_ROWS, SelfHits
from arrowgpu.backends.placement import move, move_array, resident, work_device
from arrowgpu.backends.protocol import Backend, Neighbours, Question
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import InvalidValueError
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.search.arguments import comparable_queries
from arrowgpu.search.choice import Search, search_of
from arrowgpu.search.pairs import Side, close_pairs
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.arrays import Array, namespace, to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import densified, sparsified
from arrowgpu.vectors.packed_bits import unsigned
from arrowgpu.vectors.sparse import Sparse

T = TypeVar("T")

# The part of `memory_limit`, or without one the bytes, for what is kept of each row and one batch of hits.
_OWN_SHARE, _OWN_BYTES = 0.4, 1 << 31
# Without a limit, a large column's lists may take this part of a GPU's free memory.
_SPARE_SHARE = 0.25
_MOST_QUERIES, _MOST_NEW_QUERIES = 1 << 18, 1 << 16
# With the temporaries of merging and reducing them.
_BYTES_PER_HIT = 96
_FEWEST_KEPT = 4
# Its square is the least normal float64, which changes no sum that is not itself near underflow.
_SHARED_VALUE = 2.0**-511


class SelfSearch:
    """`rows` has none missing. The caller holds `bytes_per_row` and `bytes_per_kept` for each hit it keeps.

    Arrays, given or returned, are on the device of `keeper`: the one that searches, or the host if they would
    not fit there. `xp` is its array module. Askers are ascending int64 positions.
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
        self._rows: Any = _searchable(unsigned(rows, metric), metric, radius)
        self._metric, self._radius, self.count = metric, radius, len(rows)

        limit = options.memory_limit()
        own_bytes = _OWN_BYTES if limit is None else int(limit * _OWN_SHARE)
        self._limit = None if limit is None else max(limit - own_bytes, options.SMALLEST_MEMORY_LIMIT)
        self._batch_bytes = own_bytes // 3
        if limit is None:
            with self._backend.activate():
                own_bytes = max(own_bytes, int(self._backend.density.spare_bytes() * _SPARE_SHARE))
        affordable = ((own_bytes - self._batch_bytes) // len(rows) - bytes_per_row) // bytes_per_kept
        self.most_kept = max(affordable, _FEWEST_KEPT)
        fits = limit is None or affordable >= _FEWEST_KEPT
        self.keeper = self._backend if fits else backend_for("cpu")
        with self.keeper.activate():
            self.xp = namespace(self.keeper.new_array((1,), np.dtype(bool)))

    def here(self, array: Array) -> Array:
        return move_array(array, self.keeper.device)

    def first_copies(self) -> Array:
        """For each row, the position of an equal row, which is nearly always the first. It may be its own."""
        rows = self._rows
        firsts = self._if_resident(lambda near, _: self._backend.first_copies(near))
        if firsts is None and isinstance(rows, Dense) and rows.device == "cpu" and not rows.in_chunks:
            firsts = backend_for("cpu").first_copies(rows)
        return self.xp.arange(self.count, dtype=np.int32) if firsts is None else self.here(firsts)

    def nearest(self, askers: Array, k: int, allowed: Array | None = None) -> Iterator[SelfHits]:
        """The k nearest allowed rows of each of `askers`."""
        search = search_of(self._rows, self._metric, allowed)
        return self._in_batches(askers, k, lambda part, k: self._run(search, askers[part], k, self._radius))

    def within_radius(self, askers: Array, k: int) -> Iterator[SelfHits]:
        """As `nearest`, but an asker may lack itself, and askers come in no order. Close pairs may serve."""
        pairs = None
        if self.keeper is self._backend and 2 * len(askers) >= self.count:
            with self._within_its_share():
                pairs = close_pairs((Side(self._rows),), self._radius, self._metric)
        if pairs is None:
            yield from self.nearest(askers, k)
            return
        xp, is_cut = self.xp, pairs.is_cut.take(askers)
        listed, matches = askers.compress(~is_cut), pairs.both_ways().matches(k)
        del pairs

        def find(part: slice, k: int) -> Neighbours:
            ids = listed[part]
            starts, ends = (xp.searchsorted(matches.queries, ids, side) for side in ("left", "right"))
            places = starts[:, None] + xp.arange(k)
            places[places >= ends[:, None]] = -1
            return Neighbours(distances[places], positions[places])

        distances, positions = xp.append(matches.distances, np.nan), xp.append(matches.positions, -1)
        yield from self._in_batches(listed, k, find)
        if len(listed) < len(askers):
            yield from self.nearest(askers.compress(is_cut), k)

    def in_sample(self, askers: Array, k: int, stride: int) -> Iterator[SelfHits]:
        """As `nearest`, among every `stride`-th row."""
        search = search_of(self._rows.take(np.arange(0, self.count, stride)), self._metric)
        found = self._in_batches(askers, k, lambda part, k: self._run(search, askers[part], k, self._radius))
        return (results._replace(positions=results.positions * stride) for results in found)

    def boruvka(
        self, askers: Array, k: int, components: Array, limits: Array | None = None
    ) -> Iterator[SelfHits]:
        """As `nearest`, among the rows of other components. Those are int32, and -1 hides a row.

        Hits past an asker's limit may be left out.
        """

        def find(part: slice, k: int) -> Neighbours:
            return self._boruvka(components, askers[part], k, None if limits is None else limits[part])

        return self._in_batches(askers, k, find)

    def _in_batches(
        self, askers: Array, k: int, find: Callable[[slice, int], Neighbours]
    ) -> Iterator[SelfHits]:
        k = min(k, self.count + 1)
        # Scattered askers are copied.
        copied = 0 if len(askers) == self.count else self._rows.nbytes // self.count
        step = max(1, min(_MOST_QUERIES, self._batch_bytes // (k * _BYTES_PER_HIT + copied)))
        for start in range(0, len(askers), step):
            part = slice(start, start + step)
            with self._within_its_share():
                distances, positions = (self.xp.ascontiguousarray(self.here(hits)) for hits in find(part, k))
            yield SelfHits(askers[part], distances, positions, k)

    def _within_its_share(self) -> AbstractContextManager[None]:
        return nullcontext() if self._limit is None else options.option_context(memory_limit=self._limit)

    def _run(
        self, search: Search, askers: Array, k: int, radius: float, groups: np.ndarray | None = None
    ) -> Neighbours:
        run = _as_a_run(askers)
        queries = self._rows.take(to_host(askers)) if run is None else self._rows[run]
        return search.run(queries, k, radius, groups).found

    def _if_resident(self, work: Callable[[Dense, int], T]) -> T | None:
        """`work` on the whole column and its working bytes, if it is dense and fits the searching device."""
        rows, backend = self._rows, self._backend

        def attempt(budget: Budget) -> T | None:
            needed = len(rows) * backend.copy_bytes_per_row(rows)
            if budget.row_bytes is not None and needed > budget.row_bytes:
                return None
            return work(resident(rows, backend.device), budget.work_bytes)

        with self._within_its_share():
            return within_memory(backend, attempt) if isinstance(rows, Dense) else None

    def _boruvka(self, components: Array, askers: Array, k: int, limits: Array | None) -> Neighbours:
        backend, question = self._backend, Question(k, self._metric, self._radius)

        def by_groups(which: Array) -> Neighbours:
            radius = self._radius if limits is None else min(self._radius, float(limits[which].max()))
            return self._boruvka_by_groups(components, askers[which], k, radius)

        answer = self._if_resident(
            lambda near, work: backend.density.knn_boruvka(near, askers, components, question, work, limits)
        )
        if answer is None:
            return by_groups(slice(None))
        found, left = answer
        if len(left):
            rest = by_groups(self.here(left))
            with backend.activate():
                for column, values in zip(found, rest, strict=True):
                    column[move_array(left, backend.device)] = move_array(values, backend.device)
        return found

    def _boruvka_by_groups(self, components: Array, askers: Array, k: int, radius: float) -> Neighbours:
        """Components are the leaves of a binary tree, and at each level an asker searches its sibling.

        Every other component lies in exactly one sibling, so the work is that of one search of all the rows.
        """
        components, askers = to_host(components), to_host(askers)
        asking = np.unique(components[askers])
        leaves = np.full(components.max() + 2, len(asking))
        leaves[asking], leaves[-1] = np.arange(len(asking)), -1
        codes = leaves[components]
        # Complex numbers sort by distance and then by position, with the NaN that fills short results last.
        best = np.full((len(askers), k), complex(np.nan, -1))
        for level in range(int(codes.max()).bit_length()):
            search = search_of(self._rows, self._metric, None, codes >> level)
            distances, positions = self._run(search, askers, k, radius, codes[askers] >> level ^ 1)
            both = np.hstack([best, to_host(distances) + 1j * to_host(positions)])
            # The stable sort merges the two ordered runs in one pass.
            both.sort(kind="stable")
            best = both[:, :k]
        return Neighbours(best.real.copy(), best.imag.astype(np.int64))


def nearest_to(
    rows: Any,
    queries: Dense | Sparse,
    metric: Metric,
    k: int,
    label: str,
    use: Callable[[Backend, slice, Array, Array], None],
    bytes_per_query: int = 0,
) -> None:
    """Search a model's rows for new ones, as its fit searched them. No row of either column is missing.

    `use` gets the back end, each batch of the queries, and their k distances and positions. It may get a
    batch again, if memory runs out.
    """
    needs_term, is_dense = isinstance(rows, Sparse) and metric is Metric.COSINE, isinstance(rows, Dense)
    searched = (
        rows.derived("shared term", rows.device, lambda: with_a_shared_term(rows)) if needs_term else rows
    )
    search = search_of(searched, metric)
    bytes_per_query += k * _BYTES_PER_HIT + (
        8 * rows.width if is_dense else queries.nbytes // max(1, len(queries))
    )

    def attempt(budget: Budget) -> None:
        step = max(1, min(_MOST_NEW_QUERIES, budget.work_bytes // (2 * bytes_per_query)))
        with Progress(label, len(queries)) as task:
            for start in range(0, len(queries), step):
                part = slice(start, start + step)
                asked = densified(queries[part]) if is_dense else sparsified(queries[part])
                asked = comparable_queries(rows, asked, metric)
                use(
                    search.backend,
                    part,
                    *search.run(with_a_shared_term(asked) if needs_term else asked, k).found,
                )
                task.advance(len(asked))

    within_memory(search.backend, attempt)


def first_hits(results: SelfHits, count: int, with_distances: bool = True) -> SelfHits:
    """`results` as if no more than `count` hits had been asked for."""
    if not with_distances:
        results = results._replace(distances=None)
    if results.positions.shape[1] <= count:
        return results
    distances = results.distances[:, :count].copy() if with_distances else None
    return SelfHits(results.askers, distances, results.positions[:, :count].copy(), count)


def _as_a_run(askers: Array) -> slice | None:
    first, last = to_host(askers[:: max(1, len(askers) - 1)])[[0, -1]].tolist()
    return slice(first, last + 1) if last - first == len(askers) - 1 else None


def _searchable(rows: Dense | Sparse, metric: Metric, radius: float) -> Dense | Sparse:
    if isinstance(rows, Sparse) and radius >= {Metric.COSINE: 1, Metric.DOT: 0}.get(metric, np.nan):
        return with_a_shared_term(rows)
    # A storage of its own, so that all the searches share their copies.
    return rows if rows.keeps_copies else rows.apart()


def with_a_shared_term(rows: Sparse) -> Sparse:
    """A search passes over rows that share no term with the query, and here they are within reach."""
    offsets, indices, values = move(rows, "cpu").csr
    shared = sparse_csr.Csr(
        offsets + np.arange(len(offsets)),
        np.insert(indices.astype(np.int64), offsets[1:], rows.dim),
        np.insert(values.astype(np.float64), offsets[1:], _SHARED_VALUE),
    )
    return move(Sparse(sparse_csr.packed(shared, rows.dim + 1), rows.dim + 1), rows.device)
