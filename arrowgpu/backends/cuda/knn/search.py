"""Exact nearest neighbours on a GPU. Queries step up from int8 to float16 to float64 until proven."""

from dataclasses import dataclass

import cupy

from arrowgpu.backends.cuda.knn.brute_force import FEW_QUERIES, TILE_QUERIES, DirectSearch
from arrowgpu.backends.cuda.knn.screened import ScreenedSearch
from arrowgpu.backends.cuda.runtime.card import Card, current_card
from arrowgpu.backends.cuda.runtime.constants import SEGMENT_BYTES
from arrowgpu.backends.cuda.runtime.launch import blocks_for
from arrowgpu.backends.cuda.scan import quantize
from arrowgpu.backends.cuda.topk.eligible import contiguous, device_rows
from arrowgpu.backends.cuda.topk.results import LazyResults
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Allowance, Eligible, Neighbours, Question
from arrowgpu.metrics import Metric
from arrowgpu.progress import tracked
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense

_BLOCK_QUERIES = 256
# Terms added in under half the time that a byte takes to arrive. A screen's many calls would slow the copy.
_HIDDEN_PER_BYTE = 64


def precisions_for(width: int) -> tuple[bool, ...]:
    """The copies to try, as whether each is float16. Where both fill one segment, int8 saves nothing."""
    if width > quantize.WIDEST:
        return ()
    return (True,) if 2 * width <= SEGMENT_BYTES else (False, True)


def knn(
    rows: Dense, queries: Array, question: Question, eligible: Eligible, allowance: Allowance
) -> Neighbours:
    job = _Job(current_card(), rows, question, eligible, allowance)
    return job.answer(
        queries,
        precisions_for(rows.width) if question.metric.is_product and allowance.may_screen else (),
        first_try=True,
    )


def scans_as_rows_arrive(rows: Dense, queries: int, metric: Metric) -> bool:
    card = current_card()
    is_hidden = _direct_terms(card, queries) <= _HIDDEN_PER_BYTE * rows.dtype.itemsize
    return not metric.is_product or (is_hidden and card.forced_path() in (None, "direct"))


def _direct_terms(card: Card, queries: int) -> int:
    """What the direct scan costs for each value."""
    passes = 10 * queries if queries <= FEW_QUERIES else blocks_for(queries, TILE_QUERIES) * TILE_QUERIES
    return max(passes, queries * card.float64_slowdown // 2)


@dataclass(slots=True)
class _Job:
    card: Card
    rows: Dense
    question: Question
    eligible: Eligible
    allowance: Allowance

    def answer(self, queries: Array, precisions: tuple[bool, ...], first_try: bool) -> Neighbours:
        count = len(queries)
        search: ScreenedSearch | DirectSearch | None
        search = self._screened(count, precisions[0], first_try) if precisions else None
        if search is None:
            search = DirectSearch(
                self.card, self.rows, self.question, self.eligible, self.allowance.work_bytes
            )
        found = LazyResults(count, self.question.k)
        step = self._batch_size(count, search.bytes_per_query + queries.itemsize * queries.shape[1])
        starts = range(0, count, step)
        for start in starts if step >= count else tracked(starts, "search", "batch"):
            part = slice(start, start + step)
            results = found if step >= count else Neighbours(found.distances[part], found.positions[part])
            batch = contiguous(move_array(queries if step >= count else queries[part], self.rows.device))
            deferred = search.run(batch, results)
            if len(deferred) == len(batch):
                results.distances[:], results.positions[:] = self.answer(
                    batch, precisions[1:], first_try=False
                )
            elif len(deferred):
                which = cupy.asarray(deferred)
                again = batch.view(f"u{batch.itemsize}")[which].view(batch.dtype)
                results.distances[which], results.positions[which] = self.answer(
                    again, precisions[1:], first_try=False
                )
        return found.allocated()

    def _screened(self, queries: int, half: bool, first_try: bool) -> ScreenedSearch | None:
        forced = self.card.forced_path()
        if forced == "direct" or (forced is None and self._direct_is_sooner(queries, half, first_try)):
            return None
        copy = quantize.quantized_copy_of(self.rows, self.question.metric, half)
        if copy is None:
            return None
        matrix, path = device_rows(self.rows).matrix, forced or self.card.paths[0]
        search = ScreenedSearch(self.card, path, copy, matrix, self.question, self.eligible.allowed)
        return search if search.feasible else None

    def _direct_is_sooner(self, queries: int, half: bool, first_try: bool) -> bool:
        """Costs are in float64 terms added by a card with fast float64; reading a value costs about ten."""
        direct = self.eligible.size * self.rows.width * _direct_terms(self.card, queries)
        # A copy that will be kept is an investment, unless it is only for a few stragglers.
        invested = (first_try and self.allowance.keep_copies) or quantize.is_built(
            self.rows, self.question.metric, half
        )
        per_value = (1 + half) * (2.5 + queries / 100) + (0 if invested else 40)
        return direct < len(self.rows) * self.rows.width * per_value + (1e8 if invested else 2e9)

    def _batch_size(self, count: int, bytes_per_query: int) -> int:
        most = max(1, self.allowance.work_bytes // bytes_per_query)
        if count <= most or most < _BLOCK_QUERIES:
            return most
        # Whole blocks of queries, in batches of about one size.
        batches = blocks_for(count, most - most % _BLOCK_QUERIES)
        return blocks_for(blocks_for(count, batches), _BLOCK_QUERIES) * _BLOCK_QUERIES
