"""The launches of a MaxSim search: quantize, scan, bound, and twice over list, measure and rank."""

from typing import Any

import cupy
import numpy as np

from arrowgpu.backends.cuda.maxsim.quantize import THREADS, WARP_TOKENS, TokenCopy, quantizing
from arrowgpu.backends.cuda.runtime.card import Card
from arrowgpu.backends.cuda.runtime.constants import SEGMENT_BYTES, TILE
from arrowgpu.backends.cuda.runtime.launch import Launch, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import fill_bytes, scratch, zeroed_scratch
from arrowgpu.backends.cuda.runtime.status_flag import status_flag
from arrowgpu.backends.cuda.runtime.transfer import download, upload
from arrowgpu.backends.cuda.scan.plan import plan_scan
from arrowgpu.backends.cuda.topk.ranking import plan_ranking
from arrowgpu.backends.cuda.topk.results import Results
from arrowgpu.backends.maxsim import TokenScope
from arrowgpu.backends.protocol import Question
from arrowgpu.vectors.arrays import device_of
from arrowgpu.vectors.sparse_csr import INT32_MAX

CHOOSING, SCANNING, EPILOGUE = variant("maxsim/choose_rows.cu"), "maxsim/scan_tokens.cu", "MaxSimEpilogue"
BYTES_PER_PAIR = 16
"""A bound, a place in the list and a distance, for each query and row."""
_UNREAD_BY_THE_SCAN = (
    "tile_bounds biases live query_bounds seeds candidates candidate_counts caution capacity"
)
_QUANTIZING_THREADS, _FEWEST_MEASURING_BLOCKS = 1024, 32
# So few queries leave the card idle, and a longer first round often leaves nothing to the second.
_FEW_QUERIES, _FIRST_ROUND_OF_FEW = 2, 96
# One hard query does not show that the int8 copy is too coarse.
_FEWEST_JUDGED = 16


class QueryTokens:
    """A batch's tokens in float64, each query's padded to whole warps, and their codes if `copy` has some."""

    def __init__(self, copy: TokenCopy, offsets: np.ndarray, dtype: np.dtype) -> None:
        self.count, width = len(offsets) - 1, copy.column["width"]
        warps = -(-np.diff(offsets) // WARP_TOKENS)
        starts = WARP_TOKENS * np.concatenate([[0], np.cumsum(warps)])
        self.tokens = max(int(starts[-1]), WARP_TOKENS)
        room = blocks_for(self.tokens, 2 * TILE) * 2 * TILE
        owners = np.full(room // WARP_TOKENS, -1)
        owners[: warps.sum()] = np.repeat(np.arange(self.count), warps)
        tables = upload(np.concatenate([offsets, starts, owners], dtype=np.int32), device_of(copy.order))
        self._offsets, self._starts, self.owners = cupy.split(tables, [len(offsets), 2 * len(offsets)])
        self._exact, self.facts = (
            scratch((self.tokens, width), np.float64),
            scratch((self.count, 4), np.float64),
        )
        self.counts, self.done = scratch(self.count, np.int32), scratch(self.count, np.int32)
        self.codes = zeroed_scratch(room * copy.slabs * SEGMENT_BYTES, np.uint8) if copy.slabs else None
        self.weights = zeroed_scratch(room, np.float32)
        self.quantize = kernel(quantizing(dtype, copy.half), "quantize_token_queries").bind(
            self.count,
            _QUANTIZING_THREADS,
            tokens=None,
            members=None,
            offsets=self._offsets,
            starts=self._starts,
            centre=copy.centre,
            exact=self._exact,
            codes=self.codes,
            weights=self.weights,
            query_facts=self.facts,
            counts=self.counts,
            done=self.done,
            centre_length=copy.centre_length,
            width=width,
            slabs=copy.slabs,
        )
        self._measuring = copy.column | {
            "queries": self._exact,
            "query_offsets": self._offsets,
            "query_starts": self._starts,
            "counts": self.counts,
            "done": self.done,
        }

    def measuring(self, card: Card, listed: cupy.ndarray, measured: cupy.ndarray) -> Launch:
        places = listed.shape[1]
        blocks = min(places, max(_FEWEST_MEASURING_BLOCKS, 2 * card.multiprocessors // self.count))
        return kernel(variant("maxsim/measure_rows.cu", self._measuring["tokens"].dtype)).bind(
            (blocks, self.count),
            THREADS,
            listed=listed,
            measured=measured,
            places=places,
            most=INT32_MAX,
            **self._measuring,
        )


class TokenPipeline:
    """Working memory and packed launches for queries of certain lengths and one value type.

    It gives up where queries have, on average, over `most` rows to measure.
    """

    def __init__(
        self, card: Card, copy: TokenCopy, question: Question, offsets: np.ndarray, dtype: np.dtype, most: int
    ) -> None:
        self._most = most
        self._queries = queries = QueryTokens(copy, offsets, dtype)
        (k, _, radius), count, shape = question, queries.count, (queries.count, copy.places)
        self._scores, listed = zeroed_scratch(shape, np.float32), scratch(shape, np.int32)
        measured, self._any_left = scratch(shape, np.float64), status_flag()
        self._scan = self._scanning(card, copy) if copy.slabs else None
        self._measure = queries.measuring(card, listed, measured)

        first_round = max(k + k // 4 + 2, _FIRST_ROUND_OF_FEW * (count <= _FEW_QUERIES))
        # Each warp gives a seed. With several times as many as are wanted, few of the best rows share one.
        blocks = max(first_round // 2, min(card.multiprocessors // 2, 8 * card.multiprocessors // count))
        blocks, plan = min(blocks, blocks_for(copy.places, THREADS)), plan_ranking(card, k, count)
        arguments: dict[str, Any] = {
            **TokenScope()._asdict(),
            "scores": self._scores,
            "row_facts": copy.row_facts,
            "query_facts": queries.facts,
            "order": copy.order,
            "seeds": scratch((count, blocks * THREADS // 32), np.float32),
            "floors": scratch(count, np.float32),
            "thresholds": scratch(count, np.float32),
            "listed": listed,
            "measured": measured,
            "counts": queries.counts,
            "done": queries.done,
            "any_left": self._any_left.on_device,
            "spill": plan.spill(count),
            "distances": None,
            "positions": None,
            "radius": radius,
            "places": copy.places,
            "rows": len(copy.order),
            "first_round": min(first_round, INT32_MAX),
            "k": k,
            "room": plan.room,
            "round": 0,
            "most": INT32_MAX,
        }
        self._bound, self._list = (
            kernel(CHOOSING, name).bind((blocks, count), THREADS, **arguments)
            for name in ("bound_rows", "list_rows")
        )
        self._rank = kernel(CHOOSING, "rank_rows").bind(count, plan.threads, plan.shared_bytes, **arguments)

    def run(self, tokens: dict[str, Any], scope: TokenScope, found: Results) -> bool:
        """Whether it filled `found`."""
        queries = self._queries
        queries.quantize(**tokens)
        if self._scan is not None:
            self._scan()
        self._bound(**scope._asdict())
        self._list(round=0)
        self._ranked(found, 0, INT32_MAX)
        self._list(round=1)
        # For the next run, whose scan would otherwise wait for the host to queue this.
        fill_bytes(self._scores, 0)
        self._ranked(found, 1, self._most)
        if self._any_left.take():
            left = int(download(queries.counts - queries.done).sum())
            if left > self._most * max(queries.count, _FEWEST_JUDGED):
                return False
            self._ranked(found, 1, INT32_MAX)
            self._any_left.take()
        return True

    def _ranked(self, found: Results, number: int, most: int) -> None:
        self._measure(most=most)
        self._rank(distances=found.distances, positions=found.positions, round=number, most=most)

    def _scanning(self, card: Card, copy: TokenCopy) -> Launch:
        queries, starts = self._queries, copy.bundle_starts
        plan = plan_scan(
            card, card.scan_path(), EPILOGUE, copy.half, copy.slabs, copy.tiles, queries.tokens, 1, SCANNING
        )
        first_bundles = np.searchsorted(starts, np.arange(plan.ranges + 1) * starts[-1] // plan.ranges)
        return plan.bind(
            row_codes=copy.codes,
            query_codes=queries.codes,
            first_bundles=upload(first_bundles.astype(np.int32), device_of(copy.order)),
            bundle_starts=copy.starts_on_device,
            warp_queries=queries.owners,
            weights=queries.weights,
            scores=self._scores,
            places=copy.places,
            **dict.fromkeys(_UNREAD_BY_THE_SCAN.split()),
        )
