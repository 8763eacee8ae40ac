"""Exact search through a screen: guess a threshold from a sample, scan, rank in float64, verify."""

from functools import lru_cache
from math import exp, lgamma, log, log1p, sqrt
from typing import Any, NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.cuda.card import Card
from arrowgpu.backends.cuda.codes import DEFERRED, LINE_BYTES, METRIC_CODES, SLAB_BYTES, TILE
from arrowgpu.backends.cuda.launch import blocks_for, kernel, variant
from arrowgpu.backends.cuda.memory import scratch
from arrowgpu.backends.cuda.ranking import plan_ranking
from arrowgpu.backends.cuda.scan import plan_scan
from arrowgpu.backends.cuda.screen import Screen
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.metrics import Metric

# The chance that a query's threshold is guessed too high, so that it must be run again.
_RISK = 1e-5
_FEWEST_CANDIDATES = 8192
_CANDIDATES_PER_EXPECTED = 12
# From here on, waiting for the sample's forecast costs little beside a scan that may be in vain.
_FORECAST_FROM_PRODUCTS = 1 << 39


class EncodedQueries(NamedTuple):
    """The arrays of `EncodeQueriesArgs`, in kernels/encode_queries.cu."""

    exact: cupy.ndarray
    codes: cupy.ndarray
    query_bounds: cupy.ndarray
    score_lines: cupy.ndarray
    states: cupy.ndarray
    candidate_counts: cupy.ndarray


class ScreenedSearch:
    """Searches of one screen for one k, metric and filter."""

    def __init__(
        self,
        card: Card,
        path: str,
        screen: Screen,
        matrix: cupy.ndarray,
        k: int,
        metric: Metric,
        allowed: cupy.ndarray | None,
    ) -> None:
        self._card, self._path, self._screen, self._matrix = card, path, screen, matrix
        self._k, self._metric = k, METRIC_CODES[metric]
        self._live = screen.live if allowed is None else _restricted(screen, allowed)
        self._rank = seed_rank(k, screen.sample_stride)
        # Room for many times the candidates expected, short of where ranking them is slower than no screen.
        plenty = _CANDIDATES_PER_EXPECTED * self._rank * screen.sample_stride
        slots = screen.tiles * TILE
        self.capacity = min(slots, max(plenty, min(_FEWEST_CANDIDATES, max(slots // 8, 1024))))

    @property
    def feasible(self) -> bool:
        """Whether the sample is large enough to place a threshold for this k."""
        return self._rank <= 2 * self._screen.sample_tiles

    def bytes_per_query(self) -> int:
        seeds = 32 * min(
            self._screen.sample_tiles, self._fewest_seed_ranges() + 2 * self._card.multiprocessors
        )
        spill = plan_ranking(self._card, self._k, 1).spill_bytes
        return 8 * (self.capacity + self._matrix.shape[1]) + self._screen.slabs * LINE_BYTES + seeds + spill

    def run(self, queries: cupy.ndarray, found: Neighbours) -> np.ndarray:
        """Fill `found`, and return the queries whose lines are not proven and must be run another way."""
        encoded = self.encode(queries)
        if not self._guess_thresholds(encoded):
            return np.arange(len(queries))
        self._rerank(encoded, self.collect(encoded), found)
        return (encoded.states.get() == DEFERRED).nonzero()[0]

    def encode(self, queries: cupy.ndarray) -> EncodedQueries:
        screen, (count, width) = self._screen, queries.shape
        tiles = blocks_for(count, TILE)
        encoded = EncodedQueries(
            exact=scratch((count, width), np.float64),
            codes=scratch(tiles * screen.slabs * SLAB_BYTES, np.uint8),
            query_bounds=scratch((tiles * TILE, 4), np.float32),
            score_lines=scratch((count, 3), np.float64),
            states=scratch(count, np.uint8),
            candidate_counts=scratch(tiles * TILE, np.int32),
        )
        kernel(variant("encode_queries.cu", queries.dtype, HALF=int(screen.half)))(
            tiles * TILE // 4,
            128,
            queries=queries,
            centre=screen.centre,
            gain=screen.gain,
            count=count,
            width=width,
            slabs=screen.slabs,
            metric=self._metric,
            **encoded._asdict(),
        )
        return encoded

    def collect(self, encoded: EncodedQueries) -> cupy.ndarray:
        """List the rows whose upper bounds reach each query's threshold."""
        screen, count = self._screen, len(encoded.states)
        candidates = scratch((count, self.capacity), np.uint64)
        plan = plan_scan(
            self._card, self._path, "CollectEpilogue", screen.half, screen.slabs, screen.tiles, count
        )
        plan.launch(seeds=None, candidates=candidates, **self._scan_arguments(encoded))
        return candidates

    def _guess_thresholds(self, encoded: EncodedQueries) -> bool:
        """False if the sample shows that this screen would keep too many rows for most queries."""
        screen, count = self._screen, len(encoded.states)
        plan = plan_scan(
            self._card,
            self._path,
            "SeedEpilogue",
            screen.half,
            screen.slabs,
            screen.sample_tiles,
            count,
            self._fewest_seed_ranges(),
        )
        groups = 4 * plan.ranges
        seeds, reaching = scratch((count, groups, 2), np.float32), scratch(count, np.int32)
        plan.launch(seeds=seeds, candidates=None, **self._scan_arguments(encoded))
        kernel(variant("guess_thresholds.cu"))(
            count,
            64 if count > 1024 else 256,
            seeds=seeds,
            states=encoded.states,
            query_bounds=encoded.query_bounds,
            seeds_reaching=reaching,
            seeds_per_query=groups,
            rank=self._rank,
        )
        if count * self._matrix.size < _FORECAST_FROM_PRODUCTS:
            return True
        # Sampled rows fall into the groups at random, which gives the share of groups that this many reach.
        too_many = self.capacity / screen.sample_stride * (1 if screen.half else 0.5)
        return bool(reaching.get().mean() < groups * min(0.99, 1 - exp(-too_many / groups)))

    def _fewest_seed_ranges(self) -> int:
        # Four seeds a range, and several times the rank, so that few of the best rows share a seed.
        return max(32, 2 * self._rank)

    def _scan_arguments(self, encoded: EncodedQueries) -> dict[str, Any]:
        screen = self._screen
        return {
            "row_codes": screen.codes,
            "tile_bounds": screen.tile_bounds,
            "biases": screen.biases,
            "live": self._live,
            "query_codes": encoded.codes,
            "query_bounds": encoded.query_bounds,
            "candidate_counts": encoded.candidate_counts,
            "capacity": self.capacity,
            # Rounding errors mostly cancel: the usual error is the bound over the root of the width.
            "caution": min(1.0, 4 / sqrt(self._matrix.shape[1])),
        }

    def _rerank(self, encoded: EncodedQueries, candidates: cupy.ndarray, found: Neighbours) -> None:
        count, k = len(encoded.states), self._k
        plan = plan_ranking(self._card, k, count)
        # A few queries leave the card idle, so ranking more rows at once costs nothing and saves a round.
        first_round = max(k, 64) if count <= self._card.multiprocessors else k + k // 4 + 2
        kernel(variant("rerank.cu", self._matrix.dtype))(
            count,
            plan.threads,
            plan.shared_bytes,
            rows=self._matrix,
            row_positions=self._screen.positions,
            queries=encoded.exact,
            query_bounds=encoded.query_bounds,
            score_lines=encoded.score_lines,
            candidates=candidates,
            candidate_counts=encoded.candidate_counts,
            states=encoded.states,
            spill=plan.spill(count),
            distances=found.distances,
            positions=found.positions,
            capacity=self.capacity,
            width=self._matrix.shape[1],
            metric=self._metric,
            k=k,
            first_round=first_round,
            room=plan.room,
        )


@lru_cache(maxsize=256)
def seed_rank(k: int, stride: int) -> int:
    """The least j for which the sample's j-th best row is almost never better than the column's k-th.

    It is better only if j of the column's k - 1 best rows were sampled, each with chance 1 / stride.
    """
    if stride == 1:
        return k
    chance, trials, tail = 1 / stride, k - 1, 0.0
    mean = trials * chance
    for j in range(min(trials, int(mean + 10 * sqrt(mean) + 10)), 0, -1):
        ways = lgamma(trials + 1) - lgamma(j + 1) - lgamma(trials - j + 1)
        tail += exp(ways + j * log(chance) + (trials - j) * log1p(-chance))
        if tail > _RISK:
            return j + 1
    return 1


def _restricted(screen: Screen, allowed: cupy.ndarray) -> cupy.ndarray:
    restricted = scratch(len(screen.live), np.uint32)
    kernel(variant("restrict_live.cu"))(
        screen.tiles,
        TILE,
        live=screen.live,
        positions=screen.positions,
        allowed=allowed,
        restricted=restricted,
    )
    return restricted
