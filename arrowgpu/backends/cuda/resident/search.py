"""Exact search of a host column whose quantized copy stays on the GPU. Only candidates are fetched."""

from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any, NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.block_sizes import MOST_BLOCK_ROWS, device_can_hold
from arrowgpu.backends.budget import Budget
from arrowgpu.backends.cuda.knn.screened import ScreenedSearch, can_screen
from arrowgpu.backends.cuda.knn.screened_launches import Pipeline, Settings
from arrowgpu.backends.cuda.runtime.card import current_card
from arrowgpu.backends.cuda.runtime.launch import blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import fill_bytes, scratch
from arrowgpu.backends.cuda.runtime.transfer import download, gathered, upload
from arrowgpu.backends.cuda.scan import quantize
from arrowgpu.backends.cuda.topk.batch import Batch, usual_distances
from arrowgpu.backends.cuda.topk.eligible import contiguous
from arrowgpu.backends.cuda.topk.ranking import plan_ranking
from arrowgpu.backends.cuda.topk.results import unwritten
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Neighbours, PartialAnswer, Question
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.vectors.arrays import Array, device_of
from arrowgpu.vectors.cache import cached_bytes
from arrowgpu.vectors.dense import Dense

# A query that is not proven is tried once more, as if it wanted so many times the hits.
_CAUTIONS = 1, 8
# Short lists make for few batches, each of which waits for the host twice.
_FEWEST_CANDIDATES = 2048
_MOST_FETCHED_BYTES, _BLOCK_QUERIES = 128 << 20, 256
# A copy is given up once it leaves this many queries of one call, and this share of them.
_MANY_LEFT, _LARGE_SHARE_LEFT = 16, 1 / 4
# Past this share of the rows, streaming them all is as quick.
_LARGEST_SHARE_FETCHED, _USUAL_HITS_WITHIN = 0.75, 8
# The rest of the room is for the blocks that pass while the copy is made.
_LARGEST_SHARE = 7 / 8
_GIVEN_UP = "given up"


class _Resident(NamedTuple):
    copy: quantize.QuantizedCopy
    unusable: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.copy.nbytes


def has_resident_copy(rows: Dense, metric: Metric, device: str) -> bool:
    return rows.already_derived(_key(metric, device)) is not None


def knn_resident(
    rows: Dense, queries: Array, question: Question, allowed: Array | None, budget: Budget
) -> PartialAnswer | None:
    card, device, key = current_card(), budget.device, _key(question.metric, budget.device)
    if not question.metric.is_product or card.forced_path() == "direct":
        return None
    # A radius is taken to leave few hits.
    hits = question.k if question.radius == np.inf else min(question.k, _USUAL_HITS_WITHIN)
    if len(queries) * (2 * hits + 4) > _LARGEST_SHARE_FETCHED * len(rows) or not can_screen(
        len(rows), question.k
    ):
        return None
    held = rows.already_derived(key)
    if held is None and not rows.already_derived((_GIVEN_UP, key)) and _has_room(rows, budget):
        made = quantize.quantize_streamed(rows, question.metric, budget)
        if made is None:
            _give_up(rows, key)
        else:
            held = rows.derived(key, device, lambda: _Resident(*made))
    if held is None:
        return None
    mask = None if allowed is None else contiguous(move_array(allowed, device))
    found, pending = unwritten(len(queries), question.k), np.arange(len(queries))
    for caution in _CAUTIONS:
        search = _FetchingSearch(held.copy, rows, question, mask, caution, budget)
        if search.feasible and len(pending):
            pending = search.answer(queries, pending, found)
    if len(pending) >= max(_MANY_LEFT, _LARGE_SHARE_LEFT * len(queries)):
        _give_up(rows, key)
        return PartialAnswer(found, pending, held.unusable, 0)
    return PartialAnswer(found, pending, held.unusable, held.nbytes)


def _key(metric: Metric, device: str) -> tuple[str, bool, str]:
    return "resident copy", metric is Metric.COSINE, device


def _has_room(rows: Dense, budget: Budget) -> bool:
    if not quantize.precisions_for(rows.width) or len(rows) > MOST_BLOCK_ROWS:
        return False
    nbytes, block_bytes = quantize.bytes_to_quantize_streamed(rows)
    room = np.inf if budget.row_bytes is None else budget.row_bytes
    is_smaller = nbytes < rows.nbytes * 5 // 4
    fits = max(nbytes / _LARGEST_SHARE, nbytes + block_bytes) <= room
    return is_smaller and fits and device_can_hold(budget, nbytes + block_bytes)


def _give_up(rows: Dense, key: Hashable) -> None:
    rows.forget(key)
    # On the host, where blocks that stream cannot crowd it out.
    rows.derived((_GIVEN_UP, key), "cpu", lambda: True)


class _FetchingSearch(ScreenedSearch):
    def __init__(
        self,
        copy: quantize.QuantizedCopy,
        rows: Dense,
        question: Question,
        allowed: cupy.ndarray | None,
        caution: int,
        budget: Budget,
    ) -> None:
        # The launches take only the matrix's shape and type from it.
        shaped, card = np.broadcast_to(np.zeros((), rows.dtype), (len(rows), rows.width)), current_card()
        super().__init__(
            card, card.path(), copy, shaped, question, allowed, None, caution, caution * _FEWEST_CANDIDATES
        )
        self._rows, self._device = rows, budget.device
        room = budget.work_bytes
        if budget.row_bytes is not None:
            # No blocks pass, so their room can make for fewer batches.
            room += max(0, min(room, budget.row_bytes - cached_bytes(budget.device)))
        self._fetched_bytes = min(_MOST_FETCHED_BYTES, room // 4)
        each = self.bytes_per_query + 8 * (rows.width + usual_distances(question.k))
        self._most_queries = max(1, (room - self._fetched_bytes) // (2 * each))

    def answer(self, queries: Array, ids: np.ndarray, found: Neighbours) -> np.ndarray:
        """Fill the results of the queries `ids`, and return those that are not proven.

        Each batch is scanned while the rows of the one before are fetched.
        """
        step = blocks_for(len(ids), blocks_for(len(ids), self._most_queries))
        step = min(self._most_queries, blocks_for(step, _BLOCK_QUERIES) * _BLOCK_QUERIES)
        following, left = cache(partial(self._started, queries, ids[:step])), []
        with Progress("search", len(ids), "query") as task:
            for start in range(0, len(ids), step):
                own, pipeline = ids[start : start + step], following()
                following = cache(partial(self._started, queries, ids[start + step : start + 2 * step]))
                run = _as_a_run(own)
                hits = (
                    unwritten(len(own), self._settings.k)
                    if run is None
                    else Neighbours(*(c[run] for c in found))
                )
                rest = pipeline.finish(
                    hits, rows=self._rows, most_bytes=self._fetched_bytes, meanwhile=following
                )
                del pipeline
                if run is None:
                    which = upload(own, self._device)
                    found.distances[which], found.positions[which] = hits
                left += [own[rest.deferred], own[rest.out_of_range]]
                task.advance(len(own))
        return np.sort(np.concatenate(left))

    def _started(self, queries: Array, ids: np.ndarray) -> Any:
        if not len(ids):
            return None
        which = _as_a_run(ids) or (
            ids if isinstance(queries, np.ndarray) else upload(ids, device_of(queries))
        )
        asked = Batch(queries).part(which).on(self._device).queries
        pipeline = _FetchingPipeline(self._settings, self._copy, self._matrix, len(ids), asked.dtype)
        pipeline.start(asked, self._live)
        return pipeline


def _as_a_run(ids: np.ndarray) -> slice | None:
    return slice(int(ids[0]), int(ids[-1]) + 1) if ids[-1] - ids[0] == len(ids) - 1 else None


class _FetchingPipeline(Pipeline):
    """See resident/rerank_fetched.cu."""

    def _bind_rerank(
        self, settings: Settings, copy: quantize.QuantizedCopy, matrix: Any, exact: cupy.ndarray
    ) -> Any:
        count, k, plan = len(exact), settings.k, plan_ranking(settings.card, settings.k, len(exact))
        # Fetching more rows than there are would be slower than streaming them.
        most = min(count * usual_distances(k) + settings.capacity, max(len(matrix), settings.capacity))
        wanted, wanted_count = scratch(most, np.int32), scratch(1, np.uint64)
        arguments = {
            **self._ranked(settings, copy, exact, plan),
            **dict.fromkeys(["rows", "first_fetched", "fetched", "round"]),
            "hit_counts": scratch(count, np.int32),
            "firsts": scratch(count, np.float32),
            "spans": scratch((count, 2), np.int32),
            "wanted": wanted,
            "wanted_count": wanted_count,
            "most_wanted": most,
            # Fetching costs more than a second round does.
            "first_round": k + k // 8,
        }
        choose, rank, prove = (
            kernel(variant("resident/rerank_fetched.cu", matrix.dtype), f"{step}_fetched").bind(
                count, plan.threads, plan.shared_bytes * (step == "rank"), **arguments
            )
            for step in ("choose", "rank", "prove")
        )
        fill_bytes(self._measured, 0)
        device = f"cuda:{exact.device.id}"

        def rerank(
            rows: Dense, most_bytes: int, meanwhile: Callable[[], object], **results: cupy.ndarray
        ) -> None:
            step = max(1, most_bytes // (rows.width * rows.dtype.itemsize))
            for turn in range(2):
                fill_bytes(wanted_count, 0)
                choose(round=turn, **results)
                positions = download(wanted[: int(download(wanted_count)[0])])
                for first in range(0, len(positions), step):
                    piece = gathered(rows, positions[first : first + step], device, meanwhile)
                    rank(rows=piece, first_fetched=first, fetched=len(piece), **results)
                    del piece
            prove(**results)

        return rerank
