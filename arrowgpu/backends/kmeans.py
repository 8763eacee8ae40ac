"""What a back end must offer for assigning rows to their nearest centres.

Centres are a contiguous float64 matrix on the device, and are never written to. Every distance here is
squared euclidean, computed directly in float64. Under cosine, rows are first divided by their lengths.
"""

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple, Protocol

import numpy as np

from arrowgpu.backends.fixed_point import Grid, Sizes
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse

TRIALS = 16
"""The rows that greedy k-means++ tries for each centre. kmeans/spread_seeds.cu has the same number."""


class Lottery(NamedTuple):
    """A draw without replacement. A row's key is its score over `luck(seed, position)`; the largest win.

    The score is weight * (per_distance * distance + per_cluster[label]), or without `per_cluster` the weight.
    With no seed, the key is the distance of each row that has any weight.
    """

    size: int
    seed: int | None
    per_distance: float = 0.0
    per_cluster: np.ndarray | None = None


class MoveSummary(NamedTuple):
    shift: float
    """The sum of the squared distances that the centres moved."""
    weights: np.ndarray
    """Of each cluster, before the move."""


class Move(NamedTuple):
    centres: Array
    outcome: Callable[[], MoveSummary]
    """Waits for the move alone, not for work that was queued after it."""


class Assignment(Protocol):
    """One block of rows and their labels. An array that it returns holds until the next `assign`."""

    sizes: Sizes
    missing: np.ndarray
    """The ascending positions of null and unusable rows."""
    labels: Array
    """int32, and -1 at a missing row."""

    def assign(self, centres: Array) -> None:
        """Label each row with its nearest centre, the earlier of equals."""

    def sums(self, grid: Grid) -> Array:
        """Each cluster's weighted sum and then its weight, as int64 (limbs, clusters, width + 1)."""

    def cost(self) -> Fraction:
        """The exact sum over the rows of weight * distance."""

    def draw(self, lottery: Lottery, start: int) -> np.ndarray:
        """The largest uint64 tickets: a key's high 32 bits, then the complement of the row's number.

        The first row is at position `start`. A ticket whose key is 0 is no winner.
        """

    def distances(self, centres: Array, part: slice) -> Array:
        """From each row of `part` to each centre: euclidean, not squared, or under cosine half the square."""


class KMeansOperations(Protocol):
    def working_bytes(self, rows: Dense | Sparse) -> tuple[int, int]:
        """What an assignment holds for each row, and for each entry of a sparse one."""

    def assignment(self, rows: Dense | Sparse, metric: Metric, weights: np.ndarray | None) -> Assignment:
        """`rows` are on this device, and there is at least one. `weights` are float64."""

    def move(self, centres: Array, sums: Array, grid: Grid, spherical: bool) -> Move:
        """Each cluster's mean, of length 1 if `spherical`. A centre that has none stays where it is."""

    def spread(
        self, rows: Dense | Sparse, metric: Metric, weights: np.ndarray, dice: np.ndarray
    ) -> np.ndarray:
        """The positions that greedy k-means++ picks, one for each row of TRIALS `dice` in [0, 1).

        `rows` are on this device, and none is missing.
        """


def luck(seed: int, positions: np.ndarray) -> np.ndarray:
    """A number in (0, 1] for each position, by SplitMix64. kmeans/cluster_rows.cu gives the same."""
    mixed = positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    mixed = (mixed ^ (mixed >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> 27)) * np.uint64(0x94D049BB133111EB)
    return (((mixed ^ (mixed >> 31)) >> 11) + 1) * 2.0**-53
