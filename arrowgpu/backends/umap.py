"""What a back end must offer for UMAP. Arrays are on its device.

In an epoch every row moves at once, among the places that the others had after the epoch before. No row
writes to another, so a seed gives the same bits at every call.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.sparse_csr import Csr

# These are also in cuda/umap/*.cu.
LARGEST_FORCE = 4.0
SOFTENING = 0.001
"""Added to a squared distance, so that the push between two close rows is finite."""
NARROWEST_BANDWIDTH = 0.001
"""As a share of a row's mean distance to its neighbours."""
OCTAVES, HALVINGS = 24, 26
"""A bandwidth is sought within so many powers of two of the row's largest gap, in so many steps."""
GOLDEN_STRIDE = 0x9E3779B9
"""Its multiples, modulo 2**32, spread evenly: a row's draws follow its weights even over a few epochs."""

DRAWS, USES = 55, 6
"""Drawing a neighbour costs more than moving to it, so a row's batch of draws is used several times over."""


class Forces(NamedTuple):
    """Two rows at a distance d on the map have the similarity 1 / (1 + a * d ** (2 * b))."""

    a: float
    b: float
    repulsion: float
    pulls: int
    """In each epoch a row is drawn to so many of its neighbours, chosen by weight."""
    pushes: int
    """It is also pushed from so many random rows, spread evenly among the pulls."""


class UmapOperations(Protocol):
    def memberships(self, distances: Array, connectivity: float, total: float, limit: float) -> Array:
        """For each ascending row of float64 distances, the float32 weights exp(-gap / bandwidth).

        A gap is the distance past the row's `connectivity`-th that is not zero. The bandwidth makes the
        weights add up to `total`. A distance that is not below `limit` weighs 0.
        """

    def descend(
        self,
        graph: Csr,
        start: Array,
        anchors: Array | None,
        forces: Forces,
        rates: np.ndarray,
        seed: int,
        advance: Callable[[int], None],
    ) -> Array:
        """The float32 places `start`, after an epoch at each learning rate. A row with no weight stays put.

        With `anchors`, the graph's indices name those, which are the only rows to pull or push. A row's
        result then does not depend on the other rows. `advance` is told of the epochs as they end.
        """
