"""From one sparse query's dot products to its nearest rows."""

from typing import NamedTuple

import numpy as np

from arrowgpu.backends.cpu.topk.distances import product_of_lengths
from arrowgpu.backends.postings import Postings, Scope, rounding_share
from arrowgpu.metrics import Metric
from arrowgpu.vectors import sparse_csr

_VALUES_AT_ONCE = 1 << 16
# More than underflow can take from any sum.
_UNDERFLOW = 1e-300
# Squares this close may have the same root.
_SAME_ROOT = 1 + 2.0**-50


class Query(NamedTuple):
    indices: np.ndarray
    values: np.ndarray
    squared: float
    group: int | None


class Ranking:
    def __init__(self, postings: Postings, k: int, metric: Metric, scope: Scope) -> None:
        self._postings, self._k, self._metric, self._scope = postings, k, metric, scope
        self._live = np.ones(postings.count, bool) if scope.allowed is None else scope.allowed.copy()
        self._live[postings.missing(metric)] = False
        self._all_live = self._live.all()
        self._shortest = postings.lengths.squared.min(where=self._live, initial=np.inf)

    def nearest(self, query: Query, sharing: np.ndarray, dots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distances and positions of the hits. `dots` are those of the rows `sharing` a term."""
        if not self._all_live or query.group is not None:
            admitted = self._admitted(query, sharing)
            sharing, dots = sharing[admitted], dots[admitted]
        if self._metric is Metric.DOT:
            positions, distances = sharing, 0.0 - dots
        elif self._metric is Metric.COSINE:
            lengths = product_of_lengths(self._postings.lengths.squared[sharing], query.squared)
            positions, distances = sharing, np.maximum(1 - dots / lengths, 0)
        else:
            positions, squared = self._squared_distances(query, sharing, dots)
            distances = np.sqrt(squared) if self._metric is Metric.EUCLIDEAN else squared
        # Sums that overflowed both ways have no value: they rank last.
        distances[np.isnan(distances)] = np.inf
        near = np.flatnonzero(distances <= min(self._scope.radius, self._kth(distances)))
        order = near[np.lexsort((positions[near], distances[near]))[: self._k]]
        return distances[order], positions[order]

    def _admitted(self, query: Query, positions: np.ndarray | slice) -> np.ndarray:
        groups, live = self._scope.row_groups, self._live[positions]
        return live if groups is None else live & (groups[positions] == query.group)

    def _kth(self, values: np.ndarray) -> float:
        return np.partition(values, self._k - 1)[self._k - 1] if len(values) >= self._k else np.inf

    def _squared_distances(
        self, query: Query, sharing: np.ndarray, dots: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows that the expanded form cannot rule out, and their direct sums."""
        postings, radius = self._postings, np.float64(self._scope.radius)
        both = postings.lengths.squared[sharing] + query.squared
        expanded = both - 2 * dots
        slack = both * rounding_share(postings.longest_row + len(query.values)) + _UNDERFLOW
        upper = np.where(np.isfinite(expanded), expanded + slack, np.inf)
        limit = min(self._kth(upper), radius * radius if self._metric is Metric.EUCLIDEAN else radius)
        limit = limit * _SAME_ROOT + _UNDERFLOW
        positions = sharing[~(expanded - slack > limit)]
        squared = self._direct_sums(query, positions)
        if self._shortest + query.squared > limit:
            return positions, squared
        # With no term in common, the direct sum is that of the two squared lengths.
        apart = postings.lengths.squared + query.squared
        wanted = (apart <= limit) & self._admitted(query, slice(None))
        wanted[sharing] = False
        return np.append(positions, np.flatnonzero(wanted)), np.append(squared, apart[wanted])

    def _direct_sums(self, query: Query, positions: np.ndarray) -> np.ndarray:
        sums, terms = np.empty(len(positions)), len(query.values)
        step = max(1, _VALUES_AT_ONCE // (1 + terms + self._postings.longest_row))
        offsets, indices, values = self._postings.rows
        for start in range(0, len(positions), step):
            chosen = positions[start : start + step]
            firsts = offsets[chosen]
            counts = offsets[chosen + 1] - firsts
            owners = np.repeat(np.arange(len(chosen)), counts)
            entries = (firsts - sparse_csr.offsets_from(counts)[:-1])[owners] + np.arange(len(owners))
            held, weights = indices[entries], values[entries]
            places = np.minimum(np.searchsorted(query.indices, held), terms - 1)
            shared = query.indices[places] == held
            at_query_terms = np.tile(query.values, (len(chosen), 1))
            at_query_terms[owners[shared], places[shared]] -= weights[shared]
            elsewhere = np.bincount(owners, np.where(shared, 0, weights * weights), len(chosen))
            sums[start : start + step] = (at_query_terms * at_query_terms).sum(axis=1) + elsewhere
        return sums
