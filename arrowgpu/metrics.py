"""The distances. Smaller is nearer in all of them."""

import sys
from enum import StrEnum
from math import inf
from typing import Any

from arrowgpu.errors import InvalidValueError

# A subnormal square has too few digits to divide by.
LEAST_SQUARED_LENGTH = sys.float_info.min


class Metric(StrEnum):
    EUCLIDEAN = "euclidean"
    SQEUCLIDEAN = "sqeuclidean"
    COSINE = "cosine"
    DOT = "dot"
    MANHATTAN = "manhattan"
    CHEBYSHEV = "chebyshev"
    BIT_HAMMING = "bit_hamming"
    BIT_JACCARD = "bit_jaccard"
    MAXSIM = "maxsim"

    def __init__(self, name: str) -> None:
        self.is_product = name in ("euclidean", "sqeuclidean", "cosine", "dot")
        """Whether a matrix product ranks rows by it, so that a screen can."""
        self.reads_bits = name.startswith("bit_")


class _Default(str):
    __slots__ = ()


DEFAULT_METRIC: str = _Default("euclidean")
"""The default of an argument, where it matters whether the caller chose it."""


def is_unstated(metric: Any) -> bool:
    return metric is None or isinstance(metric, _Default)


def as_metric(name: Any) -> Metric:
    """For a verb that compares single vectors."""
    metric = as_search_metric(name)
    if metric is Metric.MAXSIM:
        raise InvalidValueError(
            "maxsim only ranks rows for a query, in search, kneighbors, join_nearest, hybrid_search and a "
            "flat index; here use another metric, on one vector a row, such as its tokens' mean"
        )
    return metric


def as_search_metric(name: Any) -> Metric:
    try:
        return Metric(name)
    except ValueError:
        legal = ", ".join(repr(metric.value) for metric in Metric if metric is not Metric.MAXSIM)
        raise InvalidValueError(
            f"unknown metric {name!r}; use one of {legal}, or maxsim to search rows of token vectors"
        ) from None


def has_direction(squared_lengths: Any) -> Any:
    """Whether vectors of these squared lengths have a cosine."""
    return (squared_lengths >= LEAST_SQUARED_LENGTH) & (squared_lengths < inf)
