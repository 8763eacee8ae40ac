"""The five launches of a screened search: quantize, scan the sample, guess thresholds, scan, rank."""

from math import exp, sqrt
from typing import Any, NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.card import Card
from arrowgpu.backends.cuda.runtime.constants import METRIC_CODES, SLAB_BYTES, TILE
from arrowgpu.backends.cuda.runtime.launch import Launch, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import scratch
from arrowgpu.backends.cuda.runtime.status_flag import status_flag
from arrowgpu.backends.cuda.scan.plan import plan_scan
from arrowgpu.backends.cuda.scan.quantize import QuantizedCopy
from arrowgpu.backends.cuda.topk.batch import ALL_PROVEN, NO_QUERIES, Leftovers, leftovers_of, usual_distances
from arrowgpu.backends.cuda.topk.ranking import RankingPlan, first_ranked, plan_ranking
from arrowgpu.backends.cuda.topk.results import Results
from arrowgpu.metrics import Metric

# From here on, waiting for the sample's forecast costs little beside a scan that may be in vain.
_FORECAST_FROM_PRODUCTS = 1 << 39


class Settings(NamedTuple):
    card: Card
    path: str
    k: int
    metric: Metric
    radius: float
    seed_rank: int
    """Which of the sample's best scores becomes the threshold."""
    fewest_seed_ranges: int
    capacity: int
    """The candidates that one query may have."""


class Pipeline:
    """Working memory and packed launches for a number of queries of one value type.

    With `spans`, the first slot and the end of each query's group, a query meets only its group.
    With `components`, the arrays that knn/scan_boruvka.cu takes, it meets all but its own.
    """

    def __init__(
        self,
        settings: Settings,
        copy: QuantizedCopy,
        matrix: cupy.ndarray,
        count: int,
        dtype: np.dtype,
        spans: np.ndarray | None = None,
        components: dict[str, cupy.ndarray] | None = None,
    ):
        card, path, width = settings.card, settings.path, matrix.shape[1]
        padded_count = blocks_for(count, TILE) * TILE
        codes, exact = (
            scratch(padded_count // TILE * copy.slabs * SLAB_BYTES, np.uint8),
            scratch((count, width), np.float64),
        )
        self.query_bounds = scratch((padded_count, 4), np.float32)
        self.score_maps = scratch((count, 3), np.float64)
        self.states = scratch(count, np.uint8)
        self.candidates = scratch((count, settings.capacity), np.uint64)
        self.candidate_counts = scratch(padded_count, np.int32)
        self._seeds_reaching = scratch(count, np.int32)
        self._measured, self._any_trouble = scratch(count, np.int32), status_flag()
        self.was_proven = False
        self._settings, self._pairs = settings, count * len(matrix)

        self.quantize = kernel(variant("knn/quantize_queries.cu", dtype, HALF=int(copy.half))).bind(
            padded_count // 4,
            128,
            queries=None,
            centre=copy.centres,
            exact=exact,
            codes=codes,
            query_bounds=self.query_bounds,
            score_maps=self.score_maps,
            states=self.states,
            candidate_counts=self.candidate_counts,
            gain=copy.gain,
            count=count,
            width=width,
            slabs=copy.slabs,
            metric=METRIC_CODES[settings.metric],
        )

        shape = copy.half, copy.slabs
        file, tiles, sample_tiles, grouping = "knn/scan.cu", copy.tiles, copy.sample_tiles, {}
        if spans is not None:
            file, grouping = "knn/scan_in_groups.cu", {"spans": cupy.asarray(spans)}
            tiles = sample_tiles = _tiles_of_a_block(spans)
        if components is not None:
            file, grouping = "knn/scan_boruvka.cu", components
        sample_plan = plan_scan(
            card, path, "SeedEpilogue", *shape, sample_tiles, count, settings.fewest_seed_ranges, file
        )
        seeds_per_query = 4 * sample_plan.ranges
        seeds = scratch((count, seeds_per_query, 2), np.float32)
        scanned = {
            "row_codes": copy.codes,
            "tile_bounds": copy.tile_bounds,
            "biases": copy.biases,
            "live": copy.live,
            "query_codes": codes,
            "query_bounds": self.query_bounds,
            "seeds": seeds,
            "candidates": self.candidates,
            "candidate_counts": self.candidate_counts,
            "capacity": settings.capacity,
            # Rounding errors mostly cancel: the usual error is the bound over the root of the width.
            "caution": min(1.0, 4 / sqrt(width)),
            **grouping,
        }
        self._scan_sample = sample_plan.bind(**scanned)
        self._guess_thresholds = kernel(variant("knn/guess_thresholds.cu")).bind(
            count,
            64 if count > 1024 else 256,
            seeds=seeds,
            states=self.states,
            query_bounds=self.query_bounds,
            seeds_reaching=self._seeds_reaching,
            score_maps=self.score_maps,
            radius=settings.radius,
            metric=METRIC_CODES[settings.metric],
            seeds_per_query=seeds_per_query,
            rank=settings.seed_rank,
        )
        self.collect = plan_scan(card, path, "CollectEpilogue", *shape, tiles, count, 1, file).bind(**scanned)
        self._rerank = self._bind_rerank(settings, copy, matrix, exact)

        self._hopeless_from, self._trusted_for = None, copy.trusted_for
        is_large = spans is None and count * matrix.size >= _FORECAST_FROM_PRODUCTS
        if is_large and settings not in copy.trusted_for:
            # Sampled rows fall into the seeds at random, which gives the share of seeds that this many reach.
            too_many = settings.capacity / copy.sample_stride * (1 if copy.half else 0.5)
            self._hopeless_from = seeds_per_query * min(0.99, 1 - exp(-too_many / seeds_per_query))

    def run(self, queries: cupy.ndarray, live: cupy.ndarray, found: Results) -> Leftovers:
        """Fill `found`, and wait for the GPU."""
        self.start(queries, live)
        return self.finish(found)

    def start(self, queries: cupy.ndarray, live: cupy.ndarray) -> None:
        """Queue the scans."""
        self.quantize(queries=queries)
        self._scan_sample(live=live)
        self._guess_thresholds()
        hopeless_from = self._hopeless_from
        self._is_hopeless = hopeless_from is not None and self._seeds_reaching.get().mean() >= hopeless_from
        if not self._is_hopeless:
            self.collect(live=live)
            if hopeless_from is not None:
                self._trusted_for[:] = [self._settings]

    def finish(self, found: Results, **ranking: Any) -> Leftovers:
        if self._is_hopeless:
            count = len(self.states)
            return Leftovers(np.arange(count), NO_QUERIES, 4 * self._settings.capacity * count, self._pairs)
        self._rerank(distances=found.distances, positions=found.positions, **ranking)
        if not self._any_trouble.take():
            return ALL_PROVEN
        return leftovers_of(self.states, self._measured, self._settings.k, self._pairs)

    def _bind_rerank(
        self, settings: Settings, copy: QuantizedCopy, matrix: cupy.ndarray, exact: cupy.ndarray
    ) -> Launch:
        count, k = len(exact), settings.k
        plan = plan_ranking(settings.card, k, count)
        return kernel(variant("knn/rerank.cu", matrix.dtype)).bind(
            count,
            plan.threads,
            plan.shared_bytes,
            rows=matrix,
            measured=self._measured,
            usual=usual_distances(k),
            first_round=first_ranked(settings.card, k, count),
            **self._ranked(settings, copy, exact, plan),
        )

    def _ranked(
        self, settings: Settings, copy: QuantizedCopy, exact: cupy.ndarray, plan: RankingPlan
    ) -> dict[str, Any]:
        """The arguments of any way of ranking the candidates."""
        return {
            "row_positions": copy.positions,
            "queries": exact,
            "query_bounds": self.query_bounds,
            "score_maps": self.score_maps,
            "candidates": self.candidates,
            "candidate_counts": self.candidate_counts,
            "states": self.states,
            "any_trouble": self._any_trouble.on_device,
            "spill": plan.spill(len(exact)),
            "distances": None,
            "positions": None,
            "capacity": settings.capacity,
            "width": exact.shape[1],
            "metric": METRIC_CODES[settings.metric],
            "k": settings.k,
            "radius": settings.radius,
            "room": plan.room,
        }


def _tiles_of_a_block(spans: np.ndarray) -> int:
    """About the most that a block of queries meets: its share of them all, and the longest group."""
    share = int(spans[-1, 1] - spans[0, 0]) // blocks_for(len(spans), 2 * TILE)
    return blocks_for(share + int(np.diff(spans).max()), TILE)
