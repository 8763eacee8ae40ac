"""Exact search through a screen: how much room it needs, and reuse of that room between calls."""

from functools import lru_cache
from math import exp, lgamma, log, log1p, sqrt

import cupy
import numpy as np

from arrowgpu.backends.cuda.knn.screened_launches import Pipeline, Settings
from arrowgpu.backends.cuda.runtime.card import Card
from arrowgpu.backends.cuda.runtime.constants import SEGMENT_BYTES, TILE
from arrowgpu.backends.cuda.runtime.workspace_cache import WorkspaceCache
from arrowgpu.backends.cuda.scan.quantize import QuantizedCopy, sample_of
from arrowgpu.backends.cuda.topk.batch import ALL_PROVEN, Batch, Leftovers
from arrowgpu.backends.cuda.topk.ranking import plan_ranking
from arrowgpu.backends.cuda.topk.results import Results
from arrowgpu.backends.protocol import Question

# The chance that a query's threshold is guessed too high, so that it must be run again.
_RISK = 1e-5
_FEWEST_CANDIDATES = 8192
_CANDIDATES_PER_EXPECTED = 12


class ScreenedSearch:
    """Searches of one plain copy for one question and filter. `components` go with each batch's `own`.

    Thresholds are placed as if `caution` times k hits were wanted.
    """

    def __init__(
        self,
        card: Card,
        path: str,
        copy: QuantizedCopy,
        matrix: cupy.ndarray,
        question: Question,
        allowed: cupy.ndarray | None,
        components: cupy.ndarray | None = None,
        caution: int = 1,
        fewest_candidates: int = _FEWEST_CANDIDATES,
    ) -> None:
        self._copy, self._matrix, self._likeness = (
            copy,
            matrix,
            (card, path, question, caution, fewest_candidates),
        )
        self._live = copy.live_among(allowed)
        self._slot_components = None if components is None else components[copy.positions]
        self._settings, self.bytes_per_query = _sized(
            card,
            path,
            question,
            matrix.shape[1],
            copy.slabs,
            copy.tiles,
            copy.sample_stride,
            caution,
            fewest_candidates,
        )

    @property
    def feasible(self) -> bool:
        """Whether the sample is large enough to place a threshold for this k."""
        return self._settings.seed_rank <= 2 * self._copy.sample_tiles

    def pipeline(self, queries: cupy.ndarray) -> Pipeline:
        return Pipeline(self._settings, self._copy, self._matrix, len(queries), queries.dtype)

    def run(self, batch: Batch, found: Results) -> Leftovers:
        queries, copy = batch.queries, self._copy
        if batch.own is not None:
            components = {"slot_components": self._slot_components, "query_components": batch.own}
            pipeline = Pipeline(
                self._settings, copy, self._matrix, len(queries), queries.dtype, None, components
            )
            return pipeline.run(queries, self._live, found)
        key = WorkspaceCache.key(*self._likeness, len(queries), queries.dtype)
        pipeline = copy.workspaces.take(key) or self.pipeline(queries)
        left = pipeline.run(queries, self._live, found)
        pipeline.was_proven = left is ALL_PROVEN
        copy.workspaces.keep(key, pipeline, len(queries) * self.bytes_per_query)
        return left

    def run_in_groups(self, queries: cupy.ndarray, spans: np.ndarray, found: Results) -> np.ndarray:
        """Returns the unproven queries. They and the copy lie in the order of their groups."""
        pipeline = Pipeline(self._settings, self._copy, self._matrix, len(queries), queries.dtype, spans)
        left = pipeline.run(queries, self._live, found)
        return np.union1d(left.deferred, left.out_of_range)


def repeated(
    card: Card, copy: QuantizedCopy, queries: cupy.ndarray, question: Question, found: Results
) -> bool:
    """Fill `found` with no planning, if the copy's last search was a small one like this that needed no help.

    Planning takes a tenth of the time of one query. There is no filter.
    """
    key = WorkspaceCache.key(card, card.path(), question, 1, _FEWEST_CANDIDATES, len(queries), queries.dtype)
    pipeline = copy.workspaces.take(key)
    if pipeline is None:
        return False
    if pipeline.was_proven:
        pipeline.was_proven = pipeline.run(queries, copy.live, found) is ALL_PROVEN
    copy.workspaces.keep(key, pipeline, 0)
    return bool(pipeline.was_proven)


def can_screen(count: int, k: int) -> bool:
    """Whether the plain copy of so many rows would be `feasible`."""
    stride, sample_tiles = sample_of(count)
    return seed_rank(k, stride) <= 2 * sample_tiles


@lru_cache(maxsize=256)
def _sized(
    card: Card,
    path: str,
    question: Question,
    width: int,
    slabs: int,
    tiles: int,
    stride: int,
    caution: int,
    fewest: int,
) -> tuple[Settings, int]:
    """The settings of a search, and its working memory for each query."""
    k = question.k
    rank, slots = seed_rank(caution * k, stride), tiles * TILE
    # Room for many times the candidates expected, short of where ranking them is slower than no screen.
    plenty = _CANDIDATES_PER_EXPECTED * rank * stride
    capacity = min(slots, max(plenty, min(fewest, max(slots // 8, 1024))))
    # Four seeds a range, and several times the rank, so that few of the best rows share a seed.
    seed_ranges = max(24, 2 * rank)
    seeds = 4 * min(tiles, seed_ranges + 2 * card.multiprocessors)
    nbytes = 8 * (capacity + seeds + width) + slabs * SEGMENT_BYTES + plan_ranking(card, k, 1).spill_bytes
    return Settings(card, path, *question, rank, seed_ranges, capacity), nbytes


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
