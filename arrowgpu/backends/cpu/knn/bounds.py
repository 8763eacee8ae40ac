"""Upper and lower bounds on the scores of a batch of queries against a block of rows."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from arrowgpu.backends.cpu.knn.screen import ScreenFrame, lower_bounds
from arrowgpu.backends.cpu.topk.distances import all_distances
from arrowgpu.metrics import Metric


class Bounds(Protocol):
    """A score is larger for a nearer row."""

    precision: type
    slack: np.ndarray
    """For each query, the gap between scores that the rounding of the final distances can hide."""

    def floors_at(self, radius: float) -> np.ndarray:
        """For each query, a score that every row within `radius` reaches."""

    def fill(
        self, upper: np.ndarray, positions: np.ndarray, foreign: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fill `upper` (members, bundles, queries), with -inf where `foreign`.

        Return each bundle's largest, and a lower bound on that row's score.
        """


class ProductBounds:
    """From one matrix product, for the metrics that are one."""

    def __init__(
        self,
        frame: ScreenFrame,
        coded_rows: Callable[[np.ndarray, type], np.ndarray],
        queries: np.ndarray,
        precision: type,
    ) -> None:
        self._frame, self._coded_rows, self._queries, self.precision = frame, coded_rows, queries, precision
        self._coded, self.slack = frame.encode_queries(queries, precision)

    def floors_at(self, radius: float) -> np.ndarray:
        return np.fmax(self._frame.scores_at(self._queries, radius) - self.slack, -np.inf)

    def fill(
        self, upper: np.ndarray, positions: np.ndarray, foreign: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        block = self._coded_rows(positions, self.precision)
        np.matmul(block, self._coded.T, out=upper.reshape(len(block), -1))
        tops = _largest(upper, foreign)
        extents = np.abs(block[:, -2:]).reshape(len(upper), -1, 2).max(axis=0)
        return tops, lower_bounds(tops, self._coded[:, -1], extents, block.shape[1] - 2)


class DirectBounds:
    """From the distances themselves, summed in another order than the final ones."""

    precision: type = np.float64

    def __init__(self, matrix: np.ndarray, queries: np.ndarray, metric: Metric) -> None:
        self._matrix, self._queries, self._metric = matrix, queries, metric
        self._rounding = 4 * (matrix.shape[1] + 8) * 2.0**-53
        self.slack = np.zeros(len(queries))

    def floors_at(self, radius: float) -> np.ndarray:
        return np.full(len(self._queries), -radius)

    def fill(
        self, upper: np.ndarray, positions: np.ndarray, foreign: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        all_distances(self._matrix[positions], self._queries, self._metric, upper.reshape(len(positions), -1))
        upper *= self._rounding - 1
        tops = _largest(upper, foreign)
        return tops, tops * (1 + 3 * self._rounding)


def _largest(upper: np.ndarray, foreign: np.ndarray | None) -> np.ndarray:
    if foreign is not None:
        np.copyto(upper, -np.inf, where=foreign)
    return upper.max(axis=0)
