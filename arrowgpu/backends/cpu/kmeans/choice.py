"""Choosing each row's centre from approximate scores, by the bound of docs/internals/clustering.md."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from arrowgpu.backends.budget import Budget
from arrowgpu.backends.cpu.threads import thread_count
from arrowgpu.backends.fixed_point import LEAST_EXPONENT, Sizes

Add = Callable[[np.ndarray, np.ndarray, AbstractContextManager], None]
"""Adds the digits of some terms to one limb of the sums, and takes them from the clusters that they left."""


def at_once(most: int) -> int:
    """How many values one thread may work on, with room for eight float64 temporaries for each."""
    return min(most, Budget.on("cpu").work_bytes // (64 * thread_count()))


def biases(centre_squared: np.ndarray, error: float) -> np.ndarray:
    """What turns a centre's product with a row into its score."""
    return centre_squared * ((error - 1) / 2)


def screen(
    products: np.ndarray, row_squared: np.ndarray, centre_squared: np.ndarray, error: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """(labels, the product that a candidate needs, the close calls, each one's candidates as a mask).

    `products` include the `biases`, and are right to `error` times the mean of the two squared lengths.
    """
    underflow = float(np.finfo(products.dtype).tiny) * 2.0**40
    labels, best, second = (_best_two if products.flags.c_contiguous else _best_two_by_columns)(products)
    least = best - error * (row_squared + centre_squared.take(labels)) - underflow
    # NaN, from an overflow, rules nothing out.
    close = np.flatnonzero(~(second < least))
    return labels, least, close, ~(products[close] < least[close, None])


def _best_two(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each row's highest score is, that score, and the highest of the rest."""
    labels = scores.argmax(axis=1)
    cells = np.arange(len(scores)), labels
    best, scores[cells] = scores[cells], -np.inf
    second = scores[cells[0], scores.argmax(axis=1)]
    scores[cells] = best
    return labels, best, second


def _best_two_by_columns(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same, for scores in Fortran order."""
    best, second = scores[:, 0].copy(), np.full(len(scores), -np.inf, scores.dtype)
    labels = np.zeros(len(scores), np.min_scalar_type(scores.shape[1]))
    for label, column in enumerate(scores.T[1:], 1):
        np.maximum(labels, (column > best) * labels.dtype.type(label), out=labels)
        np.maximum(second, np.minimum(best, column), out=second)
        np.maximum(best, column, out=best)
    return labels, best, second


def settle(candidates: np.ndarray, distances: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """Each row's nearest candidate by `distances(row_ids, centres)`; the first of equals."""
    row_ids, centres = np.divmod(np.flatnonzero(candidates), candidates.shape[1])
    found, starts = distances(row_ids, centres), np.searchsorted(row_ids, np.arange(len(candidates)))
    is_farther = found > np.minimum.reduceat(found, starts)[row_ids]
    return np.minimum.reduceat(np.where(is_farther, candidates.shape[1], centres), starts)


def sizes_from(peaks: np.ndarray, row_peaks: np.ndarray, precision: int) -> Sizes:
    """From the largest size in each dimension, and in each row that is not missing."""
    exponents = np.frexp(np.maximum(peaks, 2.0 ** (LEAST_EXPONENT - 1)))[1]
    least = row_peaks.min(where=row_peaks > 0, initial=np.inf)
    least_peak = max(int(np.frexp(least)[1]), LEAST_EXPONENT) if least < np.inf else np.inf
    return Sizes(len(row_peaks), exponents.astype(np.int32), least_peak, precision)
