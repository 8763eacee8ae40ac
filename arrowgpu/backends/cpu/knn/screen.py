"""Rows and queries recoded about a centre, so that one matrix product gives an upper bound on every score.

A score is a falling linear function of the computed distance, squared under euclidean. Two extra columns
carry each row's bias and its share of the rounding error through the product. docs/internals/exactness.md
derives the bound.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from arrowgpu.backends.cpu.cells import Cells
from arrowgpu.metrics import Metric


class CodedQueries(NamedTuple):
    values: np.ndarray
    """Rows of (query, 1, error weight)."""
    lift: np.ndarray
    """What turns a product into an upper bound that holds across cells."""
    drop: np.ndarray
    """The same for `lower_bounds`."""


@dataclass(frozen=True)
class ScreenFrame:
    """The power-of-two gain that brings a column's rows near the unit ball. Vectors are `directions`."""

    metric: Metric
    gain: float

    def encode_rows(self, rows: np.ndarray, centre: np.ndarray, out: np.ndarray) -> None:
        """Rows of (centred row, upper bias, length), overwriting `rows`. One too long has infinite bias."""
        width = rows.shape[1]
        error, shortest, longest = _limits(out.dtype.type, width)
        rows -= centre
        rows *= self.gain
        squared = np.einsum("ij,ij->i", rows, rows)
        out[:, :width] = rows
        out[:, width] = 0 if self.metric is Metric.DOT else (error - 1) / 2 * squared
        out[:, width + 1] = np.sqrt(squared) + shortest
        if not squared.max() < longest**2:
            wild = ~(squared < longest**2)
            out[wild] = 0
            out[wild, width] = np.inf

    def encode_queries(self, queries: np.ndarray, centre: np.ndarray, precision: type) -> CodedQueries:
        count, width = queries.shape
        error, shortest, longest = _limits(precision, width)
        gains = self._gains(queries)
        vectors = (queries if self.metric is Metric.DOT else queries - centre) * gains[:, None]
        squared = np.einsum("ij,ij->i", vectors, vectors)
        lengths = np.sqrt(squared)
        if self.metric is Metric.DOT:
            base, size = vectors @ (centre * self.gain), lengths * np.linalg.norm(centre * self.gain)
        else:
            base, size = squared / -2, squared
        slack = self._slack(size, gains, width)
        wild = ~((lengths < longest) & (slack < np.inf))
        coded = np.empty((count, width + 2), precision)
        coded[:, :width], coded[:, width], coded[:, width + 1] = vectors, 1, error * (lengths + shortest)
        if wild.any():
            coded[wild, :width], coded[wild, -1], base[wild], slack[wild] = 0, 0, 0, np.inf
        return CodedQueries(coded, base + slack, base - slack)

    def ceilings(self, queries: np.ndarray, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """For each cell and query: a score that no row passes, and whether the cell is the most promising."""
        gains, width = self._gains(queries), queries.shape[1]
        if self.metric is Metric.DOT:
            vectors, centres = queries * gains[:, None], cells.centres * self.gain
            lengths, reach = np.linalg.norm(vectors, axis=1), cells.reach[:, None] * self.gain
            promise = centres @ vectors.T
            best, size = (
                promise + reach * lengths,
                (np.linalg.norm(centres, axis=1)[:, None] + reach) * lengths,
            )
        else:
            distances = cells.distances_to(queries)
            promise, size = -distances, np.square(cells.least(distances) * self.gain)
            best = size / -2
        return np.fmin(best + self._slack(size, gains, width), np.inf), promise == promise.max(axis=0)

    def floors_at(self, queries: np.ndarray, radius: float) -> np.ndarray:
        """For each query, just under the score of a row at that distance."""
        gains = self._gains(queries)
        if self.metric is Metric.EUCLIDEAN:
            drop = (radius * gains) * abs(radius * self.gain) / 2
        else:
            drop = radius * gains * self.gain / (2 if self.metric is Metric.SQEUCLIDEAN else 1)
        return np.fmax(-drop - np.abs(drop) * 2.0**-20 - self._slack(0.0, gains, queries.shape[1]), -np.inf)

    def _gains(self, queries: np.ndarray) -> np.ndarray:
        if self.metric is Metric.DOT:
            return power_of_two_below(np.abs(queries).max(axis=1))
        return np.full(len(queries), self.gain)

    def _slack(self, size: np.ndarray | float, gains: np.ndarray, width: int) -> np.ndarray:
        """What float64 rounding can hide of scores whose terms have this size."""
        unit = gains * self.gain
        slack = 16 * (width + 8) * 2.0**-53 * (size + unit if self.metric is Metric.COSINE else size)
        # Where the direct distances overflow, scores say nothing about their order.
        is_tame = (size < unit * 1e300) & (np.minimum(gains, self.gain) >= 2.0**-400)
        return np.where(is_tame, slack + (unit + 1) * 2.0**-1000, np.inf)


def lower_bounds(
    upper: np.ndarray, queries: CodedQueries, asker: np.ndarray, extents: np.ndarray
) -> np.ndarray:
    """Lower bounds on scores, from the products `upper` of the queries `asker` with some rows.

    `extents` has, for each, at least the sizes of its row's last two columns.
    """
    error, _, _ = _limits(upper.dtype.type, queries.values.shape[1] - 2)
    margins = 2 * (extents[..., 1] * queries.values[asker, -1] + error * extents[..., 0])
    return np.fmax(upper - margins + queries.drop[asker], -np.inf)


def directions(matrix: np.ndarray, positions: np.ndarray, metric: Metric) -> np.ndarray:
    """A float64 copy of some rows, of length 1 under cosine."""
    wide = matrix[positions].astype(np.float64, order="C", copy=False)
    if metric is Metric.COSINE:
        wide *= 1 / np.sqrt(np.einsum("ij,ij->i", wide, wide))[:, None]
    return wide


def power_of_two_below(magnitudes: np.ndarray | float) -> np.ndarray:
    """The power of two that scales each magnitude to just under 1."""
    return np.ldexp(1.0, np.clip(-np.frexp(magnitudes)[1], -1000, 1000))


def _limits(precision: type, width: int) -> tuple[float, float, float]:
    """The relative error of a product, and the lengths between which nothing under- or overflows."""
    if precision is np.float32:
        return 2 * (width + 8) * 2.0**-24, 2.0**-40, 2.0**50
    return 8 * (width + 8) * 2.0**-53, 2.0**-400, 2.0**100
