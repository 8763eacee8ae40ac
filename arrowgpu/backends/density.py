"""What a back end must offer for linking rows that lie close together.

An edge is a key of three uint64: the bits of its weight, those of its length, and its two rows, the earlier
in the high half. Neither number is negative, so keys compare as the edges do, and no two edges tie.
Arrays are on the back end's device unless a method says otherwise.
"""

from contextlib import AbstractContextManager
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
    """For each row, the lightest edge out of its component that has been seen, or NO_EDGE."""
    floors: Array
    """For each row, a key that no edge out of its component is below."""


class DensityOperations(Protocol):
    def pooled(self) -> AbstractContextManager[None]:
        """A context in which the array module's many temporaries are quick to allocate."""

    def spare_bytes(self) -> int:
        """The device's free memory, or 0 if that is not known."""

    def knn_boruvka(
        self,
        rows: Dense,
        askers: Array,
        components: Array,
        question: Question,
        work_bytes: int,
        limits: Array | None = None,
    ) -> tuple[Neighbours, np.ndarray] | None:
        """For each of `askers`, its nearest rows in other components, and then the queries left unanswered.

        `components` is an int32 for each row, and -1 hides it. Hits past an asker's limit may be left out.
        The three arrays may be on the host. None means that there is no quicker way than searches by groups.
        """

    def offer_edges(self, forest: Forest, results: SelfHits, ceilings: Array | None) -> None:
        """Bring the askers' edges and floors up to date. Results omit no nearer row of another component.

        With a key for each component in `ceilings`, a short result is complete only below that key.
        """

    def choose_edges(self, forest: Forest, count: int) -> tuple[Array, Array, Array]:
        """Each component's lightest known edge, whether each row is in doubt, and how many of each one's are.

        A row is in doubt if its floor is below its component's edge. An edge is known at both its ends.
        """

    def weigh(self, results: SelfHits, weights: Array | None) -> tuple[Array, Array]:
        """For each result, its number of hits and, added in order, the weights of those but the asker."""

    def link(self, roots: Array, results: SelfHits) -> None:
        """Join each asker's set to those of its hits.

        `roots` are int32, and name the first row of each row's set. A row with -1 joins nothing.
        """

    def lowest_roots(self, roots: Array, results: SelfHits) -> Array:
        """For each result, the lowest of its hits' roots but -1, or MOST_ROWS."""


def ends_of(keys: Array) -> tuple[Array, Array]:
    """The earlier and the later row of each edge."""
    ends = keys[:, 2].astype(np.int64)
    return ends >> 32, ends & 0xFFFFFFFF
