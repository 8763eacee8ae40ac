"""Lloyd's algorithm, written once over a `Dataset`."""

from typing import NamedTuple

import numpy as np

from arrowgpu.backends.fixed_point import Sizes, grid_for
from arrowgpu.backends.kmeans import Lottery, Move
from arrowgpu.backends.placement import move_array
from arrowgpu.cluster import seeding
from arrowgpu.cluster.kmeans_rows import Dataset
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.vectors.arrays import Array, namespace, to_host

# Copies of one far row win side by side, and only one of them can serve.
_SPARE_FAR_ROWS = 256


class Clustering(NamedTuple):
    centres: Array
    """float64, on the dataset's device."""
    rounds: int
    weights: np.ndarray
    """Of each cluster. Zero only where there are fewer distinct rows than centres."""


class Lloyd:
    """Runs of k-means on one dataset. `sizes` is from its survey, and some row has a weight."""

    def __init__(self, dataset: Dataset, sizes: Sizes) -> None:
        self._dataset, self._sizes, self._backend = dataset, sizes, dataset.backend
        grid = grid_for(sizes)
        self._grid = grid._replace(factors=move_array(grid.factors, self._backend.device))
        self._most_variance = float(np.ldexp(1.0, 2 * sizes.exponents).mean())
        self._variance: float | None = None

    def seeds(self, how: str, clusters: int, random: np.random.Generator) -> Array:
        """`how` is "random" or "k-means++"."""
        with self._backend.activate():
            if how == "random":
                return seeding.random_rows(self._dataset, clusters, random)
            return seeding.kmeans_plus_plus(self._dataset, clusters, random, self._grid, self._sizes.rows)

    def run(self, centres: Array, max_iter: int, tol: float = 0.0) -> Clustering:
        """From float64 `centres`, which under cosine have length 1.

        It stops once their squared moves add up to no more than `tol` times the dimensions' mean variance.
        """
        with self._backend.activate(), Progress("k-means", max_iter, "round") as task:
            coming, rounds, settled = self._move(move_array(centres, self._backend.device)), 0, False
            while rounds < max_iter and not settled:
                # The next round is queued before this one is waited for, so a GPU never stands idle.
                taken, coming = coming, self._move(coming.centres)
                centres, (shift, weights) = taken.centres, taken.outcome()
                if not weights.all() and (refilled := self._refilled(centres, coming)) is not None:
                    centres, coming = refilled, self._move(refilled)
                else:
                    settled = shift == 0 or self._is_small(shift, tol, centres)
                rounds += 1
                task.advance()
            for _ in range(len(centres)):
                if (refilled := self._refilled(centres, coming)) is None:
                    break
                centres, coming = refilled, self._move(refilled)
                task.advance(0)
            return Clustering(centres, rounds, coming.outcome().weights)

    def _move(self, centres: Array) -> Move:
        sums = self._dataset.sums(centres, self._grid)
        return self._backend.kmeans.move(centres, sums, self._grid, self._dataset.metric is Metric.COSINE)

    def _refilled(self, centres: Array, move: Move) -> Array | None:
        """The centres with the empty ones on the farthest rows. None if none is empty, or no row is far."""
        empty = np.flatnonzero(move.outcome().weights == 0)
        if not len(empty):
            return None
        draw = self._dataset.draw(centres, Lottery(len(empty) + _SPARE_FAR_ROWS, None))
        distinct = np.flatnonzero(np.diff(draw.keys, prepend=np.inf))[: len(empty)]
        if not len(distinct):
            return None
        rows = to_host(seeding.as_centres(draw.rows.take(distinct), self._dataset.metric))
        # The mean of equal rows may miss them by its rounding, which is no reason for another centre.
        rounding = np.abs(rows).max(axis=1) * 2.0 ** (3 - min(self._sizes.precision, 52))
        rows = rows[draw.keys[distinct] > rows.shape[1] * rounding**2]
        if not len(rows):
            return None
        refilled, xp = centres.copy(), namespace(centres)
        refilled[xp.asarray(empty[: len(rows)])] = xp.asarray(rows)
        return refilled

    def _is_small(self, shift: float, tol: float, centres: Array) -> bool:
        # The variance takes two passes, and the largest values mostly show that it is not needed yet.
        if shift > tol * self._most_variance:
            return False
        if self._variance is None:
            one = centres[:1]
            mean = self._backend.kmeans.move(one, self._dataset.sums(one, self._grid), self._grid, False)
            total = mean.outcome().weights[0] * centres.shape[1]
            self._variance = float(self._dataset.cost(mean.centres)) / total
        return bool(shift <= tol * self._variance)
