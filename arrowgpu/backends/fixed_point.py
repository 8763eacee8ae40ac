"""Sums of rows in whole numbers, so that neither the order of the rows nor their partition changes a bit.

A term, times its dimension's factor, is cut into `limbs` digits of `bits` bits, the largest first. Each
limb is summed apart in int64, with room enough that nothing is ever carried.
"""

from math import frexp, inf
from typing import NamedTuple

import numpy as np

from arrowgpu.vectors.arrays import Array

LEAST_EXPONENT = -400
"""Stands for zero, and for anything so small that its factor could overflow."""

_MOST_LIMBS = 8


class Sizes(NamedTuple):
    """How large some rows are, missing ones aside. An exponent e says that a size is below 2**e."""

    rows: int
    exponents: np.ndarray
    """Of each dimension's largest value."""
    least_peak: float
    """The least exponent of a row's largest value, among the rows that are not zero; inf without any."""
    precision: int
    """The bits of each value that a mean should keep."""
    lightest: float = 1.0
    """The least weight above zero."""
    heaviest: float = 1.0

    def joined(self, other: "Sizes") -> "Sizes":
        if not self.rows or not other.rows:
            return self if self.rows else other
        return Sizes(
            self.rows + other.rows,
            np.maximum(self.exponents, other.exponents),
            min(self.least_peak, other.least_peak),
            max(self.precision, other.precision),
            min(self.lightest, other.lightest),
            max(self.heaviest, other.heaviest),
        )


class Grid(NamedTuple):
    factors: Array
    """A power of two for each dimension, and a last one for the weights."""
    bits: int
    limbs: int


def precision_of(dtype: np.dtype) -> int:
    """Eight bits more than a float32 has, or than a float64 for the types that a float32 cannot hold."""
    return 32 if dtype.itemsize <= 2 or dtype == np.float32 else 61


def no_sizes(width: int) -> Sizes:
    return Sizes(0, np.full(width, LEAST_EXPONENT, np.int32), inf, 0)


def grid_for(sizes: Sizes) -> Grid:
    """A grid so fine that the smallest and lightest row keeps its precision beside the largest."""
    bits = 62 - sizes.rows.bit_length()
    heaviest = max(frexp(sizes.heaviest)[1], LEAST_EXPONENT)
    spread = max(0, int(sizes.exponents.max()) - sizes.least_peak) + heaviest - frexp(sizes.lightest)[1]
    limbs = min(_MOST_LIMBS, -(-int(sizes.precision + spread) // bits))
    return Grid(np.ldexp(1.0, bits - heaviest - np.append(sizes.exponents, 0)), bits, limbs)
