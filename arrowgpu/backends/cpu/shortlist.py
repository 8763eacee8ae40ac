"""The rows that could still be among each query's k nearest, and their exact ranking."""

import numpy as np

from arrowgpu.backends.cpu.distances import pair_distances
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.metrics import Metric


class Shortlist:
    """Candidates with bounds on their scores. A row whose upper bound is below its query's floor is out."""

    def __init__(self, matrix: np.ndarray, queries: np.ndarray, slack: np.ndarray, k: int, metric: Metric):
        self._matrix, self._queries, self._slack, self._k, self._metric = matrix, queries, slack, k, metric
        self.floors = np.full(len(queries), -np.inf)
        self.size = 0
        nothing = np.empty(0, np.int64)
        self._parts: list[tuple[np.ndarray, ...]] = [(nothing, nothing, np.empty(0), np.empty(0))]
        self._ranked = (nothing, nothing, np.empty(0))

    def add(self, asked_by: np.ndarray, positions: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> None:
        self._parts.append((asked_by, positions, lower, upper))
        self.size += len(positions)

    def raise_floors(self, queries: np.ndarray, kth_lower: np.ndarray) -> None:
        """Record that each of `queries` has k rows scoring at least `kth_lower`."""
        self.floors[queries] = np.fmax(self.floors[queries], kth_lower - self._slack[queries])

    def give_up(self, queries: np.ndarray) -> None:
        self.floors[queries] = np.nan

    def prune(self) -> np.ndarray:
        """Drop the candidates that others rule out, and count those left to each query."""
        columns = [np.concatenate(column) for column in zip(*self._parts, strict=True)]
        asked_by, _, lower, upper = columns
        order = np.lexsort((-lower, asked_by))
        kth = order[_ranks(asked_by[order]) == self._k - 1]
        self.raise_floors(asked_by[kth], lower[kth])
        kept = upper >= self.floors[asked_by]
        self._parts = [tuple(column[kept] for column in columns)]
        self.size = int(kept.sum())
        return np.bincount(asked_by[kept], minlength=len(self.floors))

    def rank(self) -> None:
        """Replace the candidates by their exact distances, keeping k for each query."""
        self.prune()
        asked_by, positions, _, _ = self._parts[0]
        distances = pair_distances(self._matrix, positions, self._queries, asked_by, self._metric)
        asked_by, positions, distances = map(
            np.concatenate, zip(self._ranked, (asked_by, positions, distances), strict=True)
        )
        order = np.lexsort((positions, distances, asked_by))
        best = order[_ranks(asked_by[order]) < self._k]
        self._ranked = asked_by[best], positions[best], distances[best]
        self._parts, self.size = [tuple(column[:0] for column in self._parts[0])], 0

    def write_to(self, found: Neighbours, lines: np.ndarray) -> None:
        self.rank()
        asked_by, positions, distances = self._ranked
        cells = lines[asked_by], _ranks(asked_by)
        found.distances[cells], found.positions[cells] = distances, positions


def _ranks(ascending: np.ndarray) -> np.ndarray:
    """Each item's place within its run of equal values."""
    counts = np.bincount(ascending)
    return np.arange(len(ascending)) - (np.cumsum(counts) - counts)[ascending]
