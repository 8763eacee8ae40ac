"""The k nearest rows that meet `Conditions`.

A GPU's scan passes over each query's widest excluded key. For the other conditions, a search fetches more
rows than k and sieves them. Queries that come up short go round again, alone and for more. Where that would
take very many rows, the searches are narrowed instead:

- queries that exclude the same keys share a filter that leaves those out;
- each large group of `distinct` is searched apart for its few hits, and the results are merged.

A row nearer than `min_distance` can only be fetched and dropped.
"""

from collections.abc import Iterator, Sequence
from math import ceil, inf
from typing import Any

import numpy as np

from arrowgpu.backends.budget import Budget
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Hidden, Matches, Neighbours
from arrowgpu.metrics import Metric
from arrowgpu.progress import tracked
from arrowgpu.search.choice import Rows, Search, search_of
from arrowgpu.search.conditions import Barred, Conditions, Exclusion, Sieve, offsets_of
from arrowgpu.search.exact import ExactSearch
from arrowgpu.search.grouped import codes_at
from arrowgpu.search.rounds import queries_to_gather
from arrowgpu.vectors.arrays import Array, namespace, to_host
from arrowgpu.vectors.sorting import argsort
from arrowgpu.vectors.sparse_csr import INT32_MAX

_GROWTH = 8
# An excluded key of more rows than this is not worth fetching them all.
_WIDE_KEY_ROWS = 32
# What the first round allows for, at most: excluded rows, and rows in a group.
_FIRST_EXCLUDED, _FIRST_GROUP_ROWS = 128, 16
_SPARE_ROWS = 8
# A fetched row, its flat form, and what the sieve makes of it.
_BYTES_PER_FETCHED = 160
# A search under a new filter costs about as much as fetching a hit for every so many rows, and these besides.
_ROWS_PER_HIT, _HITS_PER_SEARCH = {"cpu": 1024, "cuda": 8}, 256
_FEW_GROUPS, _FEW_QUERIES = 4, 8


class ConstrainedSearch:
    """One batch of queries. `groups` are the codes of the rows and of the queries, as in `find_matches`."""

    def __init__(
        self,
        rows: Any,
        queries: Any,
        metric: Metric,
        conditions: Conditions,
        radius: float = inf,
        allowed: Array | None = None,
        groups: tuple[Any, Any] | None = None,
    ) -> None:
        self._rows, self._queries, self._metric, self._radius = rows, queries, metric, radius
        self._conditions, self._allowed = conditions, allowed
        codes: tuple[Any, Any] = groups or (None, None)
        self._row_groups, self._query_groups = codes
        self._search = search_of(rows, metric, allowed, self._row_groups)
        self._backend = self._search.backend
        # For a few queries, fetching their hits costs far less than sending every row's key to a GPU.
        self._is_brief = len(queries) <= _FEW_QUERIES
        self._home = "cpu" if self._is_brief else self._backend.device
        with self._backend.activate():
            self._sieve = Sieve(conditions, self._home)
            self._hidden, self._excluded_rows = self._surveyed()
        self._search_cost = (
            len(rows) // _ROWS_PER_HIT[self._backend.device.partition(":")[0]] + _HITS_PER_SEARCH
        )
        self.eligible = 0
        """After `run`: how many rows could match but for the conditions."""
        self.unusable = np.empty(0, np.int64)

    def run(self, k: int) -> Matches:
        """The hits, on the host or on the back end's device."""
        ids, k = np.arange(len(self._queries)), min(k, max(len(self._rows), 1))
        parts = self._hits(self._search, self._allowed, ids, k, are_alike=False)
        with self._backend.activate():
            return parts[0] if len(parts) == 1 else _in_order(parts, "queries")

    def _surveyed(self) -> tuple[Hidden | None, int]:
        """What the scan can pass over, and how many excluded rows the first round allows for besides."""
        has_scan = self._backend.device != "cpu" and self._metric.is_product and self._row_groups is None
        may_hide = has_scan and isinstance(self._search, ExactSearch)
        hidden, excluded = None, 0
        for barred in self._sieve.barred:
            keys, offsets, pairs, levels = barred
            listed, widest = int((offsets[1:] - offsets[:-1]).max()), 1
            if keys is not None and self._is_brief:
                excluded += listed + _SPARE_ROWS
                continue
            if keys is not None:
                sizes = _counts(keys, levels)[pairs % levels]
                widest = int(sizes.max())
            if widest <= _WIDE_KEY_ROWS:
                excluded += listed * widest
                continue
            if may_hide and hidden is None and levels < INT32_MAX:
                hidden, listed = _widest_keys(barred, sizes), listed - 1
            excluded += listed and listed + _SPARE_ROWS
        return hidden, min(excluded, _FIRST_EXCLUDED)

    def _hits(
        self, search: Search, allowed: Array | None, ids: np.ndarray, k: int, are_alike: bool
    ) -> list[Matches]:
        """Each query's hits lie in one of the parts. `are_alike` if they were put together by a key."""
        depth = first_depth = self._first_depth(k, search is not self._search)
        parts, ids, usual_hits = self._round(search, ids, k, depth)
        while len(ids):
            growth = min(_GROWTH, max(2, 2 * k // usual_hits if usual_hits else _GROWTH))
            failed, depth = depth, min(depth * growth, len(self._rows))
            # Planning reads every row's key, which is not worth it for a round that is promising or small.
            if growth < _GROWTH or (failed == first_depth and len(ids) * depth < self._search_cost):
                more, ids, usual_hits = self._round(search, ids, k, depth)
                parts += more
                continue
            passing = np.ones(len(self._rows), bool) if allowed is None else to_host(allowed)
            exclusions = self._conditions.of_queries(ids).exclusions
            barred, widest = _barred_rows(exclusions, passing, len(ids))
            if 2 * barred.max() > failed - k:
                labels = np.arange(len(ids)) if are_alike else np.unique(widest, return_inverse=True)[1]
                spared = np.bincount(labels, np.minimum(barred, depth * _GROWTH))
                is_filtered = (spared > self._search_cost)[labels] | (len(spared) == 1)
                parts += self._under_filters(passing, ids[is_filtered], labels[is_filtered], k)
                ids, barred = ids[~is_filtered], barred[~is_filtered]
                if not len(ids):
                    break
            if not self._conditions._replace(exclusions=()).bind(k):
                depth = min(depth, k + int(barred.max()))
            if len(large := self._large_groups(passing, len(ids), k, failed, depth)):
                return [*parts, self._by_groups(passing, ids, large, k, are_alike)]
            more, ids, usual_hits = self._round(search, ids, k, depth)
            parts += more
        return parts

    def _first_depth(self, k: int, is_narrowed: bool) -> int:
        conditions, depth = self._conditions, k
        if conditions.limits_groups(k):
            usual: float = _FIRST_GROUP_ROWS
            if len(self._rows) and not self._is_brief:
                with self._backend.activate():
                    usual = len(self._rows) / (int(self._sieve.groups.max()) + 1)
            depth = ceil(k * max(2, min(usual, _FIRST_GROUP_ROWS) / conditions.per_group))
        if is_narrowed:
            return depth + _SPARE_ROWS
        return depth + self._excluded_rows + _SPARE_ROWS * conditions._replace(exclusions=()).bind(k)

    def _round(
        self, search: Search, ids: np.ndarray, k: int, depth: int
    ) -> tuple[list[Matches], np.ndarray, int]:
        """The hits of the queries for which `depth` rows suffice; the others; and their median count."""
        queries, device, parts, short, found_so_far = self._queries, self._home, [], [], []
        fitting = Budget.on(self._backend.device).work_bytes // (depth * _BYTES_PER_FETCHED)
        step = max(1, min(fitting, queries_to_gather(queries, 0)))
        for start in tracked(range(0, max(1, len(ids)), step), "search", "batch"):
            batch = ids[start : start + step]
            asked = queries[start : start + step] if len(ids) == len(queries) else queries.take(batch)
            with self._backend.activate():
                numbers, hidden = move_array(batch, device), self._hidden
                hint = {} if hidden is None else {"hidden": hidden._replace(queries=hidden.queries[numbers])}
            found, eligible, unusable = search.run(
                asked, depth, self._radius, codes_at(self._query_groups, batch), **hint
            )
            if search is self._search:
                self.eligible, self.unusable = eligible, unusable
            with self._backend.activate():
                found = Neighbours(*(move_array(column, device) for column in found))
                asked_by = numbers.repeat(found.positions.shape[1])
                near = Matches(asked_by, asked_by, found.positions.ravel(), found.distances.ravel())
                hits = self._sieve.hits(near, k)
                is_full = len(hits.queries) == k * len(batch)
                if not is_full and found.positions.shape[1] == depth < eligible:
                    xp = namespace(numbers)
                    places = xp.searchsorted(numbers, hits.queries) if len(hits.queries) else numbers[:0]
                    counts = _counts(places, len(batch))
                    is_short = (found.positions[:, -1] >= 0) & (counts < k)
                    (final,) = (~is_short[places]).nonzero()
                    hits = Matches(*(column[final] for column in hits))
                    short.append(batch[to_host(is_short)])
                    found_so_far.append(to_host(counts[is_short]))
            parts.append(hits)
        ids = np.concatenate([ids[:0], *short])
        return parts, ids, int(np.median(np.concatenate(found_so_far))) if len(ids) else 0

    def _among(self, allowed: np.ndarray, ids: np.ndarray, k: int, are_alike: bool) -> list[Matches]:
        if isinstance(self._rows, Rows) and not self._rows.keeps_copies:
            # A storage of its own keeps its copies from one filter to the next.
            self._rows = self._rows.apart()
        search = search_of(self._rows, self._metric, allowed, self._row_groups)
        return self._hits(search, allowed, ids, k, are_alike)

    def _under_filters(
        self, passing: np.ndarray, ids: np.ndarray, labels: np.ndarray, k: int
    ) -> Iterator[Matches]:
        """A search for the queries of each label, without the rows that they all exclude."""
        order = argsort(labels)
        lots = np.split(ids[order], np.flatnonzero(np.diff(labels[order], prepend=-1)))[1:]
        for lot in tracked(lots, "search", "filter"):
            allowed = passing.copy()
            for exclusion in self._conditions.of_queries(lot).exclusions:
                allowed &= ~_barred_for_all(exclusion, len(allowed))
            yield from self._among(allowed, lot, k, are_alike=True)

    def _large_groups(self, passing: np.ndarray, queries: int, k: int, failed: int, depth: int) -> np.ndarray:
        """The groups to search apart, where that is cheaper than going on from `failed` rows to `depth`."""
        groups, per_group = self._conditions.distinct, self._conditions.per_group
        if groups is None or k <= per_group:
            return np.empty(0, np.int64)
        sizes = np.bincount(groups[passing])
        # All that may be to blame, or else those that could fill the next round by themselves.
        for fewest in (failed * per_group // k, depth):
            large = np.flatnonzero(sizes > max(fewest, per_group))
            if (len(large) - _FEW_GROUPS) * (self._search_cost + queries * per_group) <= queries * depth:
                return large
        return large[:0]

    def _by_groups(
        self, passing: np.ndarray, ids: np.ndarray, large: np.ndarray, k: int, are_alike: bool
    ) -> Matches:
        groups: Any = self._conditions.distinct
        parts = self._among(passing & ~np.isin(groups, large), ids, k, are_alike)
        for group in tracked(large, "search", "group"):
            parts += self._among(passing & (groups == group), ids, self._conditions.per_group, are_alike)
            if group != large[-1] and sum(len(part.queries) for part in parts) < 2 * k * len(ids):
                continue
            with self._backend.activate():
                parts = [self._sieve.hits(_in_order(parts, "positions", "distances", "queries"), k)]
        return parts[0]


def _in_order(parts: Sequence[Matches], *fields: str) -> Matches:
    """All the hits, sorted by the last of `fields`, then by the one before it."""
    xp = namespace(parts[0].positions)
    hits = Matches(*map(xp.concatenate, zip(*parts, strict=True)))
    order = xp.arange(len(hits.positions))
    for field in fields:
        # Adding 0 makes -0.0 into 0.0, which a radix sort may tell apart.
        order = order[argsort(getattr(hits, field)[order] + 0)]
    return Matches(*(column[order] for column in hits))


def _counts(codes: Array, levels: int) -> Array:
    """`bincount`, which in CuPy waits twice and takes milliseconds for many levels."""
    xp = namespace(codes)
    if xp is np:
        return np.bincount(codes, minlength=levels)
    counts = xp.zeros(levels, np.uint64)
    if len(codes):
        xp.add.at(counts, codes, 1)
    return counts.view(np.int64)


def _widest_keys(barred: Barred, sizes: Array) -> Hidden:
    """`sizes` counts the rows of each pair's key. A query that excludes nothing gets a key of no row."""
    keys, offsets, pairs, levels = barred
    xp = namespace(pairs)
    widest = argsort(pairs // levels * (sizes.max() + 1) + sizes)[offsets[1:] - 1]
    own = xp.where(offsets[1:] > offsets[:-1], pairs[widest] % levels, levels)
    return Hidden(xp.asarray(keys, np.int32), own.astype(np.int32))


def _barred_rows(
    exclusions: Sequence[Exclusion], passing: np.ndarray, queries: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each query: at most how many passing rows it excludes, and a label for its widest key."""
    barred, widest = np.zeros((2, queries), np.int64)
    labels, first = sum(exclusion.levels for exclusion in exclusions), 0
    for exclusion in exclusions:
        keys, offsets, codes, levels = exclusion
        sizes = (passing if keys is None else np.bincount(keys[passing], minlength=levels))[codes]
        barred += np.diff(offsets_of(sizes)[offsets])
        np.maximum.at(widest, exclusion.owners, np.where(sizes, sizes * np.int64(labels) + first + codes, 0))
        first += levels
    return barred, widest


def _barred_for_all(exclusion: Exclusion, rows: int) -> np.ndarray:
    """Whether each row is excluded by every query."""
    keys, offsets, codes, levels = exclusion
    pairs = np.sort(exclusion.owners * levels + codes)
    askers = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] % levels, minlength=levels)
    is_common: np.ndarray = askers == len(offsets) - 1
    return is_common[:rows] if keys is None else is_common[keys]
