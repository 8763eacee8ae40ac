"""What a back end must offer to find all close pairs without comparing all pairs.

The rows come as short int8 codes, in Voronoi cells (docs/internals/close-pairs.md). A row *visits* another
cell if it lies within half of the reach of the plane between the two centres. Of two rows within reach,
at least one visits the other's cell.
"""

from typing import NamedTuple, Protocol

import numpy as np

from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import Array, namespace
from arrowgpu.vectors.dense import Dense

CODES_A_SLAB = 128
NEVER = 1 << 30
"""A level that no row reaches."""


class CodedRows(NamedTuple):
    """The rows of a self-join, or the queries and then the rows of a join: one side or two."""

    codes: Array
    """int8, a whole number of slabs wide."""
    centres: Array
    """Likewise."""
    order: Array
    """int32: the rows that can match, by side, then by cell, and then by length."""
    starts: np.ndarray
    """In `order`, where each side's each cell starts, and where the last one ends."""
    askers: int
    """The rows of the first side, whose pairs are wanted."""
    reach: float
    """The farthest apart that a pair's codes can be."""
    groups: Array | None
    """int32. Rows of different groups are no pair."""

    @property
    def sides(self) -> int:
        return (len(self.starts) - 1) // len(self.centres)

    def levels(self, cells: slice) -> Array:
        """int32, for each of these cells and each side's each cell: see `visit_levels`.

        A cell's own pairs are found once: from the first side, or in a self-join without visits.
        """
        xp, count = namespace(self.centres), len(self.centres)
        levels = xp.tile(visit_levels(self.centres[cells], self.centres, self.reach), self.sides)
        own = xp.arange(len(levels))
        levels[own, own + (cells.start + (self.sides - 1) * count)] = NEVER
        return levels


def visit_levels(visited: Array, homes: Array, reach: float) -> Array:
    """A row x whose own centre is c visits b if 2 x·b - (2 x·c - c·c) is at least the level [b, c]."""
    xp, visited, homes = namespace(homes), visited.astype(np.float64), homes.astype(np.float64)
    squares = (visited * visited).sum(axis=1)[:, None]
    gaps = xp.sqrt(squares + (homes * homes).sum(axis=1) - 2 * visited.dot(homes.T))
    return (squares - xp.ceil(reach * gaps) - 1).astype(np.int32)


class PairOperations(Protocol):
    FEWEST_PAIRS: float
    """Fewer are compared sooner than they are coded."""
    PAIRS_PER_DISTANCE: float
    """How many pairs a search passes in the time of one direct distance."""

    def candidates(
        self, coded: CodedRows, most_each: int, most_pairs: int, work_bytes: int
    ) -> tuple[Array, Array]:
        """Pairs within reach as int64 `lower << 32 | higher`, some of them twice; and which rows are cut.

        An asker that is not cut has all its pairs there. One is cut if it has over `most_each`,
        or if there was no room for one of them.
        """

    def distances(
        self, sides: tuple[Dense, Dense], positions: tuple[Array, Array], metric: Metric, work_bytes: int
    ) -> Array:
        """What a search gives between the queries and the rows at these positions. They may lie anywhere."""
