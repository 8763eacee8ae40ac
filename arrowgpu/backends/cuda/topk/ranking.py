"""Launch sizes for the kernels that keep a query's best rows (topk/best_rows.cuh)."""

from functools import lru_cache
from typing import NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.card import Card
from arrowgpu.backends.cuda.runtime.launch import blocks_for
from arrowgpu.backends.cuda.runtime.memory import scratch

_ENTRY_BYTES = 12
_MOST_SHARED_ENTRIES = 2048


class RankingPlan(NamedTuple):
    threads: int
    room: int

    @property
    def shared_bytes(self) -> int:
        return self.room * _ENTRY_BYTES if self.room <= _MOST_SHARED_ENTRIES else 0

    @property
    def spill_bytes(self) -> int:
        """For each query."""
        return self.room * _ENTRY_BYTES - self.shared_bytes

    def spill(self, queries: int) -> cupy.ndarray | None:
        return scratch(queries * self.spill_bytes, np.uint8) if self.spill_bytes else None


def first_ranked(card: Card, k: int, queries: int) -> int:
    """How many of the most promising candidates get their distances before any is ruled out."""
    if card.has_slow_float64:
        # A warp takes as long over one row as over 32.
        return blocks_for(k + k // 4 + 2, 32) * 32
    # A few queries leave the card idle, so ranking more rows at once costs nothing and saves a round.
    return max(k, 64) if queries <= card.multiprocessors else k + k // 4 + 2


@lru_cache(maxsize=256)
def plan_ranking(card: Card, k: int, queries: int) -> RankingPlan:
    # Small blocks keep more queries in flight; large ones finish a few queries sooner.
    threads = 64 if k <= 32 else 128 if k <= 256 else 256
    if queries <= 2 * card.multiprocessors:
        threads = max(threads, 256)
    return RankingPlan(threads, 1 << (k + max(k // 2, 2 * threads) - 1).bit_length())
