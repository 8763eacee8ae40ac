"""What a back end must offer. The seam is at fused operations, so no distance matrix crosses it."""

from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

import numpy as np

from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense


class Neighbours(NamedTuple):
    """One line a query, nearest first. NaN and -1 fill a line that has too few hits."""

    distances: Array
    positions: Array


class Eligible(NamedTuple):
    """The rows that pass a filter and are not null."""

    size: int
    positions: Array | None
    """In any order. None means every row."""
    allowed: Array | None
    """The filter itself."""


class Allowance(NamedTuple):
    """The memory that one operation may use."""

    work_bytes: int
    keep_copies: bool
    """Whether copies derived from the rows will serve later calls, and so are worth building."""


class Backend(Protocol):
    device: str

    def activate(self) -> AbstractContextManager[None]:
        """The context in which to call the other methods and to allocate on this device."""

    def copy_bytes_per_row(self, rows: Dense) -> int:
        """The most that `knn` adds for each row: its transfer, if it lives elsewhere, and its screens."""

    def eligible(self, rows: Dense, allowed: Array | None) -> Eligible:
        """`rows` and the mask `allowed` are on this device."""

    def knn(
        self, rows: Dense, queries: Array, k: int, metric: Metric, eligible: Eligible, allowance: Allowance
    ) -> Neighbours:
        """Each query's k nearest eligible rows by a direct float64 computation; ties go to the earlier row.

        `rows` are on this device, `queries` is a matrix on any, and 1 <= k <= eligible.size.
        Unusable rows never match, and an unusable query has no hits.
        """

    def unusable(self, rows: Dense, metric: Metric) -> np.ndarray:
        """The ascending positions of rows that are not null but hold NaN or inf, or are zero under cosine."""
