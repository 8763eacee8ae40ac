"""What every kind of exact search is given, and what it reports."""

from typing import NamedTuple, Protocol

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.constants import DEFERRED, OUT_OF_RANGE
from arrowgpu.backends.cuda.runtime.transfer import download
from arrowgpu.backends.cuda.topk.eligible import contiguous
from arrowgpu.backends.cuda.topk.results import Results
from arrowgpu.backends.placement import move_array
from arrowgpu.vectors.arrays import Array

NO_QUERIES = np.empty(0, np.int64)


class Batch(NamedTuple):
    queries: Array
    limits: Array | None = None
    """For each query, a distance within the radius past which its hits may be left out."""
    own: Array | None = None
    """For each query, the component whose rows are hidden from it."""

    def part(self, which: slice | cupy.ndarray) -> "Batch":
        # As integers, since CuPy has no kernels for some value types.
        queries = self.queries.view(f"u{self.queries.itemsize}")[which].view(self.queries.dtype)
        return Batch(queries, *(None if column is None else column[which] for column in self[1:]))

    def on(self, device: str) -> "Batch":
        return Batch(*(None if column is None else contiguous(move_array(column, device)) for column in self))


class Leftovers(NamedTuple):
    """The queries whose results are not proven, and how hard the batch was."""

    deferred: np.ndarray
    """Their threshold was too high, or they had too many candidates."""
    out_of_range: np.ndarray
    """These cannot be quantized."""
    strain: int = 0
    """The rows that took, or would have taken, a float64 distance beyond the usual few for each query."""
    pairs: int = 0
    """The queries times the rows that were scanned for each."""
    limits: cupy.ndarray | None = None
    """For each query of the batch, a distance that its k-th hit is now known not to pass."""


ALL_PROVEN = Leftovers(NO_QUERIES, NO_QUERIES)


class BatchSearch(Protocol):
    bytes_per_query: int

    def run(self, batch: Batch, found: Results) -> Leftovers:
        """Fill `found` for a batch that is contiguous and on the device."""


def usual_distances(k: int) -> int:
    """Up to this many float64 distances for a query are no sign that the quantized copy fits badly."""
    return 256 + 4 * k


def leftovers_of(states: cupy.ndarray, measured: cupy.ndarray, k: int, pairs: int) -> Leftovers:
    """From each query's state, and its count of float64 distances."""
    on_host, excess = download(states), np.maximum(download(measured) - usual_distances(k), 0)
    return Leftovers(
        np.flatnonzero(on_host == DEFERRED), np.flatnonzero(on_host == OUT_OF_RANGE), int(excess.sum()), pairs
    )
