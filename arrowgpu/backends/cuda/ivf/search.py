"""Searching an IVF index on a GPU: batches that fit the working memory, and more room for those in need."""

from typing import NamedTuple

import cupy
import numpy as np

from arrowgpu import options
from arrowgpu.backends.cuda.ivf.launches import IvfPipeline, IvfPlan, Masks
from arrowgpu.backends.cuda.ivf.quantize import IvfCodes
from arrowgpu.backends.cuda.ivf.rerank import Ranker
from arrowgpu.backends.cuda.runtime.card import current_card
from arrowgpu.backends.cuda.runtime.launch import blocks_for
from arrowgpu.backends.cuda.runtime.transfer import download
from arrowgpu.backends.cuda.runtime.workspace_cache import WorkspaceCache
from arrowgpu.backends.cuda.topk.results import unwritten
from arrowgpu.backends.ivf import GROUP, IvfRequest
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.progress import tracked
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import put_rows, take_rows

# By bits: room for so many candidates, and as many opened quarters, and for so many more for each hit.
_CAPACITY = {8: (128, 8), 1: (512, 32)}
_GROWTH = 8
# Room for this many candidates, and this share of the rows, grows no further: exact search is then sooner.
# That holds later where it would not be screened on the device, as for few rows or rows on the host.
_ENOUGH_ROOM, _ENOUGH_UNSCREENED, _FEWEST_SCREENED = (1024, 1 / 1024), (2048, 1 / 256), 1 << 16
# Each batch reads the lists again. So where memory has not been limited or found short, more of it is taken.
_AMPLE_WORK_BYTES, _AMPLE_FACTOR = 1 << 30, 4
_FEWEST_CACHED_BYTES, _MOST_CACHED_BYTES = 1 << 18, 32 << 20


class _Job(NamedTuple):
    originals: Dense
    k: int
    effort: int
    masks: Masks
    work_bytes: int
    retries: list[int] | None


class IvfSearch:
    def __init__(self, codes: IvfCodes) -> None:
        self._codes, self.nbytes = codes, codes.nbytes
        self._most_groups = np.cumsum(np.sort(codes.layout.groups)[::-1]).tolist()
        self._listed = int(codes.layout.sizes.sum())
        self._workspaces = WorkspaceCache(
            min(_MOST_CACHED_BYTES, max(_FEWEST_CACHED_BYTES, codes.nbytes // 8))
        )

    def search(self, originals: Dense, queries: cupy.ndarray, request: IvfRequest) -> tuple[Neighbours, bool]:
        masks, work_bytes = Masks.of(self._codes, request.allowed), request.work_bytes
        if work_bytes >= _AMPLE_WORK_BYTES and options.memory_limit() is None:
            work_bytes *= _AMPLE_FACTOR
        if request.allowed is not None:
            work_bytes = max(work_bytes - masks.biases.nbytes, work_bytes // 2)
        if originals.device == "cpu":
            # The other half is for the rows that travel.
            work_bytes //= 2
        job = _Job(originals, request.k, request.effort, masks, work_bytes, request.retries)
        return self._answer(job, queries, 1)

    def _answer(self, job: _Job, queries: cupy.ndarray, growth: int) -> tuple[Neighbours, bool]:
        count, plan = len(queries), self._plan(job, growth)
        found = unwritten(count, job.k)
        most = max(1, job.work_bytes // plan.bytes_per_query(self._codes))
        if count <= most:
            return found, self._fill(job, plan, growth, queries, found)
        step, all_full = blocks_for(count, blocks_for(count, most)), True
        for start in tracked(range(0, count, step), "searching", "batch"):
            part = slice(start, start + step)
            all_full &= self._fill(job, plan, growth, queries[part], Neighbours(*(c[part] for c in found)))
        return found, all_full

    def _fill(self, job: _Job, plan: IvfPlan, growth: int, batch: cupy.ndarray, results: Neighbours) -> bool:
        """Whether every result is full."""
        counts = self._run(job, plan, batch, results)
        if counts is None:
            return True
        all_full, crowded = bool((counts >= job.k).all()), np.flatnonzero(counts > plan.capacity)
        if not len(crowded):
            return all_full
        is_screened = job.originals.device != "cpu" and self._listed >= _FEWEST_SCREENED
        least, share = _ENOUGH_ROOM if is_screened else _ENOUGH_UNSCREENED
        if growth > 1 and plan.capacity >= max(least, share * self._listed):
            return False
        if job.retries is not None:
            job.retries.append(len(crowded) * _GROWTH * plan.capacity)
        again, full = self._answer(job, take_rows(batch, crowded), _GROWTH * growth)
        put_rows(results.distances, crowded, again.distances)
        put_rows(results.positions, crowded, again.positions)
        return all_full and full

    def _run(self, job: _Job, plan: IvfPlan, batch: cupy.ndarray, results: Neighbours) -> np.ndarray | None:
        """Each query's count of candidates, unless every result is full."""
        key = WorkspaceCache.key(plan, len(batch), batch.dtype, job.originals.dtype)
        ranker = self._workspaces.take(key)
        pipeline = ranker.pipeline if ranker else IvfPipeline(self._codes, plan, len(batch), batch.dtype)
        pipeline.run(batch, job.masks)
        ranker = ranker or Ranker(pipeline, job.originals.dtype, self._codes.metric)
        counts = None if ranker.run(job.originals, results, job.work_bytes) else download(pipeline.counts)
        self._workspaces.keep(key, ranker, len(batch) * plan.bytes_per_query(self._codes))
        return counts

    def _plan(self, job: _Job, growth: int) -> IvfPlan:
        card, k = current_card(), job.k
        groups = self._most_groups[job.effort - 1]
        fewest, per_hit = _CAPACITY[self._codes.layout.bits]
        room = growth * (fewest + per_hit * k)
        most_opened, capacity = min(4 * groups, room), min(groups * GROUP, room)
        return IvfPlan(card, card.scan_path(), k, job.effort, groups, most_opened, capacity)
