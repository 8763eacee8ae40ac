"""The rows that could still be among each query's k nearest, and their exact ranking."""

import threading

import numpy as np

from arrowgpu.backends.cpu.topk.distances import pair_distances
from arrowgpu.backends.cpu.topk.results import ranks_within
from arrowgpu.backends.protocol import Neighbours, Question


class Shortlist:
    """Candidates with upper bounds on their scores. One below its query's floor is out.

    Several threads may fill it at once.
    """

    def __init__(
        self, matrix: np.ndarray, queries: np.ndarray, question: Question, floors: np.ndarray
    ) -> None:
        self._matrix, self._queries, self.floors = matrix, queries, floors
        self._k, self._metric, self._radius = question
        self._lock = threading.Lock()
        self._best_lower: dict[np.dtype, np.ndarray] = {}
        self._size = 0
        nothing = np.empty(0, np.int64)
        self._ranked = (nothing, nothing, np.empty(0))
        self._parts: list[tuple[np.ndarray, ...]] = [self._ranked]

    def raise_floors(
        self, which: np.ndarray, asker: np.ndarray, places: np.ndarray, lower: np.ndarray, precision: np.dtype
    ) -> np.ndarray:
        """Take in lower bounds on rows' scores for the queries `which[asker]`. Return the floors of `which`.

        `places` are small numbers that tell a query's bounds apart. No row comes twice in one precision, and
        each precision has its own k best, so none counts twice.
        """
        is_rising = np.bincount(asker, minlength=len(which)) > 0
        rising, k = which[is_rising], self._k
        both = np.full((len(rising), k + places.max() + 1), -np.inf)
        both[(np.cumsum(is_rising) - 1)[asker], k + places] = lower
        with self._lock:
            if precision not in self._best_lower:
                self._best_lower[precision] = np.full((len(self.floors), k), -np.inf)
            both[:, :k] = self._best_lower[precision][rising]
            both.partition(-k, axis=1)
            self._best_lower[precision][rising] = both[:, -k:]
            self.floors[rising] = np.maximum(self.floors[rising], both[:, -k])
            return self.floors[which]

    def add(self, asked_by: np.ndarray, positions: np.ndarray, upper: np.ndarray) -> None:
        with self._lock:
            self._parts.append((asked_by, positions, upper))
            self._size += len(positions)

    def keep_within(self, most: int) -> None:
        """Drop the candidates that are out once there are more than `most`, and rank them if many remain."""
        if self._size > most:
            with self._lock:
                self._prune()
            if self._size > most // 2:
                self.rank()

    def rank(self) -> None:
        """Replace the candidates by their exact distances, keeping k for each query."""
        with self._lock:
            asked_by, positions, upper = self._prune()
            self._parts, self._size = [(asked_by[:0], positions[:0], upper[:0])], 0
        distances = pair_distances(self._matrix, positions, self._queries, asked_by, self._metric)
        # Ties can be most of the column, and comparing them is far cheaper than sorting them.
        last, latest = (column[asked_by] for column in self._last_hits())
        is_ahead = (distances < last) | ((distances == last) & (positions < latest))
        with self._lock:
            entering = asked_by[is_ahead], positions[is_ahead], distances[is_ahead]
            joined = zip(self._ranked, entering, strict=True)
            asked_by, positions, distances = map(np.concatenate, joined)
            order = np.lexsort((positions, distances, asked_by))
            best = order[(ranks_within(asked_by[order]) < self._k) & (distances[order] <= self._radius)]
            self._ranked = asked_by[best], positions[best], distances[best]

    def write_to(self, found: Neighbours, query_ids: np.ndarray) -> None:
        self.rank()
        asked_by, positions, distances = self._ranked
        cells = query_ids[asked_by], ranks_within(asked_by)
        found.distances[cells], found.positions[cells] = distances, positions

    def _last_hits(self) -> tuple[np.ndarray, np.ndarray]:
        """The distance and position of each query's k-th hit so far, or values that every row is ahead of."""
        asked_by, positions, distances = self._ranked
        last, latest = np.full(len(self.floors), np.inf), np.full(len(self.floors), len(self._matrix))
        is_last = ranks_within(asked_by) == self._k - 1
        last[asked_by[is_last]], latest[asked_by[is_last]] = distances[is_last], positions[is_last]
        return last, latest

    def _prune(self) -> tuple[np.ndarray, ...]:
        asked_by, positions, upper = map(np.concatenate, zip(*self._parts, strict=True))
        kept = upper >= self.floors[asked_by]
        self._parts = [(asked_by[kept], positions[kept], upper[kept])]
        self._size = len(self._parts[0][0])
        return self._parts[0]
