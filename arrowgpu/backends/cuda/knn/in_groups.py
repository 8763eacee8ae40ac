"""Each query against its own group of rows. A fixed number of launches serves any number of groups."""

from collections.abc import Callable
from dataclasses import dataclass

import cupy
import numpy as np

from arrowgpu.backends.cuda.knn import small_groups
from arrowgpu.backends.cuda.knn.brute_force import DirectSearch
from arrowgpu.backends.cuda.knn.screened import ScreenedSearch
from arrowgpu.backends.cuda.runtime import transfer
from arrowgpu.backends.cuda.runtime.card import Card, current_card
from arrowgpu.backends.cuda.scan import quantize
from arrowgpu.backends.cuda.topk.eligible import contiguous, device_rows
from arrowgpu.backends.cuda.topk.results import unwritten
from arrowgpu.backends.groups import Groups
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Allowance, Eligible, Neighbours, Question
from arrowgpu.vectors.arrays import Array, device_of
from arrowgpu.vectors.dense import Dense

# A group is large if one block would be slow over it, or if enough queries can share each read of it.
_LARGE_ROWS = 4096
_SHARED_ROWS, _SHARING_QUERIES = 256, 8
# A threshold needs k seeds, and 32 rows give one.
_LARGEST_SCREENED_K = 128

Stage = Callable[[cupy.ndarray, np.ndarray, Neighbours], np.ndarray]
"""Given queries in the order of their groups, and those groups' spans, returns the unproven queries."""


def knn_in_groups(
    rows: Dense,
    groups: Groups,
    queries: Array,
    query_groups: np.ndarray,
    question: Question,
    allowance: Allowance,
) -> Neighbours:
    if groups.longest < min(_LARGE_ROWS, _SHARED_ROWS):
        return small_groups.search(rows, groups, queries, query_groups, question, allowance, groups.longest)
    sizes, asked = groups.sizes, np.bincount(query_groups + 1, minlength=groups.count + 1)[1:]
    is_large = (sizes >= _LARGE_ROWS) | ((sizes >= _SHARED_ROWS) & (asked >= _SHARING_QUERIES))
    in_large = np.append(is_large, False)[query_groups]
    own_groups, longest = np.where(in_large, -1, query_groups), int(sizes[~is_large].max(initial=0))
    found = small_groups.search(rows, groups, queries, own_groups, question, allowance, longest)
    if in_large.any():
        query_ids = np.flatnonzero(in_large)
        # Narrow keys sort faster.
        keys = query_groups[query_ids].astype(np.min_scalar_type(groups.count))
        offsets = groups.host_offsets.astype(np.int32)
        spans = np.stack([offsets[:-1], offsets[1:]], axis=1)[query_groups]
        job = _LargeGroups(
            current_card(), rows, groups, queries, spans, question, allowance.work_bytes, found
        )
        job.answer(query_ids[np.argsort(keys, kind="stable")])
    return found


@dataclass(slots=True)
class _LargeGroups:
    """Queries step up from int8 to float16 to float64 until proven."""

    card: Card
    rows: Dense
    groups: Groups
    queries: Array
    spans: np.ndarray
    """For each query, where its group starts and ends in the groups' order."""
    question: Question
    work_bytes: int
    found: Neighbours

    def answer(self, query_ids: np.ndarray) -> None:
        can_screen = self.question.metric.is_product and self.question.k <= _LARGEST_SCREENED_K
        for half in quantize.precisions_for(self.rows.width) if can_screen else ():
            if len(query_ids) and self._screen_is_sooner(query_ids):
                query_ids = self._screened(query_ids, half)
        if len(query_ids):
            members = Eligible(self.groups.longest, self.groups.order, None)
            search = DirectSearch(self.card, self.rows, self.question, members, self.work_bytes)
            self._in_batches(query_ids, search.run_in_groups, search.bytes_per_query)

    def _screen_is_sooner(self, query_ids: np.ndarray) -> bool:
        if (forced := self.card.forced_path()) is not None:
            return forced != "direct"
        # Building a quantized copy costs about as much as comparing each row with 64 queries in fast float64.
        slowness = self.card.float64_cost
        pairs = int(np.diff(self.spans[query_ids]).sum(dtype=np.int64)) * slowness
        return (pairs - 64 * len(self.rows)) * self.rows.width > 4e9 / slowness

    def _screened(self, query_ids: np.ndarray, half: bool) -> np.ndarray:
        copy = quantize.quantized_copy_in_groups(self.rows, self.question.metric, half, self.groups)
        if copy is None:
            return query_ids
        path = self.card.path()
        search = ScreenedSearch(self.card, path, copy, device_rows(self.rows).matrix, self.question, None)
        return self._in_batches(query_ids, search.run_in_groups, search.bytes_per_query)

    def _in_batches(self, query_ids: np.ndarray, stage: Stage, bytes_per_query: int) -> np.ndarray:
        k, device, queries = self.question.k, self.rows.device, self.queries
        step = max(1, self.work_bytes // (bytes_per_query + 16 * k + 2 * queries.itemsize * self.rows.width))
        unproven = []
        for part in np.array_split(query_ids, -(-len(query_ids) // step)):
            on_device = transfer.upload(part, device)
            # As integers, since CuPy has no kernels for some value types.
            bits = queries.view(f"u{queries.itemsize}")[on_device if device_of(queries) == device else part]
            batch = contiguous(move_array(bits, device)).view(queries.dtype)
            hits = unwritten(len(part), k)
            unproven.append(part[stage(batch, self.spans[part], hits)])
            self.found.distances[on_device], self.found.positions[on_device] = hits
        return np.concatenate(unproven)
