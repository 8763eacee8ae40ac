"""Exact DBSCAN in memory linear in the rows: no row's whole neighbourhood is ever kept.

One search gives each row its nearest few within `eps`, which show whether it is a core row and link it to the
others. Two core rows can be within `eps` and unlisted only if both their lists were cut short. Those rows
search again, among the other clusters, until none finds one.
"""

from math import ceil
from typing import NamedTuple

import numpy as np

from arrowgpu.backends.density import MOST_ROWS, SelfHits
from arrowgpu.cluster.self_search import SelfSearch, first_hits
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.vectors.arrays import to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse

# Those for a row include its results from the samples.
_BYTES_PER_ROW, _BYTES_PER_KEPT = 128, 8
_MOST_KEPT, _KEPT_FROM_A_SAMPLE = 16, 4
_MOST_FIRST_HITS, _GROWTH = 128, 8
_SMALLEST_SAMPLE, _SAMPLE_GROWTH, _SMALLEST_STRIDE, _PROBES = 1024, 32, 8, 512
_BORUVKA_HITS = 4
_FIRST_QUOTA, _QUOTA_GROWTH = 256, 64


class Clusters(NamedTuple):
    labels: np.ndarray
    """Numbered in the order of their first core rows. Noise is -1."""
    is_core: np.ndarray


def dbscan(
    rows: Dense | Sparse, eps: float, min_samples: int, metric: Metric, weights: np.ndarray | None = None
) -> Clusters:
    """There is at least one row, and none is missing."""
    search = SelfSearch(rows, metric, eps, _BYTES_PER_ROW, _BYTES_PER_KEPT)
    with search.keeper.activate():
        census = _Census(search, min_samples, weights)
        census.take()
        is_core, count = census.is_core, search.count
        roots = search.here(np.where(is_core, np.arange(count, dtype=np.int32), np.int32(-1)))
        for _, results in census.kept:
            search.keeper.density.link(roots, results)
        _link_the_unlisted(search, roots, np.flatnonzero(is_core & census.is_cut))
        firsts = _first_rows_of_clusters(search, roots, census)
    numbers = np.append(np.cumsum(firsts == np.arange(count)) - 1, -1)
    return Clusters(numbers.take(firsts, mode="clip"), is_core)


class _Census:
    """Which rows are core rows, and some of each row's neighbours."""

    def __init__(self, search: SelfSearch, min_samples: int, weights: np.ndarray | None) -> None:
        self._search, self._min_samples = search, min_samples
        self._weights = np.ones(search.count) if weights is None else weights
        self._weights_here = None if weights is None else search.here(np.ascontiguousarray(weights))
        self._most_taken_away = float(np.minimum(self._weights, 0).sum())
        self.is_core = np.zeros(search.count, bool)
        self.is_cut = np.ones(search.count, bool)
        """Whether a row may have neighbours that were not kept."""
        self.kept: list[tuple[np.ndarray, SelfHits]] = []

    def take(self) -> None:
        search, total = self._search, float(np.maximum(self._weights, 0).sum())
        # With room for the rounding of the sum.
        if total * (1 + 1e-6) < self._min_samples:
            self.is_cut[:] = False
            return
        enough = max(1, ceil(self._min_samples / total * search.count - 1e-6))
        with Progress("DBSCAN: core rows", search.count) as task:
            undecided, size = np.arange(search.count), max(_SMALLEST_SAMPLE, 4 * enough)
            while len(undecided) and (stride := search.count // size) >= _SMALLEST_STRIDE:
                undecided = self._in_sample(undecided, max(enough, _KEPT_FROM_A_SAMPLE), stride, task)
                size *= _SAMPLE_GROWTH
            k, keep = min(max(enough, _MOST_KEPT), _MOST_FIRST_HITS), True
            while len(undecided):
                undecided = self._in_column(undecided, k, keep, task)
                k, keep = min(k * _GROWTH, enough if k < enough else MOST_ROWS), False

    def _in_sample(self, askers: np.ndarray, k: int, stride: int, task: Progress) -> np.ndarray:
        """A row in a crowd finds enough neighbours in a sample, and so never has to rank the whole crowd."""
        search = self._search
        probes = np.unique(np.random.default_rng(0).choice(askers, _PROBES))
        settled = sum(self._is_surely_core(*found).sum() for found in search.in_sample(probes, k, stride))
        if settled < len(probes) * (2 / stride + 1 / 64):
            return askers
        for batch, results in search.in_sample(askers, k, stride):
            self.is_core[batch] = is_core = self._is_surely_core(batch, results)
            self.kept.append((batch, first_hits(results, _KEPT_FROM_A_SAMPLE, with_distances=False)))
            task.advance(int(is_core.sum()))
        return askers[~self.is_core[askers]]

    def _in_column(self, askers: np.ndarray, k: int, keep: bool, task: Progress) -> np.ndarray:
        """Decide the rows that k hits can, and return the rest."""
        undecided, length = [], min(_MOST_KEPT, self._search.most_kept)
        for batch, results in self._search.nearest(askers, k):
            hits, totals = self._weigh(batch, results)
            is_full = hits == results.k
            self.is_core[batch] = is_core = totals + is_full * self._most_taken_away >= self._min_samples
            undecided.append(batch[is_full & ~is_core])
            if keep:
                self.is_cut[batch] = is_full | (hits > length)
                self.kept.append((batch, first_hits(results, length, with_distances=False)))
            task.advance(len(batch) - len(undecided[-1]))
        return np.concatenate(undecided)

    def _is_surely_core(self, batch: np.ndarray, results: SelfHits) -> np.ndarray:
        return self._weigh(batch, results)[1] + self._most_taken_away >= self._min_samples

    def _weigh(self, batch: np.ndarray, results: SelfHits) -> tuple[np.ndarray, np.ndarray]:
        """A row counts itself, listed or not: under `dot` it may be far from itself."""
        hits, others = self._search.keeper.density.weigh(results, self._weights_here)
        return hits, others + self._weights[batch]


def _link_the_unlisted(search: SelfSearch, roots: np.ndarray, open_rows: np.ndarray) -> None:
    """Each open row either joins another cluster or, having seen all that it can reach, is closed."""
    random, quota, operations = np.random.default_rng(0), _FIRST_QUOTA, search.keeper.density
    with Progress("DBSCAN: links", len(open_rows)) as task:
        while len(open_rows):
            own = to_host(roots)[open_rows]
            sizes = np.bincount(own)
            if sizes.max() == len(open_rows):
                return
            # The others find the largest cluster. One link is enough, so a few of their rows try first.
            asks = (own != sizes.argmax()) & (random.random(len(own)) * sizes[own] <= quota)
            components = np.full(search.count, -1, np.int32)
            components[open_rows] = own
            is_open = components >= 0
            for batch, results in search.boruvka(open_rows[asks], _BORUVKA_HITS, components):
                operations.link(roots, results)
                is_open[batch] = is_full = operations.weigh(results, None)[0] == results.k
                task.advance(int((~is_full).sum()))
            open_rows, quota = np.flatnonzero(is_open), min(quota * _QUOTA_GROWTH, MOST_ROWS)


def _first_rows_of_clusters(search: SelfSearch, roots: np.ndarray, census: _Census) -> np.ndarray:
    """For each row, the first core row of its cluster, or MOST_ROWS. A border row joins the earliest one."""
    operations, firsts = search.keeper.density, np.full(search.count, MOST_ROWS, np.int32)
    for batch, results in census.kept:
        firsts[batch] = np.minimum(firsts[batch], operations.lowest_roots(roots, results))
    askers, k = np.flatnonzero(census.is_cut & ~census.is_core), _MOST_FIRST_HITS
    with Progress("DBSCAN: border rows", len(askers)) as task:
        while len(askers) and census.is_core.any():
            unfinished = []
            for batch, results in search.nearest(askers, k, census.is_core):
                firsts[batch] = operations.lowest_roots(roots, results)
                unfinished.append(batch[operations.weigh(results, None)[0] == results.k])
                task.advance(len(batch) - len(unfinished[-1]))
            askers, k = np.concatenate(unfinished), k * _GROWTH
    return np.where(census.is_core, to_host(roots), firsts)
