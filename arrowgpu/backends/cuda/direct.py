"""Exact search with no screen: for small jobs, and for queries that defeat every screen."""

import cupy
import numpy as np

from arrowgpu.backends.cuda.card import Card
from arrowgpu.backends.cuda.codes import METRIC_CODES
from arrowgpu.backends.cuda.launch import blocks_for, kernel, variant
from arrowgpu.backends.cuda.memory import scratch, zeroed_scratch
from arrowgpu.backends.cuda.ranking import plan_ranking
from arrowgpu.backends.cuda.usable import device_rows, note_all_usable
from arrowgpu.backends.protocol import Eligible, Neighbours
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense

FEW_QUERIES = 6
TILE_QUERIES = 64
_TILE_ROWS = 128
_LISTED_BYTES = 12
_FIRST_RANGE = 4096
_RANGE_GROWTH = 256
_USUAL_RANGE = 32768


class DirectSearch:
    """Searches of one column for one k, metric and filter."""

    def __init__(
        self, card: Card, rows: Dense, k: int, metric: Metric, eligible: Eligible, work_bytes: int
    ) -> None:
        self._card, self._rows, self._k, self._metric, self._work_bytes = card, rows, k, metric, work_bytes
        self._matrix = device_rows(rows).matrix
        self._count, self._eligible = eligible.size, eligible.positions
        self._sees_every_row = eligible.allowed is None
        listed = _LISTED_BYTES * min(eligible.size, _USUAL_RANGE)
        self.bytes_per_query = listed + 8 * rows.width + plan_ranking(card, k, 1).spill_bytes

    def run(self, queries: cupy.ndarray, found: Neighbours) -> np.ndarray:
        """Fill `found`. Every line is exact, so no query is returned to be run again."""
        count, width = queries.shape
        metric = METRIC_CODES[self._metric]
        exact, limits = scratch((count, width), np.float64), scratch(count, np.float64)
        listed_counts, hit_counts, limit_positions = (scratch(count, np.int32) for _ in range(3))
        kernel(variant("widen_queries.cu", queries.dtype))(
            blocks_for(count, 4),
            128,
            queries=queries,
            exact=exact,
            limits=limits,
            limit_positions=limit_positions,
            listed_counts=listed_counts,
            hit_counts=hit_counts,
            width=width,
            count=count,
            metric=metric,
        )

        # A list has room for every row of a range, so that no order of the rows can overflow it.
        plan = plan_ranking(self._card, self._k, count)
        affordable = (self._work_bytes // count - 8 * width - plan.spill_bytes) // _LISTED_BYTES
        longest = min(self._count, max(_TILE_ROWS, affordable))
        lists = {
            "listed_distances": scratch(count * longest, np.float64),
            "listed_positions": scratch(count * longest, np.int32),
            "listed_counts": listed_counts,
            "limits": limits,
            "limit_positions": limit_positions,
        }
        spill, saw_unusable = plan.spill(count), zeroed_scratch(1, np.int32)
        few = count <= FEW_QUERIES
        compare = kernel(variant("direct.cu", self._rows.dtype), "direct_few" if few else "direct_many")
        first = 0
        while first < self._count:
            # The first range, in which every row is listed, is short; its k-th then thins out the next.
            length = min(self._count - first, longest, max(_FIRST_RANGE, self._k, first * _RANGE_GROWTH))
            compare(
                blocks_for(length, _TILE_ROWS) * (count if few else blocks_for(count, TILE_QUERIES)),
                128 if few else 256,
                rows=self._matrix,
                eligible=self._eligible,
                queries=exact,
                saw_unusable=saw_unusable,
                width=width,
                first=first,
                count=length,
                query_count=count,
                metric=metric,
                **lists,
            )
            kernel(variant("merge_listed.cu"))(
                count,
                plan.threads,
                plan.shared_bytes,
                hit_counts=hit_counts,
                spill=spill,
                distances=found.distances,
                positions=found.positions,
                capacity=length,
                k=self._k,
                room=plan.room,
                **lists,
            )
            first += length
        if not saw_unusable.item() and self._sees_every_row:
            note_all_usable(self._rows, self._metric)
        return np.empty(0, np.int64)
