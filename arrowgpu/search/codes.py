"""Short int8 codes of rows, whose distances bound those of the rows from below.

Rows are turned to the principal axes of a sample, cut to the first few, scaled, clipped and rounded. Only
rounding can part two rows, and by no more than the root of the width (docs/internals/close-pairs.md).
"""

from collections.abc import Iterator
from functools import cache
from math import sqrt
from typing import NamedTuple

import numpy as np

from arrowgpu.backends.linalg import ShiftedRows
from arrowgpu.backends.pairs import CODES_A_SLAB
from arrowgpu.backends.placement import move, move_array
from arrowgpu.backends.protocol import Backend
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import Array, namespace, to_host
from arrowgpu.vectors.dense import Dense

WIDEST_ROWS, WIDEST_CODES = 8192, 4 * CODES_A_SLAB

_LARGEST_CODE, _DEVIATIONS_KEPT = 127, 4.5
# In code units. Float64 still places a row twice so far from the centre to within a fiftieth.
_FARTHEST = 2.0**21
_MEDIAN_ROWS, _TYPICAL_QUANTILE = 255, 0.9


class Coder(NamedTuple):
    centre: np.ndarray
    factors: np.ndarray
    """The axes, times the gain."""
    gain: float
    is_cosine: bool

    def reach(self, radius: float, metric: Metric) -> float:
        """The farthest apart that two rows' codes can be if a search finds the rows within `radius`."""
        rounding, radius = 8 * (len(self.centre) + 8) * 2.0**-53, max(radius, 0.0)
        squared = {Metric.COSINE: 2 * (radius + 4 * rounding), Metric.SQEUCLIDEAN: radius}.get(metric)
        length = (radius if squared is None else sqrt(squared)) + 2.0**-500
        return self.gain * length * (1 + 2.0**-16) + sqrt(self.factors.shape[1]) + 0.05

    def code(self, backend: Backend, matrix: Array, work_bytes: int) -> tuple[Array, Array]:
        """The codes of rows on the back end's device, and which rows are too far away for theirs to hold."""
        xp, device, (width, length) = namespace(matrix), backend.device, self.factors.shape
        codes, is_far = xp.empty((len(matrix), length), np.int8), xp.zeros(len(matrix), bool)
        shift = move_array(self.centre * (not self.is_cosine), device)
        offset = move_array(self.centre @ self.factors, device)
        times = backend.linalg.times(self.factors, device, work_bytes // 2)
        step = max(1, min(work_bytes // 2, 2 * backend.linalg.SHIFTED_BYTES) // (8 * width + 16 * length))
        for part in (slice(start, start + step) for start in range(0, len(matrix), step)):
            images = times(ShiftedRows(matrix[part], shift))
            lengths = xp.empty((len(images), 1))
            backend.pairwise(matrix[part], shift[None], Metric.EUCLIDEAN, lengths)
            if self.is_cosine:
                images /= lengths
                images -= offset
            else:
                is_far[part] = ~(lengths[:, 0] < _FARTHEST / self.gain)
            # Unlike `clip`, these turn NaN into a number.
            xp.fmax(xp.fmin(images, _LARGEST_CODE, out=images), -_LARGEST_CODE, out=images)
            codes[part] = xp.rint(images, out=images)
        return codes, is_far


def coders(backend: Backend, sample: Dense, metric: Metric, work_bytes: int) -> Iterator[Coder]:
    """Fitted to some rows that are all usable, with ever longer codes."""
    operations, device, width = backend.linalg, backend.device, sample.width
    origin = move_array(np.zeros(width), device)
    rows = operations.written_out(ShiftedRows(move(sample, device).matrix, origin))
    xp = namespace(rows)
    if metric is Metric.COSINE:
        rows /= xp.sqrt((rows * rows).sum(axis=1, keepdims=True))
    centre = np.median(to_host(rows[:: max(1, len(rows) // _MEDIAN_ROWS)]), axis=0)
    rows -= move_array(centre, device)
    lengths = xp.sqrt((rows * rows).sum(axis=1))
    typical = float(np.quantile(to_host(lengths), _TYPICAL_QUANTILE, method="lower"))
    if not 2.0**-200 < typical < 2.0**200:
        return
    # Outliers count as typical rows do.
    products = operations.products(
        ShiftedRows(rows, origin, 1 / xp.maximum(lengths, typical)), work_bytes // 4
    )
    del rows
    if width > CODES_A_SLAB:
        squares, axes = operations.eigenpairs(products[:-1])
        axes = axes[:WIDEST_CODES]
        if not float(xp.abs(axes.dot(axes.T) - xp.eye(len(axes))).max()) < 2.0**-30:
            return
    else:
        squares, axes = to_host(products.diagonal()), xp.eye(width)
    for length in range(CODES_A_SLAB, min(width + CODES_A_SLAB - 1, WIDEST_CODES) + 1, CODES_A_SLAB):
        deviation = typical * sqrt(squares[:length].sum() / len(sample) / length)
        gain = _LARGEST_CODE / _DEVIATIONS_KEPT / deviation
        gain = min(gain, _FARTHEST) if metric is Metric.COSINE else gain
        # A random turn spreads the first axes' large values over all the codes.
        turn = move_array(_rotation(length)[: min(length, width)], device)
        yield Coder(centre, gain * to_host(axes[:length].T.dot(turn)), gain, metric is Metric.COSINE)


@cache
def _rotation(length: int) -> np.ndarray:
    return np.linalg.qr(np.random.default_rng(0).standard_normal((length, length)))[0]
