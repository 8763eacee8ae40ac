"""The CPU's `KMeansOperations`."""

import threading
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from arrowgpu.backends.cpu.cells import VISIT_COST
from arrowgpu.backends.cpu.kmeans.choice import at_once
from arrowgpu.backends.cpu.kmeans.dense import DenseRows
from arrowgpu.backends.cpu.kmeans.sparse import SparseRows
from arrowgpu.backends.cpu.threads import for_each
from arrowgpu.backends.fixed_point import Grid
from arrowgpu.backends.kmeans import Lottery, Move, MoveSummary, luck
from arrowgpu.metrics import Metric
from arrowgpu.progress import tracked
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse

_TERMS_AT_ONCE = 1 << 18
# In multiplications.
_COST_PER_TERM = 256


def working_bytes(rows: Dense | Sparse) -> tuple[int, int]:
    return (96 + 4 * rows.width, 0) if isinstance(rows, Dense) else (96, 32)


def _rows_for(rows: Dense | Sparse, metric: Metric) -> DenseRows | SparseRows:
    return DenseRows(rows, metric) if isinstance(rows, Dense) else SparseRows(rows, metric)


class CpuAssignment:
    def __init__(self, rows: Dense | Sparse, metric: Metric, weights: np.ndarray | None) -> None:
        self._rows, self._metric = _rows_for(rows, metric), metric
        self.missing = np.flatnonzero(~self._rows.live)
        self.sizes = self._rows.sizes
        self._weights = np.where(self._rows.live, 1.0 if weights is None else weights, 0.0)
        self.labels = np.full(len(rows), -1, np.int32)
        self._grid: Grid | None = None
        self._sums = np.empty((0, 0, 0), np.int64)

    def assign(self, centres: np.ndarray) -> None:
        self._centres, self.labels = centres, self._rows.nearest(centres)
        self._distances: np.ndarray | None = None

    def sums(self, grid: Grid) -> np.ndarray:
        if grid is not self._grid or self._sums.shape[1] != len(self._centres):
            self._sums = np.zeros((grid.limbs, len(self._centres), len(grid.factors)), np.int64)
            self._grid, self._summed = grid, np.full_like(self.labels, -1)
        moved = np.flatnonzero(self.labels != self._summed)
        # In order of cluster, so that each part changes few sums.
        moved = moved[np.argsort(self.labels[moved])]
        weights, joined, left = self._weights[moved], self.labels[moved], self._summed[moved]
        for limb, digits in zip(self._sums, _digits(weights * grid.factors[-1], grid), strict=True):
            np.add.at(limb[:, -1], joined, digits)
            np.subtract.at(limb[:, -1], left[left >= 0], digits[left >= 0])
        step = max(1, at_once(_TERMS_AT_ONCE) // self._rows.values_per_row)
        lock = threading.Lock()

        def add_terms(start: int) -> None:
            part = slice(start, start + step)
            terms, add = self._rows.terms(moved[part], weights[part], grid, joined[part], left[part])
            for limb, digits in zip(self._sums, _digits(terms, grid), strict=True):
                add(limb, digits, lock)

        work = len(moved) * self._rows.values_per_row * _COST_PER_TERM
        for_each(add_terms, range(0, len(moved), step), work, 2 * VISIT_COST)
        self._summed = self.labels
        return self._sums

    def cost(self) -> Fraction:
        return exact_sum(self._weights * self._measured())

    def draw(self, lottery: Lottery, start: int) -> np.ndarray:
        numbers, keys = np.arange(len(self._weights), dtype=np.uint64), self._weights
        if lottery.seed is None:
            keys = np.where(keys > 0, self._measured(), 0.0)
        else:
            if lottery.per_cluster is not None:
                keys = keys * (lottery.per_distance * self._measured() + lottery.per_cluster[self.labels])
            keys = keys / luck(lottery.seed, numbers + start)
        tickets = keys.view(np.uint64) >> 32 << 32 | (0xFFFFFFFF - numbers)
        losers = max(0, len(tickets) - lottery.size)
        return np.partition(tickets, losers)[losers:]

    def distances(self, centres: np.ndarray, part: slice) -> np.ndarray:
        squared = self._rows.all_distances(np.arange(part.start, part.stop), centres)
        return squared / 2 if self._metric is Metric.COSINE else np.sqrt(squared)

    def _measured(self) -> np.ndarray:
        if self._distances is None:
            live = np.flatnonzero(self._rows.live)
            self._distances = np.zeros(len(self.labels))
            self._distances[live] = self._rows.distances(live, self._centres, self.labels[live])
        return self._distances


assignment = CpuAssignment


def move(centres: np.ndarray, sums: np.ndarray, grid: Grid, spherical: bool) -> Move:
    totals = sums[-1].astype(np.float64)
    for limb in sums[-2::-1]:
        totals = totals * 2.0**-grid.bits + limb
    totals /= grid.factors
    weights = totals[:, -1].copy()
    means = totals[:, :-1] / weights[:, None]
    lengths = np.sqrt(np.square(means).sum(axis=1)) if spherical else np.ones(len(means))
    moved = np.where(((weights > 0) & (lengths > 0))[:, None], means / lengths[:, None], centres)
    outcome = MoveSummary(float(np.square(moved - centres).sum()), weights)
    return Move(moved, lambda: outcome)


def spread(rows: Dense | Sparse, metric: Metric, weights: np.ndarray, dice: np.ndarray) -> np.ndarray:
    products, squared = _rows_for(rows, metric).gram()
    chosen, nearest = np.empty(len(dice), np.int64), np.full(len(rows), np.inf)
    for step, thrown in enumerate(tracked(dice, "k-means++", "centre")):
        running = np.cumsum(weights * nearest if step else weights)
        tried = np.searchsorted(running, thrown[: None if step else 1] * running[-1], side="right")
        tried = np.minimum(tried, len(rows) - 1)
        distances = np.clip(squared[tried, None] + squared - 2 * products(tried), 0, nearest)
        distances[np.arange(len(tried)), tried] = 0
        costs = distances @ weights
        # Two rows that serve only each other tie but for rounding, which must not decide.
        best = np.argmax(costs <= costs.min() * (1 + 1e-12))
        chosen[step], nearest = tried[best], distances[best]
    return chosen


def exact_sum(terms: np.ndarray) -> Fraction:
    """Of finite float64 terms that are not negative."""
    fractions, exponents = np.frexp(terms)
    whole, total = np.ldexp(fractions, 53).astype(np.int64), 0
    # Pieces of 18 bits add up exactly in float64.
    for shift in (0, 18, 36):
        bins = np.bincount(exponents + 1074, whole >> shift & 0x3FFFF)
        total += sum(int(bins[at]) << (shift + at) for at in np.flatnonzero(bins).tolist())
    return Fraction(total, 1 << (1074 + 53))


def _digits(terms: np.ndarray, grid: Grid) -> Iterator[np.ndarray]:
    """Overwrites `terms`, and each limb with the next: fresh memory costs more than the arithmetic."""
    digits = np.empty(terms.shape, np.int64)
    for limb in range(grid.limbs):
        yield np.rint(terms, out=digits, casting="unsafe")
        if limb + 1 < grid.limbs:
            terms -= digits
            terms *= 2.0**grid.bits
