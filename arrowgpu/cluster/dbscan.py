"""Exact DBSCAN in memory linear in the rows: no row's whole neighbourhood is ever kept.

One search gives each row its nearest few within `eps`, which show whether it is a core row and link it to the
others. Two core rows can be within `eps` and unlisted only if both their lists were cut short. Those rows
search again, among the other clusters, until none finds one.
"""

from math import ceil
from typing import NamedTuple

import numpy as np

from arrowgpu.backends.density import MOST_ROWS, SelfHits
from arrowgpu.backends.placement import move_array
from arrowgpu.cluster.pointers import totals_by
from arrowgpu.cluster.self_search import SelfSearch, first_hits
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sorting import sort
from arrowgpu.vectors.sparse import Sparse

# Those for a row include its results from the samples.
_BYTES_PER_ROW, _BYTES_PER_KEPT = 128, 8
_MOST_KEPT, _KEPT_FROM_A_SAMPLE = 16, 4
_MOST_FIRST_HITS, _GROWTH = 128, 8
_SMALLEST_SAMPLE, _SAMPLE_GROWTH, _SMALLEST_STRIDE, _PROBES = 1024, 32, 8, 512
_BORUVKA_HITS = 4
_FIRST_QUOTA, _QUOTA_GROWTH = 256, 64
# 2**32 over the golden ratio, whose multiples are spread evenly over 32 bits.
_GOLDEN = 2654435769


class Clusters(NamedTuple):
    labels: np.ndarray
    """Numbered in the order of their first core rows. Noise is -1."""
    is_core: np.ndarray


def dbscan(
    rows: Dense | Sparse, eps: float, min_samples: int, metric: Metric, weights: np.ndarray | None = None
) -> Clusters:
    """There is at least one row, and none is missing."""
    search = SelfSearch(rows, metric, eps, _BYTES_PER_ROW, _BYTES_PER_KEPT)
    with search.keeper.activate(), search.keeper.density.pooled():
        census = _Census(search, min_samples, weights)
        census.take()
        xp, is_core, own = search.xp, census.is_core, search.xp.arange(search.count, dtype=np.int32)
        roots = xp.where(is_core, own, np.int32(-1))
        for results in census.kept:
            search.keeper.density.link(roots, results)
        _link_the_unlisted(search, roots, xp.flatnonzero(is_core & census.is_cut))
        firsts = _first_rows_of_clusters(search, roots, census)
        numbers = ((firsts == own).cumsum() - 1).take(xp.minimum(firsts, search.count - 1))
        numbers[firsts == MOST_ROWS] = -1
    return Clusters(move_array(numbers, "cpu"), move_array(is_core, "cpu"))


class _Census:
    """Which rows are core rows, and some of each row's neighbours."""

    def __init__(self, search: SelfSearch, min_samples: int, weights: np.ndarray | None) -> None:
        self._search, self._min_samples = search, min_samples
        self._weights = None if weights is None else search.here(np.ascontiguousarray(weights))
        self._total = search.count if weights is None else float(np.maximum(weights, 0).sum())
        self._most_taken_away = 0.0 if weights is None else float(np.minimum(weights, 0).sum())
        self.is_core = search.xp.zeros(search.count, bool)
        self.is_cut = search.xp.ones(search.count, bool)
        """Whether a row may have neighbours that were not kept."""
        self.kept: list[SelfHits] = []

    def take(self) -> None:
        search = self._search
        # With room for the rounding of the sum.
        if self._total * (1 + 1e-6) < self._min_samples:
            self.is_cut[:] = False
            return
        enough = max(1, ceil(self._min_samples / self._total * search.count - 1e-6))
        with Progress("DBSCAN: core rows", search.count) as task:
            undecided, size = search.xp.arange(search.count), max(_SMALLEST_SAMPLE, 4 * enough)
            while len(undecided) and (stride := search.count // size) >= _SMALLEST_STRIDE:
                undecided = self._in_sample(undecided, max(enough, _KEPT_FROM_A_SAMPLE), stride, task)
                size *= _SAMPLE_GROWTH
            k, keep = min(max(enough, _MOST_KEPT), _MOST_FIRST_HITS), True
            while len(undecided):
                undecided = self._in_column(undecided, k, keep, task)
                k, keep = min(k * _GROWTH, enough if k < enough else MOST_ROWS), False

    def _in_sample(self, askers: Array, k: int, stride: int, task: Progress) -> Array:
        """A row in a crowd finds enough neighbours in a sample, and so never has to rank the whole crowd."""
        search = self._search
        probes = askers.take(search.here(np.unique(np.random.default_rng(0).choice(len(askers), _PROBES))))
        settled = sum(int(self._weigh(found, 0)[1].sum()) for found in search.in_sample(probes, k, stride))
        if settled < len(probes) * (2 / stride + 1 / 64):
            return askers
        for results in search.in_sample(askers, k, stride):
            self.is_core[results.askers] = is_core = self._weigh(results, 0)[1]
            self.kept.append(first_hits(results, _KEPT_FROM_A_SAMPLE, with_distances=False))
            task.advance(int(is_core.sum()))
        return askers.compress(~self.is_core.take(askers))

    def _in_column(self, askers: Array, k: int, keep: bool, task: Progress) -> Array:
        """Decide the rows that k hits can, and return the rest."""
        undecided, length = [], min(_MOST_KEPT, self._search.most_kept)
        for results in (self._search.within_radius if keep else self._search.nearest)(askers, k):
            hits, is_core = self._weigh(results, results.k)
            batch, is_full = results.askers, hits == results.k
            self.is_core[batch] = is_core
            undecided.append(batch.compress(is_full & ~is_core))
            if keep:
                self.is_cut[batch] = is_full | (hits > length)
                self.kept.append(first_hits(results, length, with_distances=False))
            task.advance(len(batch) - len(undecided[-1]))
        return sort(self._search.xp.concatenate(undecided))

    def _weigh(self, results: SelfHits, complete_below: int) -> tuple[Array, Array]:
        """Each result's number of hits, and whether its row is surely a core row.

        A result with fewer hits than `complete_below` has all the row's neighbours. A row counts itself,
        listed or not: under `dot` it may be far from itself.
        """
        hits, totals = self._search.keeper.density.weigh(results, self._weights)
        totals += 1.0 if self._weights is None else self._weights.take(results.askers)
        least = self._search.xp.where(hits < complete_below, totals, totals + self._most_taken_away)
        return hits, least >= float(self._min_samples)


def _link_the_unlisted(search: SelfSearch, roots: Array, open_rows: Array) -> None:
    """Each open row either joins another cluster or, having seen all that it can reach, is closed."""
    xp, quota, operations = search.xp, _FIRST_QUOTA, search.keeper.density
    with Progress("DBSCAN: links", len(open_rows)) as task:
        while len(open_rows):
            own = roots.take(open_rows)
            sizes = totals_by(own, None, search.count)
            largest = int(sizes.argmax())
            if int(sizes[largest]) == len(open_rows):
                return
            # The others find the largest cluster. One link is enough, so a few of their rows try first.
            asks = (own != largest) & ((open_rows * _GOLDEN & 0xFFFFFFFF) * sizes.take(own) <= quota << 32)
            components = xp.full(search.count, -1, np.int32)
            components[open_rows] = own
            is_open = components >= 0
            for results in search.boruvka(open_rows.compress(asks), _BORUVKA_HITS, components):
                operations.link(roots, results)
                is_open[results.askers] = is_full = operations.weigh(results, None)[0] == results.k
                task.advance(int((~is_full).sum()))
            open_rows, quota = xp.flatnonzero(is_open), min(quota * _QUOTA_GROWTH, MOST_ROWS)


def _first_rows_of_clusters(search: SelfSearch, roots: Array, census: _Census) -> Array:
    """For each row, the first core row of its cluster, or MOST_ROWS. A border row joins the earliest one."""
    xp, operations = search.xp, search.keeper.density
    firsts = xp.full(search.count, MOST_ROWS, np.int32)
    for results in census.kept:
        batch = results.askers
        firsts[batch] = xp.minimum(firsts.take(batch), operations.lowest_roots(roots, results))
    askers, k = xp.flatnonzero(census.is_cut & ~census.is_core), _MOST_FIRST_HITS
    with Progress("DBSCAN: border rows", len(askers)) as task:
        while len(askers) and census.is_core.any():
            unfinished = []
            for results in search.nearest(askers, k, census.is_core):
                firsts[results.askers] = operations.lowest_roots(roots, results)
                unfinished.append(results.askers.compress(operations.weigh(results, None)[0] == results.k))
                task.advance(len(results.askers) - len(unfinished[-1]))
            askers, k = xp.concatenate(unfinished), k * _GROWTH
    return xp.where(census.is_core, roots, firsts)
