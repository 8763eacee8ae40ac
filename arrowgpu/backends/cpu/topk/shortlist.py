"""The rows that could still be among each query's k nearest, and their exact ranking."""

import threading

import numpy as np

from arrowgpu.backends.cpu.topk.distances import pair_distances
from arrowgpu.backends.cpu.topk.results import ranks_within
from arrowgpu.backends.protocol import Neighbours, Question


def among_first_copies(matrix: np.ndarray, k: int, codes: np.ndarray | None = None) -> np.ndarray:
    """False for a row after k identical rows of its group, which win the tie. Groups' `codes` ascend."""
    as_bytes = np.ascontiguousarray(matrix).view(f"V{matrix.shape[1] * matrix.itemsize}").ravel()
    order = np.argsort(as_bytes, kind="stable")
    needed = np.ones(len(order), bool)
    later, earlier = order[k:], order[: max(0, len(order) - k)]
    needed[later] = as_bytes[later] != as_bytes[earlier]
    if codes is not None:
        needed[later] |= codes[later] != codes[earlier]
    return needed


class Shortlist:
    """Candidates with upper bounds on their scores. One below its query's floor is out.

    Several threads may fill it at once. A query that has been given up has a floor of NaN.
    """

    def __init__(
        self,
        matrix: np.ndarray,
        queries: np.ndarray,
        question: Question,
        slack: np.ndarray,
        floors: np.ndarray,
    ) -> None:
        self._matrix, self._queries, self._slack, self.floors = matrix, queries, slack, floors
        self._k, self._metric, self._radius = question
        self._lock = threading.Lock()
        self._best_lower = np.full((len(queries), self._k), -np.inf)
        self.size = 0
        nothing = np.empty(0, np.int64)
        self._ranked = (nothing, nothing, np.empty(0))
        self._parts: list[tuple[np.ndarray, ...]] = [self._ranked]

    def raise_floors(self, lower: np.ndarray) -> np.ndarray:
        """Take in lower bounds, a row for each query, on the scores of rows not seen before."""
        with self._lock:
            rising = np.flatnonzero(lower.max(axis=1) > self._best_lower[:, 0])
            both = np.concatenate([self._best_lower[rising], lower[rising]], axis=1)
            both.partition(-self._k, axis=1)
            self._best_lower[rising] = both[:, -self._k :]
            self.floors = np.maximum(self.floors, self._best_lower[:, 0] - self._slack)
            return self.floors

    def add(self, asked_by: np.ndarray, positions: np.ndarray, upper: np.ndarray) -> None:
        with self._lock:
            self._parts.append((asked_by, positions, upper))
            self.size += len(positions)

    def give_up(self, which: np.ndarray) -> None:
        with self._lock:
            self.floors = np.where(which, np.nan, self.floors)

    def give_up_past(self, crowd: int) -> None:
        """Give up each query that has more than `crowd` candidates left."""
        with self._lock:
            left = np.bincount(self._prune()[0], minlength=len(self.floors))
            self.floors = np.where(left > crowd, np.nan, self.floors)
            self._prune()

    def rank(self) -> None:
        """Replace the candidates by their exact distances, keeping k for each query."""
        with self._lock:
            asked_by, positions, upper = self._prune()
            self._parts, self.size = [(asked_by[:0], positions[:0], upper[:0])], 0
        distances = pair_distances(self._matrix, positions, self._queries, asked_by, self._metric)
        with self._lock:
            joined = zip(self._ranked, (asked_by, positions, distances), strict=True)
            asked_by, positions, distances = map(np.concatenate, joined)
            order = np.lexsort((positions, distances, asked_by))
            best = order[(ranks_within(asked_by[order]) < self._k) & (distances[order] <= self._radius)]
            self._ranked = asked_by[best], positions[best], distances[best]

    def write_to(self, found: Neighbours, query_ids: np.ndarray) -> None:
        self.rank()
        asked_by, positions, distances = self._ranked
        cells = query_ids[asked_by], ranks_within(asked_by)
        found.distances[cells], found.positions[cells] = distances, positions

    def _prune(self) -> tuple[np.ndarray, ...]:
        asked_by, positions, upper = map(np.concatenate, zip(*self._parts, strict=True))
        kept = upper >= self.floors[asked_by]
        self._parts = [(asked_by[kept], positions[kept], upper[kept])]
        self.size = len(self._parts[0][0])
        return self._parts[0]
