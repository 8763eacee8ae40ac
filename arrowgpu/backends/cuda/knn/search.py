"""Exact nearest neighbours on a GPU: which search a batch takes, and what becomes of the queries it leaves.

A narrow column has a k-d tree. Any other starts with a plain quantized copy. If that leaves too much to
float64, a copy fitted to the column's cells replaces it, and then a finer one. Its cache keeps the choice.
"""

from collections.abc import Callable, Hashable
from functools import partial

import cupy
import numpy as np

from arrowgpu.backends.budget import Budget
from arrowgpu.backends.cuda.kdtree import tree
from arrowgpu.backends.cuda.knn.brute_force import TILE_QUERIES, TILE_ROWS, DirectSearch, few_queries
from arrowgpu.backends.cuda.knn.pruned import PrunedSearch
from arrowgpu.backends.cuda.knn.screened import ScreenedSearch, repeated
from arrowgpu.backends.cuda.runtime.card import Card, current_card
from arrowgpu.backends.cuda.runtime.constants import SEGMENT_BYTES
from arrowgpu.backends.cuda.runtime.launch import blocks_for
from arrowgpu.backends.cuda.runtime.memory import pooled
from arrowgpu.backends.cuda.runtime.transfer import download, gathered, upload
from arrowgpu.backends.cuda.scan import quantize, split
from arrowgpu.backends.cuda.topk.batch import ALL_PROVEN, NO_QUERIES, Batch, BatchSearch, Leftovers
from arrowgpu.backends.cuda.topk.eligible import contiguous, device_rows, unusable
from arrowgpu.backends.cuda.topk.results import LazyResults, Results, unwritten
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Allowance, Eligible, Hidden, Neighbours, Question
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sorting import sort

_BLOCK_QUERIES, _MANY_QUERIES, _MOST_QUERIES = 256, 10_000, 1 << 20
# Terms added in under half the time that a byte takes to arrive. A screen's many calls would slow the copy.
_HIDDEN_PER_BYTE = 64
# In pairs of a direct search: the launches that build a tree, and its work for each row.
_TREE_PAIRS, _TREE_PAIRS_PER_ROW, _FEWEST_TREE_PAIRS = 5e8, 2000, 5e7
# A scan passes this many pairs in the time of one float64 distance, and a round's launches cost some too.
_PAIRS_PER_DISTANCE, _PAIRS_PER_QUERY = 1400, 50_000
# The float64 distances that any call may take, on a plain copy and on a fitted one.
_FORGIVEN_STRAIN, _FORGIVEN_IN_CELLS = 1 << 13, 1 << 17
# In whole scans of a plain copy: what the rounds of a search in cells cost, and each row that they scan.
_ROUNDS_SHARE, _VISIT_COST = 0.4, 1.3
# The room for candidates at each further try of a query. The limit that its last try found may be enough.
_ROOMS = 1, 32
# Past this share of the rows, ranking candidates one by one is slower than a direct search.
_ROWS_PER_HIT, _ROWS_PER_HIT_IF_SLOW = 64, 8
# Costs are in float64 terms added by a card with fast float64, where reading a value costs about ten.
# Other cards are slower at everything but launches. These are for each value, or for the launches and waits.
_BUILDING_TERMS, _BUILDING_LAUNCHES, _CELL_TERMS = 40, 2e9, 256
_GATHER_TERMS, _GATHER_LAUNCHES = 20, 2e9

Answer = Callable[[Batch, Results], np.ndarray]
"""Fills the results, and returns the queries that it could not answer."""


def knn(
    rows: Dense,
    queries: Array,
    question: Question,
    eligible: Eligible,
    allowance: Allowance,
    hidden: Hidden | None = None,
) -> Neighbours:
    found = LazyResults(len(queries), question.k)
    if hidden is None and eligible.allowed is None and _is_repeated(rows, queries, question, found):
        return found.allocated()
    job = KnnJob(rows, question, eligible, allowance)
    if eligible.allowed is not None and job.is_sooner_gathered(len(queries)):
        return _among_gathered(rows, queries, question, eligible, allowance, hidden)
    if hidden is None:
        job.answer(Batch(queries), found)
    else:
        batch = Batch(queries).on(rows.device)
        hiding = KnnJob(rows, question, eligible, allowance, hidden.rows)
        unanswered = hiding.answer(batch._replace(own=hidden.queries), found)
        job.redo(batch, found, unanswered, job.directly)
    return found.allocated()


def _is_repeated(rows: Dense, queries: Array, question: Question, found: Results) -> bool:
    halves = quantize.precisions_for(rows.width)
    copy = halves and rows.already_derived(quantize.cache_key(question.metric, halves[0], False))
    if not isinstance(copy, quantize.QuantizedCopy) or len(queries) > _BLOCK_QUERIES:
        return False
    return repeated(current_card(), copy, contiguous(move_array(queries, rows.device)), question, found)


def _among_gathered(
    rows: Dense,
    queries: Array,
    question: Question,
    eligible: Eligible,
    allowance: Allowance,
    hidden: Hidden | None,
) -> Neighbours:
    """Searches the few rows that pass a filter as a column of their own."""
    assert eligible.positions is not None
    with pooled():
        # In their order, which settles ties.
        positions = sort(eligible.positions.astype(np.int64))
    few = Dense(gathered(rows, positions, rows.device))
    allowance = Allowance(allowance.work_bytes // 2, keep_copies=False)
    hidden = hidden and hidden._replace(rows=hidden.rows[positions])
    found = knn(few, queries, question, Eligible(len(few), None, None), allowance, hidden)
    return Neighbours(found.distances, cupy.where(found.positions < 0, -1, positions.take(found.positions)))


def knn_share(rows: Dense, queries: Array, question: Question, eligible: Eligible) -> float:
    allowance = Allowance(Budget.on(rows.device).work_bytes, rows.keeps_copies)
    return KnnJob(rows, question, eligible, allowance).share_scanned(Batch(queries[:_BLOCK_QUERIES]))


def scans_as_rows_arrive(rows: Dense, queries: int, metric: Metric) -> bool:
    card = current_card()
    is_hidden = _direct_terms(card, queries) <= _HIDDEN_PER_BYTE * rows.dtype.itemsize
    return not metric.is_product or (is_hidden and card.forced_path() in (None, "direct"))


def _direct_terms(card: Card, queries: int) -> int:
    """What the direct scan costs for each value."""
    if queries <= few_queries(card):
        return queries * max(10, card.float64_cost * 3 // 2)
    return blocks_for(queries, TILE_QUERIES) * TILE_QUERIES * card.float64_cost


def _scan_terms(queries: int, half: bool) -> float:
    return (1 + half) * (2.5 + queries / 100)


class KnnJob:
    """One call's searches. With the rows' `components`, batches say which is hidden from each query."""

    def __init__(
        self,
        rows: Dense,
        question: Question,
        eligible: Eligible,
        allowance: Allowance,
        components: cupy.ndarray | None = None,
    ) -> None:
        self._rows, self._question, self._eligible, self._allowance = rows, question, eligible, allowance
        self._card, self._components = current_card(), components
        self._forced = self._card.forced_path()
        can_screen = question.metric.is_product and allowance.may_screen and self._forced != "direct"
        halves = quantize.precisions_for(rows.width) if can_screen else ()
        # Whether each copy is float16, and whether it is fitted. The first is the one in use.
        self._copies = [(half, False) for half in halves[:1]] + [(half, True) for half in halves]
        while self._copies[1:] and rows.already_derived(self._given_up()):
            del self._copies[0]
        self._copy: quantize.QuantizedCopy | None = None
        self._search: BatchSearch | None = None
        self._is_untried = False
        # Only hard queries are asked again, so they are judged with those of the call that needed no help.
        self._most_queries = self._credit = 0

    def answer(self, batch: Batch, found: Results) -> np.ndarray:
        """Fill `found`. The queries returned need a direct search, which cannot hide components."""

        def next_part(left: int) -> tuple[int, Answer]:
            self._most_queries = max(self._most_queries, left)
            self._search = search = self._search or self._chosen(self._most_queries)
            if search is None:
                return left, self.directly
            # A few queries show whether a new copy will do, sooner than many would.
            most = _BLOCK_QUERIES if self._is_untried else self._batch_size(left, search, batch)
            self._is_untried = False
            return most, self._settle

        return self._in_parts(batch, found, next_part)

    def is_sooner_gathered(self, queries: int) -> bool:
        """Whether the eligible rows deserve a quantized copy of their own."""
        rows, size = self._rows, self._eligible.size
        if self._forced or not self._copies or rows.width <= tree.WIDEST:
            return False
        if (
            size * (rows.width * (rows.dtype.itemsize + 2) + 2 * SEGMENT_BYTES)
            > self._allowance.work_bytes // 2
        ):
            return False
        half, is_fitted = self._copies[0]
        cost = size * rows.width * (_GATHER_TERMS + _BUILDING_TERMS + 2 * _scan_terms(queries, half))
        cost += (_GATHER_LAUNCHES + _BUILDING_LAUNCHES) / self._card.float64_cost
        return 2 * cost < min(self._direct_cost(queries), self._screen_cost(queries, half, is_fitted))

    def share_scanned(self, batch: Batch) -> float:
        search = self._chosen(_MANY_QUERIES)
        if not isinstance(search, PrunedSearch):
            return 0.0 if isinstance(search, tree.TreeSearch) else 1.0
        count = min(len(batch.queries), self._batch_size(len(batch.queries), search, batch))
        left = search.run(batch.part(slice(count)).on(self._rows.device), unwritten(count, self._question.k))
        coarsest = quantize.slabs_for(self._rows.width, half=False)
        return _ROUNDS_SHARE + _VISIT_COST * left.pairs * search.copy.slabs / (
            count * len(self._rows) * coarsest
        )

    def _in_parts(
        self, batch: Batch, found: Results, next_part: Callable[[int], tuple[int, Answer]]
    ) -> np.ndarray:
        count, start, unanswered = len(batch.queries), 0, []
        step, answer = next_part(count)
        if step >= count:
            return answer(batch, found)
        with Progress("search", count, "query") as task:
            while start < count:
                step, answer = next_part(count - start) if start else (step, answer)
                part = slice(start, start + step)
                results = Neighbours(found.distances[part], found.positions[part])
                unanswered.append(start + answer(batch.part(part), results))
                task.advance(len(results.positions))
                start += step
        return np.concatenate(unanswered)

    def _settle(self, batch: Batch, found: Results) -> np.ndarray:
        assert self._search is not None
        batch, count = batch.on(self._rows.device), len(batch.queries)
        left = self._search.run(batch, found)
        if left is ALL_PROVEN:
            return NO_QUERIES
        is_plain = not self._copies[0][1]
        # Fitting a copy is worth half a scan's time, and doubling its bytes a whole scan's.
        affordable = (left.pairs + count * _PAIRS_PER_QUERY) // (1 + is_plain) // _PAIRS_PER_DISTANCE
        affordable += _FORGIVEN_STRAIN if is_plain else _FORGIVEN_IN_CELLS + self._credit
        for room in _ROOMS:
            if left.strain > affordable and self._can_refit(len(left.deferred)):
                break
            if len(left.deferred):
                left = self._tried_again(batch, found, left, room)
        is_crowded = len(left.deferred) or left.strain > affordable
        if is_crowded and self._can_refit(len(left.deferred)):
            self._credit = left.pairs // count * (count - len(left.deferred)) // _PAIRS_PER_DISTANCE
            self._refit()
            # With none deferred, some queries are asked again, so that this call finds the copy for the next.
            again = left.deferred if len(left.deferred) else np.arange(min(count, _BLOCK_QUERIES))
            unanswered = self.redo(batch, found, again, self.answer)
        else:
            unanswered = self.redo(batch, found, left.deferred, self.directly)
        return np.append(unanswered, self.redo(batch, found, left.out_of_range, self._unscalable))

    def _tried_again(self, batch: Batch, found: Results, left: Leftovers, room: int) -> Leftovers:
        search, device = self._pruned(room), self._rows.device
        known = batch.limits if left.limits is None else left.limits
        limits = cupy.full(len(batch.queries), self._question.radius) if known is None else known.copy()
        step, parts = self._batch_size(len(left.deferred), search, batch), []
        for start in range(0, len(left.deferred), step):
            ids = left.deferred[start : start + step]
            which, hits = upload(ids, device), unwritten(len(ids), self._question.k)
            part = search.run(batch._replace(limits=limits).part(which), hits)
            found.distances[which], found.positions[which], limits[which] = *hits, part.limits
            parts.append((ids[part.deferred], ids[part.out_of_range], part.strain))
        deferred, out_of_range, strains = zip(*parts, strict=True)
        # With a true limit, a full list does show that the copy is too coarse.
        strain = left.strain + sum(strains) + 4 * search.capacity * sum(map(len, deferred))
        out_of_range = np.concatenate([left.out_of_range, *out_of_range])
        return Leftovers(np.concatenate(deferred), out_of_range, strain, left.pairs, limits)

    def redo(self, batch: Batch, found: Results, ids: np.ndarray, answer: Answer) -> np.ndarray:
        if not len(ids):
            return ids
        if len(ids) == len(batch.queries):
            return answer(batch, found)
        which, hits = upload(ids, self._rows.device), unwritten(len(ids), self._question.k)
        unanswered = answer(batch.part(which), hits)
        found.distances[which], found.positions[which] = hits
        return ids[unanswered]

    def directly(self, batch: Batch, found: Results, eligible: Eligible | None = None) -> np.ndarray:
        if self._components is not None:
            return np.arange(len(batch.queries))
        rows, work_bytes = self._rows, self._allowance.work_bytes
        search = DirectSearch(self._card, rows, self._question, eligible or self._eligible, work_bytes)

        def run(part: Batch, results: Results) -> np.ndarray:
            search.run(part.on(rows.device), results)
            return NO_QUERIES

        return self._in_parts(batch, found, lambda left: (self._batch_size(left, search, batch), run))

    def _unscalable(self, batch: Batch, found: Results) -> np.ndarray:
        """Under `dot` a query of zeros ties with every row, so only the first k need be looked at."""
        is_zero: np.ndarray = np.zeros(len(batch.queries), bool)
        if self._question.metric is Metric.DOT and self._components is None:
            is_zero = np.count_nonzero(download(batch.queries).astype(np.float64), axis=1) == 0
        if is_zero.any():
            rows, allowed = self._rows, self._eligible.allowed
            passing = np.ones(len(rows), bool) if allowed is None else download(allowed)
            if rows.valid is not None:
                passing[~rows.valid] = False
            passing[unusable(rows, Metric.DOT)] = False
            # A direct search wants at least k rows, and passes over the unusable ones itself.
            if len(first := np.flatnonzero(passing)[: self._question.k]) == self._question.k:
                few = Eligible(
                    len(first), upload(first.astype(np.int32), rows.device), upload(passing, rows.device)
                )
                self.redo(batch, found, np.flatnonzero(is_zero), partial(self.directly, eligible=few))
                return self.redo(batch, found, np.flatnonzero(~is_zero), self.directly)
        return self.directly(batch, found)

    def _chosen(self, queries: int) -> BatchSearch | None:
        """None for a direct search."""
        rows, question, allowed = self._rows, self._question, self._eligible.allowed
        if self._takes_a_tree(queries):
            return tree.TreeSearch(tree.tree_of(rows), question, allowed, self._components)
        while self._copies and not self._direct_is_sooner(queries, *self._copies[0]):
            half, is_fitted = self._copies[0]
            if is_fitted:
                self._copy = quantize.fitted_copy_of(rows, question.metric, half, self._allowance.work_bytes)
                if self._copy is None:
                    return None
            else:
                self._copy = quantize.quantized_copy_of(rows, question.metric, half)
                if self._copy is None:
                    self._refit()
                    continue
                matrix, card = device_rows(rows).matrix, self._card
                search = ScreenedSearch(
                    card, card.path(), self._copy, matrix, question, allowed, self._components
                )
                if search.feasible:
                    return search
            rows_per_hit = _ROWS_PER_HIT_IF_SLOW if self._card.has_slow_float64 else _ROWS_PER_HIT
            is_few = question.k * rows_per_hit <= len(rows) or self._components is not None
            return self._pruned(1) if is_few or self._forced else None
        return None

    def _pruned(self, room: int) -> PrunedSearch:
        assert self._copy is not None
        matrix, allowed, work_bytes = (
            device_rows(self._rows).matrix,
            self._eligible.allowed,
            self._allowance.work_bytes,
        )
        return PrunedSearch(
            self._card, self._copy, matrix, self._question, allowed, self._components, work_bytes, room
        )

    def _can_refit(self, deferred: int) -> bool:
        if len(self._copies) < 2:
            return False
        if self._allowance.keep_copies:
            return True
        return deferred > 0 and not self._direct_is_sooner(deferred, *self._copies[1])

    def _refit(self) -> None:
        rows = self._rows
        rows.derived(self._given_up(), rows.device, lambda: True)
        rows.forget(quantize.cache_key(self._question.metric, *self._copies.pop(0)))
        self._copy, self._search, self._is_untried = None, None, len(self._copies) > 1

    def _given_up(self) -> Hashable:
        """The key of the note that the copy in use was too coarse."""
        return "too coarse", self._question.metric is Metric.COSINE, self._copies[0]

    def _takes_a_tree(self, queries: int) -> bool:
        rows, allowance = self._rows, self._allowance
        if (
            self._forced == "direct"
            or not allowance.may_screen
            or not tree.serves(rows.width, self._question)
        ):
            return False
        if tree.is_built(rows):
            return True
        pairs = queries * self._eligible.size * self._card.float64_cost
        building = _TREE_PAIRS + _TREE_PAIRS_PER_ROW * len(rows)
        return pairs > (min(building, _FEWEST_TREE_PAIRS) if allowance.keep_copies else building)

    def _direct_is_sooner(self, queries: int, half: bool, is_fitted: bool) -> bool:
        if self._forced or self._components is not None:
            return False
        return self._direct_cost(queries) < self._screen_cost(queries, half, is_fitted)

    def _direct_cost(self, queries: int) -> float:
        card, size = self._card, self._eligible.size
        if card.has_slow_float64:
            # There even one block takes long, so a few cost as much as a cardful.
            blocks = queries if queries <= few_queries(card) else blocks_for(queries, TILE_QUERIES)
            size = max(size, TILE_ROWS * card.multiprocessors // blocks)
        return size * self._rows.width * _direct_terms(card, queries)

    def _screen_cost(self, queries: int, half: bool, is_fitted: bool) -> float:
        rows, slowness = self._rows, self._card.float64_cost
        # A copy that will be kept is an investment.
        key = quantize.cache_key(self._question.metric, half, is_fitted)
        invested = self._allowance.keep_copies or rows.already_derived(key) is not None
        building = 0 if invested else _BUILDING_TERMS
        if is_fitted and not invested:
            building += _CELL_TERMS * (
                1 if split.serves(rows.width, self._allowance.work_bytes) else slowness
            )
        launches = (1e8 if invested else _BUILDING_LAUNCHES) * (1 + 9 * is_fitted) / slowness
        return len(rows) * rows.width * (_scan_terms(queries, half) + building) + launches

    def _batch_size(self, count: int, search: BatchSearch, batch: Batch) -> int:
        bytes_per_query = search.bytes_per_query + batch.queries.itemsize * self._rows.width
        most = max(1, min(_MOST_QUERIES, self._allowance.work_bytes // bytes_per_query))
        if count <= most or most < _BLOCK_QUERIES:
            return most
        # Whole blocks of queries, in batches of about one size.
        batches = blocks_for(count, most - most % _BLOCK_QUERIES)
        return blocks_for(blocks_for(count, batches), _BLOCK_QUERIES) * _BLOCK_QUERIES
