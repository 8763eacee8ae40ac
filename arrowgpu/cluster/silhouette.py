"""Each row's exact silhouette, from one tile of distances at a time.

Rows are taken cluster by cluster, so a row needs only three numbers between tiles: its total distance to its
own cluster, its least mean distance to another, and its total so far to the cluster that a tile cut short.

Squared distances to some rows add up to their count times the squared distance to their mean, plus their own
scatter. So under sqeuclidean, and under cosine, which is half of it between unit rows, a mean stands for many
rows. Rounding moves a mean by a share of its length, so a row whose distances are small beside its own length
is measured against every row instead.
"""

from collections.abc import Iterator
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from arrowgpu.backends.blocks import Blocks
from arrowgpu.backends.budget import Budget, spans_within, within_memory
from arrowgpu.backends.groups import Groups
from arrowgpu.backends.placement import move, move_array, work_device
from arrowgpu.backends.protocol import Backend, Reduction
from arrowgpu.backends.selection import backend_for
from arrowgpu.metrics import Metric
from arrowgpu.ops import rowwise
from arrowgpu.ops.grouped import reduce_down, reduce_matrix
from arrowgpu.ops.products import pairwise
from arrowgpu.ops.promotion import FLOAT64
from arrowgpu.progress import Progress, tracked
from arrowgpu.vectors.arrays import Array, device_of, to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors

# The side of a tile, and the bytes of a block of rows. The CPU's stay near its caches.
_ON_THE_CPU, _ON_A_GPU = (1 << 10, 1 << 25), (1 << 13, 1 << 27)
# With the temporaries of making and adding them up. Sparse rows' distances come from a search.
_BYTES_PER_DISTANCE, _BYTES_PER_SPARSE_DISTANCE, _BLOCKS_AT_ONCE = 48, 128, 16
# A squared distance that is found from lengths loses 8 bits at this share of theirs, and one to a mean 10.
_LEAST_BY_PRODUCTS, _LEAST_BY_MEANS = 2.0**-8, 2.0**-20
_NARROWEST_FOR_PRODUCTS, _MOST_MEASURED_AGAIN = 32, 1 / 16


class _Targets(NamedTuple):
    """Rows to measure to, in the order of their clusters. With `counts`, each is the mean of so many."""

    rows: Any
    codes: np.ndarray
    counts: np.ndarray | None = None
    scatters: np.ndarray | None = None

    def part(self, span: slice) -> "_Targets":
        return _Targets._make(None if column is None else column[span] for column in self)


@np.errstate(invalid="ignore", over="ignore")
def silhouettes(rows: Vectors, codes: np.ndarray, metric: Metric) -> np.ndarray:
    """On the host, and NaN where the code is -1 or a distance overflows.

    Two or more codes are in use, from 0 with no gaps, and every missing row has -1.
    """
    backend = backend_for(work_device(rows.device))
    return within_memory(backend, lambda budget: _Silhouettes(backend, budget, rows, codes, metric).run())


class _Silhouettes:
    """A row is known here by its place in the order of the clusters."""

    def __init__(
        self, backend: Backend, budget: Budget, rows: Any, codes: np.ndarray, metric: Metric
    ) -> None:
        self._backend, self._is_cosine = backend, metric is Metric.COSINE
        self._metric = Metric.SQEUCLIDEAN if self._is_cosine else metric
        self._order = np.argsort(codes, kind="stable")[np.count_nonzero(codes < 0) :]
        self._codes = codes[self._order]
        self._sizes = np.bincount(self._codes)

        side, block_bytes = _ON_THE_CPU if backend.device == "cpu" else _ON_A_GPU
        each = _BYTES_PER_DISTANCE if isinstance(rows, Dense) else _BYTES_PER_SPARSE_DISTANCE
        self._side = max(1, min(side, isqrt(budget.work_bytes // each)))
        self._block_bytes = min(block_bytes, budget.work_bytes // _BLOCKS_AT_ONCE)
        self._row_bytes = _bytes_of_each(rows)[self._order]
        # Each row is fetched many times, so from the GPU if the column fits there.
        fits = backend.device != "cpu" and (blocks := Blocks(rows, budget)).whole
        self._rows = next(iter(blocks))[1] if fits else rows

    def run(self) -> np.ndarray:
        everyone = doubtful = np.arange(len(self._order))
        own, other = np.empty(len(everyone)), np.empty(len(everyone))
        if self._metric is Metric.SQEUCLIDEAN:
            squared_lengths = np.ones(len(everyone))
            own, other = self._mean_distances(everyone, self._means(squared_lengths))
            largest = np.maximum(own, other)
            doubtful = np.flatnonzero(~((largest >= _LEAST_BY_MEANS * squared_lengths) & (largest < np.inf)))
        if len(doubtful):
            targets = (
                _Targets(self._block(span), self._codes[span]) for span in self._spans(self._row_bytes)
            )
            own[doubtful], other[doubtful] = self._mean_distances(doubtful, targets)
        largest, values = np.maximum(own, other), np.full(len(self._rows), np.nan)
        is_zero = (largest == 0) | (self._sizes[self._codes] == 1)
        values[self._order] = np.where(is_zero, 0.0, (other - own) / largest)
        return values

    def _mean_distances(self, askers: np.ndarray, all_targets: Iterator[_Targets]) -> tuple[Array, Array]:
        """From each asker to the rest of its own cluster, and to the nearest other."""
        own, other, carried = np.zeros(len(askers)), np.full(len(askers), np.inf), np.zeros(len(askers))
        codes, ends, spans = self._codes[askers], self._sizes.cumsum(), self._spans(self._row_bytes[askers])
        device, passed = self._backend.device, 0
        with Progress("silhouette", len(askers) * len(self._order), "pair") as task:
            for targets in all_targets:
                stands_for = len(targets.codes) if targets.counts is None else int(targets.counts.sum())
                first, last, passed = int(targets.codes[0]), int(targets.codes[-1]), passed + stands_for
                is_cut = bool(passed < ends[last])
                sizes = move_array(self._sizes[first : last + 1 - is_cut], device)
                offsets = np.searchsorted(targets.codes, np.arange(first, last + 2))
                groups = Groups.of_offsets(move_array(offsets, device))
                for span in spans:
                    totals = self._totals(targets, groups, self._block(askers[span]))
                    totals[0] += move_array(carried[span], device)
                    carried[span] = to_host(totals[-1]) if is_cut else 0
                    if len(sizes):
                        _take_in(totals[: len(sizes)], sizes, codes[span] - first, own[span], other[span])
                    task.advance(stands_for * (span.stop - span.start))
        return own / np.maximum(self._sizes[codes] - 1, 1), other

    def _totals(self, targets: _Targets, groups: Groups, askers: Vectors) -> Array:
        """A row for each cluster among the targets, with each asker's total distance to them."""
        device = self._backend.device
        distances = _distances(targets.rows, askers, self._metric)
        if targets.counts is not None:
            distances *= move_array(targets.counts, device)[:, None]
            distances += move_array(targets.scatters, device)[:, None]
        return reduce_matrix(self._backend, distances, groups, Reduction("sum", FLOAT64), FLOAT64)

    def _means(self, squared_lengths: np.ndarray) -> Iterator[_Targets]:
        """One for each cluster in each block. It fills in the rows' `squared_lengths` on its way."""
        waiting: list[_Targets] = []
        spans = spans_within(np.append(0, self._row_bytes.cumsum()), self._block_bytes)
        for span in tracked(spans, "silhouette: means"):
            block, codes = self._block(span), self._codes[span] - self._codes[span.start]
            counts = np.bincount(codes)
            squared_lengths[span] = to_host(rowwise.dot(block, block).values)
            variances = reduce_down(block, "var", codes, len(counts), ddof=0)
            scatters = to_host(rowwise.reduce_rows(variances, "sum").values) * counts
            means = reduce_down(block, "mean", codes, len(counts))
            waiting.append(
                _Targets(means, np.arange(len(counts)) + self._codes[span.start], counts, scatters)
            )
            if span is spans[-1] or sum(part.rows.nbytes for part in waiting) >= self._block_bytes // 2:
                parts, *numbers = zip(*waiting, strict=True)
                joined, waiting = _Targets(type(means).concat(parts), *map(np.concatenate, numbers)), []
                yield from map(joined.part, self._spans(_bytes_of_each(joined.rows)))

    def _spans(self, row_bytes: np.ndarray) -> list[slice]:
        """Runs of rows that fit a block, and the side of a tile."""
        costs = np.maximum(row_bytes, -(-self._block_bytes // self._side))
        return spans_within(np.append(0, costs.cumsum()), self._block_bytes)

    def _block(self, places: slice | np.ndarray) -> Vectors:
        """Those rows on the working device, as they are compared."""
        block = move(self._rows.take(self._order[places]), self._backend.device)
        block = Dense(block.matrix) if isinstance(block, Dense) else block
        if self._metric.is_product and block.dtype != FLOAT64:
            block = rowwise.converted(block, FLOAT64)
        return rowwise.normalize(block) if self._is_cosine else block


def _take_in(totals: Array, sizes: Array, homes: np.ndarray, own: np.ndarray, other: np.ndarray) -> None:
    """Update `own` and `other` from the totals of whole clusters. `homes` count from the first of those."""
    at_home, device = np.flatnonzero((homes >= 0) & (homes < len(totals))), device_of(totals)
    if len(at_home):
        cells = move_array(homes[at_home], device), move_array(at_home, device)
        own[at_home] = to_host(totals[cells])
        totals[cells] = np.inf
    totals /= sizes[:, None]
    np.minimum(other, to_host(totals.min(axis=0)), out=other)


def _bytes_of_each(rows: Vectors) -> np.ndarray:
    """In float64, with what is kept for each row of a block."""
    if isinstance(rows, Dense):
        return np.full(len(rows), 8 * rows.width + 16)
    return 16 * np.diff(to_host(rows.csr.offsets)).astype(np.int64) + 16


def _distances(rows: Vectors, others: Vectors, metric: Metric) -> Array:
    """As `pairwise`. The CPU is far faster at a product, and measures again where that loses digits."""
    if rows.device != "cpu" or not metric.is_product or rows.width < _NARROWEST_FOR_PRODUCTS:
        return pairwise(rows, others, metric)
    squares, lengths = _by_products(rows, others)
    close = np.flatnonzero(~((squares >= _LEAST_BY_PRODUCTS * lengths) & (squares < np.inf)))
    if len(close) > _MOST_MEASURED_AGAIN * squares.size:
        return pairwise(rows, others, metric)
    step = max(len(rows), len(others))
    for start in range(0, len(close), step):
        pairs = np.divmod(close[start : start + step], len(others))
        squares[pairs] = rowwise.distance(
            rows.take(pairs[0]), others.take(pairs[1]), Metric.SQEUCLIDEAN
        ).values
    return np.sqrt(squares, out=squares) if metric is Metric.EUCLIDEAN else squares


def _by_products(rows: Any, others: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's squared distance, and the sum of squared lengths that its rounding is a share of."""
    if isinstance(rows, Dense):
        centre = others.matrix.mean(axis=0)
        left, right = rows.matrix - centre, others.matrix - centre
        squares = left @ right.T
    else:
        left, right = rows.to_scipy(), others.to_scipy()
        squares = (left @ right.T).toarray()
    lengths = np.add.outer((left * left).sum(axis=1), (right * right).sum(axis=1))
    squares *= -2
    squares += lengths
    return squares, lengths
