"""Upper and lower bounds on the scores of some queries against a block of a route's rows."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from arrowgpu.backends.cpu.knn.layout import Layout, Route
from arrowgpu.backends.cpu.knn.screen import CodedQueries, ScreenFrame, directions, lower_bounds
from arrowgpu.backends.cpu.topk.distances import all_distances
from arrowgpu.metrics import Metric

# Past this the float32 error bound is no longer small against 1.
_WIDEST_FLOAT32 = 1 << 20


class Bundles(NamedTuple):
    """Scores in bundles of rows. Neighbouring rows, which are often alike, fall into different bundles."""

    tops: np.ndarray
    """The largest upper bound of each bundle and query, before the query's `lift`."""
    lower: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """For some (bundles, queries), a lower bound on the score of that row."""


class Bounds(Protocol):
    """For one batch of queries on one route. A score is larger for a nearer row."""

    precisions: tuple[type, ...]
    """The cheapest first."""
    cost: int
    """Of one value of one pair, in multiplications."""

    def floors_at(self, radius: float) -> np.ndarray:
        """For each query, a score that every row within `radius` reaches."""

    def ceilings(self) -> tuple[np.ndarray, np.ndarray]:
        """As `ScreenFrame.ceilings`."""

    def coded(self, which: np.ndarray, cell: int, precision: type) -> CodedQueries:
        """Some of the queries, ready for the rows of `cell`."""

    def fill(
        self,
        upper: np.ndarray,
        queries: CodedQueries,
        cell: int,
        block: np.ndarray,
        foreign: np.ndarray | None,
    ) -> Bundles:
        """Fill `upper` (members, bundles, queries) for the route's rows at `block`; -inf where `foreign`."""


class ProductBounds:
    """From one matrix product, for the metrics that are one."""

    cost = 1

    def __init__(
        self, matrix: np.ndarray, layout: Layout, route: Route, queries: np.ndarray, metric: Metric
    ) -> None:
        self._matrix, self._copy, self._route = matrix, layout.coded, route
        self._frame = ScreenFrame(metric, layout.gain)
        self._queries = directions(queries, np.arange(len(queries)), metric)
        self.precisions: tuple[type, ...] = (np.float32, np.float64)[matrix.shape[1] >= _WIDEST_FLOAT32 :]
        self._latest: tuple[tuple[int, bytes], CodedQueries] | None = None

    def floors_at(self, radius: float) -> np.ndarray:
        return self._frame.floors_at(self._queries, radius)

    def ceilings(self) -> tuple[np.ndarray, np.ndarray]:
        if len(self._route.cells) == 1:
            return _one_cell(len(self._queries))
        return self._frame.ceilings(self._queries, self._route.cells)

    def coded(self, which: np.ndarray, cell: int, precision: type) -> CodedQueries:
        centre, key = self._route.cells.centres[cell], (cell, which.tobytes())
        if precision is not self.precisions[0]:
            return self._frame.encode_queries(self._queries[which], centre, precision)
        # The pieces of a large cell follow each other, and mostly ask for the same.
        latest = self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = key, self._frame.encode_queries(self._queries[which], centre, precision)
        return latest[1]

    def fill(
        self,
        upper: np.ndarray,
        queries: CodedQueries,
        cell: int,
        block: np.ndarray,
        foreign: np.ndarray | None,
    ) -> Bundles:
        rows, (members, bundles, _) = self._rows(cell, block, upper.dtype), upper.shape
        np.matmul(rows, queries.values.T, out=upper.reshape(members * bundles, -1)[: len(block)])
        tops, extents = _largest(upper, len(block), foreign), np.zeros((members * bundles, 2), upper.dtype)
        np.abs(rows[:, -2:], out=extents[: len(block)])
        extents = extents.reshape(members, -1, 2).max(axis=0)
        return Bundles(tops, lambda at, asker: lower_bounds(tops[at, asker], queries, asker, extents[at]))

    def _rows(self, cell: int, block: np.ndarray, dtype: np.dtype) -> np.ndarray:
        route = self._route
        if self._copy is not None and route.slots is not None and dtype == self._copy.dtype:
            first, last = route.slots[block[0]], route.slots[block[-1]]
            return self._copy[slice(first, last + 1) if last - first < len(block) else route.slots[block]]
        coded = np.empty((len(block), self._matrix.shape[1] + 2), dtype)
        rows = directions(self._matrix, route.positions[block], self._frame.metric)
        self._frame.encode_rows(rows, route.cells.centres[cell], coded)
        return coded


class DirectBounds:
    """From the distances themselves, summed in another order than the final ones."""

    precisions: tuple[type, ...] = (np.float64,)
    cost = 8

    def __init__(self, matrix: np.ndarray, route: Route, queries: np.ndarray, metric: Metric) -> None:
        self._matrix, self._positions, self._queries, self._metric = matrix, route.positions, queries, metric
        self._rounding = 4 * (matrix.shape[1] + 8) * 2.0**-53

    def floors_at(self, radius: float) -> np.ndarray:
        return np.full(len(self._queries), -radius)

    def ceilings(self) -> tuple[np.ndarray, np.ndarray]:
        return _one_cell(len(self._queries))

    def coded(self, which: np.ndarray, cell: int, precision: type) -> CodedQueries:
        return CodedQueries(self._queries[which], np.zeros(len(which)), np.zeros(len(which)))

    def fill(
        self,
        upper: np.ndarray,
        queries: CodedQueries,
        cell: int,
        block: np.ndarray,
        foreign: np.ndarray | None,
    ) -> Bundles:
        scores = upper.reshape(-1, upper.shape[2])[: len(block)]
        all_distances(self._matrix[self._positions[block]], queries.values, self._metric, scores)
        scores *= self._rounding - 1
        tops = _largest(upper, len(block), foreign)
        return Bundles(tops, lambda at, asker: tops[at, asker] * (1 + 3 * self._rounding))


def _one_cell(queries: int) -> tuple[np.ndarray, np.ndarray]:
    return np.full((1, queries), np.inf), np.ones((1, queries), bool)


def _largest(upper: np.ndarray, rows: int, foreign: np.ndarray | None) -> np.ndarray:
    scores = upper.reshape(-1, upper.shape[2])
    scores[rows:] = -np.inf
    if foreign is not None:
        np.copyto(scores[:rows], -np.inf, where=foreign)
    return upper.max(axis=0)
