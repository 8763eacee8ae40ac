"""Exact search with no screen: for small jobs, and for queries that defeat every screen."""

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.card import Card
from arrowgpu.backends.cuda.runtime.constants import METRIC_CODES
from arrowgpu.backends.cuda.runtime.launch import blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import fill_bytes, scratch
from arrowgpu.backends.cuda.runtime.transfer import first_int32
from arrowgpu.backends.cuda.runtime.workspace_cache import WorkspaceCache
from arrowgpu.backends.cuda.topk.batch import ALL_PROVEN, NO_QUERIES, Batch, Leftovers
from arrowgpu.backends.cuda.topk.eligible import device_rows, note_all_usable, usability_is_known
from arrowgpu.backends.cuda.topk.metrics import as_terms, for_metric
from arrowgpu.backends.cuda.topk.ranking import plan_ranking
from arrowgpu.backends.cuda.topk.results import Results
from arrowgpu.backends.protocol import Eligible, Question
from arrowgpu.vectors.dense import Dense

TILE_QUERIES = 64
TILE_ROWS = 128
_LISTED_BYTES = 12
_FIRST_RANGE = 4096
_RANGE_GROWTH = 256
_USUAL_RANGE = 32768
# Keeps the lists of a single query small enough to be kept between calls.
_LONGEST_RANGE = 1 << 23
# Not a column's own, since direct search serves the columns that can cache nothing.
_workspaces = WorkspaceCache(128 << 20)


def few_queries(card: Card) -> int:
    """Up to this many each read the rows for themselves. Where float64 is slow, padding a tile costs more."""
    return 32 if card.has_slow_float64 else 6


class DirectSearch:
    """Searches of one column for one question and filter."""

    def __init__(
        self, card: Card, rows: Dense, question: Question, eligible: Eligible, work_bytes: int
    ) -> None:
        self._card, self._rows, self._question = card, rows, question
        self._eligible, self._work_bytes = eligible, work_bytes
        self._fixed_bytes = 8 * rows.width + plan_ranking(card, question.k, 1).spill_bytes
        self.bytes_per_query = self._fixed_bytes + _LISTED_BYTES * min(eligible.size, _USUAL_RANGE)

    def run(self, batch: Batch, found: Results) -> Leftovers:
        rows, eligible, count = self._rows, self._eligible, len(batch.queries)
        longest, metric = self._longest_range(count, eligible.size), self._question.metric
        matrix, queries = as_terms(device_rows(rows).matrix, batch.queries, metric)
        key = WorkspaceCache.key(self._question, matrix.dtype, queries.shape, queries.dtype, longest)
        pipeline = _workspaces.take(key) or _Pipeline(
            self._card, matrix.dtype, self._question, queries, longest
        )
        pipeline.run(matrix, queries, eligible, found)
        learning = eligible.allowed is None and not usability_is_known(rows, metric)
        if learning and not first_int32(pipeline.saw_unusable):
            note_all_usable(rows, metric)
        _workspaces.keep(key, pipeline, count * (self._fixed_bytes + _LISTED_BYTES * longest))
        return ALL_PROVEN

    def run_in_groups(self, queries: cupy.ndarray, spans: np.ndarray, found: Results) -> np.ndarray:
        """As `run`, each query over its span of the eligible positions. Equal spans lie together."""
        members = self._eligible._replace(size=int(np.diff(spans).max()))
        matrix, queries = as_terms(device_rows(self._rows).matrix, queries, self._question.metric)
        longest, tiles = self._longest_range(len(queries), members.size), cupy.asarray(_tiles_of(spans))
        pipeline = _Pipeline(self._card, matrix.dtype, self._question, queries, longest, tiles)
        pipeline.run(matrix, queries, members, found)
        return NO_QUERIES

    def _longest_range(self, queries: int, rows: int) -> int:
        """A list has room for every row of a range, so that no order of the rows can overflow it."""
        affordable = (self._work_bytes // queries - self._fixed_bytes) // _LISTED_BYTES
        return min(1 << (rows - 1).bit_length(), _LONGEST_RANGE, max(TILE_ROWS, affordable))


def _tiles_of(spans: np.ndarray) -> np.ndarray:
    """Cuts each group's queries into tiles; see GroupDirectArgs."""
    lines = np.arange(len(spans))
    starts = np.flatnonzero((lines - np.searchsorted(spans[:, 0], spans[:, 0])) % TILE_QUERIES == 0)
    return np.column_stack([starts, np.append(starts[1:], len(spans)), spans[starts]]).astype(np.int32, "C")


class _Pipeline:
    """Working memory and packed launches for a number of queries of one value type."""

    def __init__(
        self,
        card: Card,
        row_type: np.dtype,
        question: Question,
        queries: cupy.ndarray,
        longest: int,
        tiles: cupy.ndarray | None = None,
    ):
        (count, width), (k, metric, radius) = queries.shape, question
        self._first_range, self._longest = max(_FIRST_RANGE, k), longest
        self.saw_unusable = scratch(1, np.int32)
        exact = scratch((count, width), np.float64)
        progress = {
            "limits": scratch(count, np.float64),
            "limit_positions": scratch(count, np.int32),
            "listed_counts": scratch(count, np.int32),
        }
        lists = {
            "listed_distances": scratch(count * longest, np.float64),
            "listed_positions": scratch(count * longest, np.int32),
        }
        hit_counts, code = scratch(count, np.int32), METRIC_CODES[metric]
        self._widen = kernel(for_metric("knn/widen_queries.cu", queries.dtype, metric)).bind(
            blocks_for(count, 4),
            128,
            queries=None,
            exact=exact,
            radius=radius,
            hit_counts=hit_counts,
            saw_unusable=self.saw_unusable,
            width=width,
            count=count,
            metric=code,
            **progress,
        )
        grouping = {}
        if tiles is not None:
            name, self._blocks_per_tile = "direct_in_groups", len(tiles)
            grouping = {"tiles": tiles, "tile_count": len(tiles)}
            # All ones is NaN: a group shorter than the first range leaves the rest of its list so.
            first_lists = lists["listed_distances"][: count * min(longest, self._first_range)]
            fill_bytes(first_lists, 0xFF)
        elif count <= few_queries(card):
            name, self._blocks_per_tile = "direct_few", count
        else:
            name, self._blocks_per_tile = "direct_many", blocks_for(count, TILE_QUERIES)
        macros = {"IN_GROUPS": 1} if grouping else {}
        most_blocks = self._blocks_per_tile * blocks_for(longest, TILE_ROWS)
        if name == "direct_many" and metric.is_product and most_blocks <= card.multiprocessors:
            macros = {"ALONE": 1}
        self._compare = kernel(for_metric("knn/brute_force.cu", row_type, metric, **macros), name).bind(
            0,
            128 if name == "direct_few" else 256,
            rows=None,
            eligible=None,
            queries=exact,
            saw_unusable=self.saw_unusable,
            width=width,
            first=0,
            count=0,
            query_count=count,
            metric=code,
            **progress,
            **lists,
            **grouping,
        )
        plan = plan_ranking(card, k, count)
        self._merge = kernel(variant("knn/merge_listed.cu")).bind(
            count,
            plan.threads,
            plan.shared_bytes,
            hit_counts=hit_counts,
            spill=plan.spill(count),
            distances=None,
            positions=None,
            first=0,
            capacity=0,
            k=k,
            room=plan.room,
            **progress,
            **lists,
        )

    def run(self, matrix: cupy.ndarray, queries: cupy.ndarray, eligible: Eligible, found: Results) -> None:
        self._widen(queries=queries)
        first = 0
        while first < eligible.size:
            # The first range, in which every row is listed, is short; its k-th then thins out the next.
            length = min(eligible.size - first, self._longest, max(self._first_range, first * _RANGE_GROWTH))
            blocks = blocks_for(length, TILE_ROWS) * self._blocks_per_tile
            self._compare(blocks, rows=matrix, eligible=eligible.positions, first=first, count=length)
            self._merge(distances=found.distances, positions=found.positions, first=first, capacity=length)
            first += length
