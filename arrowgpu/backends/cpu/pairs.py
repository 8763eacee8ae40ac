"""The CPU's `PairOperations`. Products of codes are whole numbers that float32 holds, so BLAS is exact."""

import threading
from itertools import product

import numpy as np

from arrowgpu.backends.cpu.threads import for_each, thread_count
from arrowgpu.backends.cpu.topk.distances import as_computed, pair_distances
from arrowgpu.backends.pairs import CodedRows
from arrowgpu.backends.placement import move
from arrowgpu.metrics import Metric
from arrowgpu.progress import tracked
from arrowgpu.vectors.dense import Dense

FEWEST_PAIRS = 2e8
PAIRS_PER_DISTANCE = 400.0

_BLOCK, _CELLS_AT_ONCE = 1024, 16
# A block in which every pair is within reach takes this much for each.
_BYTES_PER_PAIR = 64


def candidates(
    coded: CodedRows, most_each: int, most_pairs: int, work_bytes: int
) -> tuple[np.ndarray, np.ndarray]:
    return _Join(coded, most_each, most_pairs, work_bytes).run()


def distances(
    sides: tuple[Dense, Dense], positions: tuple[np.ndarray, np.ndarray], metric: Metric, work_bytes: int
) -> np.ndarray:
    found, step = np.empty(len(positions[0])), max(1, min(work_bytes, 64 << 20) // (32 * sides[0].width))
    for start in range(0, len(found), step):
        part = slice(start, start + step)
        queries, rows = (
            move(side.take(at[part]), "cpu").matrix for side, at in zip(sides, positions, strict=True)
        )
        each = np.arange(len(rows))
        found[part] = pair_distances(rows, each, as_computed(queries, metric), each, metric)
    return found


class _Join:
    """Rows go by their places in `coded.order`."""

    def __init__(self, coded: CodedRows, most_each: int, most_pairs: int, work_bytes: int) -> None:
        self._coded, self._most_each, self._room = coded, most_each, most_pairs
        self._codes, self._cells = coded.codes[coded.order], len(coded.centres)
        self._parts = np.repeat(np.arange(len(coded.starts) - 1), np.diff(coded.starts))
        self._block = max(32, min(_BLOCK, int((work_bytes / thread_count() / _BYTES_PER_PAIR) ** 0.5)))
        self._counts = np.where(np.arange(len(coded.codes)) < coded.askers, 0, most_each + 1)
        self._found, self._lock = [np.empty(0, np.int64)], threading.Lock()

    def run(self) -> tuple[np.ndarray, np.ndarray]:
        coded, starts, block = self._coded, self._coded.starts, self._block
        own = self._own_scores()
        for cell in tracked(range(self._cells), "close pairs", "cell"):
            if cell % _CELLS_AT_ONCE == 0:
                visits = self._visits(slice(cell, cell + _CELLS_AT_ONCE), own)
            for side in range(coded.sides):
                first, end = starts[side * self._cells], starts[(side + 1) * self._cells]
                visitors = first + np.flatnonzero(visits[cell % _CELLS_AT_ONCE, first:end])
                part = (coded.sides - 1 - side) * self._cells + cell
                members = _runs(np.arange(starts[part], starts[part + 1]), block)
                for at in tracked(range(len(members)), "close pairs"):
                    others = _runs(visitors, block) + (members[: at + 1] if coded.sides == 1 else [])
                    work = list(product(others, members[at : at + 1]))
                    for_each(self._compare, work, len(work) * block**2 * self._codes.shape[1])
        return np.concatenate(self._found), self._counts > self._most_each

    def _own_scores(self) -> np.ndarray:
        own = np.empty(len(self._codes), np.int32)
        for run in _runs(np.arange(len(own)), _BLOCK):
            centres = self._coded.centres[self._parts[run] % self._cells].astype(np.int32)
            own[run] = np.einsum("ij,ij->i", 2 * self._codes[run].astype(np.int32) - centres, centres)
        return own

    def _visits(self, cells: slice, own: np.ndarray) -> np.ndarray:
        levels, doubled = self._coded.levels(cells), 2 * self._coded.centres[cells].astype(np.float32)
        visits = np.empty((len(levels), len(own)), bool)
        for run in _runs(np.arange(len(own)), _BLOCK):
            scores = doubled @ self._floats(run).T - own[run].astype(np.float64)
            visits[:, run] = scores >= levels[:, self._parts[run]]
        return visits

    def _floats(self, places: np.ndarray) -> np.ndarray:
        return self._codes[places].astype(np.float32)

    def _compare(self, sides: tuple[np.ndarray, np.ndarray]) -> None:
        coded, (left, right) = self._coded, map(self._floats, sides)
        scores = left @ right.T
        scores -= np.einsum("ij,ij->i", right, right) / 2
        # Lowered to cover the rounding of large sums.
        least = (np.einsum("ij,ij->i", left, left) - np.float32(coded.reach**2 * (1 + 1e-6))) / 2 - 2
        (passing,) = (scores.max(axis=1) >= least).nonzero()
        at, other = (scores[passing] >= least[passing, None]).nonzero()
        one, two = (
            coded.order[places].astype(np.int64) for places in (sides[0][passing[at]], sides[1][other])
        )
        is_pair = one < two if sides[0] is sides[1] else np.ones(len(one), bool)
        if coded.groups is not None:
            is_pair &= coded.groups[one] == coded.groups[two]
        with self._lock:
            self._add(one[is_pair], two[is_pair])

    def _add(self, one: np.ndarray, two: np.ndarray) -> None:
        counts = self._counts
        np.add.at(counts, np.concatenate([one, two]), 1)
        is_wanted = np.minimum(counts[one], counts[two]) <= self._most_each
        one, two = one[is_wanted], two[is_wanted]
        if len(one) > self._room:
            counts[one] = counts[two] = self._most_each + 1
        elif len(one):
            self._room -= len(one)
            self._found.append(np.minimum(one, two) << 32 | np.maximum(one, two))


def _runs(places: np.ndarray, step: int) -> list[np.ndarray]:
    return [places[start : start + step] for start in range(0, len(places), step)]
