"""Posting lists: for each term of a sparse column, the rows that hold it. Built alike on every device."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from arrowgpu.metrics import Metric
from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.arrays import Array, namespace, to_host
from arrowgpu.vectors.sorting import argsort
from arrowgpu.vectors.sparse_csr import Csr


class Lengths(NamedTuple):
    """Float64 measures of each sparse vector."""

    squared: Array
    """NaN for a vector that is null or holds NaN or inf."""
    inverse: Array
    """One over the length; NaN too for a vector that has no direction."""


class Scope(NamedTuple):
    """Which rows a query may match. The arrays are on the back end's device."""

    allowed: Array | None
    radius: float
    row_groups: Array | None
    query_groups: Array | None
    """With `row_groups`, int64 codes that must be equal. -1 equals none."""


@dataclass(frozen=True)
class Postings:
    rows: Csr
    lengths: Lengths
    longest_row: int
    terms: Array
    """The distinct indices, ascending, as int64. Nothing here grows with the column's width."""
    lists: Csr
    """A row for each term: int64 offsets, ascending int32 positions, and the rows' values."""
    without_length: np.ndarray
    without_direction: np.ndarray

    @property
    def count(self) -> int:
        return len(self.rows.offsets) - 1

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self.rows, *self.lengths, self.terms, *self.lists))

    def missing(self, metric: Metric) -> np.ndarray:
        """The ascending positions of the rows that are null or unusable."""
        return self.without_direction if metric is Metric.COSINE else self.without_length


def invert(rows: Csr, lengths: Lengths, valid: np.ndarray | None) -> Postings:
    """`lengths` become the result's own."""
    xp, entries = namespace(rows.values), len(rows.values)
    if valid is not None and not valid.all():
        null = xp.asarray(np.flatnonzero(~valid))
        lengths.squared[null], lengths.inverse[null] = np.nan, np.nan
    if entries:
        order = argsort(rows.indices)
        terms, offsets = _runs(sparse_csr.gather(rows.indices, order))
        positions = sparse_csr.entry_rows(rows.offsets, entries).astype(np.int32)[order]
        lists = Csr(offsets, positions, sparse_csr.gather(rows.values, order))
    else:
        terms, lists = xp.zeros(0, np.int64), Csr(xp.zeros(1, np.int64), xp.zeros(0, np.int32), rows.values)
    longest_row = int((rows.offsets[1:] - rows.offsets[:-1]).max())
    missing = (np.flatnonzero(to_host(xp.isnan(measure))) for measure in lengths)
    return Postings(rows, lengths, longest_row, terms, lists, *missing)


def building_bytes(rows: Csr) -> tuple[int, int]:
    """The most that posting lists take while they are built: for each row, and for each entry."""
    return 40, 2 * (rows.indices.itemsize + max(8, rows.values.itemsize)) + 40


def rounding_share(terms: int) -> float:
    """How far |x|² + |q|² - 2 x·q can lie from the direct sum, as a share of S = |x|² + |q|².

    `terms` counts the entries of both. With u = 2**-53, the two lengths are off by at most terms·u·S
    together, and so is the doubled product. The direct sum is at most 2S, and off by (terms + 2)·u of
    that. This is twice their total, which covers the last few operations. sparse/scan_postings.cu agrees.
    """
    return (terms + 4) * 2.0**-50


def _runs(ordered: Array) -> tuple[Array, Array]:
    """The distinct values, and where the run of each starts and the last one ends."""
    xp = namespace(ordered)
    is_edge = xp.ones(len(ordered) + 1, bool)
    is_edge[1:-1] = ordered[1:] != ordered[:-1]
    edges = xp.flatnonzero(is_edge).astype(np.int64, copy=False)
    return ordered[edges[:-1]].astype(np.int64), edges
