"""Choosing each row's centre from approximate scores, by the bound of docs/clustering.md."""

from collections.abc import Callable

import numpy as np

from arrowgpu.backends.budget import Budget
from arrowgpu.backends.cpu.threads import thread_count
from arrowgpu.backends.fixed_point import LEAST_EXPONENT, Sizes

Add = Callable[[np.ndarray, np.ndarray], None]
"""Adds the digits of some terms to one limb of the sums, and takes them from the clusters that they left."""


def at_once(most: int) -> int:
    """How many values one thread may work on, with room for eight float64 temporaries for each."""
    return min(most, Budget.on("cpu").work_bytes // (64 * thread_count()))


def screen(
    products: np.ndarray, row_squared: np.ndarray, centre_squared: np.ndarray, error: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(labels, the rows that are close calls, each of those rows' candidates as a mask).

    `products`, which are overwritten, are right to `error` times the two lengths.
    """
    lines, limits = np.arange(len(products)), np.finfo(products.dtype)
    products -= (centre_squared * ((1 - error) / 2)).astype(products.dtype)
    labels = products.argmax(axis=1)
    best = products[lines, labels]
    least = best - error * (row_squared + centre_squared[labels]) - float(limits.tiny) * 2.0**40
    products[lines, labels] = -np.inf
    # NaN, from an overflow, rules nothing out.
    close = np.flatnonzero(~(products.max(axis=1) < least))
    products[lines, labels] = best
    return labels, close, ~(products[close] < least[close, None])


def settle(candidates: np.ndarray, distances: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """Each line's nearest candidate by `distances(lines, centres)`; the first of equals."""
    found = np.full(candidates.shape, np.inf)
    lines, centres = np.nonzero(candidates)
    found[lines, centres] = distances(lines, centres)
    return found.argmin(axis=1)


def sizes_from(peaks: np.ndarray, row_peaks: np.ndarray, precision: int) -> Sizes:
    """From the largest size in each dimension, and in each row that is not missing."""
    exponents = np.frexp(np.maximum(peaks, 2.0 ** (LEAST_EXPONENT - 1)))[1]
    least = row_peaks.min(where=row_peaks > 0, initial=np.inf)
    least_peak = max(int(np.frexp(least)[1]), LEAST_EXPONENT) if least < np.inf else np.inf
    return Sizes(len(row_peaks), exponents.astype(np.int32), least_peak, precision)
