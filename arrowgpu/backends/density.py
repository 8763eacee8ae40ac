"""What a back end must offer for linking rows that lie close together.

An edge is a key of three uint64: the bits of its weight, those of its length, and its two rows, the earlier
in the high half. Neither number is negative, so keys compare as the edges do, and no two edges tie.
"""

from typing import NamedTuple, Protocol

import numpy as np

from arrowgpu.backends.protocol import Neighbours, Question
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense

NO_EDGE = np.uint64(2**64 - 1)
"""Each word of the key that is heavier than every edge."""

MOST_ROWS = 2**31 - 1


class SelfHits(NamedTuple):
    """The hits of some of a column's rows in that same column. A negative position is no hit."""

    askers: Array
    distances: Array
    positions: Array
    k: int
    """The hits that were asked for. A result with fewer is complete."""


class Forest(NamedTuple):
    """Part of a spanning tree. An edge weighs the most of its rows' `cores` and its length over `alpha`."""

    cores: Array
    alpha: float
    components: Array
    """An int32 for each row."""
    edges: Array
    """For each row, the lightest edge out of its component that has been seen. All zeros at first."""
    floors: Array
    """For each row, a key that no edge out of its component is below. All zeros at first."""


class DensityOperations(Protocol):
    def knn_boruvka(
        self, rows: Dense, askers: np.ndarray, components: np.ndarray, question: Question, work_bytes: int
    ) -> tuple[Neighbours, np.ndarray] | None:
        """For each of `askers`, its nearest rows in other components, and then the queries left unanswered.

        `components` is an int32 for each row, and -1 hides it. None means that this back end has no
        quicker way than searches by groups.
        """

    def offer_edges(self, forest: Forest, results: SelfHits) -> None:
        """Bring the askers' edges and floors up to date. Results omit no nearer row of another component."""

    def choose_edges(self, forest: Forest, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each component's lightest known edge, and whether each row's floor is below its component's.

        An edge is known to the components at both its ends.
        """

    def weigh(self, results: SelfHits, weights: Array | None) -> tuple[np.ndarray, np.ndarray]:
        """For each result, its number of hits and, added in order, the weights of those but the asker."""

    def link(self, roots: Array, results: SelfHits) -> None:
        """Join each asker's set to those of its hits.

        `roots` are int32, and name the first row of each row's set. A row with -1 joins nothing.
        """

    def lowest_roots(self, roots: Array, results: SelfHits) -> np.ndarray:
        """For each result, the lowest of its hits' roots but -1, or MOST_ROWS."""


def ends_of(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The earlier and the later row of each edge."""
    ends = keys[:, 2].astype(np.int64)
    return ends >> 32, ends & 0xFFFFFFFF
