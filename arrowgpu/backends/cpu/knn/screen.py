"""Rows and queries recoded so that one matrix product gives an upper bound on every score.

A score is larger for a nearer row. Two extra columns carry each row's bias and its share of the
rounding error through the product. docs/internals/exactness.md derives the bound.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from arrowgpu.backends.cpu.threads import for_each
from arrowgpu.metrics import Metric

_SAMPLE_ROWS = 256
_VALUES_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class ScreenFrame:
    """The origin and the power-of-two gain that bring a column's rows near the unit ball."""

    metric: Metric
    centre: np.ndarray
    gain: float

    @classmethod
    def fit(cls, matrix: np.ndarray, live: np.ndarray, metric: Metric) -> Self:
        positions = np.flatnonzero(live)
        sample = _directions(matrix[positions[:: -(-len(positions) // _SAMPLE_ROWS)]], metric)
        # A trimmed mean, so that one outlying row cannot drag the origin away from the rest.
        trim = len(sample) // 16
        centre = np.nan_to_num(
            np.sort(sample, axis=0)[trim : len(sample) - trim].mean(axis=0), posinf=0, neginf=0
        )
        spread = np.median(np.abs(sample - centre).max(axis=1))
        return cls(metric, centre, float(_power_of_two_below(np.array(spread))))

    def encode_rows(self, matrix: np.ndarray, precision: type) -> np.ndarray:
        """Rows of (centred row, upper bias, length). A row too long for `precision` has infinite bias."""
        count, width = matrix.shape
        error, shortest, longest = _limits(precision, width)
        coded = np.empty((count, width + 2), precision)
        step = max(1, _VALUES_AT_ONCE // width)

        def encode(start: int) -> None:
            centred = _directions(matrix[start : start + step], self.metric)
            centred -= self.centre
            centred *= self.gain
            squared = np.einsum("ij,ij->i", centred, centred)
            wild = ~(squared < longest**2)
            centred[wild] = 0
            bias = 0 if self.metric is Metric.DOT else (error - 1) * squared / 2
            query_ids = coded[start : start + step]
            query_ids[:, :width] = centred
            query_ids[:, width] = np.where(wild, np.inf, bias)
            query_ids[:, width + 1] = np.where(wild, 0, np.sqrt(squared) + shortest)

        for_each(encode, range(0, count, step), matrix.size)
        return coded

    def encode_queries(self, queries: np.ndarray, precision: type) -> tuple[np.ndarray, np.ndarray]:
        """Rows of (query, 1, error weight), and the score gap that float64 rounding can hide for each."""
        count, width = queries.shape
        error, shortest, longest = _limits(precision, width)
        vectors, gain = self._placed(queries)
        lengths = np.linalg.norm(vectors, axis=1)
        if self.metric is Metric.DOT:
            hidden = lengths * np.linalg.norm(self.centre * self.gain)
        else:
            hidden = gain**2 if self.metric is Metric.COSINE else lengths**2
        slack = 16 * (width + 8) * 2.0**-53 * hidden + gain * self.gain * 2.0**-1000
        # Where the direct distances overflow, scores say nothing about their order.
        wild = ~(lengths < longest) | ~(slack < np.inf) | (np.minimum(gain, self.gain) < 2.0**-400)
        coded = np.ones((count, width + 2), precision)
        coded[:, :width] = np.where(wild[:, None], 0, vectors)
        coded[:, width + 1] = np.where(wild, 0, error * (lengths + shortest))
        return coded, np.where(wild, np.inf, slack)

    def scores_at(self, queries: np.ndarray, radius: float) -> np.ndarray:
        """For each query, just under the score of a row at that distance."""
        vectors, gain = self._placed(queries)
        if self.metric is Metric.DOT:
            base, drop = -(vectors @ (self.centre * self.gain)), radius * gain * self.gain
        else:
            squared = radius * abs(radius) if self.metric is Metric.EUCLIDEAN else radius
            base = np.einsum("ij,ij->i", vectors, vectors) / 2
            drop = squared * gain * self.gain * (1 if self.metric is Metric.COSINE else 0.5)
        return base - drop - np.abs(drop) * 2.0**-20

    def _placed(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The queries in this frame, and the gain of each."""
        vectors = _directions(queries, self.metric)
        if self.metric is Metric.DOT:
            gain = _power_of_two_below(np.abs(vectors).max(axis=1))
        else:
            gain = np.full(len(queries), self.gain)
            vectors -= self.centre
        vectors *= gain[:, None]
        return vectors, gain


def lower_bounds(upper: np.ndarray, query_weights: np.ndarray, extents: np.ndarray, width: int) -> np.ndarray:
    """Lower bounds from `upper` (bundles by queries) and the coded queries' last column.

    `extents` has, for each bundle of rows, the largest sizes of their last two columns.
    """
    error, _, _ = _limits(upper.dtype.type, width)
    lower = upper - 2 * (extents[:, 1:] * query_weights + error * extents[:, :1])
    return np.fmax(lower, -np.inf, out=lower)


def _limits(precision: type, width: int) -> tuple[float, float, float]:
    """The relative error of a product, and the lengths between which nothing under- or overflows."""
    if precision is np.float32:
        return 2 * (width + 8) * 2.0**-24, 2.0**-40, 2.0**50
    return 8 * (width + 8) * 2.0**-53, 2.0**-400, 2.0**100


def _directions(matrix: np.ndarray, metric: Metric) -> np.ndarray:
    """A float64 copy, of unit rows under cosine."""
    wide = matrix.astype(np.float64, order="C")
    if metric is Metric.COSINE:
        wide /= np.sqrt(np.einsum("ij,ij->i", wide, wide))[:, None]
    return wide


def _power_of_two_below(magnitudes: np.ndarray) -> np.ndarray:
    """The power of two that scales each magnitude to just under 1."""
    return np.ldexp(1.0, np.clip(-np.frexp(magnitudes)[1], -1000, 1000))
