"""Searching inverted lists on a GPU: batches that fit the working memory, and more room for those in need."""

import cupy
import numpy as np

from arrowgpu import options
from arrowgpu.backends.cuda.card import current_card
from arrowgpu.backends.cuda.idle import Idle
from arrowgpu.backends.cuda.launch import blocks_for
from arrowgpu.backends.cuda.lists_codes import ListCodes
from arrowgpu.backends.cuda.lists_pipeline import ListPipeline, Masks, Plan
from arrowgpu.backends.cuda.lists_rank import Ranker
from arrowgpu.backends.cuda.memory import new_array
from arrowgpu.backends.cuda.ranking import plan_ranking
from arrowgpu.backends.cuda.transfer import download
from arrowgpu.backends.lists import GROUP, Request
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import put_rows, take_rows

# By bits: room for so many candidates, and as many opened quarters, and for so many more for each hit.
_CAPACITY = {8: (128, 8), 1: (512, 32)}
_GROWTH = 8
# Each batch reads the lists again. So where memory has not been limited or found short, more of it is taken.
_AMPLE_WORK_BYTES, _AMPLE_FACTOR = 1 << 30, 4
_FEWEST_IDLE_BYTES, _MOST_IDLE_BYTES = 1 << 18, 32 << 20


class ListSearch:
    def __init__(self, codes: ListCodes) -> None:
        self._codes, self.nbytes = codes, codes.nbytes
        self._most_groups = np.cumsum(np.sort(codes.layout.groups)[::-1]).tolist()
        self._idle = Idle(min(_MOST_IDLE_BYTES, max(_FEWEST_IDLE_BYTES, codes.nbytes // 8)))

    def search(self, originals: Dense, queries: cupy.ndarray, request: Request) -> tuple[Neighbours, bool]:
        if request.work_bytes >= _AMPLE_WORK_BYTES and options.memory_limit() is None:
            request = request._replace(work_bytes=_AMPLE_FACTOR * request.work_bytes)
        return self._answer(originals, queries, request, Masks.of(self._codes, request.allowed), 1)

    def _answer(
        self, originals: Dense, queries: cupy.ndarray, request: Request, masks: Masks, growth: int
    ) -> tuple[Neighbours, bool]:
        count, k, plan = len(queries), request.k, self._plan(request, growth)
        found = Neighbours(new_array((count, k), np.float64), new_array((count, k), np.int64))
        per_query = plan.bytes_per_query(self._codes) + plan_ranking(plan.card, k, 1).spill_bytes
        # Half is for the rows that travel, if any do.
        room = request.work_bytes // 2 if originals.device == "cpu" else request.work_bytes
        step = blocks_for(count, blocks_for(count, max(1, room // per_query)))
        all_full = True
        for start in range(0, count, step):
            part = slice(start, start + step)
            batch, lines = (
                (queries, found) if step >= count else (queries[part], Neighbours(*(c[part] for c in found)))
            )
            key = Idle.key(plan, len(batch), batch.dtype, originals.dtype)
            pipeline, ranker = self._idle.take(key) or (
                ListPipeline(self._codes, plan, len(batch), batch.dtype),
                None,
            )
            pipeline.run(batch, masks)
            ranker = ranker or Ranker(pipeline, originals.dtype, self._codes.metric)
            counts = None if ranker.run(originals, lines, room) else download(pipeline.counts)
            self._idle.keep(key, (pipeline, ranker), len(batch) * per_query)
            del pipeline, ranker
            if counts is None:
                continue
            all_full &= bool((counts >= k).all())
            if len(crowded := np.flatnonzero(counts > plan.capacity)):
                again, full = self._answer(
                    originals, take_rows(batch, crowded), request, masks, _GROWTH * growth
                )
                put_rows(lines.distances, crowded, again.distances)
                put_rows(lines.positions, crowded, again.positions)
                all_full &= full
        return found, all_full

    def _plan(self, request: Request, growth: int) -> Plan:
        """The room grows until every row that a query can visit has a place."""
        card, k = current_card(), request.k
        forced = card.forced_path()
        path = card.paths[0] if forced in (None, "direct") else forced
        groups = self._most_groups[request.effort - 1]
        fewest, per_hit = _CAPACITY[self._codes.layout.bits]
        room = growth * (fewest + per_hit * k)
        most_opened, capacity = min(4 * groups, room), min(groups * GROUP, room)
        return Plan(card, path, k, request.effort, groups, most_opened, capacity)
