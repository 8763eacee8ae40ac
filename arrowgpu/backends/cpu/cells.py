"""Dividing rows into cells, each with a centre of its own and a radius.

A product's error grows with the lengths of its vectors, so rows that are measured from a near centre are told
apart at a finer scale. The radius bounds every distance to the cell. Any division gives the same answers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from math import isqrt
from typing import Self

import numpy as np

from arrowgpu.backends.cpu.threads import for_each, thread_count

Read = Callable[[np.ndarray], np.ndarray]
"""The rows at some positions, in a new float64 array."""

VALUES_PER_SCORE, VISIT_COST = 64, 1 << 23
"""In multiplications: handling a score, and the interpreter's part in reading a cell."""

BLOCK_MULTIPLE = 32

_TASKS_PER_THREAD = 6
_MOST_CENTRES = 512
_ROWS_PER_SQUARED_CENTRE = 6
_FEWEST_CENTRES = 8
_SAMPLE_ROWS_PER_CENTRE = 8
_ORIGIN_SAMPLE_ROWS = 256
# Cells are chosen for so many queries or k-means centres.
_VISITORS = 1000
# Scans wait on the interpreter too, so they gain on it by no more than this many threads.
_MOST_THREADS = 4
# A sample understates the radii, so cells are read this much more than it shows.
_UNDERSTATED = 1.5
# Rows so close together that float32 about their centre blurs them cost this many times more.
_BLURRED_COST = 8
_BLUR_PER_VALUE = 2.0**-19
# Rings repay if the longest tenth of the rows are this many times the median, in squares.
_LEAST_RING_GAIN = 2
_RINGS = 12
# A row whose squared length is 2 to this power above its centre's typical one goes to an outer cell.
_OUTER_EXPONENT = 5


def sampled(positions: np.ndarray, size: int) -> np.ndarray:
    """Some of `positions` in a fixed random order, which no period in the rows can mislead."""
    return np.random.default_rng(0).choice(positions, min(size, len(positions)), replace=False)


def middle_of(read: Read, positions: np.ndarray) -> tuple[np.ndarray, float]:
    """A centre for all the rows, and the typical size of a row's largest value about it."""
    sample = read(positions[:: -(-len(positions) // _ORIGIN_SAMPLE_ROWS)])
    # A trimmed mean, so that one outlying row cannot drag the origin away from the rest.
    trim = len(sample) // 16
    origin = np.sort(sample, axis=0)[trim : len(sample) - trim].mean(axis=0)
    origin = np.nan_to_num(origin, posinf=0, neginf=0)
    return origin, float(np.median(np.abs(sample - origin).max(axis=1)))


def pieces(offsets: np.ndarray, most_rows: int | np.ndarray) -> list[tuple[int, slice]]:
    """(cell, rows) for runs of at most `most_rows` rows of one cell. Each cell may have its own number."""
    steps = np.broadcast_to(most_rows, len(offsets) - 1).tolist()
    return [
        (cell, slice(start, min(start + steps[cell], end)))
        for cell, (first, end) in enumerate(pairwise(offsets.tolist()))
        for start in range(first, end, steps[cell])
    ]


def tasks(offsets: np.ndarray, visitors: np.ndarray, most_scores: int) -> list[tuple[int, slice]]:
    """The `pieces` of the cells that have visitors, in whole blocks of scores, a few for each thread."""
    blocks = max(1, int(np.diff(offsets) @ visitors) // (most_scores * _TASKS_PER_THREAD * thread_count()))
    rows = np.maximum(most_scores // np.maximum(visitors, 1), 1)
    rows = np.where(rows < BLOCK_MULTIPLE, rows, rows - rows % BLOCK_MULTIPLE)
    return [piece for piece in pieces(offsets, blocks * rows) if visitors[piece[0]]]


@dataclass(frozen=True)
class Cells:
    centres: np.ndarray
    radii: np.ndarray
    """The computed distance from each centre to its farthest row, or infinity."""

    @classmethod
    def around(cls, origin: np.ndarray) -> Self:
        return cls(origin[None], np.array([np.inf]))

    @classmethod
    def fit(
        cls, read: Read, positions: np.ndarray, origin: np.ndarray, most_centres: int, values_at_once: int
    ) -> tuple[Self, np.ndarray]:
        """The cells, and that of each of `positions`. One cell, where a sample shows no gain from more."""
        count = min(most_centres, _MOST_CENTRES, isqrt(len(positions) // _ROWS_PER_SQUARED_CENTRE))
        count = min(count, values_at_once // len(origin))
        labels = np.zeros(len(positions), np.uint16)
        centres = _seeds(read, positions, origin, count) if count >= _FEWEST_CENTRES else None
        if centres is None:
            return cls.around(origin), labels

        squared, placed, count = np.empty(len(positions)), centres - origin, len(centres)
        halves, step = _squares(placed) / 2, max(1, values_at_once // max(count, len(origin)))

        def assign(start: int) -> None:
            part = slice(start, start + step)
            rows = read(positions[part])
            scores = (rows - origin) @ placed.T
            scores -= halves
            labels[part] = nearest = scores.argmax(axis=1)
            rows -= centres[nearest]
            squared[part] = _squares(rows)

        for_each(assign, range(0, len(positions), step), len(positions) * centres.size)
        labels = _inner_or_outer(labels, np.maximum(squared, np.median(halves) * 2.0**-60), count)
        return cls._measured(centres.repeat(2, axis=0), labels, squared)

    @classmethod
    def rings(
        cls, read: Read, positions: np.ndarray, origin: np.ndarray, values_at_once: int
    ) -> tuple[Self, np.ndarray]:
        """As `fit`, but all about the origin, the outermost first: a short row has no large dot product."""
        sample = _squares(read(sampled(positions, _ORIGIN_SAMPLE_ROWS)) - origin)
        median, high = np.quantile(sample, [0.5, 0.9])
        if not high > _LEAST_RING_GAIN * median:
            return cls.around(origin), np.zeros(len(positions), np.uint16)
        squared, step = np.empty(len(positions)), max(1, values_at_once // len(origin))

        def measure(start: int) -> None:
            squared[start : start + step] = _squares(read(positions[start : start + step]) - origin)

        for_each(measure, range(0, len(positions), step), 4 * len(positions) * len(origin))
        labels = _RINGS // 2 - np.frexp(np.maximum(squared / high, 2.0**-_RINGS))[1]
        return cls._measured(np.tile(origin, (_RINGS, 1)), labels.clip(0, _RINGS - 1), squared)

    @classmethod
    def _measured(
        cls, centres: np.ndarray, labels: np.ndarray, squared: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Without the empty cells."""
        farthest = np.full(len(centres), -1.0)
        np.maximum.at(farthest, labels, squared)
        is_used = farthest >= 0
        cells = cls(centres[is_used], np.sqrt(farthest[is_used]))
        return cells, (np.cumsum(is_used) - 1).astype(np.uint16)[labels]

    def __len__(self) -> int:
        return len(self.radii)

    def distances_to(self, vectors: np.ndarray) -> np.ndarray:
        """From each centre to each vector."""
        from scipy.spatial.distance import cdist

        found = np.empty((len(self), len(vectors)))

        def measure(start: int) -> None:
            cdist(self.centres[start : start + 8], vectors, out=found[start : start + 8])

        for_each(measure, range(0, len(self), 8), len(self) * vectors.size)
        return found

    def least(self, distances: np.ndarray) -> np.ndarray:
        """From `distances_to`, a distance that no row of the cell is nearer than, true or computed."""
        return np.maximum(np.minimum(distances, 1e150) * (1 - self._rounding) - self.reach[:, None], 0)

    def most(self, distances: np.ndarray) -> np.ndarray:
        """The same, that no row is farther than."""
        return distances * (1 + self._rounding) + self.reach[:, None]

    @property
    def reach(self) -> np.ndarray:
        """The radii, with room for rounding and for squares that underflow."""
        return self.radii * (1 + self._rounding) + 2.0**-500

    @property
    def _rounding(self) -> float:
        return 4 * (self.centres.shape[1] + 8) * 2.0**-53


def _seeds(read: Read, positions: np.ndarray, origin: np.ndarray, most: int) -> np.ndarray | None:
    """The farthest rows, which find every group, and among the first some random ones, for dense parts."""
    sample = read(sampled(positions, _SAMPLE_ROWS_PER_CENTRE * most))
    placed = sample - origin
    squared, nearest, chosen = _squares(placed), np.full(len(sample), np.inf), []
    apart = np.empty((most, len(sample)))
    for step in range(most):
        chosen.append(at := step if step < most // 3 and step % 2 else int(nearest.argmax()))
        np.fmax(squared + squared[at] - 2 * (placed @ placed[at]), 0, out=apart[step])
        np.minimum(nearest, apart[step], out=nearest)
        nearest[at] = -1
    others = nearest >= 0
    count = _cheapest_count(apart[:, others], squared[others], len(positions), len(origin))
    return sample[chosen[:count]] if count else None


def _cheapest_count(apart: np.ndarray, squared: np.ndarray, rows: int, width: int) -> int:
    """How many of the first centres to take, from some rows' squared distances to each and to the origin."""
    closest, apart, least = apart.min(axis=0), np.sqrt(apart), np.median(squared) * 2.0**-60
    # In scans of the whole column: a centre takes two visits, and a float64 product with every row.
    visit = 2 * VISIT_COST * min(thread_count(), _MOST_THREADS) / (rows * (width + VALUES_PER_SCORE))
    per_centre = (visit + 2) / _VISITORS

    def blur(from_centre: np.ndarray) -> float:
        return 1 + _BLURRED_COST * float(np.mean(closest < from_centre * (width + 8) * _BLUR_PER_VALUE))

    costs, count = {0: blur(squared)}, len(apart)
    while count >= _FEWEST_CENTRES:
        first = apart[:count]
        nearest, radii = first.min(axis=0), np.full(2 * count, -np.inf)
        labels = _inner_or_outer(first.argmin(axis=0), np.maximum(nearest**2, least), count)
        np.maximum.at(radii, labels, nearest)
        visits = np.mean(first.repeat(2, axis=0) <= radii[:, None] + nearest, axis=1)
        costs[count] = _UNDERSTATED * visits[labels].mean() * blur(nearest**2) + count * per_centre
        count = count * 2 // 3
    return min(costs, key=costs.__getitem__)


def _inner_or_outer(labels: np.ndarray, squared: np.ndarray, count: int) -> np.ndarray:
    """Two cells for each centre, so that a few far rows spoil no tight group's radius."""
    exponents = np.frexp(squared)[1]
    typical = np.bincount(labels, exponents, count) / np.maximum(np.bincount(labels, minlength=count), 1)
    return 2 * labels + (exponents > typical[labels] + _OUTER_EXPONENT)


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)
